"""The emitter of a Conv with `Tiling.skips_silence` and its neurons.

windows --> selector --> engine --> neurons --> FIFO --> expander
                +--------------- masks -------> FIFO -------^
"""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.backends.components.rescale import materialise_bias
from hapqc.backends.components.stream_adapters import emit_downsizer, emit_fifo, emit_upsizer, repack_stream
from hapqc.backends.engines.compaction import CompactedLayer
from hapqc.backends.engines.registry import get_engine
from hapqc.backends.engines.whole_windows import emit_whole_windows
from hapqc.backends.engines.workload import ConvWorkload
from hapqc.backends.estimation.features import (
    QUEUE_LUT_RAM,
    Features,
    ParameterValues,
    count_counter_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import (
    Memory,
    Parameter,
    concatenate_signals,
    pack_constants,
    slice_signal,
)
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import EMITTERS
from hapqc.support.integers import ceil_div, count_index_bits
from hapqc.targets.memory import estimate_memory_styles

INNER_SCHEDULE_CYCLES = 1 << 60  # no stream of the active pixels is widened, and no neuron unit interleaves


def _count_selector_features(parameters: ParameterValues) -> Features:
    width, pixel_count, step_count = (
        parameters[name] for name in ("WINDOW_WIDTH", "PIXEL_COUNT", "STEP_COUNT")
    )
    slot_count = parameters["DEPTH"] >> count_index_bits(step_count)
    slot_width = count_index_bits(slot_count)
    masks = estimate_memory_styles(pixel_count, slot_count, True, parameters["family"])["distributed"]
    features = {
        "gather": 14 + slot_width + pixel_count * (3 + width / 5) + width * ceil_div(pixel_count - 1, 3),
        "queue_memory": masks.lut,
        QUEUE_LUT_RAM: masks.lut_ram,
        "carry_control": 2 * slot_width,
        "ff_data": width + 2 * (pixel_count + slot_width) + 8,
    }
    return sum_features(features, count_counter_features(step_count, step_count))


def _count_expander_features(parameters: ParameterValues) -> Features:
    pixel_count = parameters["PIXEL_COUNT"]
    return {"gather": 6 + 3 * pixel_count, "ff_data": pixel_count * (parameters["PIXEL_WIDTH"] + 1) + 2}


_SELECTOR = register_module(
    RtlModule(name="hapqc_window_selector", latency=4, area_features=_count_selector_features)
)
_EXPANDER = register_module(
    RtlModule(name="hapqc_pixel_expander", latency=1, area_features=_count_expander_features)
)


def skips_silence(op: ir.Op) -> bool:
    return isinstance(op, ir.Conv) and op.tiling is not None and op.tiling.skips_silence


def emit_compacted_layer(builder: Builder, neuron: ir.Op, inputs: list[Stream]) -> Stream:
    """Emit `neuron` and the Conv before it, whose input is the one of `inputs`."""
    graph = builder.graph
    conv = graph.by_name[neuron.inputs[0]]
    assert isinstance(conv, ir.Conv)
    assert conv.tiling is not None
    workload = ConvWorkload(conv, graph.types[conv.inputs[0]], graph.steps, builder.schedule.patches)
    return emit_active_pixels(builder, CompactedLayer(graph, workload), conv.tiling, inputs[0])[0]


def emit_active_pixels(
    builder: Builder, layer: CompactedLayer, tiling: ir.Tiling, stream: Stream
) -> tuple[Stream, float]:
    """Emit `layer` on `stream`. Return the output of its neurons, and its cycles per active pixel."""
    workload, step_count = layer.workload, layer.workload.step_count
    builder.op = workload.op.name
    groups = emit_whole_windows(builder, workload, materialise_bias(builder, stream))
    first_index = len(builder.instances)
    windows, masks = _emit_selector(builder, layer, groups)
    pixels = _emit_inner_layer(builder, layer, tiling, windows)
    inner_instances = builder.instances[first_index:]
    cycles_per_pixel = max(instance.cycles for instance in inner_instances) / layer.active_count
    for instance in inner_instances:
        instance.worst_cycles *= layer.group_count * workload.replica_count / layer.active_count

    builder.op = layer.neuron.name
    masks = emit_fifo(builder, masks, layer.queue_depth)
    pixels = emit_fifo(builder, pixels, layer.queue_depth // 4)
    last_steps = np.arange(groups.vector_count) // step_count * step_count + step_count - 1
    template = replace(
        pixels,
        shape=(workload.output_count, *workload.output_size),
        lane_count=workload.replica_count * pixels.lane_count,
        patch=workload.output_patch,
        timing=groups.timing and groups.timing.apply_dependencies(last_steps),
    )
    expanded = _emit_expander(builder, layer, masks, pixels, template, cycles_per_pixel)
    step_width = pixels.width // step_count
    by_step = concatenate_signals(
        slice_signal(expanded.data, pixel * pixels.width + step * step_width, step_width)
        for step in range(step_count)
        for pixel in range(workload.replica_count)
    )
    output = emit_downsizer(builder, replace(expanded, data=by_step), step_count)
    return replace(output, step_count=step_count, beat_count=1), cycles_per_pixel


def _emit_selector(builder: Builder, layer: CompactedLayer, groups: Stream) -> tuple[Stream, Stream]:
    """Return the windows of the active pixels of `groups`, and the masks of those pixels."""
    pixel_count, source_type = layer.workload.replica_count, layer.graph.types[layer.graph.ops[0].name]
    mask_type = ir.TensorType((pixel_count, 1, layer.group_count), False, ir.Interval(0, 1))
    masks = replace(builder.declare_stream("masks", mask_type, pixel_count), timing=None)
    template = replace(groups, shape=source_type.shape, lane_count=source_type.channels, timing=None)
    parameters = {
        "WINDOW_WIDTH": template.width,
        "PIXEL_COUNT": pixel_count,
        "STEP_COUNT": groups.step_count,
        "DEPTH": layer.queue_depth,
    }
    ports = groups.get_consumer_ports("in")
    ports |= {name.replace("out_", "mask_"): signal for name, signal in masks.get_producer_ports().items()}
    windows = builder.add_stream_instance(
        _SELECTOR.short_name,
        parameters,
        ports,
        template,
        cycles=template.word_count + layer.active_count,
        memory=Memory(groups.width, layer.queue_depth),
    )
    return windows, masks


def _emit_inner_layer(builder: Builder, layer: CompactedLayer, tiling: ir.Tiling, stream: Stream) -> Stream:
    """Return the outputs for the windows in `stream`, with all steps of a pixel in one word."""
    inner = copy(builder)  # it adds to the same instances
    inner.graph = layer.graph
    inner.schedule = replace(builder.schedule, cycles=INNER_SCHEDULE_CYCLES, patches={})
    conv = layer.graph.ops[1]
    assert isinstance(conv, ir.Conv)
    # The inner engine takes no whole windows, so it has no wiring from which to omit inputs.
    masked = tiling.masked and not get_engine(tiling.engine).omits_pruned_inputs
    inner_tiling = replace(tiling, whole_window=False, skips_silence=False, masked=masked)
    for op in replace(conv, tiling=inner_tiling), layer.neuron:
        inner.op = op.name
        stream = EMITTERS[type(op)](inner, op, [stream])
    stream = repack_stream(inner, stream, stream.channel_count)
    return emit_upsizer(inner, replace(stream, step_count=1, beat_count=stream.step_count), stream.step_count)


def _emit_expander(
    builder: Builder,
    layer: CompactedLayer,
    masks: Stream,
    pixels: Stream,
    template: Stream,
    cycles_per_pixel: float,
) -> Stream:
    silent_outputs, saturates = layer.compute_silent_outputs()
    parameters: dict[str, Parameter] = {
        "PIXEL_WIDTH": pixels.width,
        "PIXEL_COUNT": masks.lane_count,
        "SILENT_PIXEL": pack_constants(silent_outputs.ravel().tolist(), pixels.element_width),
        "SILENCE_SATURATES": pack_constants([saturates], 1),
    }
    ports = (
        masks.get_consumer_ports("mask") | pixels.get_consumer_ports("in") | builder.declare_saturation_port()
    )
    profile = layer.estimate_block_cycles(cycles_per_pixel)
    return builder.add_stream_instance(
        _EXPANDER.short_name,
        parameters,
        ports,
        template,
        latency=math.ceil(2 * cycles_per_pixel) + layer.queue_depth * layer.workload.step_count / 2,
        cycles=layer.estimate_cycles(cycles_per_pixel),
        worst_cycles=layer.group_count * (1 + masks.lane_count),
        slack=1 / profile.shape[1],
        profile=lambda: profile,
    )
