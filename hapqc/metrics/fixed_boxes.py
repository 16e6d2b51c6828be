"""YOLOX box decoding in integers: the specification of --box-output.

Each channel becomes `(value * factor >> shift) + offset`. That is a centre in record units, or the index of a
size or a probability in a table over -8 to 8.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hapqc.detection_options import DetectionOptions
from hapqc.interpreter.ports import to_outputs
from hapqc.ir import Array, Graph, Interval
from hapqc.metrics.box_records import CLASS_BITS, COORDINATE_BITS, PIXEL_UNITS, SCORE_UNITS
from hapqc.metrics.predictions import decode_predictions, order_maps
from hapqc.metrics.tasks import compute_predictions, get_image_size, get_task
from hapqc.support.errors import InputError

TABLE_SIZE = 2048
_TABLE_UNITS = 128  # entries per unit of a logarithm or logit
_PROBABILITY_BITS = 12
_MIN_FACTOR = 512  # so that every factor is within 0.1%
_HINT = "compile without --box-output, and decode with `hapqc detect`"


class Level(NamedTuple):
    """Arrays by channel are in the order centre, size, objectness, classes."""

    port_indices: list[int]  # into the graph's outputs
    factors: Array
    offsets: Array  # those of the centre are in `origins`
    cells: Array  # the raster index of each cell, in the order of the stream
    origins: Array  # [cell, (x, y)], in that order


@cache
def build_tables() -> Array:
    """Return [2, TABLE_SIZE]: exp in record units, and the sigmoid, each at the centre of its interval."""
    arguments = (np.arange(TABLE_SIZE) - TABLE_SIZE / 2 + 0.5) / _TABLE_UNITS
    one = 1 << _PROBABILITY_BITS
    tables = [np.exp(arguments) * PIXEL_UNITS, np.minimum(one / (1 + np.exp(-arguments)), one - 1)]
    return np.rint(tables).astype(np.int64)


@dataclass(frozen=True, eq=False)
class FixedBoxDecoder:
    graph: Graph
    levels: list[Level]
    shift: int
    min_score: int  # in record units

    @classmethod
    def from_graph(cls, graph: Graph, ports: Sequence[Mapping[str, Any]]) -> FixedBoxDecoder:
        """Return the decoder of the integer `graph`. `ports`, as in report.json, give the order of cells."""
        outputs = [port for port in ports if port["direction"] == "output"]
        groups = _group_outputs(graph)
        strides = _find_strides(graph, groups)
        gains = []
        for group, stride in zip(groups, strides, strict=True):
            scales = np.concatenate([graph.types[graph.outputs[index].value].scales for index in group])
            gains.append(scales * np.where(np.arange(len(scales)) < 2, stride * PIXEL_UNITS, _TABLE_UNITS))
        shift = min(max(math.ceil(math.log2(_MIN_FACTOR / np.min(gains))), 0), 24)
        levels = []
        for group, stride, level_gains in zip(groups, strides, gains, strict=True):
            offsets = np.full(len(level_gains), TABLE_SIZE // 2)
            offsets[2:4] += round(math.log(stride) * _TABLE_UNITS)
            rows, columns = _order_cells([outputs[index] for index in group])
            origins = np.column_stack([columns, rows]) * stride * PIXEL_UNITS
            cells = rows * outputs[group[0]]["shape"][2] + columns
            levels.append(
                Level(group, np.rint(level_gains * 2**shift).astype(np.int64), offsets, cells, origins)
            )
        min_score = DetectionOptions.from_metadata(graph.metadata).get_min_score()
        decoder = cls(graph, levels, shift, math.ceil(min_score * SCORE_UNITS))
        if decoder.sum_bits > COORDINATE_BITS or decoder.channel_count - 5 > 1 << CLASS_BITS:
            raise InputError(
                f"--box-output holds {COORDINATE_BITS}-bit coordinates and {1 << CLASS_BITS:,} classes, but "
                f"the model needs {decoder.sum_bits} and {decoder.channel_count - 5:,}; {_HINT}"
            )
        return decoder

    @property
    def channel_count(self) -> int:
        return len(self.levels[0].factors)

    @property
    def cell_count(self) -> int:
        return sum(len(level.cells) for level in self.levels)

    @property
    def max_offset(self) -> int:
        return int(max(max(level.offsets.max(), level.origins.max()) for level in self.levels))

    @property
    def sum_bits(self) -> int:
        """The signed width that holds every sum."""
        magnitude = max(
            int(level.factors.max())
            << self.graph.types[self.graph.outputs[index].value].range.signed_bits - 1
            for level in self.levels
            for index in level.port_indices
        )
        return Interval(0, (magnitude >> self.shift) + 1 + max(self.max_offset, TABLE_SIZE)).signed_bits

    def decode_boxes(self, values: Mapping[str, Array]) -> list[Array]:
        """Return each sample's rows of centre, size, score and class, from integer `values` by op name."""
        sums = []
        for level in self.levels:
            maps = np.concatenate(
                [values[self.graph.outputs[i].value][0] for i in level.port_indices], axis=1
            )
            cells = maps.reshape(*maps.shape[:2], -1).transpose(0, 2, 1)[:, level.cells].astype(np.int64)
            scaled = cells * level.factors >> self.shift
            scaled[..., :2] += level.origins
            scaled[..., 2:] += level.offsets[2:]
            sums.append(scaled)
        channels = np.concatenate(sums, axis=1)
        indices, (exponentials, sigmoids) = channels.clip(0, TABLE_SIZE - 1), build_tables()
        class_scores = sigmoids[indices[..., 5:]]
        products = sigmoids[indices[..., 4]] * class_scores.max(axis=-1)
        scores = products * SCORE_UNITS >> 2 * _PROBABILITY_BITS
        rows = np.dstack(
            [channels[..., :2], exponentials[indices[..., 2:4]], scores, class_scores.argmax(-1)]
        )
        return [sample[sample[:, 4] >= self.min_score] for sample in rows]


