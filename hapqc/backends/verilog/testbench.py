"""The testbench of a design, and the description of the streams that it records."""

import json
from typing import Any, NamedTuple

from hapqc.backends.engines.registry import find_engine_by_module
from hapqc.backends.netlist.instances import Net
from hapqc.backends.netlist.interfaces import TensorInterface, describe_layout
from hapqc.backends.netlist.model import Netlist
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.verilog.printer import find_driving_layers
from hapqc.backends.verilog.renderer import format_signal, render_template


class StreamProbe(NamedTuple):
    """The hierarchical Verilog expressions of a stream, and its words per sample."""

    valid: str
    ready: str
    data: str
    word_count: int


def render_testbench(netlist: Netlist, top: str, worst_cycles: int) -> bytes:
    """Return the testbench for the module `top` of `netlist`. Its timeout derives from `worst_cycles`."""
    layers_by_net = find_driving_layers(netlist)

    def get_path(net: Net) -> str:
        return f"dut.u_{layers_by_net[net]}.{net.name}" if net in layers_by_net else f"dut.{net.name}"

    probes = [
        StreamProbe(
            get_path(stream.valid),
            get_path(stream.ready),
            format_signal(stream.data, get_path),
            stream.word_count,
        )
        for stream in _select_probed_streams(netlist).values()
    ]
    engines = []
    for instance in netlist.instances:
        if engine := find_engine_by_module(instance.module):
            path = f"dut.u_{instance.layer}.u_{instance.name}"
            engines.append((path, engine.list_utilisation_probes(instance, path)))
    return render_template(
        "testbench.v.j2",
        top=top,
        ports=netlist.top_ports,
        interfaces=netlist.interfaces,
        sources=[interface for interface in netlist.interfaces if interface.direction == "input"],
        inputs=netlist.inputs,
        outputs=netlist.outputs,
        has_loader=netlist.has_loaded_memories,
        probes=probes,
        worst_cycles=worst_cycles,
        engines=engines,
    )


def render_stream_description(netlist: Netlist, top: str, cycles: float) -> bytes:
    """Return sim/streams.json for the module `top` of `netlist`, with the estimated `cycles` per sample."""
    layers_by_op = {instance.op: netlist.layers[instance.layer] for instance in netlist.instances}
    description = {
        "top": top,
        "time_innermost": netlist.is_time_innermost,
        "outermost_ops": [
            name for name, stream in _select_probed_streams(netlist).items() if not stream.is_time_innermost
        ],
        "cycles": round(cycles),
        "inputs": list(map(_describe_interface, netlist.inputs)),
        "outputs": list(map(_describe_interface, netlist.outputs)),
        "probes": [
            {
                "value": name,
                "layer": layers_by_op.get(name, name),
                "bias": None if stream.bias is None else stream.bias.tolist(),
                **describe_layout(stream),
            }
            for name, stream in _select_probed_streams(netlist).items()
        ],
        "engines": [instance.op for instance in netlist.instances if find_engine_by_module(instance.module)],
        "loaded": [
            [f"{instance.name}.mem", instance.memory.width]
            for instance in netlist.instances
            if instance.memory and instance.memory.is_loaded
        ],
    }
    return json.dumps(description).encode()


def _describe_interface(interface: TensorInterface) -> dict[str, Any]:
    return {"value": interface.port.value, "prefix": interface.prefix, **describe_layout(interface.stream)}


def _select_probed_streams(netlist: Netlist) -> dict[str, Stream]:
    """Return the streams by op name, omitting each that only rewires an earlier stream."""
    streams_by_op = netlist.streams_by_op
    first_ops_by_net = {stream.valid: name for name, stream in reversed(streams_by_op.items())}
    return {name: stream for name, stream in streams_by_op.items() if first_ops_by_net[stream.valid] == name}
