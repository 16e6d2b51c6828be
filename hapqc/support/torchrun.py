"""Reads the environment that torchrun gives its processes, without importing torch."""

import os


def count_ranks() -> int:
    """Return the number of processes that torchrun started, or 1 without it."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def is_first_rank() -> bool:
    return count_ranks() == 1 or os.environ["RANK"] == "0"
