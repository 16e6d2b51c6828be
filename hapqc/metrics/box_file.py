"""Writes boxes.csv."""

from collections.abc import Iterable
from pathlib import Path

from hapqc.ir import Array
from hapqc.support.files import open_atomic

_HEADER = b"t_us,class,score,left,top,width,height\n"


def write_box_file(path: Path, samples: Iterable[tuple[int, Array]]) -> int:
    """Write `samples`, each an end time and its detections, to `path`. Return the row count."""
    row_count = 0
    with open_atomic(path) as file:
        file.write(_HEADER)
        for end_us, detections in samples:
            row_count += len(detections)
            for *box, class_index, score in detections.tolist():
                coordinates = ",".join(f"{value:z.2f}" for value in box)
                file.write(f"{end_us},{class_index:.0f},{score:z.4f},{coordinates}\n".encode())
    return row_count
