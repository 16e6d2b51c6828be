"""The import's comparison with onnxruntime, on graphs and results that were altered."""

from dataclasses import replace

import numpy as np
import pytest

import hapqc
from hapqc import ir
from hapqc.frontends.onnx import importer, write_onnx
from hapqc.frontends.onnx.rerolling import expected_values
from hapqc.support.errors import InputError


def write_model(path, size):
    weight = np.random.default_rng(0).normal(size=(4, 1, 1, 1)).astype(np.float32)
    ops = (
        ir.Input("x", (), (1, size, size)),
        ir.Conv("conv", ("x",), weight, np.zeros(4, np.float32)),
        ir.Neuron("lif", ("conv",), ir.to_parameter(0.5), ir.to_parameter(0.2)),
    )
    ports = (ir.Port("x", "x", "T,B,C,H,W"),), (ir.Port("y", "lif", "T,B,C,H,W"),)
    path.write_bytes(write_onnx(ir.Graph("net", 3, ops, *ports)))
    return path


@pytest.mark.parametrize(("name", "field"), [("conv", "weight"), ("lif", "beta"), ("lif", "threshold")])
def test_import_names_op_with_wrong_parameter(name, field, tmp_path, monkeypatch):
    verify_lifted_graph = importer.verify_lifted_graph

    def verify_altered_graph(model, flat_graph, graph, *arguments):
        ops = [replace(op, **{field: getattr(op, field) / 2}) if op.name == name else op for op in graph.ops]
        verify_lifted_graph(model, flat_graph, graph.with_ops(ops), *arguments)

    monkeypatch.setattr(importer, "verify_lifted_graph", verify_altered_graph)
    with pytest.raises(InputError, match=rf"disagrees with onnxruntime.*\s+{name} .* values differ$"):
        hapqc.load_graph(write_model(tmp_path / "net.onnx", 8))


@pytest.mark.parametrize("size", [8, 256])  # the larger is compared one sample and one step at a time
def test_import_detects_one_wrong_value_in_last_sample(size, tmp_path, monkeypatch):
    run_onnxruntime = expected_values._run_onnxruntime

    def run_and_alter(*arguments):
        tensors = run_onnxruntime(*arguments)
        assert tensors["y"].shape[:2] == (3, 2)
        tensors["y"].flat[-1] = 1 - tensors["y"].flat[-1]
        return tensors

    monkeypatch.setattr(expected_values, "_run_onnxruntime", run_and_alter)
    with pytest.raises(InputError, match="disagrees with onnxruntime"):
        hapqc.load_graph(write_model(tmp_path / "net.onnx", size))
