"""Generates a LiteX system in a subprocess, since LiteX changes global state such as logging."""

import json
import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from ipaddress import IPv4Address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hapqc.deployment.wrapper import Wrapper
from hapqc.support.errors import InputError, ToolError
from hapqc.support.tools import run_tool

SYSTEM_MODULE = "system"
DEFAULT_IP_ADDRESS = "192.168.1.50"
_UDP_PORT = 1234
_BAUD_RATE = 1_000_000
_LOCAL_MAC_PREFIX = 0x0200 << 32  # locally administered; the IP address follows
_PACKAGES = ("litex", "litex_boards", "litedram", "liteeth", "migen")
_COMMENT_LINE = re.compile(rb"^//.*\n", re.MULTILINE)  # some hold the date


@dataclass(frozen=True)
class LitexSystem:
    files: dict[str, bytes]  # system.v, and for a board its pin constraints
    description: dict[str, Any]  # the keys that the driver needs in report.json


def generate_system(
    wrapper: Wrapper, platform: str, link: str, clock_mhz: float, ip_address: str = DEFAULT_IP_ADDRESS
) -> LitexSystem:
    """Return the system around `wrapper` for `platform`, which is a board's name or "simulation"."""
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise ToolError(
            f'this needs {", ".join(missing)}; run `pip install ".[board]"` in the source directory'
        )
    description: dict[str, Any] = {"link": link}
    if link == "ethernet":
        mac_address = _LOCAL_MAC_PREFIX | int(IPv4Address(ip_address))
        description |= {"ip_address": ip_address, "mac_address": mac_address, "udp_port": _UDP_PORT}
    else:
        description["baud_rate"] = _BAUD_RATE
    specification = {"platform": platform, "clock_mhz": clock_mhz, "module": wrapper.module}
    with TemporaryDirectory(prefix="hapqc-litex-") as temporary_name:
        directory = Path(temporary_name)
        (directory / "specification.json").write_text(
            json.dumps(specification | description | {"interfaces": wrapper.interfaces})
        )
        try:
            run_tool(sys.executable, ["-P", "-m", "hapqc.deployment.litex_system.soc"], directory)
        except ToolError as error:
            if "No PLL config" in str(error):
                raise InputError(
                    f"the PLL of {platform} cannot generate {clock_mhz:g} MHz; change --clock"
                ) from error
            raise ToolError("LiteX could not generate the system", error.problems) from error
        paths = [path for path in sorted(directory.iterdir()) if path.suffix in (".v", ".lpf")]
        return LitexSystem(
            {path.name: _COMMENT_LINE.sub(b"", path.read_bytes()) for path in paths},
            description | json.loads((directory / "system.json").read_bytes()),
        )
