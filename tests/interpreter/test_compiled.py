import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.networks import NetworkBuilder, build_random_network
from hapqc import ir
from hapqc.interpreter import Interpreter
from tests.lowering import quantise_inputs, run_lowering


@pytest.mark.parametrize("formats", [{}, {"weight_bits": 4, "membrane_bits": 5}])
def test_kernels_equal_numpy_and_stay_within_types(formats):
    for seed in range(60):
        graph, samples = build_random_network(seed)
        graph, _ = run_lowering(graph, samples, **formats)
        inputs = quantise_inputs(graph, {name: 3 * x for name, x in samples.items()})
        reference, compiled = Interpreter(graph, compiled=False), Interpreter(graph, compiled=True)
        for (name, x), (_, y) in zip(reference.trace(inputs), compiled.trace(inputs), strict=True):
            assert np.array_equal(x, y), (seed, name)
            assert graph.types[name].range.is_superset(ir.Interval.from_values(x)), (seed, name)
        assert +reference.saturations == +compiled.saturations, seed


@pytest.mark.parametrize("channels", [64, 70, 130, 256])
@pytest.mark.parametrize("bits", [4, 14])
def test_conv_kernel_equals_numpy_on_wide_layers(channels, bits):
    builder = NetworkBuilder()
    graph, _ = run_lowering(
        builder.build_graph(builder.add_conv(builder.add_input((40, 3, 5)), channels, (3, 3), name="y")),
        weight_bits=bits,
    )
    reference, compiled = (Interpreter(graph, choice).run(builder.samples)["y"] for choice in (False, True))
    assert np.array_equal(reference, compiled)


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("rate", [0.05, 1.0])
def test_conv_kernel_equals_numpy_on_any_geometry(rate, is_dense, monkeypatch):
    """Few events are scattered and many gathered. The first layer's input is planar in memory."""
    monkeypatch.setattr("hapqc.interpreter.compiled.conv._is_dense_faster", lambda *_: is_dense)
    for seed in range(40):
        builder = NetworkBuilder(steps=2, seed=seed, batch=2)
        x = builder.add_input((int(builder.rng.integers(1, 20)), 19, 23), rate=rate)
        for name in "ab":
            kernel, stride, pads = (
                tuple(map(int, builder.rng.integers(*n))) for n in ((1, 5, 2), (1, 4, 2), (0, 4, 4))
            )
            builder.add_conv(x, builder.rng.choice([5, 16, 40]), kernel, stride=stride, pads=pads, name=name)
            x = builder.add_neuron(name, threshold=1.1 - rate)
        graph, _ = run_lowering(builder.build_graph("a", "b"), weight_bits=4, membrane_bits=8)
        reference, compiled = (Interpreter(graph, choice).run(builder.samples) for choice in (False, True))
        assert all(np.array_equal(reference[name], compiled[name]) for name in reference), seed


@pytest.mark.parametrize("channels", [8, 48])
@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize("pads", [(0, 0, 0, 0), (1, 2, 0, 1)])
def test_pool_kernel_equals_numpy(channels, kind, pads):
    builder = NetworkBuilder()
    x = builder.add_input((channels, 7, 9), "int8")
    graph, _ = run_lowering(
        builder.build_graph(
            builder.add_op(ir.Pool, x, kind=kind, kernel=(2, 3), stride=(3, 2), dilation=(2, 1), pads=pads)
        )
    )
    inputs = {x: builder.rng.integers(-128, 128, builder.samples[x].shape)}
    reference, compiled = (Interpreter(graph, choice).run(inputs).popitem()[1] for choice in (False, True))
    assert np.array_equal(reference, compiled)


def test_concat_kernel_equals_numpy_on_mixed_dtypes():
    builder = NetworkBuilder()
    x = builder.add_input((8, 3, 5), "int12")
    spikes = builder.add_neuron(builder.add_conv(x, 24))
    graph, _ = run_lowering(builder.build_graph(builder.add_op(ir.Concat, spikes, x, spikes)))
    inputs = {x: builder.rng.integers(-2048, 2048, builder.samples[x].shape)}
    reference, compiled = (Interpreter(graph, choice).run(inputs).popitem()[1] for choice in (False, True))
    assert np.array_equal(reference, compiled)


@pytest.mark.parametrize("weight", [-8, 7, -128, 127])
def test_conv_kernel_sums_extreme_weights_when_all_inputs_fire(weight):
    builder = NetworkBuilder(batch=1)
    x = builder.add_input((1000, 1, 1), rate=1)
    graph, _ = run_lowering(builder.build_graph(builder.add_conv(x, weight=[[weight] * 999 + [1]], name="y")))
    assert (Interpreter(graph, True).run(builder.samples)["y"] == 999 * weight + 1).all()


@pytest.mark.parametrize("fire", ["ge", "count"])
def test_neuron_kernel_equals_numpy_on_extreme_currents(fire):
    """The currents' width passes 32 bits, where the kernel changes its word."""
    builder = NetworkBuilder(steps=4, batch=16)
    x = builder.add_input((1, 1, 1), "int16")
    graph, _ = run_lowering(builder.build_graph(builder.add_neuron(x, name="y", fire=fire)), membrane_bits=12)
    signs = np.array(list(np.ndindex(2, 2, 2, 2))).T.reshape(4, 16, 1, 1, 1)
    inputs = {x: np.where(signs, 32767, -32768)}
    for widen in range(12, 18):
        ops = [replace(op, widen=widen, shift=0 * op.shift) if op.name == "y" else op for op in graph.ops]
        reference, compiled = (Interpreter(graph.with_ops(ops), choice) for choice in (False, True))
        assert np.array_equal(reference.run(inputs)["y"], compiled.run(inputs)["y"]), widen
        assert reference.saturations == compiled.saturations


def run_small_job():
    graph, samples = build_random_network(1)
    lowered, _ = run_lowering(graph, samples)
    Interpreter(lowered).run(quantise_inputs(lowered, samples))


def test_interpreter_does_not_import_numba_for_small_job(pytestconfig):
    script = (
        "import sys; from tests.interpreter.test_compiled import run_small_job;"
        "run_small_job(); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)
