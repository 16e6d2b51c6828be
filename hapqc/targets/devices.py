"""The FPGAs that designs are sized for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hapqc.support.errors import InputError, Problem
from hapqc.support.files import read_toml
from hapqc.support.schema import build_dataclass
from hapqc.targets.families import FAMILIES, get_family

_MIN_COUNTS_BY_RESOURCE = {"lut": 1, "ff": 1, "bram36": 0, "uram": 0, "dsp": 0}
_MEMORY_RANGES = {
    "memory_bytes": (1 << 20, 1 << 31),
    "memory_bytes_per_cycle": (0.25, 128),
    "memory_latency": (1, 10_000),
}


@dataclass(frozen=True)
class Device:
    name: str
    family: str
    part: str  # as the vendor's tools spell it
    lut: int
    ff: int
    bram36: float  # an 18 Kbit block counts as a half
    uram: int = 0
    dsp: int = 0
    clock: float = 200.0  # MHz, the default of --clock
    lut_ram: int | None = None  # LUTs that can be RAM or shift registers: on AMD parts, those of SLICEMs
    # The external memory of shared engines. docs/shared.md derives the built-in values.
    memory_bytes: int = 1 << 28
    memory_bytes_per_cycle: float = 8.0  # reads and writes together
    memory_latency: int = (
        60  # cycles from a read's address to its first word, or from a write to its response
    )

    @property
    def lut_ram_capacity(self) -> int:
        """`lut_ram` if it is given, else that of the built-in device for `part`, else a fraction of `lut`."""
        if self.lut_ram is not None:
            return self.lut_ram
        if builtin_device := find_builtin_device(self.part):
            return min(builtin_device.lut_ram_capacity, self.lut)
        return self.lut * get_family(self.family).lut_ram_percent // 100


_ULTRASCALE_MEMORY: dict[str, Any] = {"memory_bytes": 1 << 30, "memory_bytes_per_cycle": 32.0}
_SDRAM: dict[str, Any] = {"memory_bytes": 1 << 25, "memory_bytes_per_cycle": 1.5, "memory_latency": 20}
DEVICES = {
    device.name: device
    for device in (
        Device(
            "xczu7ev",
            "xcup",
            "xczu7ev-ffvc1156-2-e",
            230_400,
            460_800,
            312,
            96,
            1728,
            lut_ram=101_760,
            **_ULTRASCALE_MEMORY,
        ),
        Device(
            "xck26",
            "xcup",
            "xck26-sfvc784-2LV-c",
            117_120,
            234_240,
            144,
            64,
            1248,
            lut_ram=57_600,
            **_ULTRASCALE_MEMORY,
        ),
        Device(
            "xczu3eg",
            "xcup",
            "xczu3eg-sbva484-1-e",
            70_560,
            141_120,
            216,
            0,
            360,
            lut_ram=28_800,
            memory_bytes_per_cycle=16.0,
        ),
        Device("xc7z020", "xc7", "xc7z020clg400-1", 53_200, 106_400, 140, 0, 220, lut_ram=17_400),
        Device(
            "lfe5u-85f",
            "ecp5",
            "LFE5U-85F-8BG756C",
            83_640,
            83_640,
            104,
            0,
            156,
            clock=150.0,
            lut_ram=62_730,
            **_SDRAM,
        ),
    )
}


def find_builtin_device(part: str) -> Device | None:
    """Return the built-in device with the die of `part`. Vivado's reports may omit the prefix "xc"."""
    die = part.lower().removeprefix("xc")
    return next((device for name, device in DEVICES.items() if die.startswith(name.removeprefix("xc"))), None)


def find_device(name: str) -> Device:
    """Return the built-in device `name`, or read the TOML file `name` with the fields of `Device`."""
    if name.lower() in DEVICES:
        return DEVICES[name.lower()]
    if not name.lower().endswith(".toml"):
        raise InputError(f'unknown device "{name}"; use one of {", ".join(DEVICES)}, or a .toml file')
    problems: list[Problem] = []
    device: Device = build_dataclass(Device, read_toml(Path(name)), "device", problems)
    for resource, min_count in () if problems else _MIN_COUNTS_BY_RESOURCE.items():
        if not min_count <= (count := getattr(device, resource)) < 1e9:
            problems.append(
                Problem(f"device.{resource}", f"must be from {min_count} to below 1e9, got {count}")
            )
    for key, (minimum, maximum) in () if problems else _MEMORY_RANGES.items():
        if not minimum <= (value := getattr(device, key)) <= maximum:
            problems.append(Problem(f"device.{key}", f"must be from {minimum} to {maximum}, got {value}"))
    if not problems and not 0 <= (device.lut_ram or 0) <= device.lut:
        problems.append(
            Problem("device.lut_ram", f"must be from 0 to lut ({device.lut}), got {device.lut_ram}")
        )
    if problems:
        raise InputError(f"{name} does not describe a device", problems)
    if device.family not in FAMILIES:
        raise InputError(f'{name}: unknown family "{device.family}"; use one of {", ".join(FAMILIES)}')
    return device
