"""Fits the cost model's weights to Yosys, and checks it on designs that it was not fitted to.

python -m benchmarks.cost_model fit xcup|ecp5 [DESIGNS]     rewrites hapqc/targets/area_weights.json
python -m benchmarks.cost_model check [xcup|ecp5] [DESIGNS]

Both need HAPQC_TEST_DATA. The designs of the fit and all synthesis results are cached under build/,
so a run can be resumed, and a change of features is fitted again in seconds.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from rich.progress import track
from scipy.optimize import nnls

from benchmarks.attribution import count_resources_by_instance
from benchmarks.cost_designs import DEVICES, generate_tiled_graph, get_category
from benchmarks.designs import write_design
from benchmarks.measure import print_header, print_row
from hapqc.backends import Design
from hapqc.backends.estimation.area import count_weighted_features, get_feature_resource
from hapqc.backends.netlist.instances import Instance
from hapqc.cosim import cosimulate_build
from hapqc.ir.text import format_graph, parse_graph
from hapqc.support.files import write_file
from hapqc.synth.yosys import run_yosys
from hapqc.targets.families import AREA_WEIGHTS_FILE, get_family

FIT_DESIGN_COUNTS = {"xcup": 24, "ecp5": 28}
FIRST_HELD_OUT_SEED = 70_000  # use new seeds after studying these
CACHE_DIRECTORY = Path("build/benchmarks/cost_model")
MEMORY_MODULES = tuple(
    f"hapqc_{name}"
    for name in ("rom", "ram", "gated_rom", "gating_register", "deep_logic_rom", "dual_port_rom")
)
SHARED_MODULES = ("hapqc_ram_adapter", "hapqc_shared_ram")  # the logic of one is attributed to the other
RIDGE_WEIGHT = 0.1  # towards the current weights, for the features that few designs have
INSTANCE_DISCOUNT, INSTANCE_NOISE = 1.5, 100
# Larger relative errors count linearly, since constant weights let Yosys remove much of a few designs.
HUBER_THRESHOLD, HUBER_ITERATION_COUNT = 0.03, 8
LATENCY_SAMPLE_COUNT = 6
TOLERANCE = 0.1


class Observation(NamedTuple):
    instances: list[Instance]
    counts: Counter
    used: Counter
    is_whole_design: bool


def synthesise_instances(design: Design, directory: Path) -> dict[str, dict]:
    """Return Yosys's resources by instance for `design`, whose files are in `directory`."""
    cache_path = (
        CACHE_DIRECTORY / f"{design.device.family}-{design.describe_hardware()['logic_digest'][:24]}.json"
    )
    if not cache_path.exists():
        sources = [Path(name) for name in (directory / "rtl/files.f").read_text().split()]
        run_yosys(
            sources, design.top, design.device.family, directory / "rtl", netlist=directory / "netlist.json"
        )
        module = json.loads((directory / "netlist.json").read_bytes())["modules"][design.top]
        write_file(cache_path, json.dumps(count_resources_by_instance(module)))
    return json.loads(cache_path.read_text())


def sum_resources(results: Iterable[dict]) -> Counter:
    sums = Counter()
    for result in results:
        sums.update({name: result[name] for name in ("lut", "lut_sites", "ff", "bram36", "dsp")})
    return Counter({**sums, "carry": sums["lut_sites"] - sums["lut"]})


def list_observations(seed: int, family: str) -> list[Observation]:
    """Return observations of the design for `seed`, and of each instance with the memories that it reads."""
    cache_path = CACHE_DIRECTORY / f"{family}-{seed}.ir"
    if not cache_path.exists():
        write_file(cache_path, format_graph(generate_tiled_graph(seed, family)[0]))
    with TemporaryDirectory() as directory:
        design = write_design(parse_graph(cache_path.read_text()), Path(directory), DEVICES[family])
        results = synthesise_instances(design, Path(directory))
    groups = [[]]
    for instance in design.netlist.instances:
        groups[-1].append(instance)
        groups += [] if instance.module in MEMORY_MODULES else [[]]
    observations = []
    for instances in [design.netlist.instances, *groups[:-1]]:
        counts = sum(
            (Counter(count_weighted_features(instance, family)) for instance in instances), Counter()
        )
        owned = (
            [results[instance.name] for instance in instances if instance.name in results]
            if observations
            else results.values()
        )
        observations.append(
            Observation(instances, counts, sum_resources(owned), is_whole_design=not observations)
        )
    return observations


