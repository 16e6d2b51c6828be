import json

import numpy as np
from cocotb_tools.runner import get_results, get_runner

import hapqc
from benchmarks.networks import NetworkBuilder
from hapqc.frontends.onnx import write_onnx
from hapqc.report.format_checks import check_saturation
from hapqc.support.tools import run_tool
from tests.deployment.support import pack_streams


def test_independent_client_uses_registers_and_resynchronises(tmp_path):
    builder = NetworkBuilder(steps=4)
    x = builder.add_input((1, 1, 5), "uint4", name="x")
    neuron = builder.add_neuron(builder.add_conv(x, weight=[[0.22], [0.15]]), beta=1.0, threshold=1.0)
    (tmp_path / "net.onnx").write_bytes(write_onnx(builder.build_graph(neuron)))
    build = tmp_path / "out"
    hapqc.compile(
        tmp_path / "net.onnx",
        build,
        formats=hapqc.Formats(membrane_bits=6),
        target=hapqc.Target(time_order="outer"),
    )
    graph = hapqc.load_graph(build)
    max_value = graph.types["x"].range.hi
    samples = dict(
        zip(
            ("first", "second", "truncated"),
            np.random.default_rng(1).integers(0, max_value // 3, (3, 4, 1, 1, 1, 5)),
            strict=True,
        )
    )
    samples["saturating"] = np.full_like(samples["first"], max_value)
    report = json.loads((build / "report.json").read_text())
    samples["truncated"][3:] = 0  # as the wrapper pads it
    plan = {
        "digest": report["logic_digest"],
        "truncated_bytes": 3 * 5,
        "invalid_values": [max_value + 1, 0x80],
    }
    for name, sample in samples.items():
        assert bool(check_saturation(graph, {"x": sample})[0]) == (name == "saturating")
        inputs, outputs = pack_streams(build, {"x": sample})
        plan[name] = {"input": inputs["s_axis"].hex(), "output": outputs["m_axis"].hex()}
    assert len({plan[name]["output"] for name in samples}) == len(samples)

    rtl = hapqc.deploy(build, "generic").directory / "rtl"
    lint = run_tool(
        "verilator",
        ["--lint-only", "-Wall", "-Wno-DECLFILENAME", "--top-module", "snn_net_axi", "snn_net_axi.v"],
        rtl,
    )
    assert "Warning" not in lint
    (rtl / "plan.json").write_text(json.dumps(plan))
    runner = get_runner("icarus")
    runner.build(
        sources=[rtl / "snn_net_axi.v"], hdl_toplevel="snn_net_axi", build_dir=rtl, timescale=("1ns", "1ps")
    )
    assert get_results(runner.test("tests.deployment.register_client", "snn_net_axi")) == (4, 0)
