"""Stock exports, in which a neuron is unrolled arithmetic."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from benchmarks.onnx_builder import (
    assert_matches_onnxruntime,
    assert_outputs_close,
    describe_ops,
    export_torch_module,
    list_op_types,
    load_file,
    run_graph,
)
from benchmarks.onnx_cases import CASES, build_linear, export_case, lift_case
from hapqc import ir
from hapqc.frontends.errors import UnknownStepCountError
from hapqc.support.errors import InputError
from hapqc.train import export
from hapqc.train.models.synthetic_weights import make_lively
from hapqc.train.models.syolox import SYOLOX, EventDetector

RECORDED = Path(__file__).parents[2] / "recorded/exports"
T, B, F = 5, 3, 8
EXPECTED_MODES = {
    "snnTorch-Leaky-zero": (False, "gt", "value"),
    "snnTorch-Leaky-subtract, no delay": (False, "gt", "subtract_snntorch"),
    "snnTorch-Leaky, static input-subtract": (False, "gt", "subtract_next"),
    "snnTorch-Synaptic-zero": (False, "gt", "zero_next"),
    "snnTorch-RSynaptic-subtract": (True, "gt", "subtract_next"),
    "snnTorch-RLeaky, one to one-subtract": (False, "gt", "subtract_next"),
    "SpikingJelly-ParametricLIFNode-to -0.3": (True, "ge", "value"),
    "SpikingJelly-LIFNode, static input-subtract": (True, "ge", "subtract"),
    "Sinabs-IAF, floor, MultiSpike-subtract": (False, "count", "subtract"),
    "Sinabs-IAFSqueeze, SingleSpike-to 0": (False, "ge", "value"),
    "Sinabs-LIFRecurrent, MultiSpike-subtract": (False, "count", "subtract"),
}


@pytest.mark.parametrize("name", EXPECTED_MODES)
def test_library_export_agrees_with_the_library(name, tmp_path):
    dynamo, *modes = EXPECTED_MODES[name]
    case, path = next(case for case in CASES if str(case) == name), tmp_path / "m.onnx"
    graph, difference = lift_case(path, *export_case(case, dynamo, path))
    neuron = next(op for op in graph.ops if isinstance(op, ir.Neuron))
    assert difference < 1e-4 and [neuron.fire, neuron.reset] == modes
    assert not graph.prologue and not graph.epilogue


@pytest.mark.parametrize(
    ("name", "modes"), [("norse_recurrent", ["gt", "value"]), ("norse_integrator", ["none", "none"])]
)
def test_recorded_norse_export_agrees_with_the_library(name, modes):
    expected = dict(np.load(RECORDED / f"{name}.npz"))
    graph, difference = lift_case(RECORDED / f"{name}.onnx", expected.pop("input"), expected)
    neuron = next(op for op in graph.ops if isinstance(op, ir.Neuron))
    assert difference < 1e-4 and [neuron.fire, neuron.reset] == modes
    assert not graph.prologue and not graph.epilogue


def test_third_party_exports_give_their_recorded_outputs(test_data):
    paths = sorted(test_data.glob("exports/*/model.onnx"))
    assert paths
    for path in paths:
        arrays, case = (
            dict(np.load(path.with_name("io.npz"))),
            json.loads(path.with_name("case.json").read_text()),
        )
        graph = load_file(path)
        assert (graph.steps, graph.inputs[0].layout) == (case["T"], case["input_layout"].split()[0])
        assert_outputs_close(
            run_graph(graph, input=arrays["input"]), {name: arrays[name] for name in case["output_shapes"]}
        )


def step_lif(v, x, beta=0.75):
    v = beta * v + x
    s = (v >= 1).float()
    return s, v - s


class FunctionNetwork(nn.Module):
    """Two linear layers, with `body(network, *inputs)` as the forward function."""

    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.body = build_linear(), build_linear(), body

    def forward(self, *inputs):
        return self.body(self, *inputs)


def compute_spikes(currents):
    v, spikes = 0, []
    for current in currents:
        s, v = step_lif(v, current)
        spikes.append(s)
    return spikes


def run_two_layers(net, x):
    return compute_spikes(net.b(s) for s in compute_spikes(net.a(frame) for frame in x))


def compute_leaky_sums(currents):
    v, result = 0, []
    for current in currents:
        result.append(v := 0.5 * v + current)
    return result


def compute_running_max(net, x):
    membranes = compute_leaky_sums(net.b(s) for s in compute_spikes(net.a(x)))
    for membrane in membranes[1:]:
        membranes[0] = torch.maximum(membranes[0], membrane)
    return membranes[0]


def run_membrane_shortcut(net, x):
    currents = list(net.a(x))
    return torch.stack(
        compute_spikes(c + net.b(s) for c, s in zip(currents, compute_spikes(currents), strict=True))
    )


def compute_membranes(net, x):
    v, result = torch.zeros(B, F), []
    for current in net.a(x):
        result.append(v := 0.8 * v + current - (v > 1).float())
    return result


def run_with_indexed_assignment(net, x):
    result = torch.zeros(T, B, F)
    for step, s in enumerate(run_two_layers(net, x)):
        result[step] = s
    return result


def run_straight_through(net, x):
    v, spikes = 0, []
    for current in net.a(x):
        v = 0.75 * v + current
        soft = torch.sigmoid(4 * (v - 1))
        spikes.append(((v > 1).float() - soft).detach() + soft)
        v = torch.where(v > 1, torch.zeros_like(v), v).clamp(min=-0.5)
    return torch.stack(spikes)


def run_rnn(net, x):
    h, result = torch.zeros(B, F), []
    for frame in x:
        result.append(h := torch.tanh(0.3 * (net.a(frame) + net.b(h))))
    return torch.stack(result)


def run_two_layer_feedback(net, x):
    first = second = 0
    feedback, result = torch.zeros(B, F), []
    for frame in x:
        hidden, first = step_lif(first, frame - 0.2 * net.b(feedback))
        feedback, second = step_lif(second, net.a(hidden))
        result.append(feedback)
    return torch.stack(result)


BODIES = {
    "last": (lambda net, x: run_two_layers(net, x)[-1], "Neuron TimeReduce"),
    "running sum": (lambda net, x: sum(run_two_layers(net, x)), "Neuron TimeReduce"),
    "running mean": (lambda net, x: sum(run_two_layers(net, x)) / T, "Neuron TimeReduce"),
    "layer on a sum": (lambda net, x: net.b(sum(compute_spikes(net.a(x)))), "TimeReduce Conv"),
    "sum of currents": (lambda net, x: sum(net.b(s) for s in compute_spikes(net.a(x))), "Conv TimeReduce"),
    "last of an integrator": (
        lambda net, x: compute_leaky_sums(map(net.b, compute_spikes(net.a(x))))[-1],
        "Neuron TimeReduce",
    ),
    "running max": (compute_running_max, "Neuron TimeReduce"),
    "time last": (lambda net, x: torch.stack(run_two_layers(net, x), -1), "Conv Neuron"),
    "neuron on a neuron": (
        lambda net, x: torch.stack(compute_spikes(0.8 * s for s in compute_spikes(net.a(x)))),
        "Neuron Neuron",
    ),
    "membrane shortcut": (run_membrane_shortcut, "Add Neuron"),
    "membranes alone": (lambda net, x: torch.stack(compute_membranes(net, x)), "Conv Neuron"),
    "last membrane": (lambda net, x: compute_membranes(net, x)[-1], "Neuron TimeReduce"),
    "filled in": (run_with_indexed_assignment, "Conv Neuron"),
    "straight through": (run_straight_through, "Conv Neuron"),
    "plain rnn": (run_rnn, "Affine Activation"),
    "long feedback": (run_two_layer_feedback, "Conv Neuron"),
}


@pytest.mark.parametrize("name", BODIES)
def test_time_loop_lifts_to_expected_ops(name, tmp_path):
    body, ending = BODIES[name]
    path = export_torch_module(
        FunctionNetwork(body), torch.rand(T, B, F), tmp_path / "m.onnx", input_names=["x"]
    )
    graph = assert_matches_onnxruntime(path, {"x": (T, B, F)})
    assert list_op_types(graph)[-2:] == ending.split() and not graph.epilogue and not graph.prologue


def test_threshold_on_unrolled_rnn_is_not_diagnosed_as_one_step(tmp_path):
    net = FunctionNetwork(lambda net, x: (run_rnn(net, x) > 0.2).float())
    path = export_torch_module(net, torch.rand(T, B, F), tmp_path / "m.onnx", input_names=["x"])
    assert {"Delay", "Neuron"} <= set(list_op_types(assert_matches_onnxruntime(path, {"x": (T, B, F)})))


@pytest.mark.parametrize("listed", [False, True])
def test_partition_extracts_host_ops_from_time_loop(listed, tmp_path):
    def run_body(net, x):
        v, results = 0, []
        for frame in x:
            s, v = step_lif(v, net.a(torch.log1p(frame.abs())))
            results.append(net.b(s) if listed else net.b(s).softmax(1))
        return results if listed else sum(results)

    path = export_torch_module(
        FunctionNetwork(run_body), torch.rand(T, B, F), tmp_path / "m.onnx", input_names=["x"]
    )
    graph = assert_matches_onnxruntime(path, {"x": (T, B, F)})
    assert list_op_types(graph) == ["Input", "Conv", "Neuron", "Conv"] and graph.prologue and graph.epilogue


@pytest.mark.parametrize(("opset", "batch"), [(13, 1), (17, T), (20, 64)])
def test_stock_export_supports_opsets_and_batch_sizes(opset, batch, tmp_path):
    net = FunctionNetwork(lambda net, x: torch.stack(run_two_layers(net, x), 1).mean(1))
    path = export_torch_module(
        net, torch.rand(T, batch, F), tmp_path / "m.onnx", opset_version=opset, output_names=["y"]
    )
    graph, x = load_file(path), torch.rand(T, 7, F)
    assert_outputs_close(
        run_graph(graph, **{graph.inputs[0].name: x.numpy()}), {"y": net(x).detach().numpy()}
    )
    assert [op.name for op in graph.ops if isinstance(op, ir.Conv)] == ["a", "b"]


def test_scripted_loops_become_neurons():
    path = RECORDED / "scripted_loops.onnx"
    assert b"Loop" in path.read_bytes()
    assert list_op_types(assert_matches_onnxruntime(path, {"x": (T, B, F)})) == [
        "Input",
        "Conv",
        "Neuron",
        "Conv",
        "Neuron",
    ]


def run_single_step(net, x, first, second):
    s, first = step_lif(first, net.a(x))
    s, second = step_lif(second, net.b(s))
    return s, second, first


def test_state_ports_become_neurons(tmp_path):
    net, x = FunctionNetwork(run_single_step), torch.rand(9, 4, F)
    path = export_torch_module(
        net,
        tuple(torch.rand(3, B, F)),
        tmp_path / "m.onnx",
        input_names=list("xuv"),
        output_names=list("spq"),
    )
    expected = {"s": torch.stack(run_two_layers(net, x)).detach().numpy()}
    assert_outputs_close(run_graph(load_file(path, steps=9), x=x.numpy()), expected)
    assert_outputs_close(run_graph(load_file(path, sample_shape=x.shape), x=x.numpy()), expected)
    stream = run_graph(load_file(path, keep_state=True), x=x.numpy()[None, :, 0])
    assert np.array_equal(stream["s"][0], expected["s"][:, 0])
    with pytest.raises(UnknownStepCountError, match=r"q -> u, p -> v +set the steps per sample"):
        load_file(path)


@pytest.mark.parametrize("shape", [(1, F), (B, F), (T, B, F)])
def test_one_step_with_hidden_state_is_diagnosed(shape, tmp_path):
    path = export_torch_module(
        FunctionNetwork(lambda net, x: step_lif(0, net.a(x))[0]), torch.rand(shape), tmp_path / "m.onnx"
    )
    with pytest.raises(InputError, match=r"(?s)single step.*loops over all steps"):
        load_file(path)


@pytest.mark.parametrize("batch", [1, B])
@pytest.mark.parametrize("steps", [1, T])
def test_constant_folded_membranes_are_diagnosed(steps, batch, tmp_path):
    stale_membrane = torch.rand(batch, F)

    def run_body(net, x):
        v, spikes = stale_membrane, []
        for frame in x:
            s, v = step_lif(v, net.a(frame))
            spikes.append(s)
        return torch.stack(spikes)

    path = export_torch_module(FunctionNetwork(run_body), torch.rand(steps, batch, F), tmp_path / "m.onnx")
    with pytest.raises(
        InputError, match=r"(?s)not reset.*functional.reset_net" if steps > 1 else "single step"
    ):
        load_file(path)


def test_verification_tolerates_threshold_ties(tmp_path):
    def run_body(net, x):
        for _ in range(6):
            v, spikes = 0, []
            for current in net.a(x):
                v = v + (current - v) / 3
                spikes.append((v >= 0.1).float())
                v = v * (1 - spikes[-1])
            x = torch.stack(spikes)
        return x

    net = FunctionNetwork(run_body)
    net.a = nn.Linear(200, 200, bias=False)
    net.a.weight.data = torch.randint(-1, 2, (200, 200)) * 0.1
    assert (
        list_op_types(load_file(export_torch_module(net, torch.rand(T, B, 200), tmp_path / "m.onnx"))).count(
            "Neuron"
        )
        == 6
    )


@pytest.mark.parametrize("variant", ["backbone", "neck", "head"])
def test_unrolled_syolox_lifts_to_the_graph_of_its_lif_export(variant, tmp_path):
    torch.manual_seed(0)
    net, frame = SYOLOX(variant, width=1 / 32), torch.rand(2, 2, 32, 64)
    make_lively(net, frame)
    for unroll in (False, True):
        export(net, frame, tmp_path / f"{unroll}.onnx", unroll=unroll)
    with_op, unrolled = (load_file(tmp_path / f"{unroll}.onnx") for unroll in (False, True))
    assert b"hapqc::" not in (tmp_path / "True.onnx").read_bytes()
    assert describe_ops(unrolled) == describe_ops(with_op)
    assert [op.name for op in unrolled.ops] == [op.name for op in with_op.ops]


@pytest.mark.parametrize("form", ["marked", "unmarked", "stock"])
def test_event_embedding_runs_on_host(form, tmp_path):
    torch.manual_seed(0)
    net, slices = EventDetector(SYOLOX("backbone", width=1 / 32), (32, 32)), torch.rand(2, 3, 2, 32, 32)
    model, notes = onnx.load_from_string(export(net, slices, unroll=form == "stock")), []
    if form != "marked":
        del model.metadata_props[:]
    onnx.save(model, tmp_path / "m.onnx")
    graph = assert_matches_onnxruntime(tmp_path / "m.onnx", {"input": slices.shape}, notes=notes)
    assert list_op_types(graph)[:2] == ["Input", "SpaceToDepth"] and not graph.ops[0].timed
    assert "embedding.input.0" in notes[0] and "backbone" not in notes[0] and graph.epilogue
