"""QDQ, QCDQ and QONNX files: the build computes the file's own integers."""

import decimal
from dataclasses import replace
from typing import get_args

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

import hapqc
from benchmarks.networks import NetworkBuilder
from benchmarks.temporal_networks import add_quantiser
from hapqc import ir
from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.onnx.writer.builder import Builder
from hapqc.interpreter import Interpreter
from hapqc.interpreter.host import Session
from hapqc.interpreter.ports import encode_inputs, to_internal, to_outputs
from hapqc.ir.ops.quantise import Rounding
from hapqc.support.errors import InputError
from tests.lowering import compute_outputs, run_lowering

QONNX = "qonnx.custom_op.general"
INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
DECIMAL_MODES = {
    "ROUND": decimal.ROUND_HALF_EVEN,
    "half_up": decimal.ROUND_HALF_UP,
    "HALF_DOWN": decimal.ROUND_HALF_DOWN,
    "UP": decimal.ROUND_UP,
    "DOWN": decimal.ROUND_DOWN,
    "FLOOR": decimal.ROUND_FLOOR,
    "CEIL": decimal.ROUND_CEILING,
}


def save_model(builder, input_shape, path, opset=21):
    """Save the nodes of `builder`, which compute "y" from "x", with their constants as initializers."""
    constants = [node for node in builder.nodes if node.op_type == "Constant"]
    graph = helper.make_graph(
        [node for node in builder.nodes if node.op_type != "Constant"],
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *input_shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(numpy_helper.to_array(n.attribute[0].t), n.output[0]) for n in constants],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(QONNX, 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=imports), path)
    return path


def add_typed_constant(builder, values, dtype):
    array = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(dtype))
    return builder("Constant", value=numpy_helper.from_array(array))


def run_in_integers(model, x, **formats):
    """Lower `model` without calibration data, and return the integer graph and its output for `x`."""
    graph = run_lowering(hapqc.load_graph(model), **formats)[0]
    assert not graph.prologue and not graph.epilogue
    return graph, to_outputs(
        graph, Interpreter(graph).run(encode_inputs(graph, to_internal(graph, {"x": x})))
    )["y"]


def write_quantised_cnn(directory, **settings):
    """Quantise a residual CNN with onnxruntime. Return the file, test inputs and the scale of the output."""
    rng, builder = np.random.default_rng(0), Builder()

    def add_layer(op_type, x, shape, **attributes):
        weight = rng.normal(0, 1.5, shape) * rng.uniform(0.3, 1, (shape[0], *[1] * (len(shape) - 1)))
        return builder(
            op_type, x, weight / np.sqrt(weight[0].size), rng.normal(0, 0.2, shape[0]), **attributes
        )

    x = builder("Relu", add_layer("Conv", "x", (6, 2, 3, 3), pads=[1] * 4))
    x = builder("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = builder("Add", x, builder("LeakyRelu", add_layer("Conv", x, (6, 6, 3, 3), pads=[1] * 4), alpha=0.1))
    x = builder("Relu", add_layer("Conv", x, (4, 6, 1, 1)))
    add_layer("Gemm", builder("Flatten", x), (5, 64), transB=1, output="y")
    source, path = save_model(builder, (2, 8, 8), directory / "float.onnx"), directory / "model.onnx"
    samples = rng.uniform(-0.5, 1, (80, 2, 8, 8)).astype(np.float32)

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": samples[:16]}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(source, path, Reader(), **settings)
    graph = onnx.load(path).graph
    scale_name = next(node.input[1] for node in graph.node if node.output[0] == "y")
    scale = next(numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name == scale_name)
    return path, 1.1 * samples[16:], float(scale)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"per_channel": True},
        {"activation_type": UINT8},
        {"activation_type": UINT8, "weight_type": UINT8},
        {"activation_type": UINT8, "weight_type": UINT8, "per_channel": True},
        {"extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
        {"weight_type": quantization.QuantType.QInt4, "per_channel": True},
    ],
    ids=str,
)
def test_onnxruntime_cnn_matches_within_one_step(settings, tmp_path):
    model, x, scale = write_quantised_cnn(tmp_path, **settings)
    expected = Session(model.read_bytes(), optimise=False).run({"x": x}, ["y"])["y"]
    graph, actual = run_in_integers(model, x)
    assert np.abs(np.rint((actual - expected) / scale)).max() <= 1 and len(np.unique(expected)) > 50
    assert max(op.weight_bits for op in graph.ops if isinstance(op, ir.Conv)) <= 9
    assert not any(isinstance(op, ir.Flatten) for op in graph.ops)


def test_onnxruntime_cnn_with_16_bit_activations_matches_within_float32_error(tmp_path):
    model, x, _ = write_quantised_cnn(tmp_path, activation_type=quantization.QuantType.QUInt16)
    expected = Session(model.read_bytes(), optimise=False).run({"x": x}, ["y"])["y"]
    np.testing.assert_allclose(run_in_integers(model, x)[1], expected, atol=2**-14 * np.ptp(expected))


