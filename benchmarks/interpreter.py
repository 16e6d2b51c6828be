"""Lowering, and the integer interpreter against onnxruntime on the same float network, on one thread each.

    OPENBLAS_NUM_THREADS=1 HAPQC_TEST_DATA=... python benchmarks/interpreter.py [CASE...]

Times are CPU times, each the minimum of eight rounds. SYOLOX is untrained, with 4-bit weights, 58% of its
blocks kept and thresholds set for 20% firing, and its frames are noise.
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from hapqc import ir
from hapqc.frontends import load_model
from hapqc.frontends.onnx import write_onnx
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs, to_internal, to_outputs, try_encode_integer_inputs
from hapqc.options import Formats, ModelOptions
from hapqc.passes.default import LOWERING
from hapqc.passes.manager.base import Context

Case = tuple[ir.Graph, ir.Array, Formats]


def load_n_mnist() -> Case:
    directory = Path(os.environ["HAPQC_TEST_DATA"])
    graph = load_model(directory / "nir/cnn_sinabs.nir", ModelOptions(steps=10, source="sinabs", v_min=-1))
    return graph, np.load(directory / "nmnist/calib.npz")["input"].astype(np.float32, order="C"), Formats()


def load_syolox(width: float, size: tuple[int, int]) -> Case:
    import torch

    from hapqc.train import SYOLOX, export, make_lively

    frames = np.random.default_rng(0).random((4, 2, *size), np.float32)
    model, example = SYOLOX(width=width).eval(), torch.from_numpy(frames[:1])
    make_lively(model, example, keep=0.58, weight_bits=4)
    with tempfile.TemporaryDirectory() as directory:
        export(model, example, path := Path(directory, "syolox.onnx"), "real:0:1")
        return load_model(path, ModelOptions()), frames, Formats(weight_bits=4, membrane_bits=6)


def measure_min_seconds(jobs: list[Callable[[], object]], round_count: int = 8) -> ir.Array:
    """Return the minimum CPU time of each of `jobs`. A round runs each twice, to warm the CPU caches."""
    best = np.full(len(jobs), np.inf)
    for _ in range(round_count):
        for index in np.arange(len(jobs)).repeat(2):
            start = time.process_time()
            jobs[index]()
            best[index] = min(best[index], time.process_time() - start)
    return best


def measure_lowering(graph: ir.Graph, context: Context) -> ir.Graph:
    start = time.process_time()
    for lowering_pass in LOWERING:
        graph = ir.verify_graph(lowering_pass.apply(graph, context))
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    preposition = "with" if context.calibration else "without"
    print(f"  lowering {preposition} calibration: {seconds:.2f} s, process peak {peak >> 10} MB")
    return graph


def measure_case(graph: ir.Graph, x: ir.Array, formats: Formats) -> None:
    arrays = {graph.inputs[0].name: x}
    samples = to_internal(graph, arrays)
    sample_count = next(iter(samples.values())).shape[1]
    measure_lowering(graph, Context(formats))
    lowered = measure_lowering(graph, Context(formats, calibration=samples))
    interpreter = Interpreter(lowered, compiled=True)

    def run_interpreter() -> object:
        """Run as `hapqc.run` does: from onnxruntime's input array to dequantised outputs."""
        inputs = try_encode_integer_inputs(lowered, arrays, slice(None)) or encode_inputs(
            lowered, to_internal(lowered, arrays)
        )
        return to_outputs(lowered, interpreter.run(inputs))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(write_onnx(graph), options)
    # onnxruntime is measured at its fastest batch size.
    axis = x.shape.index(sample_count)
    batches = [x.take(range(size), axis) for size in sorted({1, min(16, sample_count), sample_count})]
    jobs = [run_interpreter, *(partial(session.run, None, dict.fromkeys(arrays, batch)) for batch in batches)]
    interpreter_seconds, *seconds_by_batch = measure_min_seconds(jobs) / [
        sample_count,
        *(batch.shape[axis] for batch in batches),
    ]
    onnxruntime_seconds = min(seconds_by_batch)
    print(
        f"  interpreter {interpreter_seconds * 1e3:.3f} ms, onnxruntime {onnxruntime_seconds * 1e3:.3f} ms, "
        f"{onnxruntime_seconds / interpreter_seconds:.2f}x"
    )


if __name__ == "__main__":
    cases = {
        "n-mnist": load_n_mnist,
        "syolox-s": partial(load_syolox, 0.5, (256, 320)),
        "width-0.25": partial(load_syolox, 0.25, (128, 160)),
        "width-0.125": partial(load_syolox, 0.125, (128, 160)),
    }
    for name in sys.argv[1:] or cases:
        print(name)
        measure_case(*cases[name]())
