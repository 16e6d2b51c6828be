"""Generates the C and Python drivers, which convert samples to and from the bytes of a stream."""

from collections.abc import Mapping
from typing import Any

from hapqc import ir
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.report.ports import get_port_ranges
from hapqc.report.renderer import render_template


def render_drivers(graph: ir.Graph, design: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the drivers of `graph` by path in the build directory. `design` is its report."""
    ranges = get_port_ranges(graph, design["ports"])
    ports = [
        {"patch": SINGLE_PIXEL}  # a report of release 0.1.0 has none
        | {**port, "least": interval.lo, "greatest": interval.hi, "word_bytes": port["tdata_bits"] // 8}
        for port, interval in zip(design["ports"], ranges, strict=True)
    ]
    values = {
        "top": design["top"],
        "time_innermost": design["time_innermost"],
        "ports": ports,
        "value_bits": 32 if max(interval.signed_bits for interval in ranges) <= 32 else 64,
    }
    return {
        f"board/{design['top']}.{suffix}": render_template("hapqc.artifacts", f"stream.{suffix}.j2", **values)
        for suffix in ("h", "py")
    }
