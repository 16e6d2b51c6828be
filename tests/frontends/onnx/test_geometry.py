"""Seeded random pools, 3-D layers, paddings and flattens, compared with onnxruntime."""

from math import prod

import numpy as np
import pytest

from benchmarks.onnx_builder import (
    Net,
    assert_matches_onnxruntime,
    describe_ops,
    list_op_types,
    load_file,
    run_onnxruntime,
)
from hapqc.frontends.onnx.registry import IMPORTERS
from hapqc.support.errors import InputError


def assert_in_hardware(net, output, directory):
    graph = assert_matches_onnxruntime(net.save_model(directory, output), net.inputs)
    assert not graph.prologue and not graph.epilogue
    return graph


def get_shape(net, name, directory):
    feeds = {key: np.zeros(shape) for key, shape in net.inputs.items()}
    return run_onnxruntime(net.save_model(directory, name), **feeds)[name].shape


@pytest.mark.parametrize("seed", range(40))
def test_pool_matches_onnxruntime_in_ceil_mode(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rank, op = rng.integers(1, 3), ["MaxPool", "AveragePool"][seed % 2]
    net = Net(seed, 22, x=(2, 3, *rng.integers(5, 10, rank).tolist()))
    kernel = rng.integers(2, 5, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 5, rank).tolist()}
    attributes["pads"] = rng.integers(0, kernel // 2 + 1).tolist() * 2
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    y = net(op, net("Conv", "x", net.create_weights(3, 3, *[1] * rank)), ceil_mode=1, **attributes)
    weights = net.create_weights(4, prod(get_shape(net, y, tmp_path)[1:]))
    y = net("Gemm", net("Flatten", y), weights, net.create_weights(4), transB=1)
    expected = describe_ops(assert_in_hardware(net, y, tmp_path))
    net.opset = int(rng.choice([10, 13, 19]))  # whose shape inference differs
    assert describe_ops(load_file(net.save_model(tmp_path, y))) == expected


def build_3d_layer(net, op, x, axes):
    """Add `op` with a unit window on every axis but H and W. `axes` names the axes of `x`."""

    def list_per_axis(height, width, other):
        return [{"H": height, "W": width}.get(axis, other) for axis in axes[2:]]

    window = {"strides": list_per_axis(2, 1, 1), "pads": list_per_axis(1, 0, 0) + list_per_axis(0, 1, 0)}
    if op in ("Conv", "ConvTranspose"):
        return net(op, x, net.create_weights(4, 4, *list_per_axis(3, 2, 1)), net.create_weights(4), **window)
    if op == "BatchNormalization":
        return net(op, x, *np.abs(net.create_weights(4, 4)))
    if op == "Resize":
        return net(op, x, "", [1.0, 1.0, *list_per_axis(2.0, 3.0, 1.0)])
    return net(op, x, kernel_shape=list_per_axis(2, 3, 1), ceil_mode=1, **window)


CHANNELWISE_OPS = ["MaxPool", "AveragePool", "Resize"]
LAYOUTS_3D = [
    *(
        (op, axes)
        for op in [*CHANNELWISE_OPS, "Conv", "ConvTranspose", "BatchNormalization"]
        for axes in ("BCTHW", "BCHWT", "BCTW")
    ),
    *((op, axes) for op in CHANNELWISE_OPS for axes in ("TBCHW", "BTCHW", "TBCW")),
    ("Conv", "BCT"),
    ("BatchNormalization", "BCT"),
]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("op", "axes"), LAYOUTS_3D)
def test_layer_with_unit_window_over_time_is_planar(op, axes, batch, tmp_path):
    time_first = [axis for axis in "TBCHW" if axis in axes]
    net = Net(x=[{"T": 3, "B": batch, "C": 4, "H": 5, "W": 6}[axis] for axis in time_first])
    x = net("Transpose", net.add_lif("x"), perm=[time_first.index(axis) for axis in axes])
    y = net("Transpose", build_3d_layer(net, op, x, axes), perm=[axes.index(axis) for axis in time_first])
    graph = assert_in_hardware(net, net.add_lif(y, 0.5, 0.37), tmp_path)
    assert len(graph.ops) <= 5 and graph.steps == 3


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_3d_pool_reduces_time_and_pixels(op, tmp_path):
    net = Net(x=[3, 2, 4, 5, 6])
    x = net("Transpose", net.add_lif("x"), perm=[1, 2, 0, 3, 4])
    y = net("Flatten", net(op, build_3d_layer(net, "Conv", x, "BCTHW")))
    assert "TimeReduce" in list_op_types(
        assert_in_hardware(net, net("MatMul", y, net.create_weights(4, 2)), tmp_path)
    )


