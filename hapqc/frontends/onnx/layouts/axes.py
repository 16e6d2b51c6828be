"""The layouts that a model's arrays may have; see `hapqc.ir.Port`."""

from collections.abc import Iterator, Sequence

from hapqc.ir.layouts import AXES, AxisSizes, parse_layout
from hapqc.ir.layouts import compute_array_shape as compute_array_shape
from hapqc.ir.layouts import from_axes as from_axes
from hapqc.ir.layouts import to_axes as to_axes
from hapqc.support.errors import InputError, Problem

FEATURES = {0: [""], 1: ["F"], 2: ["C,W", "C,H*W", "W,C", "H*W,C"], 3: ["C,H,W", "H,W,C"]}


def normalise_layout(text: str) -> str:
    """Return the canonical form of the user's layout `text`. Raise InputError if it is not valid."""
    layout = "".join(text.upper().split()).strip("[]()").replace("N", "B")
    layout = ",".join(layout) if layout.isalpha() else layout
    letters = "".join(parse_layout(layout))
    has_valid_groups = all(len(axis) == 1 or axis in ("T*B", "B*T") for axis in layout.split(","))
    if not (
        has_valid_groups
        and "B" in letters
        and set(letters) <= set(AXES)
        and len(set(letters)) == len(letters)
    ):
        hint = "name each axis once, as in T,B,C,H,W or T,B,F or B*T,C,H,W or B,C,H,W"
        raise InputError(f'the layout "{text}" is not valid', [Problem("--layout", hint)])
    return layout


def compute_extent(layout: str, shape: Sequence[int], step_count: int) -> AxisSizes:
    """Return the axis sizes of an array of `shape`. `step_count` splits a merged time and batch axis."""
    sizes = dict.fromkeys(AXES, 1)
    for group, size in zip(parse_layout(layout), shape, strict=True):
        sizes |= {"T": step_count, "B": size // step_count} if group in ("TB", "BT") else {group[0]: size}
    return AxisSizes(sizes["T"], sizes["B"], (sizes["C"], sizes["H"], sizes["W"]))


def list_input_layouts(rank: int) -> list[str]:
    """Return the possible layouts of an input with `rank` axes, the most common first."""
    row_layouts = ["B", "T,B", "B,T", "T*B", "B*T"] if rank % 2 == 0 else ["T,B", "B,T", "B", "T*B", "B*T"]
    layouts = [
        _join_axes(row, FEATURES[n][0]) for row in row_layouts if (n := rank - row.count(",") - 1) in FEATURES
    ]
    if rank - 2 in (1, 2, 3):
        layouts.append(_join_axes("B", FEATURES[rank - 2][0], "T"))
    if rank == 5:
        layouts.append("B,C,T,H,W")
    return layouts + {4: ["B,H,W,C", "T,B,W,C", "B,T,W,C"], 5: ["T,B,H,W,C", "B,T,H,W,C"]}.get(rank, [])


def list_host_layouts(rank: int) -> list[str]:
    """Return the layouts of an input with more axes per sample than a port has. X is any other axis."""
    if rank < 5:
        return []
    return [",".join("B" if axis == index else "X" for axis in range(rank)) for index in (0, 1)]


def iterate_output_layouts(rank: int, row_layouts: Sequence[str]) -> Iterator[str]:
    """Yield the possible layouts of an output whose time and batch axes are one of `row_layouts`."""
    for row in row_layouts:
        for features in FEATURES.get(rank - row.count(",") - 1, ()):
            yield _join_axes(row, features)
    if "T,B" in row_layouts:
        yield from (_join_axes("B", features, "T") for features in FEATURES.get(rank - 2, ()))


def _join_axes(*parts: str) -> str:
    return ",".join(part for part in parts if part)
