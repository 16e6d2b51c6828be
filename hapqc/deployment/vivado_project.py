"""Packages a wrapper as an IP-XACT component, with the Tcl script of a Zynq block design around it."""

from dataclasses import dataclass

from hapqc.deployment.boards import Board
from hapqc.deployment.wrapper import Wrapper
from hapqc.report.renderer import render_template
from hapqc.support.errors import InputError

_MAX_SMARTCONNECT_PORTS = 16
_MAX_DMA_BYTES = (1 << 26) - 1  # the widest buffer length register


@dataclass(frozen=True)
class ProcessingSystem:
    """The names that a Zynq family's processing system has in Vivado."""

    ip_name: str
    family: str
    board_pattern: str
    automation: str
    settings: str
    frequency_property: str
    control_master: str
    memory_slave: str
    clock: str
    reset: str
    clock_inputs: str
    address_bits: int


_SYSTEMS_BY_BOARD = {
    "kv260": ProcessingSystem(
        ip_name="zynq_ultra_ps_e",
        family="zynquplus",
        board_pattern="xilinx.com:kv260_som:*",
        automation="apply_board_preset 1",
        settings="CONFIG.PSU__USE__M_AXI_GP0 1 CONFIG.PSU__USE__M_AXI_GP1 0 CONFIG.PSU__USE__M_AXI_GP2 0 "
        "CONFIG.PSU__USE__S_AXI_GP2 1",
        frequency_property="CONFIG.PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ",
        control_master="M_AXI_HPM0_FPD",
        memory_slave="S_AXI_HP0_FPD",
        clock="pl_clk0",
        reset="pl_resetn0",
        clock_inputs="maxihpm0_fpd_aclk saxihp0_fpd_aclk",
        address_bits=40,
    ),
    "pynq-z2": ProcessingSystem(
        ip_name="processing_system7",
        family="zynq",
        board_pattern="tul.com.tw:pynq-z2:*",
        automation='make_external "FIXED_IO, DDR" apply_board_preset 1 Master Disable Slave Disable',
        settings="CONFIG.PCW_USE_M_AXI_GP0 1 CONFIG.PCW_USE_S_AXI_HP0 1",
        frequency_property="CONFIG.PCW_FPGA0_PERIPHERAL_FREQMHZ",
        control_master="M_AXI_GP0",
        memory_slave="S_AXI_HP0",
        clock="FCLK_CLK0",
        reset="FCLK_RESET0_N",
        clock_inputs="M_AXI_GP0_ACLK S_AXI_HP0_ACLK",
        address_bits=32,
    ),
}


def render_vivado_project(wrapper: Wrapper, board: Board, clock_mhz: float) -> dict[str, bytes]:
    """Return the IP in ip/ and block_design.tcl, by path."""
    assert board.device and board.beat_bits
    if len(wrapper.ports) >= _MAX_SMARTCONNECT_PORTS:
        raise InputError(
            f"the design has {len(wrapper.ports)} streams, and {board.name} connects at most "
            f"{_MAX_SMARTCONNECT_PORTS - 1}; compile with --box-output, or use --board generic"
        )
    for port in wrapper.ports:
        if (byte_count := (port.word_count * port.slot_bits + port.beat_bits) // 8) > _MAX_DMA_BYTES:
            raise InputError(
                f"a packet of {port.prefix} has {byte_count:,} bytes, and a DMA transfer at most "
                f"{_MAX_DMA_BYTES:,}; use --board generic"
            )
    values = {
        "wrapper": wrapper,
        "system": _SYSTEMS_BY_BOARD[board.name],
        "part": board.device.part,
        "clock_mhz": clock_mhz,
    }
    return {
        **{f"ip/src/{name}": content for name, content in wrapper.files.items()},
        "ip/component.xml": render_template("hapqc.deployment", "component.xml.j2", **values),
        "block_design.tcl": render_template("hapqc.deployment", "block_design.tcl.j2", **values),
    }