def test_conv3d_raises_for_kernel_over_time(tmp_path):
    net = Net(x=[3, 2, 4, 5, 6])
    y = net(
        "Conv", net("Transpose", net.add_lif("x"), perm=[1, 2, 0, 3, 4]), net.create_weights(4, 4, 2, 1, 1)
    )
    with pytest.raises(InputError, match=r"over time that reads step t \+ 1 at step t"):
        load_file(net.save_model(tmp_path, y))


@pytest.mark.parametrize("seed", range(12))
def test_pad_supports_constant_channels_and_pixels(seed, tmp_path):
    rng = np.random.default_rng(seed)
    net = Net(seed, x=[2, 3, 4, 5])
    pads = rng.integers(0, 3, (2, 4)) * [0, seed % 3 != 0, seed % 3 != 1, seed % 3 != 1]
    y = net("Conv", "x", net.create_weights(3, 3, 1, 1))
    y = net("Pad", y, pads.ravel(), [0.0, -0.75, 0.0, 100.0][seed % 4])
    assert_in_hardware(net, net("Conv", y, net.create_weights(2, 3 + pads[:, 1].sum(), 2, 2)), tmp_path)


@pytest.mark.parametrize(("axis", "shape"), [(1, (1, 2, 4, 5)), (2, (1, 3, 1, 1)), (3, (1, 3, 4, 2))])
def test_concat_supports_constant_operand(axis, shape, tmp_path):
    net = Net(x=[2, 3, 4, 5])
    full_shape = [shape[index] if index == axis else size for index, size in enumerate(net.inputs["x"])]
    table = net("Expand", net.create_weights(*shape), full_shape)
    y = net("Concat", table, net("Conv", "x", net.create_weights(3, 3, 1, 1)), axis=axis)
    assert_in_hardware(net, net("Conv", y, net.create_weights(2, 5 if axis == 1 else 3, 2, 2)), tmp_path)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "sample_shape", [(6,), (5, 6), (3, 3), (1, 6), (2, 3, 4), (2, 3, 2, 2), (2, 1, 3, 2, 2)]
)
def test_flatten_supports_any_rank(sample_shape, batch, tmp_path):
    net = Net(x=[batch, *sample_shape])
    y = net("Relu", net("Gemm", net("Flatten", "x"), net.create_weights(8, prod(sample_shape)), transB=1))
    graph = assert_matches_onnxruntime(
        net.save_model(tmp_path, net("MatMul", y, net.create_weights(8, 3))), net.inputs
    )
    assert list_op_types(graph).count("Conv") == 2 and graph.steps == 1 and not graph.epilogue
    assert len(sample_shape) > 3 or not graph.prologue


def test_pointwise_layers_support_flattened_pixels(tmp_path):
    net = Net(x=[2, 3, 4, 5])
    y = net(
        "Conv",
        net("Reshape", net("Conv", "x", net.create_weights(4, 3, 2, 2)), [0, 4, -1]),
        net.create_weights(2, 4, 1),
    )
    y = net("Flatten", net("BatchNormalization", y, *np.abs(net.create_weights(4, 2))))
    assert_in_hardware(net, net("MatMul", y, net.create_weights(24, 3)), tmp_path)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("block", [2, 3])
def test_space_to_depth_supports_both_modes(mode, block, tmp_path):
    net = Net(opset=28, x=[2, 2, 6, 6])
    y = net("SpaceToDepth", "x", blocksize=block, mode=mode)
    assert_in_hardware(net, net("Conv", y, net.create_weights(2, 2 * block**2, 1, 1)), tmp_path)


def test_uninterpreted_attribute_raises(tmp_path, monkeypatch):
    importer = IMPORTERS["SpaceToDepth"]._replace(attributes=frozenset({"blocksize"}))
    monkeypatch.setitem(IMPORTERS, "SpaceToDepth", importer)
    net = Net(opset=28, x=[2, 2, 4, 4])
    y = net("SpaceToDepth", net("Conv", "x", net.create_weights(2, 2, 1, 1)), blocksize=2, mode="CRD")
    with pytest.raises(InputError, match='unsupported attribute "mode"'):
        load_file(net.save_model(tmp_path, net("Conv", y, net.create_weights(2, 8, 1, 1))))
