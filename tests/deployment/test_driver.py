"""The driver on each of its links, against one simulated system with four streams and loaded weights."""

import ast
import json
import os
import random
import runpy
import socket
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hapqc
from hapqc.artifacts.reader import open_build
from hapqc.deployment import driver
from hapqc.deployment.boards import BOARDS
from hapqc.deployment.directory import describe_system
from hapqc.deployment.litex_system.generator import generate_system
from hapqc.deployment.simulator import start_simulation
from hapqc.deployment.wrapper import build_wrapper
from tests.deployment.support import (
    ContiguousBuffer,
    compile_branching_model,
    create_pynq_module,
    draw_inputs,
    pack_streams,
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = compile_branching_model(
        tmp_path_factory.mktemp("driver") / "out", weights="loaded", target_cycles=16
    )
    graph, board = hapqc.load_graph(directory), BOARDS["ecpix5-85f"]
    wrapper = build_wrapper(open_build(directory), graph, board)
    assert {(port.is_input, port.slot_bits > 32) for port in wrapper.ports if port.slot_bits != 32} == {
        (is_input, is_wide) for is_input in (False, True) for is_wide in (False, True)
    }
    system = generate_system(wrapper, "simulation", board.link, 75.0)
    report = describe_system(wrapper, board) | system.description
    return SimpleNamespace(directory=directory, graph=graph, wrapper=wrapper, system=system, report=report)


@pytest.fixture
def simulation(project):
    with start_simulation(project.wrapper, project.system, 0) as (link, clock):
        yield SimpleNamespace(link=link, clock=clock)


def open_accelerator(project, simulation, link=None, **report):
    return driver.open_link(
        project.report | report,
        link or simulation.link,
        project.wrapper.weights,
        timeout=0.002,
        clock=simulation.clock,
    )


def check_run(project, accelerator, sample_count, seed=0):
    inputs, expected = pack_streams(project.directory, draw_inputs(project.graph, sample_count, seed))
    assert accelerator.run(inputs) == expected


def test_run_wraps_ring_buffers_and_counts_samples(project, simulation):
    accelerator = open_accelerator(project, simulation)
    for seed, sample_count in enumerate((1, 130, 2)):
        check_run(project, accelerator, sample_count, seed)
    status = accelerator.read_status()
    assert status.samples == 133 and set(status.flags) <= {"saturation"}


def test_etherbone_repeats_lost_datagrams(project, simulation):
    rng, losses = random.Random(0), []

    def is_lost():
        losses.append(rng.random() < 0.06)
        return losses[-1]

    def receive_or_lose(max_bytes):
        if losses[-1]:
            raise TimeoutError
        reply = simulation.link.recv(max_bytes)
        if is_lost():
            raise TimeoutError
        return reply

    link = SimpleNamespace(send=lambda data: is_lost() or simulation.link.send(data), recv=receive_or_lose)
    check_run(project, open_accelerator(project, simulation, link), 70)
    assert sum(losses) > 10


def test_driver_rejects_other_design_and_invalid_arguments(project, simulation):
    with pytest.raises(driver.DeviceError, match=r"holds the design \w+, expected 0000"):
        open_accelerator(project, simulation, logic_digest="0" * 64)
    accelerator = open_accelerator(project, simulation)
    inputs, _ = pack_streams(project.directory, draw_inputs(project.graph, 2))
    for invalid, message in (({}, "must have the keys"), (inputs | {"s0_axis": b"x"}, "same whole number")):
        with pytest.raises(ValueError, match=message):
            accelerator.run(invalid)
    with pytest.raises(TypeError, match="takes packed bytes, got ndarray"):
        accelerator.run(inputs | {"s0_axis": np.zeros(18)})
    with pytest.raises(ValueError, match="weights must have"):
        accelerator.reset_design(b"1234")


def test_run_recovers_after_timeout_and_reloads_weights(project, simulation):
    accelerator = open_accelerator(project, simulation)
    inputs, expected = pack_streams(project.directory, draw_inputs(project.graph, 2))
    accelerator.registers.write(driver.CONTROL, 0)
    with pytest.raises(driver.DeviceError, match="no port transferred"):
        accelerator.run(inputs)
    check_run(project, accelerator, 3, seed=1)
    accelerator.reset_design(bytes(len(project.wrapper.weights)))
    assert accelerator.run(inputs) != expected
    accelerator.reset_design(project.wrapper.weights)
    assert accelerator.run(inputs) == expected


@contextmanager
def serve_in_thread(handle_request):
    is_done = threading.Event()

    def serve_requests():
        while not is_done.is_set():
            with suppress(TimeoutError):
                handle_request()

    thread = threading.Thread(target=serve_requests)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def test_connect_exchanges_datagrams_with_loopback_board(project, simulation, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as board:
        board.bind(("127.0.0.2", 0))  # the driver binds the same port on 127.0.0.1
        board.settimeout(0.05)
        udp_port = board.getsockname()[1]

        def forward_datagram():
            request, (host, _) = board.recvfrom(2048)
            simulation.link.send(request)
            if request[11]:  # the count of reads
                board.sendto(simulation.link.recv(2048), (host, udp_port))

        (tmp_path / "report.json").write_text(json.dumps(project.report | {"udp_port": udp_port}))
        (tmp_path / "weights.bin").write_bytes(project.wrapper.weights)
        with serve_in_thread(forward_datagram), driver.connect("127.0.0.2", tmp_path) as accelerator:
            check_run(project, accelerator, 2)


def test_connect_reports_silent_serial_port(project, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "_REPLY_TIMEOUT_SECONDS", 0.01)
    report = project.report | {"link": "uart", "baud_rate": 1_000_000, "weights": None}
    (tmp_path / "report.json").write_text(json.dumps(report))
    board, host = os.openpty()
    try:
        with (
            pytest.raises(driver.DeviceError, match="returned 0 of 4 bytes"),
            driver.connect(os.ttyname(host), tmp_path),
        ):
            pass
        assert os.read(board, 16) == b"\2\1" + (report["addresses"]["registers"] // 4).to_bytes(4, "big")
    finally:
        os.close(board), os.close(host)


class DmaModel:
    """The direct register mode of PG021, for one direction, in front of a simulated stream."""

    def __init__(self, stream, ring, buffers_by_address, all_models):
        self.all_models = all_models
        all_models.append(self)
        self.stream, self.ring, self.buffers_by_address = stream, ring, buffers_by_address
        self.base = 0 if stream.direction == "input" else 0x30
        self.values, self.pending = {0: 0, 4: 1}, None

    def write(self, offset, value):
        offset -= self.base
        assert offset in (0, 0x18, 0x1C, 0x28)
        self.values[offset] = value
        if offset == 0 and value & 4:
            self.ring.reset_channel()
            self.values, self.pending, self.received = {0: 0, 4: 1}, None, b""
        elif offset == 0:
            self.values[4] = 0 if value & 1 else 1
        elif offset == 0x28:
            assert self.values[0] & 1 and self.pending is None
            self.pending = self.buffers_by_address[self.values[0x1C] << 32 | self.values[0x18]].memory[:value]
            self.values[4] = 0

    def read(self, offset):
        for dma in self.all_models:  # each runs whether or not the driver polls it
            if dma.pending is not None and dma.advance_transfer():
                dma.values[4], dma.pending = 2, None
        return self.values[offset - self.base]

    def advance_transfer(self):
        if self.stream.direction == "input":
            self.pending = self.pending[self.ring.send_bytes(memoryview(self.pending)) :]
            return not len(self.pending)
        self.received += self.ring.receive_bytes()
        if len(self.received) < (size := self.stream.padded_sample_bytes):
            return False
        self.pending[:size] = np.frombuffer(self.received[:size], np.uint8)
        self.values[0x28], self.received = size, self.received[size:]
        return True


def test_deployed_driver_runs_on_pynq_model(project, simulation, tmp_path, monkeypatch):
    directory = hapqc.deploy(project.directory, "generic", tmp_path / "deployed").directory
    (directory / "report.json").write_text(json.dumps(project.report | {"link": "dma"}))
    addresses, buffers_by_address, models = project.report["addresses"], {}, []
    bus = driver.EtherboneBus(simulation.link, addresses["write_count"])
    blocks = {"accelerator": driver.BusRegisters(bus, addresses["registers"])}
    for stream in (driver.Stream(**stream) for stream in project.report["streams"]):
        ring = driver.RingChannel(bus, addresses[stream.prefix])
        blocks[f"dma_{stream.prefix}"] = DmaModel(stream, ring, buffers_by_address, models)

    def allocate_buffer(shape, dtype):
        buffer = ContiguousBuffer.from_address((len(buffers_by_address) + 1) << 31, shape, dtype)
        buffers_by_address[buffer.physical_address] = buffer
        return buffer

    monkeypatch.setitem(sys.modules, "pynq", create_pynq_module(blocks, allocate_buffer))
    with runpy.run_path(str(directory / "hapqc_driver.py"))["connect"]("system.bit") as accelerator:
        check_run(project, accelerator, 5)
        check_run(project, accelerator, 2, seed=1)
    assert all(buffer.memory is None for buffer in buffers_by_address.values())


def test_driver_is_standalone_python_3_10():
    source = Path(driver.__file__).read_text()
    ast.parse(source, feature_version=(3, 10))
    assert "from hapqc" not in source and "import hapqc" not in source
