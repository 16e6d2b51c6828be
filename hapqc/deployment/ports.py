"""The streams of a design, and how their words occupy the beats of a board's bus."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Literal

from hapqc import ir
from hapqc.artifacts.reader import Build
from hapqc.backends.memory.weight_loader import LOAD_INTERFACE
from hapqc.deployment.boards import Board
from hapqc.report.ports import get_port_ranges
from hapqc.support.errors import InputError
from hapqc.support.integers import ceil_div

WEIGHTS_FILE, MEMORY_IMAGE_FILE = "weights.bin", "memory.bin"
_PREFIX = re.compile(r"[smw]\d*_axis")

Content = Literal["tensor", "weights", "events", "boxes"]


@dataclass(frozen=True)
class StreamPort:
    prefix: str
    is_input: bool
    content: Content
    word_bits: int  # of the design's own tdata
    word_count: int  # per sample; the maximum for boxes, and 1 for events
    beat_bits: int  # of the wrapper's tdata
    slot_bits: int  # of a word with its padding
    elements: tuple[int, int, ir.Interval] | None = None  # a tensor's lane count, element width and range

    def describe_stream(self) -> dict[str, Any]:
        """Return the port as the driver reads it from report.json."""
        return {
            "prefix": self.prefix,
            "direction": "input" if self.is_input else "output",
            "content": self.content,
            "words": self.word_count,
            "word_bytes": self.word_bits // 8,
            "slot_bytes": self.slot_bits // 8,
            "beat_bytes": self.beat_bits // 8,
        }


@dataclass(frozen=True)
class MemoryPort:
    """The AXI4 master of a design with external memory."""

    data_bits: int
    id_bits: int
    total_bytes: int  # the image and the scratch space after it


def find_memory_port(build: Build) -> MemoryPort | None:
    if not (memory := build.report.get("memory")):
        return None
    with _reject_malformed_report(build):
        return MemoryPort(*(int(memory[field.name]) for field in fields(MemoryPort)))


def list_stream_ports(build: Build, graph: ir.Graph, board: Board) -> list[StreamPort]:
    """Return the streams of the top module of `build`, sized for the bus of `board`."""
    with _reject_malformed_report(build):
        return list(_generate_ports(build, graph, board))


@contextmanager
def _reject_malformed_report(build: Build) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{build.directory} is malformed ({error!r}); compile it again") from error


def _generate_ports(build: Build, graph: ir.Graph, board: Board) -> Iterator[StreamPort]:
    def create_port(
        prefix: str,
        content: Content,
        word_bits: int,
        word_count: int,
        elements: tuple[int, int, ir.Interval] | None = None,
    ) -> StreamPort:
        word_bits, word_count = int(word_bits), int(word_count)
        if not _PREFIX.fullmatch(prefix) or word_bits < 8 or word_bits % 8 or word_count < 1:
            raise ValueError(f"port {prefix} has {word_count} words of {word_bits} bits")
        widths = _select_widths(word_bits, board, content)
        return StreamPort(prefix, prefix[0] != "m", content, word_bits, word_count, *widths, elements)

    report = build.report
    events, boxes = report.get("event_input"), report.get("box_output")
    if report["weights_loaded"]:
        path = build.directory / WEIGHTS_FILE
        if not path.is_file():
            raise InputError(f"{path} is missing; compile the model again")
        word_bits = LOAD_INTERFACE.data_width
        yield create_port(LOAD_INTERFACE.prefix, "weights", word_bits, path.stat().st_size * 8 // word_bits)
    if events:
        yield create_port("s_axis", "events", events["tdata_bits"], 1)
    for port, interval in zip(report["ports"], get_port_ranges(graph, report["ports"]), strict=True):
        if not (events if port["direction"] == "input" else boxes):
            elements = int(port["lanes"]), int(port["bits"]), interval | ir.ZERO  # padding is zero
            yield create_port(port["prefix"], "tensor", port["tdata_bits"], port["words"], elements)
    if boxes:
        yield create_port("m_axis", "boxes", boxes["tdata_bits"], boxes["max_records_per_sample"])


def _select_widths(word_bits: int, board: Board, content: Content) -> tuple[int, int]:
    """Return the beat and slot widths of a stream of `word_bits` on `board`."""
    if board.beat_bits is None:
        return word_bits, word_bits
    min_bits, max_bits = board.beat_bits
    if word_bits > max_bits:
        return max_bits, ceil_div(word_bits, max_bits) * max_bits
    slot_bits = 1 << (word_bits - 1).bit_length()
    beat_bits = max(slot_bits, min_bits)
    # A recording may end after any word, so event words do not share a beat.
    return beat_bits, beat_bits if content == "events" else slot_bits
