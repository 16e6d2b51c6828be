"""The integer metrics of one trained model, and the resource usage of its best design."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tables import compute_cost

from hapqc.backends import build_design
from hapqc.cosim import cosimulate_build
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs, to_outputs
from hapqc.metrics import score_outputs
from hapqc.options import Target
from hapqc.passes.default import LOWERING
from hapqc.passes.manager.base import Context
from hapqc.passes.tile import Tile
from hapqc.pruning.masks import count_non_zero
from hapqc.support.errors import CheckError
from hapqc.support.files import write_file
from hapqc.synth.yosys import run_yosys
from hapqc.targets.devices import find_device

TARGET_CYCLES = [round(800 * 1.1**exponent) for exponent in range(31)]  # up to 14,000
DEVICE = find_device(Target().device)
CALIBRATION_SAMPLE_COUNT, SIMULATED_SAMPLE_COUNT = 64, 32


def lower_graph(graph, train_set):
    context = Context(calibration=train_set.select_spaced_samples(CALIBRATION_SAMPLE_COUNT).to_float_inputs())
    for lowering_pass in LOWERING:
        graph = lowering_pass.apply(graph, context)
    return graph


def compute_metrics(graph, test_set):
    """Return the metrics of the float or integer `graph` on `test_set`, from the interpreter."""
    run = Interpreter(graph).run
    outputs = [
        to_outputs(graph, run(encode_inputs(graph, batch.to_float_inputs())))["predictions"]
        for batch in test_set.split_batches(100)
    ]
    return score_outputs(graph, {"predictions": np.concatenate(outputs)}, test_set.targets)


def build_design_for_rate(integer_graph, cycles):
    return build_design(Tile().apply(integer_graph, Context(target=Target(target_cycles=cycles))), DEVICE)


def evaluate_model(graph, train_set, validation_set, test_set):
    """Return the test metrics, and the target whose design has the minimum estimated area x cycles."""
    integer_graph, estimates_by_target = lower_graph(graph, train_set), {}
    for cycles in TARGET_CYCLES:
        try:
            design = build_design_for_rate(integer_graph, cycles)
        except CheckError:
            continue
        estimates_by_target[cycles] = {**design.area.to_rounded_dict(), "cycles": round(design.cycles)}
    best_target = min(estimates_by_target, key=lambda cycles: compute_cost(estimates_by_target[cycles]))
    block_counts = count_non_zero(graph)
    return {
        **compute_metrics(integer_graph, test_set),
        "validation": compute_metrics(integer_graph, validation_set)["map"],
        "float_map": compute_metrics(graph, test_set)["map"],
        "blocks": block_counts.blocks / block_counts.of_blocks,
        "target": best_target,
        "estimate": estimates_by_target[best_target],
        "estimates_by_target": estimates_by_target,
    }


def measure_hardware(graph, cycles, train_set, test_set, tool):
    """Return the measurements of `tool`, "verilator" or "yosys", for the design with the target `cycles`."""
    design = build_design_for_rate(lower_graph(graph, train_set), cycles)
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for name, content in design.render_files().items():
            write_file(directory / name, content)
        if tool == "yosys":
            sources = [Path(name) for name in (directory / "rtl/files.f").read_text().split()]
            return run_yosys(sources, design.top, DEVICE.family, directory / "rtl").resources
        result = cosimulate_build(
            directory,
            design.graph,
            encode_inputs(
                design.graph, test_set.select_spaced_samples(SIMULATED_SAMPLE_COUNT).to_float_inputs()
            ),
        )
        return {"cycles": result.cycles_per_sample, "mismatches": result.mismatches}