def fit_weights(
    observations: list[Observation], resource: str, current_weights: Mapping[str, float]
) -> dict[str, float]:
    """Fit the weights of `resource` by relative error. Instances count less, as attribution is inexact."""
    observations = [
        observation
        for observation in observations
        if observation.is_whole_design or observation.instances[-1].module not in SHARED_MODULES
    ]
    names = sorted(
        {
            name
            for observation in observations
            for name in observation.counts
            if get_feature_resource(name) == resource
        }
    )
    if not names:
        return {}
    sizes = np.array([observation.used["ff" if resource == "ff" else "lut"] for observation in observations])
    is_whole_design = np.array([observation.is_whole_design for observation in observations])
    scales = np.where(is_whole_design, sizes, INSTANCE_DISCOUNT * (sizes + INSTANCE_NOISE))
    matrix = (
        np.array([[observation.counts[name] for name in names] for observation in observations])
        / scales[:, None]
    )
    measured = np.array([observation.used[resource] for observation in observations]) / scales
    prior = RIDGE_WEIGHT * np.array([current_weights[name] for name in names])
    row_weights = np.ones(len(measured))
    for _ in range(HUBER_ITERATION_COUNT):
        weights, _ = nnls(
            np.vstack([matrix * row_weights[:, None], RIDGE_WEIGHT * np.eye(len(names))]),
            np.append(measured * row_weights, prior),
        )
        row_weights = np.sqrt(HUBER_THRESHOLD / np.maximum(abs(matrix @ weights - measured), HUBER_THRESHOLD))
    errors = abs(matrix @ weights - measured)[is_whole_design]
    print(f"{resource}: root mean square error {np.sqrt(np.mean(errors**2)):.1%}, largest {errors.max():.1%}")
    return dict(zip(names, weights.round(3).tolist(), strict=True))


def update_weights(observations: list[Observation], family_name: str) -> None:
    """Rewrite the weights of `family_name`. A feature that no observation has keeps its weight."""
    family, path = get_family(family_name), Path(str(AREA_WEIGHTS_FILE))
    weights_by_family = json.loads(path.read_text())
    for resource in ("lut", "ff", "carry"):
        weights_by_family[family.area_weights_key] |= fit_weights(observations, resource, family.area_weights)
    path.write_text(json.dumps(weights_by_family, indent=1) + "\n")


def fit_family(family: str, design_count: int = 0) -> None:
    seeds = track(range(design_count or FIT_DESIGN_COUNTS[family]), "designs")
    update_weights([item for seed in seeds for item in list_observations(seed, family)], family)


def measure_design(seed: int, family: str) -> dict[str, tuple[float, float]]:
    """Return the estimate and the measurement of each quantity, for the design of `seed`."""
    graph, inputs = generate_tiled_graph(seed, family)
    with TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        design = write_design(graph, directory, DEVICES[family])
        used = sum_resources(synthesise_instances(design, directory).values())
        simulation = cosimulate_build(directory, graph, inputs)
        latencies = [
            cosimulate_build(
                directory, graph, {name: x[:, [index]] for name, x in inputs.items()}
            ).latency_cycles
            for index in range(LATENCY_SAMPLE_COUNT)
        ]
    assert simulation.mismatches == 0 == used["dsp"]
    assert simulation.cycles_per_sample <= design.worst_cycles
    estimate = design.area
    return {
        "area": (max(estimate.lut_sites, estimate.ff / 2), max(used["lut_sites"], used["ff"] / 2)),
        "LUTs": (estimate.lut, used["lut"]),
        "RAMB18": (2 * estimate.bram36, 2 * used["bram36"]),
        "cycles": (design.cycles, simulation.cycles_per_sample),
        "latency": (design.latency_cycles, float(np.mean(latencies))),
    }


def print_errors(rows: list[dict[str, tuple[float, float]]]) -> None:
    print_header("", "mean error", "largest", f"within {TOLERANCE:.0%}")
    errors = {
        name: np.array([abs(row[name][0] - row[name][1]) / max(row[name][1], 1) for row in rows])
        for name in rows[0]
    }
    for name, values in errors.items():
        print_row(name, f"{values.mean():.1%}", f"{values.max():.1%}", int(sum(values <= TOLERANCE)))
    print_row("area and cycles", "", "", int(sum(np.maximum(errors["area"], errors["cycles"]) <= TOLERANCE)))


def check_family(family: str = "xcup", design_count: int = 20) -> None:
    rows = []
    for seed in range(FIRST_HELD_OUT_SEED, FIRST_HELD_OUT_SEED + design_count):
        rows.append(measure_design(seed, family))
        if len(rows) == 1:
            print_header("seed", "category", *(f"{name}: estimate, measured" for name in rows[0]))
        print_row(str(seed), get_category(seed), *(f"{a:.0f}, {b:.0f}" for a, b in rows[-1].values()))
    print_errors(rows)


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    {"fit": fit_family, "check": check_family}[command](
        *(int(argument) if argument.isdigit() else argument for argument in arguments)
    )
