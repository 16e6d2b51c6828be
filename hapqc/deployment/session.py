"""Opens a system for the driver: in simulation, or on a board."""

from collections.abc import Iterator
from contextlib import contextmanager

from hapqc.artifacts.reader import Build
from hapqc.deployment import driver
from hapqc.deployment.boards import Board
from hapqc.deployment.directory import describe_system
from hapqc.deployment.litex_system.generator import generate_system
from hapqc.deployment.simulator import CYCLES_PER_SECOND, start_simulation
from hapqc.deployment.wrapper import Wrapper
from hapqc.support.errors import CheckError

_MIN_TIMEOUT_CYCLES = 1_000_000


@contextmanager
def open_simulation(
    build: Build, wrapper: Wrapper, board: Board, clock_mhz: float, sample_count: int
) -> Iterator[driver.Accelerator]:
    """Simulate `wrapper` in the LiteX system of `board`, for a run of about `sample_count` samples."""
    system = generate_system(wrapper, "simulation", board.link, clock_mhz)
    estimate = build.report["estimate"]
    link_cycles = sum(port.word_count * port.slot_bits // 4 for port in wrapper.ports)
    cycle_count = sample_count * (estimate["cycles_per_sample"] + link_cycles)
    # At worst, each layer completes a sample before the next starts it.
    timeout_cycles = _MIN_TIMEOUT_CYCLES + len(build.report["layers"]) * estimate["worst_cycles_per_sample"]
    with start_simulation(wrapper, system, cycle_count) as (link, clock):
        try:
            yield driver.open_link(
                describe_system(wrapper, board) | system.description,
                link,
                wrapper.weights,
                timeout=timeout_cycles / CYCLES_PER_SECOND,
                clock=clock,
            )
        except driver.DeviceError as error:
            raise CheckError(f"the simulated system failed: {error}") from error
