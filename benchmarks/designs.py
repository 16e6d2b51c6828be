"""Lowering, tiling and random designs without the API layer, for benchmarks and tests."""

from dataclasses import replace

import numpy as np

from benchmarks.networks import build_random_network
from hapqc import ir
from hapqc.backends import build_design
from hapqc.backends.engines.compaction import can_skip_silence
from hapqc.backends.engines.dense import DenseEngine
from hapqc.backends.engines.polyphase import find_phases
from hapqc.backends.engines.registry import get_engine, list_engine_names
from hapqc.backends.engines.workload import ConvWorkload, is_depthwise
from hapqc.backends.tiling.candidates import (
    enumerate_candidates,
    enumerate_polyphase_candidates,
    list_unit_counts,
)
from hapqc.backends.tiling.patches import count_vectors, has_whole_window_support, select_patches
from hapqc.backends.tiling.time_order import is_time_innermost_allowed, list_time_orders
from hapqc.cosim import cosimulate_build
from hapqc.interpreter.ports import encode_inputs
from hapqc.options import Formats, LayerTiling, Target
from hapqc.passes.default import LOWERING
from hapqc.passes.manager.base import Context
from hapqc.passes.tile import Tile
from hapqc.support.tools import run_tool
from hapqc.targets.devices import find_device

# The design of a seed depends on this order. Any other registered engines follow it.
_ENGINE_ORDER = ("dense", "event", "ranked", "filtered", "logic")


def lower_graph(graph, samples=None, **formats):
    context = Context(Formats(**formats), calibration=samples)
    for lowering_pass in LOWERING:
        graph = lowering_pass.apply(graph, context)
    return graph


def tile_graph(graph, **target):
    return Tile().apply(graph, Context(target=Target(**target)))


def write_design(graph, directory, device="xczu7ev"):
    design = build_design(graph, find_device(device))
    for name, content in design.render_files().items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return design


def lint_design(directory, top):
    """Return Verilator's warnings, without the statistics that newer versions print after a dash."""
    arguments = ["--lint-only", "-Wall", "--top-module", top, "-f", "files.f"]
    output = run_tool("verilator", arguments, directory / "rtl")
    return [line for line in output.splitlines() if not line.startswith("- ")]


def tile_randomly(graph, rng, interval=None, engine_names=None, max_adder_count=100):
    """Give each layer of `graph` any legal engine and sizes; the tiler selects only minimum-cost ones.

    With an `interval`, streams get the patches for it, and all layers take whole windows.
    """
    patches = select_patches(graph, interval) if interval else {}
    weights = str(rng.choice(["auto", "auto", "auto", "loaded"]))
    engine_names = engine_names or list(dict.fromkeys([*_ENGINE_ORDER, *list_engine_names()]))
    # Only the layers on a delay line take the indexed engine, so that it changes no other seed's design.
    general_names = [name for name in engine_names if name != "indexed"]
    ops = []
    for op in graph.ops:
        if isinstance(op, ir.Conv) and not is_depthwise(op):
            workload = ConvWorkload(op, graph.types[op.inputs[0]], graph.steps, patches)
            is_whole = bool(interval) and has_whole_window_support(graph, op)
            has_delays = isinstance(graph.by_name[op.inputs[0]], ir.DelayLine)
            large = []
            for engine_name in rng.permutation(engine_names if has_delays else general_names):
                pins = LayerTiling(str(engine_name))
                candidates = [
                    candidate
                    for candidate in enumerate_candidates(workload, weights, pins, is_whole)
                    if list_unit_counts(workload, candidate, pins)
                ]
                small = [tiling for tiling in candidates if tiling.lanes * tiling.banks <= max_adder_count]
                large += candidates
                if small:
                    break
            candidates = small or [min(large, key=lambda tiling: tiling.lanes * tiling.banks)]
            candidate = candidates[rng.integers(len(candidates))]
            unit_counts = list_unit_counts(workload, candidate, LayerTiling(candidate.engine))
            unit_counts = [count for count in unit_counts if count <= 5] or unit_counts
            if candidate.engine == "event":  # the tiler tries these variants only in larger layers
                candidate = replace(
                    candidate, paired=candidate.word >= 4 and len(ops) % 3 > 0, masked=len(ops) % 4 < 2
                )
            if candidate.engine == "sparse":  # the tiler tries only the digits that suit the calibration data
                digit_bits = int(rng.integers(min((workload.input_range.hi - 1).bit_length(), 4) + 1))
                if workload.input_range.hi >> digit_bits < 64:
                    candidate = replace(candidate, digit_bits=digit_bits, multiplies=rng.random() < 0.4)
            on_dsp = isinstance(get_engine(candidate.engine), DenseEngine) and len(ops) % 2 == 0
            op = replace(op, tiling=replace(candidate, units=int(rng.choice(unit_counts)), on_dsp=on_dsp))
        ops.append(op)
    is_time_innermost = is_time_innermost_allowed(graph) and rng.random() < 0.6
    schedule = ir.Schedule(
        is_time_innermost,
        interval or int(rng.choice([100, 1000, 100_000])),
        weights,
        portable=rng.random() < 0.25,
        patches=patches,
    )
    if regional := [order for order in list_time_orders(graph, "auto") if order.outermost_ops]:
        schedule = replace(schedule, **regional[rng.integers(len(regional))]._asdict())
    return replace(graph, ops=tuple(ops), schedule=schedule)


