"""The 16-byte records that a design with --box-output emits. docs/sensor.md gives their fields."""

from collections.abc import Iterable, Iterator

import numpy as np

from hapqc.ir import Array
from hapqc.metrics.boxes import suppress_boxes
from hapqc.support.errors import InputError

RECORD_BYTES = 16
BOX, SAMPLE, END = range(3)
PIXEL_UNITS = 16  # per input pixel
SCORE_UNITS = 1 << 16
TIME_BITS = 40
COORDINATE_BITS = 24
CLASS_BITS = 14
END_RECORD = (END << 126).to_bytes(RECORD_BYTES, "little")


def pack_sample(boxes: Array, end_us: int = 0, has_events: bool = True) -> bytes:
    """Return the records of one sample. A row of `boxes` is centre, size, score and class, as integers."""
    octets = boxes.astype("<i4", order="C").view(np.uint8).reshape(-1, 6, 4)
    fields = [octets[:, :4, :3].reshape(-1, 12), octets[:, 4:, :2].reshape(-1, 4)]
    marker = SAMPLE << 126 | (not has_events) << TIME_BITS | end_us % (1 << TIME_BITS)
    return np.concatenate(fields, axis=1).tobytes() + marker.to_bytes(RECORD_BYTES, "little")


def split_records(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the records in `chunks`, which may end anywhere."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        size = len(pending) - len(pending) % RECORD_BYTES
        yield from (pending[start : start + RECORD_BYTES] for start in range(0, size, RECORD_BYTES))
        pending = pending[size:]
    if pending:
        raise InputError(f"the box stream ends in a record of {len(pending)} bytes, expected {RECORD_BYTES}")


def unpack_samples(chunks: Iterable[bytes], max_iou: float) -> Iterator[tuple[int, Array]]:
    """Yield the end time of each sample in `chunks`, and its detections after suppression at `max_iou`.

    Time words keep closing samples after a recording's last event; those samples are omitted.
    """
    rows: list[list[int]] = []
    pending: list[tuple[int, Array]] = []
    end_us = 0
    for record in split_records(chunks):
        value = int.from_bytes(record, "little")
        if value >> 126 == BOX:
            box = [int.from_bytes(record[start : start + 3], "little", signed=True) for start in (0, 3, 6, 9)]
            rows.append([*box, value >> 96 & 0xFFFF, value >> 112])
        elif value >> 126 == SAMPLE:
            end_us += (value - end_us) % (1 << TIME_BITS)
            pending.append((end_us, suppress_fixed_boxes(np.reshape(rows, (-1, 6)), max_iou)))
            rows = []
            if not value >> TIME_BITS & 1:
                yield from pending
                pending = []
        else:
            pending, end_us = [], 0


def suppress_fixed_boxes(boxes: Array, max_iou: float) -> Array:
    """Return the detections, in input pixels, among `boxes` as `pack_sample` takes them."""
    return suppress_boxes(boxes[:, :4] / PIXEL_UNITS, boxes[:, 5], boxes[:, 4] / SCORE_UNITS, 0, max_iou)
