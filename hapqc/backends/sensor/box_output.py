"""Configures the modules that decode the core's maps to box records."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hapqc.backends.sensor.stage import Parameters, Stage
from hapqc.detection_options import DetectionOptions
from hapqc.ir import Graph
from hapqc.metrics.box_records import RECORD_BYTES
from hapqc.metrics.fixed_boxes import FixedBoxDecoder, build_tables
from hapqc.support.integers import count_index_bits

_CANDIDATE_CYCLES = 14  # of a cell whose objectness reaches the minimum score
_SAMPLE_QUEUE_DEPTH = 16
_MAP_QUEUE_DEPTH = 32  # of a single map, which only has to cover the cycles of a candidate's score


def build_box_output(
    graph: Graph, report: Mapping[str, Any], family_name: str, has_event_input: bool
) -> Stage:
    """Return the stage that converts the outputs of the core that `report` describes to box records."""
    decoder = FixedBoxDecoder.from_graph(graph, report["ports"])
    ports = [port for port in report["ports"] if port["direction"] == "output"]
    modules = {"hapqc_map_serialiser", "hapqc_cell_decoder", "hapqc_box_assembler", "hapqc_fifo"}
    cycles = decoder.cell_count * (decoder.channel_count + 1)
    worst_cycles = cycles + decoder.cell_count * _CANDIDATE_CYCLES
    stage = Stage("box_output", family_name, cycles, worst_cycles, library_modules=modules)
    value_width = max(port["bits"] + (not port["signed"]) for port in ports)
    factor_width = max(max(int(level.factors.max()) for level in decoder.levels).bit_length(), 2)
    offset_width, level_width = decoder.max_offset.bit_length(), count_index_bits(len(decoder.levels))

    steps = np.zeros((3, 1 << level_width, 1 << count_index_bits(decoder.channel_count)), np.int64)
    for index, level in enumerate(decoder.levels):
        map_indices = np.repeat(level.port_indices, [ports[i]["shape"][0] for i in level.port_indices])
        steps[:, index, : decoder.channel_count] = level.offsets, level.factors, map_indices
    origins = np.concatenate([level.origins for level in decoder.levels])
    level_indices = np.repeat(np.arange(len(decoder.levels)), [len(level.cells) for level in decoder.levels])
    step_widths = offset_width, factor_width, count_index_bits(len(ports))
    shared_parameters = {"CELL_COUNT": decoder.cell_count, "SUM_WIDTH": decoder.sum_bits}
    stage.template_values = {
        "ports": ports,
        "has_event_input": has_event_input,
        "sample_queue_depth": _SAMPLE_QUEUE_DEPTH,
        "serialisers": [_add_serialiser(stage, port, value_width, len(ports) > 1) for port in ports],
        "decoder": {
            "MAP_COUNT": len(ports),
            "VALUE_WIDTH": value_width,
            "CHANNEL_COUNT": decoder.channel_count,
            "LEVEL_WIDTH": level_width,
            "FACTOR_WIDTH": factor_width,
            "SHIFT": min(decoder.shift, value_width + factor_width),
            "OFFSET_WIDTH": offset_width,
            **shared_parameters,
            **stage.add_rom(
                "CELL",
                (origins[:, 0], offset_width),
                (origins[:, 1], offset_width),
                (level_indices, level_width),
            ),
            **stage.add_rom("CHANNEL", *zip(steps, step_widths, strict=True)),
            **stage.add_rom("TABLE", (build_tables(), 16), has_style=False),
        },
        "assembler": {
            "CLASS_COUNT": decoder.channel_count - 5,
            "MIN_SCORE": decoder.min_score,
            **shared_parameters,
        },
    }
    # Several maps may all finish together, and are then read one after another.
    stage.latency_cycles = factor_width + 12 + cycles * (len(decoder.levels) > 1)
    multiplier_bits = (value_width + 1) * factor_width
    stage.add_logic(220 + multiplier_bits + len(ports) * value_width / 3, 350 + 2 * multiplier_bits, 60)
    if has_event_input:
        stage.add_memory(42, _SAMPLE_QUEUE_DEPTH)
    stage.report_entries = {
        "tdata_bits": 8 * RECORD_BYTES,
        "min_score": DetectionOptions.from_metadata(graph.metadata).get_min_score(),
        "max_records_per_sample": decoder.cell_count + 1,
    }
    return stage


def _add_serialiser(
    stage: Stage, port: Mapping[str, Any], value_width: int, has_other_maps: bool
) -> Parameters:
    """Add the serialiser of `port` to `stage`, and return its parameters.

    Maps are read level by level, whatever order the core computes them in. Buffering a whole sample of each
    rules out a deadlock, and a second lets the fine levels of the next sample overlap the coarse ones.
    """
    depth = 2 * port["words"] if has_other_maps else _MAP_QUEUE_DEPTH
    stage.add_logic(
        25 + port["bits"] * (1 + port["lanes"] / 3), 20 + 4 * port["bits"], 2 * count_index_bits(depth)
    )
    return {
        "LANE_COUNT": port["lanes"],
        "BEAT_COUNT": port["beats"],
        "CHANNEL_COUNT": port["shape"][0] * math.prod(port["patch"]),
        "WIDTH": port["bits"],
        "IS_SIGNED": int(port["signed"]),
        "OUTPUT_WIDTH": value_width,
        "DEPTH": depth,
        "STYLE": stage.add_memory(port["lanes"] * port["bits"], depth),
    }
