"""Per-step parameters, matrices over steps and convolutions over time, from stock exports to integers."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import hapqc
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.frontends.onnx import write_onnx
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import get_model_inputs, to_internal
from hapqc.support.errors import InputError
from hapqc.train import LIF
from tests.lowering import compute_error, run_lowering

STEP_COUNT, BATCH_SIZE = 5, 3


class Model(nn.Module):
    """Computes `function(self, x)` with the modules `layers`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def run_lif(currents):
    v, spikes = 0, []
    for current in currents:
        v = 0.5 * v + current
        spikes.append((v >= 0.5).float())
        v = v * (1 - spikes[-1])
    return torch.stack(spikes)


def build_norm(norm_class, channel_count):
    norm = norm_class(channel_count)
    for tensor, low, high in zip(
        (norm.weight, norm.bias, norm.running_mean, norm.running_var),
        (0.5, 0, -0.3, 0.2),
        (2, 0.5, 0.3, 1),
        strict=True,
    ):
        nn.init.uniform_(tensor, low, high)
    return norm


def build_bntt(is_static=False):
    """The exporter folds each step's batch norm into its own copy of the convolution."""

    def forward(m, x):
        x = run_lif(norm(m.conv1(x if is_static else x[t])) for t, norm in enumerate(m.norms1))
        return run_lif(norm(m.conv2(x[t])) for t, norm in enumerate(m.norms2))

    norms1, norms2 = (nn.ModuleList(build_norm(nn.BatchNorm2d, n) for _ in range(STEP_COUNT)) for n in (4, 3))
    model = Model(
        forward, conv1=nn.Conv2d(2, 4, 3, padding=1), conv2=nn.Conv2d(4, 3, 1), norms1=norms1, norms2=norms2
    )
    return model, (*(() if is_static else (STEP_COUNT,)), BATCH_SIZE, 2, 4, 4)


def build_tebn(neuron=run_lif):
    def forward(m, x):
        y = m.norm(m.conv(x.flatten(0, 1))).unflatten(0, (STEP_COUNT, -1))
        return m.neuron(y * m.gain + m.gain / 8)

    gain = nn.Parameter(torch.rand(STEP_COUNT, 1, 1, 1, 1) + 0.5)
    model = Model(
        forward, conv=nn.Conv2d(2, 4, 3), norm=build_norm(nn.BatchNorm2d, 4), gain=gain, neuron=neuron
    )
    return model, (STEP_COUNT, BATCH_SIZE, 2, 4, 4)


