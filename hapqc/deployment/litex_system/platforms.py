"""The pins, clock and link PHY of each ECP5 board, and their models for simulation."""

from typing import Any

from litedram.phy import GENSDRPHY
from litedram.phy.model import SDRAMPHYModel
from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from liteeth.phy.model import LiteEthPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.io import DDROutput
from litex.build.sim import SimPlatform
from litex.gen import LiteXModule
from litex.soc.cores.clock import ECP5PLL
from litex.soc.cores.uart import RS232PHY, RS232PHYModel
from litex_boards.platforms import lambdaconcept_ecpix5, radiona_ulx3s
from migen import ClockDomain
from migen.genlib.io import CRG


class PllClock(LiteXModule):
    """Derives the system clock of `clock_hz` from the oscillator of `platform`, and resets until it locks."""

    def __init__(self, platform: Any, clock_hz: float, reset: Any) -> None:
        self.cd_sys = ClockDomain("sys")
        self.pll = pll = ECP5PLL()
        self.comb += pll.reset.eq(reset)
        pll.register_clkin(platform.request(platform.default_clk_name), 1e9 / platform.default_clk_period)
        pll.create_clkout(self.cd_sys, clock_hz)


class Ulx3s:
    def __init__(self) -> None:
        self.platform = radiona_ulx3s.Platform(device="LFE5U-85F")

    def create_clock(self, clock_hz: float) -> Any:
        clock = PllClock(self.platform, clock_hz, self.platform.request("rst"))
        clock.comb += self.platform.request("wifi_gpio0").eq(1)  # else the ESP32 resets the FPGA
        return clock

    def create_uart_phy(self, clock_hz: float, baud_rate: int) -> Any:
        return RS232PHY(self.platform.request("serial"), clock_hz, baud_rate)

    def create_sdram_phy(self, clock: PllClock, module: Any, clock_hz: float) -> Any:
        clock.cd_sdram = ClockDomain("sdram")
        clock.pll.create_clkout(clock.cd_sdram, clock_hz, phase=90)
        clock.specials += DDROutput(1, 0, self.platform.request("sdram_clock"), clock.cd_sdram.clk)
        return GENSDRPHY(self.platform.request("sdram"), clock_hz)


class Ecpix5:
    def __init__(self) -> None:
        self.platform = lambdaconcept_ecpix5.Platform(device="85F")

    def create_clock(self, clock_hz: float) -> Any:
        return PllClock(self.platform, clock_hz, ~self.platform.request("rst_n"))

    def create_ethernet_phy(self) -> Any:
        # This board's PHY delays the receive clock itself.
        return LiteEthPHYRGMII(self.platform.request("eth_clocks"), self.platform.request("eth"), rx_delay=0)


class Simulation:
    """Replaces the PHY of either link with the byte streams that the harness drives."""

    def __init__(self) -> None:
        signals = [
            Subsignal(f"{endpoint}_{name}", Pins(width))
            for endpoint in ("source", "sink")
            for name, width in (("valid", 1), ("ready", 1), ("data", 8))
        ]
        self.platform = SimPlatform("SIM", [("sys_clk", 0, Pins(1)), ("link", 0, *signals)])

    def create_clock(self, clock_hz: float) -> Any:
        return CRG(self.platform.request("sys_clk"))

    def create_uart_phy(self, clock_hz: float, baud_rate: int) -> Any:
        return RS232PHYModel(self.platform.request("link"))

    def create_ethernet_phy(self) -> Any:
        pads = self.platform.request("link")
        phy = LiteEthPHYModel(pads)
        phy.comb += pads.sink_ready.eq(1)
        return phy

    def create_sdram_phy(self, clock: Any, module: Any, clock_hz: float) -> Any:
        return SDRAMPHYModel(module=module, data_width=16, clk_freq=clock_hz)


PLATFORMS: dict[str, Any] = {"ulx3s-85f": Ulx3s, "ecpix5-85f": Ecpix5, "simulation": Simulation}
