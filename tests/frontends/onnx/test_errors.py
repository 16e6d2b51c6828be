"""An invalid model raises an InputError that names the location, the cause and the fix."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from benchmarks.onnx_builder import Net, assert_matches_onnxruntime, load_file
from hapqc.frontends.errors import UnknownStepCountError
from hapqc.frontends.onnx.registry import IMPORTERS
from hapqc.support.errors import InputError


def build_small_network(**attributes):
    net = Net(x=[3, 2, 2, 4, 4])
    y = net(
        "Conv", net("Reshape", "x", [-1, 2, 4, 4]), net.create_weights(3, 2, 3, 3), name="conv", pads=[1] * 4
    )
    y = net.add_lif(net("Reshape", y, [3, -1, 3, 4, 4]), name="lif", **attributes)
    return net, net("Softmax", net("ReduceMean", y, [0], keepdims=0))


def collect_problems(path, **options):
    with pytest.raises(InputError) as caught:
        load_file(path, **options)
    return dict(caught.value.problems)


def test_load_onnx_lists_every_unsupported_inner_op(tmp_path):
    net = Net(x=[3, 2, 2, 4, 4])
    y = net("Reshape", net("Softmax", net.add_lif("x"), name="backbone.attn/Softmax"), [-1, 2, 4, 4])
    y = net("Conv", y, net.create_weights(2, 2, 1, 1))
    y = net("Resize", y, "", [1.0, 1.0, 2.0, 2.0], mode="cubic", name="neck.up/Resize")
    y = net("Conv", net("Exp", y, name="neck.exp"), net.create_weights(2, 2, 1, 1))
    y = net.add_lif(net("Reshape", y, [3, -1, 2, 8, 8]))
    messages = collect_problems(net.save_model(tmp_path, net("Softmax", y, name="harmless")))
    assert list(messages) == ["backbone.attn/Softmax", "neck.up/Resize", "neck.exp"]
    assert 'use "nearest"' in messages["neck.up/Resize"] and "host" in messages["backbone.attn/Softmax"]


def test_partition_keeps_first_and_last_layer_in_hardware(tmp_path):
    net = Net(x=[3, 2, 4])
    y = net.add_lif(net("Erf", net("MatMul", "x", net.create_weights(4, 4)), name="first"))
    y = net("MatMul", net("Div", y, net("Sigmoid", y), name="gate"), net.create_weights(4, 4))
    assert list(collect_problems(net.save_model(tmp_path, y))) == ["first", "gate"]


def test_layout_search_raises_for_ambiguous_time_axis(tmp_path):
    net = Net(x=[4, 4, 3])
    path = net.save_model(tmp_path, net("MatMul", "x", net.create_weights(3, 2)))
    assert "--layout" in collect_problems(path)["x"]
    assert assert_matches_onnxruntime(path, {"x": (4, 4, 3)}, layout="b, t, f").inputs[0].layout == "B,T,F"


def test_load_onnx_rejects_contradicting_options(tmp_path):
    net, y = build_small_network()
    path = net.save_model(tmp_path, y)
    assert "fixes 3" in collect_problems(path, steps=5)["--steps"]
    assert "read as B,T,C,H,W" in collect_problems(path, layout="B,T,C,H,W")["lif"]
    assert "--layout" in collect_problems(path, layout="T,B,F")["x"]
    assert "each axis once" in collect_problems(path, layout="T,T,Q")["--layout"]


def test_load_onnx_raises_for_unknown_step_count(tmp_path):
    net = Net(x=["T", "B", 3])
    with pytest.raises(UnknownStepCountError, match=r"\n  x .*--steps"):
        load_file(net.save_model(tmp_path, net.add_lif("x")))


def test_lif_node_rejects_invalid_attributes(tmp_path):
    net, y = build_small_network(reset="soft", tau=2.0)
    with pytest.raises(InputError, match=r'(?s)lif +has reset="soft"; use one of.*unknown attribute "tau"'):
        load_file(net.save_model(tmp_path, y))


def test_load_onnx_lists_all_non_finite_weights(tmp_path):
    net = Net(x=[2, 3])
    y = net(
        "MatMul", net("MatMul", "x", np.full((3, 3), np.nan), name="fc1"), np.full((3, 3), np.inf), name="fc2"
    )
    first, second = collect_problems(net.save_model(tmp_path, y)).values()
    assert '"fc1"' in first and '"fc2"' in second


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (b"PK\x03\x04...", "torch checkpoint"),
        (b"\x89HDF\r\n", ".nir"),
        (b"hello\n", "another format"),
    ],
)
def test_read_model_identifies_other_formats(content, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    assert message in collect_problems(tmp_path / "m.onnx")["m.onnx"]


def save_with_external_weight(directory, location):
    net = Net(x=[2, 3])
    model = net.build_model(net("MatMul", "x", "w"))
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[3, 2], data_location=1)
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="length", value="24")
    directory.mkdir(exist_ok=True)
    (directory / "m.onnx").write_bytes(model.SerializeToString())
    return directory / "m.onnx"


def test_read_model_requires_complete_external_data_in_model_directory(tmp_path):
    directory, data = tmp_path / "model", np.arange(6, dtype=np.float32).tobytes()
    (tmp_path / "outside").write_bytes(data)
    assert "is missing" in collect_problems(save_with_external_weight(directory, "w.data"))["w"]
    (directory / "link").symlink_to(tmp_path / "outside")
    for location in ("../outside", str(tmp_path / "outside"), "link"):
        assert (
            "outside the model's directory"
            in collect_problems(save_with_external_weight(directory, location))["w"]
        )
    (directory / "w.data").write_bytes(data[:-1])
    assert "truncated" in collect_problems(save_with_external_weight(directory, "w.data"))["w"]
    (directory / "w.data").write_bytes(data)
    assert load_file(directory / "m.onnx").ops[1].weight.sum() == 15


OVERSIZED_TENSORS = {
    "constant": lambda net: net("Add", "x", net("ConstantOfShape", [10**6, 10**6, 2, 3])),
    "range": lambda net: net("Add", "x", net("Range", 0.0, 1e12, 1.0)),
    "tile": lambda net: net("Tile", "x", [10**6, 10**6]),
    "pad": lambda net: net("Pad", "x", [0, 0, 0, 10**11]),
}


@pytest.mark.parametrize("name", OVERSIZED_TENSORS)
def test_load_onnx_rejects_oversized_tensor(name, tmp_path):
    net = Net(x=[2, 3])
    assert "the limit is" in "".join(
        collect_problems(net.save_model(tmp_path, OVERSIZED_TENSORS[name](net))).values()
    )


def test_load_onnx_rejects_oversized_inputs_and_weights(tmp_path):
    for shape in ([10**5] * 3, [10**7, 5, 1]):
        net = Net(x=shape)
        assert "limit" in "".join(collect_problems(net.save_model(tmp_path, net.add_lif("x"))).values())
    model = net.build_model("x")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[10**6, 10**6])
    onnx.save(model, tmp_path / "m.onnx")
    assert "the limit is" in collect_problems(tmp_path / "m.onnx")["w"]


def test_flatten_model_rejects_recursive_function(tmp_path):
    net = Net(x=[2, 3])
    model = net.build_model(net("F", "x", domain="local"))
    call = helper.make_node("F", ["a"], ["b"], "again", domain="local")
    model.functions.append(helper.make_function("local", "F", ["a"], ["b"], [call], []))
    onnx.save(model, tmp_path / "m.onnx")
    assert "levels of nesting" in collect_problems(tmp_path / "m.onnx")["again"]


def test_verification_detects_incorrect_import(tmp_path, monkeypatch):
    importer = IMPORTERS["Conv"]

    def build_biased_conv(node, program):
        (op,) = importer.build_ops(node, program)
        return (replace(op, bias=op.bias + 0.05),)

    monkeypatch.setitem(IMPORTERS, "Conv", importer._replace(build_ops=build_biased_conv))
    net, y = build_small_network()
    assert list(collect_problems(net.save_model(tmp_path, y))) == ["conv"]


def test_comparison_rejects_single_input(tmp_path):
    net, y = build_small_network()
    model = net.build_model(net("Cast", net("Greater", y, name="lone"), to=TensorProto.FLOAT))
    onnx.save(model, tmp_path / "m.onnx")
    assert "expected 2 inputs, got 1" in collect_problems(tmp_path / "m.onnx")["lone"]


def test_load_onnx_rejects_comparison_of_spikes(tmp_path):
    net = Net(x=[4, 2, 3])
    v, spikes = 0.0, []
    for step in range(4):
        v = net("Add", net("Mul", v, 0.5), net("MatMul", net("Gather", "x", step), np.eye(3) + 0.5))
        again = net("Cast", net("Greater", net("Greater", v, 1.0), 0.0), to=TensorProto.FLOAT)
        spikes.append(net("Unsqueeze", again, [0]))
    assert collect_problems(net.save_model(tmp_path, net("Concat", *spikes, axis=0)))


def test_layer_with_constant_first_input_raises(tmp_path):
    net = Net(x=[3, 2, 4])
    y = net("MatMul", net.create_weights(2, 2), net.add_lif("x"), name="mixer")
    assert "constant first input" in collect_problems(net.save_model(tmp_path, net.add_lif(y)))["mixer"]
