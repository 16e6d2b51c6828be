"""The boards that `deploy` supports."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from hapqc.artifacts.reader import Build
from hapqc.support.errors import InputError
from hapqc.targets.devices import DEVICES, Device


@dataclass(frozen=True)
class Board:
    name: str
    flow: Literal["litex", "vivado", "none"]
    device: Device | None = None  # its `clock` is the default for the whole system
    link: Literal["uart", "ethernet", "dma", "none"] = "none"
    beat_bits: tuple[int, int] | None = None  # the range of stream widths; None keeps the design's
    memory_bytes: int = 1 << 32  # the external memory that a design can address


_MIN_CLOCK_MHZ, _MAX_CLOCK_MHZ = 10, 400
_ECP5 = replace(DEVICES["lfe5u-85f"], clock=75.0)
BOARDS = {
    board.name: board
    for board in (
        Board("ulx3s-85f", "litex", replace(_ECP5, part="LFE5U-85F-6BG381C"), "uart", (32, 32), 32 << 20),
        Board("ecpix5-85f", "litex", replace(_ECP5, part="LFE5UM5G-85F-8BG554I"), "ethernet", (32, 32), 0),
        Board("kv260", "vivado", DEVICES["xck26"], "dma", (32, 128), 2 << 30),
        Board("pynq-z2", "vivado", replace(DEVICES["xc7z020"], clock=100.0), "dma", (32, 64), 512 << 20),
        Board("generic", "none"),
    )
}


def find_board(name: str) -> Board:
    if name.lower() not in BOARDS:
        raise InputError(f'--board is "{name}", which is unknown; use one of {", ".join(BOARDS)}')
    return BOARDS[name.lower()]


def validate_device(board: Board, build: Build, notes: list[str]) -> None:
    """Raise InputError if `build` cannot go on `board`. A lesser mismatch is appended to `notes`."""
    if (device := board.device) is None:
        return
    hint = f"compile it with --device {device.name}"
    estimate = build.report["estimate"]
    overruns = [
        f"{estimate[name]:,.8g} {name} of {getattr(device, name):,.8g}"
        for name in ("bram36", "uram", "dsp")
        if estimate.get(name, 0) > getattr(device, name)
    ]
    if overruns and build.device.name != device.name:
        raise InputError(f"{build.directory} needs {', '.join(overruns)} on {board.name}; {hint}")
    if build.device.family != device.family:
        if board.flow == "vivado":  # it would read the other family's primitives
            raise InputError(f"{build.directory} is for {build.device.name}, not {board.name}; {hint}")
        notes.append(f"the design was sized for {build.device.name}; to size it for this board, {hint}")


def select_clock(board: Board, build: Build, clock: float | None, notes: list[str]) -> float:
    """Return the system's MHz: `clock`, else that requested for `build`, else the default of `board`."""
    build_mhz = float(build.report["clock_mhz"])
    if clock is None:
        is_device_default = build_mhz == build.device.clock
        clock = min(board.device.clock, build_mhz) if board.device and is_device_default else build_mhz
    if (board.device and not _MIN_CLOCK_MHZ <= clock <= _MAX_CLOCK_MHZ) or not 0 < clock < math.inf:
        raise InputError(f"--clock must be from {_MIN_CLOCK_MHZ} to {_MAX_CLOCK_MHZ} MHz, got {clock:g}")
    if clock < build_mhz:
        notes.append(f"the system runs at {clock:g} MHz, and the build's rates are for {build_mhz:g} MHz")
    return clock


def select_simulated_board(board: Board, notes: list[str]) -> Board:
    """Return `board` if its system can be simulated, and else the ULX3S, which has the same registers."""
    if board.flow == "litex":
        return board
    notes.append(f"{board.name} has no system model, so the design was simulated in that of ulx3s-85f")
    return BOARDS["ulx3s-85f"]