def build_psn(mix, batch_size=BATCH_SIZE, is_static=False):
    def forward(m, x):
        x = (
            m.conv1(x).expand(STEP_COUNT, -1, -1, -1, -1)
            if is_static
            else m.conv1(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        )
        return m.conv2(mix(m.time, x).flatten(0, 1)).unflatten(0, x.shape[:2])

    model = Model(
        forward, conv1=nn.Conv2d(2, 4, 3), conv2=nn.Conv2d(4, 3, 2), time=nn.Linear(STEP_COUNT, STEP_COUNT)
    )
    return model, (*(() if is_static else (STEP_COUNT,)), batch_size, 2, 4, 4)


def mix_by_addmm(layer, x):
    return (torch.addmm(layer.bias[:, None], layer.weight, x.flatten(1)) >= 0).float().view(x.shape)


def mix_by_matmul(layer, x):
    return (layer.weight.tril() @ x.flatten(1) - layer.bias[:, None] > 0).float().view(x.shape)


def mix_by_linear(layer, x):
    return (layer(x.movedim(0, 4)) > 0).float().movedim(4, 0)


def build_delays(pads, crop=None, neuron=run_lif, **attributes):
    def forward(m, x):
        for conv in (m.conv1, m.conv2):
            x = m.neuron(3 * conv(functional.pad(x.permute(1, 2, 0), pads)).permute(2, 0, 1)[:crop])
        return x

    convs = {name: nn.Conv1d(6, 6, 3, **attributes) for name in ("conv1", "conv2")}
    return Model(forward, neuron=neuron, **convs), (STEP_COUNT, BATCH_SIZE, 6)


def build_video_conv():
    def forward(m, x):
        return run_lif(
            3 * m.conv(functional.pad(x.permute(1, 2, 0, 3, 4), (1, 0, 0, 0, 2, 0))).permute(2, 0, 1, 3, 4)
        )

    conv = nn.Conv3d(2, 4, 3, stride=(1, 2, 1), padding=(0, 1, 0))
    conv.weight.data[:, :, 1] = 0
    return Model(forward, conv=conv), (STEP_COUNT, BATCH_SIZE, 2, 4, 5)


def export_stock(build, path):
    """Export the model of `build` to `path`, and return an input with the model's result."""
    torch.manual_seed(0)
    model, shape = build()
    x = (torch.rand(shape) < 0.5).float()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(model.eval(), (x,), path, dynamo=False)
        return x.numpy(), model(x).numpy()


def count_ops(graph, op_class):
    return sum(isinstance(op, op_class) for op in graph.ops)


MODELS = {  # with their counts of DelayLine and TimeAffine ops
    "bntt": (build_bntt, 0, 2),
    "bntt_static": (lambda: build_bntt(is_static=True), 0, 2),
    "tebn": (build_tebn, 0, 1),
    "psn": (lambda: build_psn(mix_by_addmm), 0, 1),
    "psn_one_sample": (lambda: build_psn(mix_by_addmm, batch_size=1), 0, 1),
    "psn_static": (lambda: build_psn(mix_by_addmm, is_static=True), 0, 1),
    "psn_masked": (lambda: build_psn(mix_by_matmul), 0, 1),
    "psn_linear": (lambda: build_psn(mix_by_linear), 0, 1),
    "delays": (lambda: build_delays((2, 0)), 2, 0),
    "delays_dilated_grouped": (lambda: build_delays((4, 0), dilation=2, groups=3), 2, 0),
    "delays_cropped": (lambda: build_delays((0, 0), crop=STEP_COUNT, padding=2), 2, 0),
    "delays_growing": (lambda: build_delays((2, 1)), 2, 2),
    "video": (build_video_conv, 1, 0),
}


@pytest.mark.parametrize("name", MODELS)
def test_stock_export_imports_lowers_and_saves(name, tmp_path):
    build, delay_line_count, time_affine_count = MODELS[name]
    x, expected = export_stock(build, model := tmp_path / "model.onnx")
    assert expected.std() > 0
    graph = hapqc.load_graph(model)
    assert (count_ops(graph, ir.DelayLine), count_ops(graph, ir.TimeAffine)) == (
        delay_line_count,
        time_affine_count,
    )
    assert not graph.epilogue and bool(graph.prologue) == (name == "delays_growing")
    (saved := tmp_path / "saved.onnx").write_bytes(write_onnx(graph))
    assert {op.name: type(op) for op in hapqc.load_graph(saved).ops} == {
        op.name: type(op) for op in graph.ops
    }
    for path in (model, saved):
        np.testing.assert_allclose(*hapqc.run(path, x).outputs.values(), expected, atol=1e-5)
    samples = to_internal(graph, {get_model_inputs(graph)[0].name: x})
    assert compute_error(graph, run_lowering(graph, samples)[0], samples) < 0.05


@pytest.mark.parametrize("build", [lambda: build_tebn(LIF()), lambda: build_delays((2, 1), neuron=LIF())])
def test_export_keeps_ops_across_steps(build, tmp_path):
    torch.manual_seed(0)
    model, shape = build()
    x = (torch.rand(shape) < 0.5).float()
    hapqc.export(model, x, path := tmp_path / "model.onnx")
    expected = model.eval()(x[:, :2]).detach().numpy()
    assert expected.any()
    np.testing.assert_array_equal(*hapqc.run(path, x[:, :2].numpy()).outputs.values(), expected)


def test_conv_over_time_drops_zero_taps(tmp_path):
    export_stock(build_video_conv, model := tmp_path / "model.onnx")
    assert [op.delays for op in hapqc.load_graph(model).ops if isinstance(op, ir.DelayLine)] == [(2, 0)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: build_delays((1, 1)),
            r"reads step t \+ 1 at step t; use stride 1, and pad the start of the time axis by 2",
        ),
        (lambda: build_delays((2, 0), stride=2), "a convolution over time that has the stride 2"),
    ],
)
def test_conv_over_time_raises_unless_causal(build, message, tmp_path):
    export_stock(build, model := tmp_path / "model.onnx")
    with pytest.raises(InputError, match=message):
        hapqc.load_graph(model)


def test_delay_line_continues_across_samples_with_kept_state():
    builder = NetworkBuilder(steps=2, batch=4)
    graph = builder.build_graph(
        builder.add_op(ir.DelayLine, builder.add_input((1, 1, 1), name="x"), delays=(3, 0), name="y")
    )
    stream = np.arange(1, 9, dtype=np.float32)
    y = Interpreter(replace(graph, stateful=True)).run({"x": stream.reshape(4, 2).T[..., None, None, None]})[
        "y"
    ]
    np.testing.assert_array_equal(y.swapaxes(0, 1).reshape(8, 2).T, [[0, 0, 0, 1, 2, 3, 4, 5], stream])


def test_delay_line_raises_inside_feedback_loop():
    builder = NetworkBuilder()
    x = builder.add_input((2, 1, 1))
    feedback = builder.add_conv(
        builder.add_op(ir.DelayLine, builder.add_delay("y", (2, 1, 1)), delays=(1, 0)), 2
    )
    with pytest.raises(InputError, match="a DelayLine cannot be inside a feedback loop"):
        builder.build_graph(builder.add_neuron(builder.add_op(ir.Add, x, feedback), name="y"))
