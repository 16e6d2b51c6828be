"""The frames of a data set, either binned already or binned from the recordings on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Recording, create_read_error
from hapqc.ir import Array

MAX_CACHED_CELLS = 32 << 20  # a data set with more counts than this is streamed


@dataclass(frozen=True, eq=False)
class FrameSource:
    """`read_frames` maps sample indices to their counts. All of them have `shape`, [T, B, 2, H, W]."""

    shape: tuple[int, ...]
    read_frames: Callable[[Array], Array]
    cached_frames: Array | None = None

    @classmethod
    def from_frames(cls, frames: Array) -> FrameSource:
        return cls(frames.shape, lambda indices: frames[:, indices], frames)


@dataclass(frozen=True)
class RecordingFile:
    """A recording to open again later, possibly in another process."""

    path: Path
    options: RecordingOptions
    version: tuple[int, int] | None

    @classmethod
    def from_path(cls, path: Path, options: RecordingOptions) -> RecordingFile:
        return cls(path, options, _read_version(path))

    def open_recording(self) -> Recording:
        if _read_version(self.path) != self.version:
            raise create_read_error(self.path, "it was changed or removed while in use; repeat the command")
        return self.options.open_file(self.path)


def _read_version(path: Path) -> tuple[int, int] | None:
    """Return the size and modification time of `path`, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
