"""Seeded designs for fitting and checking the cost model, with random formats and rate targets.

The trained models other than the example detector are read from HAPQC_TEST_DATA.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import hapqc
from benchmarks.designs import lower_graph, tile_graph
from benchmarks.networks import build_random_network
from benchmarks.suite import Workload, get_data_path, load_detector, load_nmnist_frames
from benchmarks.workloads import Stage, build_spiking_stack, generate_spikes
from hapqc import ir
from hapqc.backends import build_design
from hapqc.events.scenes import make_scenes
from hapqc.interpreter.ports import encode_inputs
from hapqc.loading.pipeline_inputs import load_graph_and_context
from hapqc.passes import run_passes
from hapqc.passes.manager.pipeline import get_default_pipeline
from hapqc.support.errors import CheckError
from hapqc.targets.devices import find_device

DEVICES = {"xcup": "xczu7ev", "ecp5": "lfe5u-85f"}
MAX_LUT_COUNT = 6000  # a larger design gets a slower target, to bound the time in Yosys
TRAINED_SAMPLE_COUNT = 16

Samples = dict[str, ir.Array]


def load_braille() -> Workload:
    samples = np.load(get_data_path("braille/samples.npz"))["input"]
    model = get_data_path("nir/braille_noDelay_bias_zero.nir")
    return Workload(model, samples, samples, hapqc.ModelOptions(dt=1e-4))


def build_trained_model(seed: int, rng: np.random.Generator, formats: dict) -> tuple[ir.Graph, Samples]:
    workload = (load_detector, load_nmnist_frames, load_detector, load_nmnist_frames, load_braille)[
        seed // len(BUILDERS) % 5
    ]()
    indices = rng.choice(workload.calibration.shape[1], TRAINED_SAMPLE_COUNT, replace=False)
    graph, context = load_graph_and_context(
        workload.model,
        workload.calibration[:, indices],
        workload.options,
        hapqc.Formats(**formats),
        *(None,) * 3,
    )
    return run_passes(graph, get_default_pipeline()[:-1], context), context.calibration


def build_random_stack(seed: int, rng: np.random.Generator, formats: dict) -> tuple[ir.Graph, Samples]:
    """Return 1 to 3 spiking layers, some of them pruned, on independent random spikes."""
    side, rate = int(rng.choice([1, 6, 10, 16])), float(rng.choice([0.05, 0.1, 0.2, 0.4]))
    is_large = rng.random() < 0.25
    shape = (int(rng.choice([2, 16, 24, 64] if side > 1 else [40, 128, 300])), side, side)
    stages = [
        Stage(
            int(rng.choice([64, 96, 128] if is_large else [10, 16, 32, 48, 64])),
            int(rng.choice([1, 3, 3])) if side > 1 else 1,
            int(rng.choice([1, 1, 2])),
            float(rng.choice([1, 0.6, 0.4])),
        )
        for _ in range(rng.integers(1, 3 if is_large else 4))
    ]
    steps = int(rng.choice([2, 3, 4, 8]))
    graph = build_spiking_stack(shape, stages, steps, rate, formats.get("weight_bits", 8), seed)
    graph = randomise_parameters(graph, rng) if rng.random() < 0.5 else graph
    samples = {"x": generate_spikes(shape, steps, 6 if side > 1 else 40, rate, seed)}
    return lower_graph(graph, samples, **formats), samples


def build_event_stack(seed: int, rng: np.random.Generator, formats: dict) -> tuple[ir.Graph, Samples]:
    """Return 1 to 3 narrow spiking layers on the event counts of synthetic scenes, which are clustered."""
    side = int(rng.choice([24, 32, 48]))
    counts = make_scenes(6, seed=seed).input[..., :side, :side].astype(np.float32)
    stages = [
        Stage(int(rng.choice([4, 8, 12, 16])) << index // 2, int(rng.choice([3, 3, 3, 5, 1])), stride)
        for index, stride in enumerate(rng.choice([1, 2, 2], rng.integers(1, 4)).tolist())
    ]
    graph = build_spiking_stack(
        counts.shape[2:], stages, len(counts), 0.2, formats.get("weight_bits", 8), seed
    )
    graph = graph.with_ops([replace(graph.ops[0], format=None), *graph.ops[1:]])
    graph = randomise_parameters(graph, rng) if rng.random() < 0.5 else graph
    return lower_graph(graph, {"x": counts}, **formats), {"x": counts}


def build_any_network(seed: int, rng: np.random.Generator, formats: dict) -> tuple[ir.Graph, Samples]:
    graph, samples = build_random_network(seed)
    return lower_graph(graph, samples, **formats), samples


BUILDERS: dict[str, Callable[[int, np.random.Generator, dict], tuple[ir.Graph, Samples]]] = {
    "trained": build_trained_model,
    "spikes": build_random_stack,
    "events": build_event_stack,
    "any ops": build_any_network,
}


def get_category(seed: int) -> str:
    return list(BUILDERS)[seed % len(BUILDERS)]


def randomise_parameters(graph: ir.Graph, rng: np.random.Generator) -> ir.Graph:
    """Give `graph` bell-shaped real weights with per-channel scales, and leaks that are not one shift."""

    def randomise_op(op: ir.Op) -> ir.Op:
        if isinstance(op, ir.Conv):
            gains = rng.uniform(0.6, 1.4, len(op.weight)).astype(np.float32)
            weight = op.weight * rng.rayleigh(0.7, op.weight.shape).astype(np.float32)
            return replace(op, weight=weight * gains[:, None, None, None], bias=op.bias * gains)
        return replace(op, beta=ir.to_parameter(rng.choice([0.75, 0.9]))) if isinstance(op, ir.Neuron) else op

    return graph.with_ops(map(randomise_op, graph.ops))


def generate_tiled_graph(seed: int, family: str) -> tuple[ir.Graph, Samples]:
    """Return a tiled graph for `seed`, and its calibration samples as integers."""
    rng, device = np.random.default_rng([seed, 3]), DEVICES[family]
    formats = {
        "weight_bits": int(rng.choice([3, 4, 4, 6, 8])),
        "membrane_bits": int(rng.choice([6, 6, 8, 12])),
    }
    graph, samples = BUILDERS[get_category(seed)](seed, rng, formats if rng.random() < 0.8 else {})
    tiled = tile_graph(graph, device=device)
    balanced_cycles = max(tiled.schedule.cycles, build_design(tiled, find_device(device)).cycles)
    target = {"device": device, "max_bram": 2 if seed % 7 == 3 else None}
    if seed % 3 == 1 and sum(op.weight.size for op in graph.ops if isinstance(op, ir.Conv)) < 2500:
        target["weights"] = "logic"
    min_ratio = 1 / 32 if get_category(seed) == "events" else 1 / 6
    for ratio in min_ratio * 16 ** rng.uniform() * 2 ** np.arange(6):
        try:
            candidate = tile_graph(graph, target_cycles=int(balanced_cycles * ratio) + 1, **target)
        except CheckError:  # no design is this fast
            continue
        if build_design(candidate, find_device(device)).area.lut <= MAX_LUT_COUNT:
            tiled = candidate
            break
    return tiled, encode_inputs(graph, samples)
