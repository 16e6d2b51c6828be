"""A system with no CPU: a host link, the wrapper's registers, and one ring buffer per stream.

As a program, it reads specification.json from the current directory, and writes system.{v,lpf,json} there.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from litedram.frontend.axi import LiteDRAMAXI2Native
from litedram.init import get_sdram_phy_init_sequence
from litedram.modules import MT48LC16M16
from litex.soc.cores.uart import UARTBone
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCMini
from litex.soc.interconnect import axi, wishbone
from migen import ClockSignal, Instance, ResetSignal

from hapqc.deployment.driver import MAX_BURST_WORDS
from hapqc.deployment.litex_system.platforms import PLATFORMS
from hapqc.deployment.litex_system.ring_buffers import WINDOW_BYTES, RingBuffer, WriteCounter

_FIRST_WINDOW = 0x1000_0000
# The bit of each flag in the control or command register of LiteDRAM's DFI injector.
_DFI_BITS = {"CONTROL_SEL": 0, "CONTROL_CKE": 1, "CONTROL_ODT": 2, "CONTROL_RESET_N": 3}
_DFI_BITS |= {"COMMAND_CS": 0, "COMMAND_WE": 1, "COMMAND_CAS": 2, "COMMAND_RAS": 3}


class System(SoCMini):
    def __init__(self, specification: Mapping[str, Any]) -> None:
        board, clock_hz = PLATFORMS[specification["platform"]](), specification["clock_mhz"] * 1e6
        self.crg = board.create_clock(clock_hz)
        super().__init__(board.platform, clock_hz)
        self.addresses: dict[str, int] = {}
        if specification["link"] == "ethernet":
            self.ethphy = board.create_ethernet_phy()
            self.add_etherbone(
                phy=self.ethphy,
                data_width=32,  # in the system's clock domain, so that little logic runs at 125 MHz
                ip_address=specification["ip_address"],
                mac_address=specification["mac_address"],
                udp_port=specification["udp_port"],
                buffer_depth=MAX_BURST_WORDS + 6,
                with_ip_broadcast=False,
                with_timing_constraints=False,  # the platform constrains the receive clock's pin
            )
            self.write_counter = WriteCounter(self.etherbone.wishbone.bus)
            self._add_window("write_count", self.write_counter.bus)
        else:
            self.uartbone = UARTBone(board.create_uart_phy(clock_hz, specification["baud_rate"]), clock_hz)
            self.bus.add_master("uartbone", self.uartbone.wishbone)

        endpoints: dict[str, Any] = {}
        for prefix, protocol, is_master, signals in specification["interfaces"]:
            if protocol == "axis":
                ring = RingBuffer(is_input=not is_master)
                self.add_module(f"{prefix}_ring", ring)
                self._add_window(prefix, ring.bus)
                endpoints[prefix] = ring.endpoint
            elif is_master:
                widths = {name: width for name, width, _ in signals}
                endpoints[prefix] = self._add_memory(board, widths["rdata"], widths["rid"])
            else:
                bus, endpoints[prefix] = wishbone.Interface(data_width=32), axi.AXILiteInterface()
                self.submodules += axi.Wishbone2AXILite(bus, endpoints[prefix])
                self._add_window("registers", bus)
        connections = {
            f"{'i' if is_input else 'o'}_{prefix}_{name}": _get_signal(endpoints[prefix], name, width)
            for prefix, _, _, signals in specification["interfaces"]
            for name, width, is_input in signals
            if name != "tkeep"
        }
        self.specials += Instance(
            specification["module"], i_clk=ClockSignal(), i_rst_n=~ResetSignal(), **connections
        )

    def _add_memory(self, board: Any, data_bits: int, id_bits: int) -> Any:
        """Add the SDRAM, which the host also addresses, and return an AXI4 slave port of it."""
        module = MT48LC16M16(self.sys_clk_freq, "1:1")
        self.sdrphy = board.create_sdram_phy(self.crg, module, self.sys_clk_freq)
        self.add_sdram("sdram", phy=self.sdrphy, module=module, l2_cache_size=0)
        self.addresses["memory"] = self.bus.regions["main_ram"].origin
        port = axi.AXIInterface(data_width=data_bits, id_width=id_bits)
        self.submodules += LiteDRAMAXI2Native(port, self.sdram.crossbar.get_port(data_width=data_bits))
        return port

    def list_memory_setup(self) -> list[list[tuple[int, int]]]:
        """Return the (address, value) writes of each SDRAM power-up step, which no CPU is there to run."""
        region = self.csr.regions["sdram"]
        addresses = {register.name: region.origin + 4 * index for index, register in enumerate(region.obj)}
        sequence, _ = get_sdram_phy_init_sequence(self.sdrphy.settings, self.sdram.controller.settings.timing)
        steps = []
        for _, address, bank, flags, _ in sequence:
            value = sum(1 << _DFI_BITS[flag.removeprefix("DFII_")] for flag in flags.split("|"))
            command = (
                {"control": value} if "CONTROL" in flags else {"pi0_command": value, "pi0_command_issue": 1}
            )
            steps.append({"pi0_address": address, "pi0_baddress": bank, **command})
        steps.append({"control": 1 << _DFI_BITS["CONTROL_SEL"]})  # the controller takes over
        return [[(addresses[f"dfii_{name}"], value) for name, value in step.items()] for step in steps]

    def _add_window(self, name: str, bus: Any) -> None:
        self.addresses[name] = origin = _FIRST_WINDOW + len(self.addresses) * WINDOW_BYTES
        self.bus.add_slave(name, bus, SoCRegion(origin, WINDOW_BYTES))


def _get_signal(interface: Any, name: str, width: int) -> Any:
    """Return the signal of the LiteX `interface` that AXI calls `name`, such as tdata or awaddr."""
    channel = name[:2] if name.startswith("a") else name[0]
    signal = getattr(interface if channel == "t" else getattr(interface, channel), name.removeprefix(channel))
    return signal if len(signal) == width else signal[:width]


def write_system() -> None:
    specification = json.loads(Path("specification.json").read_bytes())
    system = System(specification)
    system.finalize()
    platform = system.platform
    if specification["platform"] == "simulation":
        fragment = system.get_fragment()
        platform.finalize(fragment)
        platform.get_verilog(fragment, name="system").write("system.v")
    else:
        platform.build(system, build_dir=".", build_name="system", run=False)
    memory_setup = system.list_memory_setup() if "memory" in system.addresses else []
    Path("system.json").write_text(json.dumps({"addresses": system.addresses, "memory_setup": memory_setup}))


if __name__ == "__main__":
    write_system()