def enable_skipping(graph, op):
    """Return `op` with a tiling that skips an Upsample's zeros or silent pixels, if its engine allows it."""
    schedule = graph.schedule
    if not isinstance(op, ir.Conv) or not op.tiling or schedule.patches.keys() & {op.name, *op.inputs}:
        return op
    if op.tiling.whole_window:
        return replace(op, tiling=replace(op.tiling, skips_silence=can_skip_silence(graph, op, schedule)))
    workload, pins = ConvWorkload(op, graph.types[op.inputs[0]], graph.steps), LayerTiling(op.tiling.engine)
    candidates = enumerate_polyphase_candidates(workload, find_phases(graph, op), schedule.weights, pins)
    candidates = [tiling for tiling in candidates if 1 in list_unit_counts(workload, tiling, pins)]
    size = op.tiling.lanes * op.tiling.banks
    nearest = min(candidates, key=lambda tiling: abs(tiling.lanes * tiling.banks - size), default=op.tiling)
    return replace(op, tiling=nearest)


def generate_random_design(seed, max_adder_count=100):
    """Return a tiled graph with random formats, and integer inputs for it."""
    rng = np.random.default_rng([seed, 1])
    graph, samples = build_random_network(seed)
    formats = [{}, {"weight_bits": 4}, {"weight_bits": 4, "membrane_bits": 6}][rng.integers(3)]
    graph = lower_graph(graph, samples, **formats)
    interval = max(count_vectors(graph, name) for name in graph.types) // 2 if seed % 4 == 1 else None
    if seed % 10 == 0:
        tiled = tile_graph(graph)
    else:
        tiled = tile_randomly(graph, rng, interval, max_adder_count=max_adder_count)
        if seed % 5 < 4:
            tiled = replace(tiled, ops=tuple(enable_skipping(tiled, op) for op in tiled.ops))
    if seed % 3 == 0:  # without block RAM, memories go to UltraRAM and logic
        tiled = replace(tiled, schedule=replace(tiled.schedule, max_bram=0))
    return tiled, encode_inputs(graph, samples)


def check_design(graph, inputs, directory, seed):
    """Assert that RTL and interpreter agree at the full rate, under stalls, and after a mid-sample reset."""
    inputs = {name: values[:, :3] for name, values in inputs.items()}
    design = write_design(graph, directory)
    for stall, interrupt in ((0.0, 0), (0.5 + seed % 3 * 0.15, 20 + seed * 37 % 400)):
        result = cosimulate_build(directory, graph, inputs, stall, seed, interrupt=interrupt)
        assert result.first_mismatch is None, result.first_mismatch
        assert result.mismatches == 0
        if not stall:
            assert (
                result.cycles_per_sample <= design.describe_hardware()["estimate"]["worst_cycles_per_sample"]
            )
    return design


def check_random_network(seed, directory):
    design = check_design(*generate_random_design(seed), directory, seed)
    assert not lint_design(directory, design.top)