def test_onnxruntime_cnn_cosimulates(tmp_path):
    model, x, scale = write_quantised_cnn(tmp_path, per_channel=True)
    assert hapqc.compile(model, tmp_path / "build").passed
    result = hapqc.cosimulate(tmp_path / "build", x[:4], stall=0.3)
    assert (result.passed, result.mismatches) == (True, 0)
    expected = Session(model.read_bytes(), optimise=False).run({"x": x[:4]}, ["y"])["y"]
    np.testing.assert_allclose(result.outputs["y"], expected, atol=1.001 * scale)


def test_input_format_option_replaces_clipping_range(tmp_path):
    model, x, _ = write_quantised_cnn(tmp_path)
    with pytest.raises(InputError, match=r"is outside real:0.0:0.5"):
        run_in_integers(model, x, input_format="real:0:0.5")


def test_average_pool_rounds_exact_ties_to_even(tmp_path):
    """onnxruntime sums in float32, so its rounding error decides these ties. All other levels are equal."""
    builder, weight = Builder(), np.ones((1, 1, 1, 1))
    x = builder("DequantizeLinear", builder("QuantizeLinear", builder("Conv", "x", weight / 10), 0.1), 0.1)
    x = builder("AveragePool", x, kernel_shape=[2, 2])
    builder("DequantizeLinear", builder("QuantizeLinear", x, 0.1), 0.1, output="y")
    model = save_model(builder, (1, 2, 2), tmp_path / "model.onnx")
    x = np.random.default_rng(0).integers(0, 256, (200, 1, 2, 2)).astype(np.float32)
    means, levels = x.mean(axis=(2, 3), keepdims=True), np.rint(10 * run_in_integers(model, x)[1])
    np.testing.assert_array_equal(levels, np.rint(means))
    reference = np.rint(10 * Session(model.read_bytes(), optimise=False).run({"x": x}, ["y"])["y"])
    np.testing.assert_array_equal(levels[means % 1 != 0.5], reference[means % 1 != 0.5])


def test_qcdq_keeps_per_channel_scales_zero_points_and_clip(tmp_path):
    rng, builder = np.random.default_rng(0), Builder()
    levels, weight_scales = rng.integers(-7, 8, (4, 9)), 2.0 ** np.array([-3, -4, -5, -6])
    input_parameters = (0.25, add_typed_constant(builder, 3, TensorProto.UINT8))
    x = builder("DequantizeLinear", builder("QuantizeLinear", "x", *input_parameters), *input_parameters)
    weight = builder(
        "DequantizeLinear", add_typed_constant(builder, levels, TensorProto.INT8), weight_scales, axis=0
    )
    parameters = (
        2.0 ** np.array([-1, -2, -3, -3]),
        add_typed_constant(builder, [0, 1, -2, 3], TensorProto.INT8),
    )
    y = builder("QuantizeLinear", builder("Relu", builder("Gemm", x, weight, transB=1)), *parameters)
    y = builder("Clip", y, *(add_typed_constant(builder, n, TensorProto.INT8) for n in (-8, 7)))
    builder("DequantizeLinear", y, *parameters, output="y")
    model = save_model(builder, (9,), tmp_path / "model.onnx")
    x = rng.integers(-12, 24, (200, 9)).astype(np.float32) / 8  # half of these are ties
    graph, actual = run_in_integers(model, x)
    np.testing.assert_array_equal(
        actual, Session(model.read_bytes(), optimise=False).run({"x": x}, ["y"])["y"]
    )
    (conv,) = (op for op in graph.ops if isinstance(op, ir.Conv))
    np.testing.assert_array_equal(conv.weight[..., 0, 0], levels)


def test_added_layers_keep_their_own_weights(tmp_path):
    rng, builder = np.random.default_rng(0), Builder()
    levels = [rng.integers(-limit, limit, (12, 3)) for limit in (128, 30_000)]
    weights = [
        builder("DequantizeLinear", add_typed_constant(builder, values, TensorProto.INT16), scale)
        for values, scale in zip(levels, (0.0123, 0.0000711), strict=True)
    ]
    builder("Add", *(builder("MatMul", "x", weight) for weight in weights), output="y")
    model, x = (
        save_model(builder, (12,), tmp_path / "model.onnx"),
        rng.integers(0, 9, (20, 12)).astype(np.float32),
    )
    graph, actual = run_in_integers(model, x)
    np.testing.assert_equal([op.weight[..., 0, 0].T for op in graph.ops if isinstance(op, ir.Conv)], levels)
    np.testing.assert_allclose(
        actual, Session(model.read_bytes(), optimise=False).run({"x": x}, ["y"])["y"], atol=1e-4
    )


def round_exactly(values, mode):
    return np.vectorize(lambda x: float(decimal.Decimal(float(x)).to_integral_value(DECIMAL_MODES[mode])))(
        values
    )


