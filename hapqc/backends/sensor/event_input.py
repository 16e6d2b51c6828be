"""Configures hapqc_event_input for a model, a sensor and the layout of the core's input stream."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hapqc.backends.netlist.patches import fold_shape
from hapqc.backends.sensor.stage import Parameters, Stage
from hapqc.events.framing import Framing
from hapqc.events.options import RecordingOptions
from hapqc.events.words import MAX_SIDES, WORD_BITS, EventFormat
from hapqc.interpreter.host import has_computing_prologue
from hapqc.ir import Array, Graph
from hapqc.support.errors import InputError
from hapqc.support.integers import count_index_bits
from hapqc.targets.memory import ULTRA_RAM_WIDTH, estimate_memory_styles, estimate_ultra_ram

_QUEUE_DEPTH = 512
_MIN_ULTRA_RAM_BITS = 1 << 19  # per bank
# LUTs, registers, carry bits and queue width of the parts that depend only on the format, from Yosys.
_FIXED_LOGIC = {
    "evt2": (370, 670, 230, 66),
    "evt21": (640, 1130, 260, 97),
    "evt3": (480, 940, 240, 78),
    "aer": (410, 740, 230, 72),
}


def create_framing(graph: Graph, event_format: EventFormat) -> Framing:
    """Return the framing that the metadata of `graph` states. Raises InputError if hardware cannot do it."""
    sensor = RecordingOptions(sensor=graph.metadata.get("sensor")).parse_sensor()
    if sensor is None:
        raise InputError("--event-input needs the size of the sensor; give --sensor WxH")
    if max(sensor) > MAX_SIDES[event_format]:
        raise InputError(
            f"--sensor is {sensor[1]}x{sensor[0]}, but {event_format} words address at most "
            f"{MAX_SIDES[event_format]} pixels per side"
        )
    if has_computing_prologue(graph) or len(graph.inputs) > 1:
        cause = "begins on the host" if graph.prologue else f"has {len(graph.inputs)} inputs"
        raise InputError(f"--event-input feeds frames to one hardware input, but the model {cause}; omit it")
    input_type = graph.types[graph.inputs[0].value]
    # The input of an embedding has the frames of a sample as its channels.
    slice_count = graph.metadata.get("input_slices", 1)
    frame_count = graph.steps if input_type.timed else slice_count
    frame_shape = (input_type.channels // slice_count, *input_type.shape[1:])
    framing = Framing.from_metadata(graph.metadata, sensor, frame_count, frame_shape)
    if framing.representation == "time-surface":
        raise InputError("--event-input builds counts or binary frames, not time surfaces; omit it")
    if framing.frame_shape != frame_shape:
        raise InputError(
            "--event-input needs an input of [2, H, W] per frame, but the model's is "
            f"{list(input_type.shape)}"
        )
    if framing.stride != frame_count:
        raise InputError(
            f"with --event-input, --stride must be the {frame_count} frames of a sample, got {framing.stride}"
        )
    if framing.window_us % framing.slice_count:
        raise InputError(
            f"with --event-input, --window-us must be a multiple of the {framing.slice_count} slices of a "
            f"frame, got {framing.window_us}"
        )
    return framing


def build_event_input(
    graph: Graph, event_format: EventFormat, report: Mapping[str, Any], family_name: str, free_uram_count: int
) -> Stage:
    """Return the stage from `event_format` words to the input of the core that `report` describes."""
    framing, port = create_framing(graph, event_format), report["ports"][0]
    input_type = graph.types[graph.inputs[0].value]
    if (input_type.scales != 1).any() or not input_type.range.lo <= 0 < input_type.range.hi:
        raise InputError(
            "--event-input counts events, but the model's input format is not an integer one; give "
            "--input-format uintN, such as uint4"
        )
    max_count = 1 if framing.representation == "binary" else input_type.range.hi
    stage = Stage(
        "event_input", family_name, port["words"], port["words"], library_modules={"hapqc_event_input"}
    )
    beat_count, style = _allocate_banks(stage, port, free_uram_count)
    lane_count, depth = port["lanes"] * beat_count, port["words"] // beat_count
    lane_width = count_index_bits(lane_count)
    position_width = lane_width + (count_index_bits(depth))
    rom_parameters: Parameters = {}
    is_newest_first = graph.metadata.get("slice_order") == "newest_first"
    offsets = _compute_offsets(framing, port, report["time_innermost"], is_newest_first)
    for name, (words, lanes) in offsets.items():
        # Only lane counts that are powers of two share a RAM word, so a carry passes from lane to address.
        positions = words * ((1 << lane_width) // beat_count) + lanes
        padded = np.pad(positions, (0, (1 << (count_index_bits(len(positions)))) - len(positions)))
        rom_parameters |= stage.add_rom(name, (padded, position_width))

    lut_count, register_count, carry_count, queue_width = _FIXED_LOGIC[event_format]
    word_width = lane_count * port["bits"]
    stage.add_usage(estimate_memory_styles(queue_width, _QUEUE_DEPTH, True, family_name)["block"])
    stage.add_logic(
        lut_count + 8 * position_width + 7 * word_width,
        register_count + 12 * position_width + 7 * word_width,
        carry_count + 2 * position_width,
    )
    stage.latency_cycles = 14  # from the close of a sample
    crop, (sensor_height, sensor_width) = framing.crop, framing.sensor
    stage.template_values = {
        "word_width": WORD_BITS[event_format],
        "port": port,
        "is_binary": framing.representation == "binary",
        "parameters": {
            "FORMAT": f'"{event_format}"',
            "QUEUE_DEPTH": _QUEUE_DEPTH,
            "SENSOR_WIDTH": sensor_width,
            "SENSOR_HEIGHT": sensor_height,
            **{f"CROP_{name.upper()}": value for name, value in crop._asdict().items()},
            "WINDOW": f"40'd{framing.window_us // framing.slice_count}",
            "FRAME_COUNT": framing.frame_count * framing.slice_count,
            **rom_parameters,
            "LANE_COUNT": port["lanes"],
            "COUNT_WIDTH": port["bits"],
            "MAX_COUNT": max_count,
            "BEAT_COUNT": beat_count,
            "DEPTH": depth,
            "STYLE": style,
        },
    }
    stage.report_entries = {
        "format": event_format,
        "tdata_bits": WORD_BITS[event_format],
        "sensor": f"{sensor_width}x{sensor_height}",
        "crop": str(crop),
        "scale": str(framing.scale),
        "window_us": framing.window_us,
        "frames_per_sample": framing.frame_count,
        "max_count": max_count,
    }
    return stage


def _allocate_banks(stage: Stage, port: Mapping[str, Any], free_uram_count: int) -> tuple[int, str]:
    """Add both banks to `stage`. Return the stream words per RAM word, and the style."""
    width, depth, beat_count = port["lanes"] * port["bits"], port["words"], 1
    if port["lanes"].bit_count() == 1:
        while 2 * beat_count * width <= ULTRA_RAM_WIDTH and depth % (2 * beat_count) == 0:
            beat_count *= 2
    usage = estimate_ultra_ram(width * beat_count, depth // beat_count)
    if width * depth >= _MIN_ULTRA_RAM_BITS and 2 * usage.uram <= free_uram_count:
        stage.add_usage(usage, 2)
        return beat_count, '"ultra"'
    return 1, stage.add_memory(width, depth, copy_count=2)


def _compute_offsets(
    framing: Framing, port: Mapping[str, Any], is_time_innermost: bool, is_newest_first: bool
) -> dict[str, tuple[Array, Array]]:
    """Return the stream word and the lane that each column, row, and slice with polarity contributes."""
    patch_height, patch_width = port["patch"]
    frame_channel_count, channel_count = framing.frame_shape[0], port["shape"][0]
    step_count = framing.frame_count * frame_channel_count // channel_count
    _, row_count, column_count = fold_shape(port["shape"], (patch_height, patch_width))
    pixel_stride, step_stride = (step_count, 1) if is_time_innermost else (1, row_count * column_count)
    assert port["beats"] == 1 or port["patch"] == [1, 1]  # otherwise the contributions are not additive

    def locate_slots(vectors: Array, slots: Array) -> tuple[Array, Array]:
        return vectors * port["beats"] + slots // port["lanes"], slots % port["lanes"]

    def scale_coordinates(count: int, start: int, length: int) -> Array:
        cropped = (np.arange(count) - start).clip(0, length - 1)
        return cropped * framing.scale.numerator // framing.scale.denominator

    crop = framing.crop
    columns, patch_columns = np.divmod(
        scale_coordinates(framing.sensor[1], crop.left, crop.width), patch_width
    )
    rows, patch_rows = np.divmod(scale_coordinates(framing.sensor[0], crop.top, crop.height), patch_height)
    frames, channels = np.divmod(np.arange(max(step_count * channel_count, 4)), frame_channel_count)
    frames = frames.clip(0, framing.frame_count - 1)
    frames = framing.frame_count - 1 - frames if is_newest_first else frames
    steps, channels = np.divmod(frames * frame_channel_count + channels, channel_count)
    return {
        "COLUMN": locate_slots(columns * pixel_stride, patch_columns * channel_count),
        "ROW": locate_slots(rows * column_count * pixel_stride, patch_rows * patch_width * channel_count),
        "FRAME": locate_slots(steps * step_stride, channels),
    }
