"""The loops with which an instruction reads a tensor; see hapqc_row_loader and hapqc_window_walker."""

from dataclasses import dataclass, replace

from hapqc.backends.shared.convolution import ConvPart
from hapqc.backends.shared.expressions import Source
from hapqc.backends.shared.tensors import Plane, Tensor
from hapqc.support.integers import ceil_div

Loop = tuple[int, int]  # the iteration count, and the stride in bits of the activation buffer
_ONCE = (1, 0)


@dataclass(frozen=True, eq=False)
class Walk:
    source: Source
    planes: tuple[Plane, ...]  # equally spaced
    pixel_bits: int
    chunk_bits: int  # read per cycle
    width: int
    rows: range  # of the kernel, from a window's position
    columns: range
    x_stride: int
    x_count: int
    word_loop: Loop = _ONCE
    outer_loop: Loop = _ONCE  # over digits or vectors
    first_bit: int = 0
    reduces: bool = True

    @property
    def tensor(self) -> Tensor:
        return self.source.tensor

    @property
    def row_words(self) -> int:
        return self.tensor.row_words * len(self.planes)

    @property
    def repeat_rate(self) -> float:
        return sum(plane.repeat_rate for plane in self.planes) / len(self.planes)

    @property
    def row_bits(self) -> int:
        return self.row_words * self.tensor.bus_width

    @property
    def y_stride(self) -> int:
        return self.source.window.stride[0]

    @property
    def row_count(self) -> int:
        """The rows that are loaded."""
        last_row = (self.source.position_counts[0] - 1) * self.y_stride + self.rows[-1]
        return min(max(last_row + 1, 0), self.tensor.height)

    def count_buffered_rows(self, overlaps: bool) -> int:
        """Return the rows that a window spans, and if it `overlaps` with loading those that the next adds."""
        return max(min(self.rows[-1] - self.rows[0] + 1 + overlaps * self.y_stride, self.row_count), 1)

    @property
    def first_position(self) -> int:
        last_line = (self.tensor.row_words - self.tensor.line_words) * self.tensor.bus_width
        origin = self.rows[0] * self.row_bits + self.columns[0] * self.pixel_bits
        return origin + self.first_bit + (last_line if self.source.steps == "last" else 0)

    @property
    def position_loops(self) -> list[Loop]:
        source = self.source
        line_bits = self.tensor.line_words * self.tensor.bus_width
        return [
            (source.copies[1], 0),
            (self.x_count, self.x_stride * self.pixel_bits),
            (source.step_count, line_bits if source.steps == "each" else 0),
            (source.copies[0], 0),
            (source.position_counts[0], self.y_stride * self.row_bits),
        ]

    @property
    def tap_loops(self) -> list[Loop]:
        tensor = self.tensor
        step_loop = (tensor.step_count, tensor.line_words * tensor.bus_width)
        return [
            step_loop if self.source.steps == "reduce" else self.word_loop,
            (len(self.planes), tensor.row_words * tensor.bus_width),
            (len(self.columns), self.columns.step * self.pixel_bits),
            (len(self.rows), self.rows.step * self.row_bits),
            self.outer_loop,
        ]


def _list_kernel_offsets(source: Source, axis: int) -> range:
    window = source.window
    first, step = -window.pads[axis], window.dilation[axis]
    return range(first, first + window.kernel[axis] * step, step)


def build_channelwise_walk(source: Source, plane_index: int, unit_count: int) -> Walk:
    """Return the walk that reduces each window of one plane of `source`, `unit_count` slots at a time."""
    tensor = source.tensor
    slot_count, bits = tensor.layout.slot_count, tensor.storage.bits
    return Walk(
        source,
        tuple(operand.planes[plane_index] for operand in (tensor, source.other) if operand),
        pixel_bits=slot_count * bits,
        chunk_bits=min(slot_count, unit_count) * bits,
        width=tensor.width,
        rows=_list_kernel_offsets(source, 0),
        columns=_list_kernel_offsets(source, 1),
        x_stride=source.window.stride[1],
        x_count=source.position_counts[1],
        outer_loop=(ceil_div(slot_count, unit_count), unit_count * bits),
    )


def build_output_walk(tensor: Tensor, unit_count: int) -> Walk:
    """Return the walk that reads all planes of each pixel of `tensor` in turn."""
    walk = build_channelwise_walk(Source(tensor), 0, unit_count)
    return replace(walk, planes=tensor.planes, word_loop=walk.outer_loop, outer_loop=_ONCE, reduces=False)


def build_conv_walk(part: ConvPart) -> Walk:
    mapping = part.mapping
    source, bits = mapping.source, mapping.source.tensor.storage.bits
    word_bits = mapping.word_slots * bits
    return Walk(
        source,
        source.tensor.planes[part.planes.start : part.planes.stop],
        pixel_bits=mapping.pixel_slots * bits,
        chunk_bits=word_bits,
        width=source.tensor.width // mapping.input_fold,
        rows=_list_kernel_offsets(source, 0)[part.rows.start : part.rows.stop],
        columns=mapping.columns[part.columns.start : part.columns.stop],
        x_stride=mapping.x_stride,
        x_count=source.size[1] // mapping.output_fold,
        word_loop=(len(part.words), word_bits),
        outer_loop=(mapping.digit_count, 0),
        first_bit=part.words.start * word_bits,
    )