def _group_outputs(graph: Graph) -> list[list[int]]:
    """Return the indices of the hardware's outputs by level, from fine to coarse."""
    types = [graph.types[port.value] for port in graph.outputs]
    if DetectionOptions.from_metadata(graph.metadata).head == "anchors":
        raise InputError(f"--box-output decodes only a YOLOX head, and this one has anchors; {_HINT}")
    if graph.steps > 1 and any(tensor_type.timed for tensor_type in types):
        raise InputError(
            f"--box-output needs one map per sample, but the hardware gives {graph.steps}; average the head "
            "over time inside the model, before any box decoding"
        )
    groups = []
    for size in sorted({tensor_type.shape[1:] for tensor_type in types}, reverse=True):
        indices = [index for index, tensor_type in enumerate(types) if tensor_type.shape[1:] == size]
        groups.append([indices[index] for index in order_maps([types[index].channels for index in indices])])
    channel_counts = {sum(types[index].channels for index in group) for group in groups}
    if len(channel_counts) > 1 or min(channel_counts) < 6 or max(x.pixels for x in types) == 1:
        shapes = ", ".join(str(list(tensor_type.shape)) for tensor_type in types)
        raise InputError(
            "--box-output needs maps of 5 + classes channels at each level, but the hardware gives "
            f"{shapes}; {_HINT}"
        )
    return groups


def _find_strides(graph: Graph, groups: list[list[int]]) -> list[int]:
    """Return the stride of each level, after checking that YOLOX decoding gives the model's own boxes."""
    types = [graph.types[port.value] for port in graph.outputs]
    image_size, rng = get_image_size(graph), np.random.default_rng(0)
    strides = sorted(
        get_task(graph).get("strides")
        or [round(image_size[0] / types[group[0]].shape[1]) for group in groups]
    )
    maps = [rng.uniform(-2, 2, (1, *tensor_type.shape)) for tensor_type in types]
    values = {
        port.value: array[None] / tensor_type.scales[:, None, None]
        for port, tensor_type, array in zip(graph.outputs, types, maps, strict=True)
    }
    expected = compute_predictions(graph, to_outputs(graph, values))
    levels = list(zip(groups, strides, strict=False))
    for ordered in (levels, sorted(levels, key=lambda level: min(level[0]))):  # or in output order
        task = {"strides": [stride for _, stride in ordered], "decoded": False, "logits": True}
        actual = decode_predictions(
            {str(i): maps[i] for group, _ in ordered for i in group}, image_size, task
        )
        if expected.shape == actual.shape and np.allclose(actual, expected, 1e-3, 1e-3):
            return strides
    raise InputError(
        f"--box-output applies YOLOX decoding at strides {strides} to the hardware's maps, but the model "
        f"computes other boxes or scores from them; {_HINT}"
    )


def _order_cells(ports: Sequence[Mapping[str, Any]]) -> tuple[Array, Array]:
    """Return the row and the column of each cell of one level, in the order that its `ports` emit them."""
    (_, height, width), patches = ports[0]["shape"], {tuple(port["patch"]) for port in ports}
    patch_height, patch_width = min(patches)
    if len(patches) > 1 or height % patch_height or width % patch_width:
        raise InputError(
            f"--box-output reads one value per cycle, but at this rate the {height}x{width} maps are emitted "
            f"in patches of {sorted(patches)} cells; lower the rate, or {_HINT}"
        )
    grid = np.arange(height * width).reshape(-1, patch_height, width // patch_width, patch_width)
    return np.divmod(grid.transpose(0, 2, 1, 3).reshape(-1), width)
