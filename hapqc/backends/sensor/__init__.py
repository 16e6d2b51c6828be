"""The hardware around a core: sensor words to frames, and maps to boxes."""
