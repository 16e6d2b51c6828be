"""Prints a netlist as one Verilog module per layer, under a top module with AXI4-Stream ports."""

from collections import defaultdict
from collections.abc import Iterable

from hapqc.backends.memory.weight_loader import LOAD_RESET, LOADED
from hapqc.backends.modules.definition import read_sources
from hapqc.backends.netlist.builder import CLOCK, RESET, SATURATION_PORT
from hapqc.backends.netlist.instances import BitSlice, Instance, Net
from hapqc.backends.netlist.interfaces import PortDeclaration
from hapqc.backends.netlist.model import Netlist
from hapqc.backends.verilog.renderer import render_template


def find_driving_layers(netlist: Netlist) -> dict[Net, str]:
    """Return the layer that drives each net of `netlist`. The top module drives the nets that are absent."""
    return {net: instance.layer for instance in netlist.instances for net in _list_nets([instance], "_o")}


def render_sources(netlist: Netlist, top: str, primitive_library: str | None) -> dict[str, bytes]:
    """Return the Verilog of `netlist` by file name: the library modules, the layers, and the module `top`.

    See `read_sources` for `primitive_library`.
    """
    layers_by_net = find_driving_layers(netlist)
    port_nets = [port.net for port in netlist.top_ports]
    shared_nets = {*port_nets, LOADED} | {
        net
        for instance in netlist.instances
        for net in _list_nets([instance], "_i")
        if layers_by_net.get(net) != instance.layer
    }
    has_loader = netlist.has_loaded_memories
    module_names = {instance.module for instance in netlist.instances}
    sources = read_sources(
        module_names | {"hapqc_sample_gate"} if has_loader else module_names, primitive_library
    )

    instances_by_layer: defaultdict[str, list[Instance]] = defaultdict(list)
    for instance in netlist.instances:
        instances_by_layer[instance.layer].append(instance)
    ports_by_layer = {}
    for layer, instances in instances_by_layer.items():
        nets = list(dict.fromkeys(_list_nets(instances, "_i") + _list_nets(instances, "_o")))
        ports = ports_by_layer[layer] = [
            PortDeclaration("output" if layers_by_net.get(net) == layer else "input", net)
            for net in nets
            if net in shared_nets
        ]
        wires = [net for net in nets if net not in shared_nets]
        input_nets = [port.net for port in ports if port.direction == "input"]
        sources[f"{top}_{layer}.v"] = render_template(
            "layer.v.j2",
            module=f"{top}_{layer}",
            layer_name=netlist.layers[layer],
            ports=ports,
            wires=wires,
            unused_nets=_find_unread_nets(input_nets + wires, _list_slices(instances, "_i")),
            instances=instances,
            saturation_nets=[
                instance.ports[SATURATION_PORT][0].net
                for instance in instances
                if SATURATION_PORT in instance.ports
            ],
        )

    layer_nets = dict.fromkeys(port.net for ports in ports_by_layer.values() for port in ports)
    sources[f"{top}.v"] = render_template(
        "top.v.j2",
        module=top,
        ports=netlist.top_ports,
        wires=[net for net in layer_nets if net not in {CLOCK, RESET, LOAD_RESET, *port_nets}],
        ports_by_layer=ports_by_layer,
        has_loader=has_loader,
        inputs=netlist.inputs,
        gated_interfaces=netlist.tensor_interfaces,
        gated_nets={net for net in port_nets if has_loader and net.name.endswith(("_tvalid", "_tready"))},
    )
    return sources


def _list_slices(instances: Iterable[Instance], suffix: str) -> list[BitSlice]:
    """Return the slices on those ports of `instances` whose names end in `suffix`."""
    return [
        bit_slice
        for instance in instances
        for name, signal in instance.ports.items()
        if name.endswith(suffix)
        for bit_slice in signal
    ]


def _list_nets(instances: Iterable[Instance], suffix: str) -> list[Net]:
    return [bit_slice.net for bit_slice in _list_slices(instances, suffix) if bit_slice.net]


def _find_unread_nets(nets: list[Net], reads: list[BitSlice]) -> list[Net]:
    """Return those of `nets` that have a bit which no slice of `reads` covers."""
    masks_by_net: defaultdict[Net, int] = defaultdict(int)
    for net, start, width in reads:
        if net:
            masks_by_net[net] |= (1 << width) - 1 << start
    return [net for net in nets if masks_by_net[net] != (1 << net.width) - 1]
