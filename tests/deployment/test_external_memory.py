"""Systems around the shared architecture, whose weights and feature maps are in external memory."""

import json
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import hapqc
from hapqc.artifacts.reader import open_build
from hapqc.deployment import driver
from hapqc.deployment.boards import BOARDS
from hapqc.deployment.session import open_simulation
from hapqc.deployment.wrapper import build_wrapper
from tests.cli.support import write_model
from tests.deployment.support import ContiguousBuffer, create_pynq_module, draw_inputs, pack_streams


def compile_shared_model(directory, device):
    target = hapqc.Target(device=device, architecture="shared")
    model = write_model(directory / "net.onnx")
    result = hapqc.compile(model, directory / "out", calib=directory / "data.npz", target=target)
    assert "memory" in result.report
    return result.folder


def test_sdram_system_is_bit_exact_after_resets_within_bursts(tmp_path):
    directory = compile_shared_model(tmp_path, "lfe5u-85f")
    with pytest.raises(hapqc.InputError, match="bytes of external memory"):
        hapqc.deploy(directory, "ecpix5-85f")
    build, graph, board = open_build(directory), hapqc.load_graph(directory), BOARDS["ulx3s-85f"]
    inputs, expected = pack_streams(directory, draw_inputs(graph, 2))
    with open_simulation(build, build_wrapper(build, graph, board), board, 75.0, 2) as accelerator:
        assert accelerator.run(inputs) == expected
        packet = next(accelerator._streams["s_axis"].split_packets(inputs["s_axis"]))
        for cycle_count in range(0, 9000, 431):
            accelerator._channels["s_axis"].send_bytes(memoryview(packet))
            accelerator._clock.exchange_bytes(b"", cycle_count)
            accelerator.reset_design()
        assert accelerator.run(inputs) == expected
        assert "memory_error" not in accelerator.read_status().flags


def test_zynq_project_connects_memory_and_driver_loads_image(tmp_path, monkeypatch):
    directory = hapqc.deploy(compile_shared_model(tmp_path, "xck26"), "kv260").directory
    assert "connect_bus accelerator/m_axi memory_bus/S02_AXI" in (directory / "block_design.tcl").read_text()
    assert (
        ElementTree.parse(directory / "ip/component.xml").find(".//{*}addressSpace/{*}name").text == "m_axi"
    )

    report = json.loads((directory / "report.json").read_text())
    digest = np.frombuffer(bytes.fromhex(report["logic_digest"]), ">u4").tolist()
    values = {driver.IDENTITY: 0x48415051} | {driver.DIGEST + 4 * i: word for i, word in enumerate(digest)}
    writes, buffers = [], []
    blocks = {
        "accelerator": SimpleNamespace(
            read=lambda offset: values.get(offset, 0), write=lambda *pair: writes.append(pair)
        )
    }
    blocks |= dict.fromkeys(
        ("dma_s_axis", "dma_m_axis"), SimpleNamespace(read=lambda _: 0, write=lambda *_: None)
    )

    def allocate_buffer(shape, dtype):
        buffers.append(ContiguousBuffer.from_address((len(buffers) + 1) << 24, shape, dtype))
        return buffers[-1]

    monkeypatch.setitem(sys.modules, "pynq", create_pynq_module(blocks, allocate_buffer))
    with driver.connect("system.bit", directory):
        image = (tmp_path / "out/memory.bin").read_bytes()
        assert (
            len(buffers[-1]) == report["memory_bytes"] and buffers[-1].memory[: len(image)].tobytes() == image
        )
    reset, start = (driver.CONTROL, driver.SOFT_RESET), (driver.CONTROL, driver.START)
    assert writes == [reset, (driver.MEMORY_BASE, 3 << 24), reset, start, reset]