@pytest.mark.parametrize("mode", DECIMAL_MODES)
def test_qonnx_quant_rounds_weights_and_activations(mode, tmp_path):
    rng, builder = np.random.default_rng(0), Builder()
    weight, scales = rng.integers(-40, 40, (6, 3)) / 16, np.array([[0.5, 1, 2]])
    attributes = {"domain": QONNX, "rounding_mode": mode}
    quantised = builder("Quant", weight, 0.25, 0.0, 4.0, signed=1, narrow=1, **attributes)
    builder("IntQuant", builder("MatMul", "x", quantised), scales, 1.0, 5, signed=1, output="y", **attributes)
    model, x = save_model(builder, (6,), tmp_path / "model.onnx", opset=13), rng.integers(0, 5, (100, 6))
    sums = x @ round_exactly(weight * 4, mode).clip(-7, 7) / 4
    expected = (round_exactly(sums / scales + 1, mode).clip(-16, 15) - 1) * scales
    np.testing.assert_array_equal(hapqc.run(model, x).outputs["y"], expected)
    np.testing.assert_array_equal(run_in_integers(model, x)[1], expected)


@pytest.mark.parametrize(
    ("op_type", "parameters", "attributes", "compute_expected"),
    [
        ("BipolarQuant", (0.5,), {}, lambda x: np.where(x >= 0, 0.5, -0.5)),
        ("Quant", (0.5, 0.0, 2.0), {"signed": 0, "narrow": 1}, lambda x: np.rint(2 * x).clip(0, 2) / 2),
        ("Trunc", (0.5, 0.0, 8.0, 6.0), {}, lambda x: np.floor(np.rint(2 * x) / 4) / 2),
        ("Trunc", (0.5, 2.0, 8.0, 1.0, 3.0), {}, lambda x: np.floor(np.rint(2 * x + 2) / 2).clip(-4, 3) - 1),
    ],
)
def test_qonnx_op_matches_its_definition(op_type, parameters, attributes, compute_expected, tmp_path):
    rng, builder = np.random.default_rng(0), Builder()
    weight, x = rng.normal(0, 1, (8, 3)), rng.integers(0, 9, (100, 8))
    sums = builder("MatMul", "x", builder("BipolarQuant", weight, 0.25, domain=QONNX))
    builder(op_type, sums, *parameters, output="y", domain=QONNX, **attributes)
    model = save_model(builder, (8,), tmp_path / "model.onnx")
    np.testing.assert_array_equal(run_in_integers(model, x)[1], compute_expected(x @ np.sign(weight) / 4))


@pytest.mark.parametrize("seed", range(30))
def test_quantise_lowers_exactly_and_saves(seed, tmp_path):
    """With dyadic parameters the float graph has no rounding error, so the integers must equal it."""
    builder = NetworkBuilder(seed=seed, steps=2, batch=40)
    builder.draw_choice = lambda *choices: choices[builder.rng.integers(len(choices))]
    builder.draw_boolean = lambda probability: builder.rng.random() < probability
    weight, bias = (
        builder.rng.integers(-9, 9, (3, 5)) / 16,
        builder.rng.integers(-99, 99, 3) / 2 ** (seed % 9),
    )
    x = builder.add_conv(builder.add_input((5, 1, 1), "int4"), weight=weight, bias=bias / 16)
    x = builder.add_op(ir.Activation, x, kind="relu", ceiling=1.3) if seed % 4 == 0 else x
    name = add_quantiser(builder, x, scale=2.0 ** (seed % 5 - 5))
    builder.ops[name] = replace(builder.ops[name], rounding=get_args(Rounding)[seed % 7])
    graph = builder.build_graph(name)
    expected = compute_outputs(graph, builder.samples)
    np.testing.assert_equal(compute_outputs(run_lowering(graph)[0], builder.samples), expected)
    (saved := tmp_path / "saved.onnx").write_bytes(write_onnx(graph))
    np.testing.assert_equal(compute_outputs(hapqc.load_graph(saved), builder.samples), expected)


@pytest.mark.parametrize(
    ("scale", "attributes", "message"),
    [
        (0.5, {"rounding_mode": "NEAREST"}, 'rounding_mode is "nearest"; use round, half_even'),
        (np.array([[0.5, 0.25], [1, 2]]), {}, "differ between pixels; quantise per tensor or per channel"),
        (-0.5, {}, "scale must be positive, got -0.5"),
    ],
)
def test_invalid_quantiser_raises(scale, attributes, message, tmp_path):
    builder, weight = Builder(), np.ones((2, 2, 1, 1))
    x = builder("Quant", builder("Conv", "x", weight), scale, 0.0, 4.0, domain=QONNX, **attributes)
    builder("Conv", x, weight, output="y")
    with pytest.raises(InputError, match=message):
        hapqc.load_graph(save_model(builder, (2, 2, 2), tmp_path / "model.onnx"))
