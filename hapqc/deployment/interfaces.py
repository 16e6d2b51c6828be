"""The bus interfaces of the wrapper, as data for its Verilog, its IP-XACT file and the LiteX system."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from hapqc.deployment.ports import MemoryPort, StreamPort

REGISTER_PREFIX = "s_axi"
_REGISTER_ADDRESS_WIDTH = 12


class BusSignal(NamedTuple):
    name: str  # without the prefix
    width: int
    is_input: bool


class BusInterface(NamedTuple):
    prefix: str
    protocol: Literal["axis", "aximm"]
    is_master: bool
    signals: tuple[BusSignal, ...]


def list_bus_interfaces(ports: Iterable[StreamPort], memory: MemoryPort | None) -> list[BusInterface]:
    """Return the register interface, then one for each of `ports`, then that of `memory`."""
    requests = {"awaddr": _REGISTER_ADDRESS_WIDTH, "awvalid": 1, "wdata": 32, "wstrb": 4, "wvalid": 1}
    requests |= {"bready": 1, "araddr": _REGISTER_ADDRESS_WIDTH, "arvalid": 1, "rready": 1}
    responses = {"awready": 1, "wready": 1, "bresp": 2, "bvalid": 1}
    responses |= {"arready": 1, "rdata": 32, "rresp": 2, "rvalid": 1}
    interfaces = [BusInterface(REGISTER_PREFIX, "aximm", False, _list_signals(requests, responses, False))]
    for port in ports:
        is_master = not port.is_input
        payload = {"tvalid": 1, "tdata": port.beat_bits, "tlast": 1}
        if is_master:  # AMD's DMA counts the bytes of a packet by tkeep
            payload["tkeep"] = port.beat_bits // 8
        signals = _list_signals(payload, {"tready": 1}, is_master)
        interfaces.append(BusInterface(port.prefix, "axis", is_master, signals))
    return [*interfaces, _describe_memory_interface(memory)] if memory else interfaces


def _describe_memory_interface(memory: MemoryPort) -> BusInterface:
    request = {"id": memory.id_bits, "addr": 32, "len": 8, "size": 3, "burst": 2, "valid": 1}
    requests = {f"{channel}{name}": width for channel in ("aw", "ar") for name, width in request.items()}
    requests |= {"wdata": memory.data_bits, "wstrb": memory.data_bits // 8, "wlast": 1, "wvalid": 1}
    requests |= {"bready": 1, "rready": 1}
    responses = {"awready": 1, "arready": 1, "wready": 1, "bid": memory.id_bits, "bresp": 2, "bvalid": 1}
    responses |= {"rid": memory.id_bits, "rdata": memory.data_bits, "rresp": 2, "rlast": 1, "rvalid": 1}
    return BusInterface("m_axi", "aximm", True, _list_signals(requests, responses, True))


def _list_signals(
    from_master: Mapping[str, int], from_slave: Mapping[str, int], is_master: bool
) -> tuple[BusSignal, ...]:
    return tuple(
        BusSignal(name, width, (name in from_slave) == is_master)
        for name, width in {**from_master, **from_slave}.items()
    )
