"""Runs a whole system in Verilator, behind the driver. The link is a pair of pipes, not a socket."""

import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

from hapqc.cosim.scratch import create_scratch_directory
from hapqc.cosim.simulator import get_or_build_program
from hapqc.deployment.link_models import SerialPortModel, UdpSocketModel
from hapqc.deployment.litex_system.generator import SYSTEM_MODULE, LitexSystem
from hapqc.deployment.wrapper import Wrapper
from hapqc.support.errors import ToolError

_COUNTS = struct.Struct("=2I")
_POWER_ON_CYCLES = 32
# The driver's time passes more slowly than on a board, so that a poll does not wait many idle cycles.
CYCLES_PER_SECOND = 10_000_000


class SimulatedSystem:
    """The process of harness.cpp. It is also the driver's clock, in simulated time."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._requests, self._replies = process.stdin, process.stdout
        self._cycle_count = 0
        self.exchange_bytes(b"", _POWER_ON_CYCLES)

    def exchange_bytes(self, data: bytes, max_cycles: int) -> bytes:
        try:
            self._requests.write(_COUNTS.pack(len(data), max_cycles) + data)
            self._requests.flush()
            byte_count, cycle_count = _COUNTS.unpack(self._replies.read(_COUNTS.size))
        except (OSError, struct.error) as error:
            raise ToolError(f"the simulator ended unexpectedly after {self._cycle_count:,} cycles") from error
        self._cycle_count += cycle_count
        return self._replies.read(byte_count)

    def monotonic(self) -> float:
        return self._cycle_count / CYCLES_PER_SECOND

    def sleep(self, seconds: float) -> None:
        self.exchange_bytes(b"", round(seconds * CYCLES_PER_SECOND))


@contextmanager
def start_simulation(
    wrapper: Wrapper, system: LitexSystem, cycle_count: float
) -> Iterator[tuple[Any, SimulatedSystem]]:
    """Yield the link and the clock of `system`, in a simulator built for about `cycle_count` cycles."""
    top = system.files[f"{SYSTEM_MODULE}.v"].replace(
        f"module {SYSTEM_MODULE} ".encode(), b"module testbench "
    )
    sources = {
        "wrapper.v": wrapper.files[f"{wrapper.module}.v"],
        "testbench.v": top.replace(b"`timescale", b"// `timescale"),  # the design has none
        "harness.cpp": (files("hapqc.deployment") / "harness.cpp").read_bytes(),
    }
    program = get_or_build_program(sources, cycle_count)
    with create_scratch_directory() as directory:
        for name, content in wrapper.files.items():
            (directory / name).write_bytes(content)
        process = subprocess.Popen([program], cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            simulation = SimulatedSystem(process)
            if system.description["link"] == "ethernet":
                yield UdpSocketModel(simulation.exchange_bytes, system.description), simulation
            else:
                yield SerialPortModel(simulation.exchange_bytes), simulation
        finally:
            process.kill()
            with suppress(OSError):
                process.communicate()
