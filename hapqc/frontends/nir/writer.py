"""Exports a float graph as a NIR file that is equivalent under NIR's equations and forward Euler."""

from io import BytesIO
from typing import Any

import nir
import numpy as np

from hapqc import ir
from hapqc.ir.ops.base import InvalidOpError, require_condition
from hapqc.support.errors import InputError, Problem

DT = 1e-4


def write_nir(graph: ir.Graph) -> bytes:
    """Serialise `graph`, with the time step and step count as metadata.

    Raise InputError with a problem for each op that NIR cannot express.
    """
    if graph.is_integer:
        raise InputError("NIR holds float models; convert the model, not its fixed-point form")
    writer = _Writer(graph)
    hosts = {"prologue": graph.prologue, "epilogue": graph.epilogue}
    problems = [Problem(name, "NIR has no host part") for name, part in hosts.items() if part]
    for op in graph.ops:
        try:
            writer.add_op(op)
        except InvalidOpError as error:
            problems.append(Problem(op.name, str(error)))
    if problems:
        raise InputError(f'NIR cannot express "{graph.name}"; save it as .onnx', problems)
    for port in graph.outputs:
        shape = np.array(writer.get_dims(port.value))
        writer.add_node(writer.outputs[port.name], nir.Output(shape), writer.names[port.value])
    metadata = {"dt": DT, "steps": graph.steps}
    nir.write(file := BytesIO(), nir.NIRGraph(writer.nodes, writer.edges, metadata, type_check=False))
    return file.getvalue()


class _Writer:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self._used_names = {"", "."}
        self.names = {port.value: self._create_name(port.name) for port in graph.inputs}
        self.outputs = {port.name: self._create_name(port.name) for port in graph.outputs}
        self.names |= {op.name: self._create_name(op.name) for op in graph.ops if op.name not in self.names}

    def _create_name(self, requested: str) -> str:
        return ir.create_unique_name(
            requested.replace("/", "."), self._used_names
        )  # HDF5 splits names at a slash

    def get_dims(self, value: str) -> tuple[int, ...]:
        shape = self.graph.types[value].shape
        return shape[:1] if shape[1:] == (1, 1) and not self._is_feature_map(value) else shape

    def _is_feature_map(self, value: str) -> bool:
        op = self.graph.by_name[value]
        while op.inputs and not isinstance(op, ir.Flatten | ir.Delay):
            op = self.graph.by_name[op.inputs[0]]
        return self.graph.types[op.name].pixels > 1

    def add_node(self, name: str, node: Any, *sources: str) -> str:
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name

    def _broadcast_parameter(self, op: ir.Op, value: ir.Array | float) -> ir.Array:
        shape = self.graph.types[op.name].shape
        return np.broadcast_to(value, shape).astype(np.float64).reshape(self.get_dims(op.name))

    def add_op(self, op: ir.Op) -> None:
        name, sources = self.names[op.name], [self.names[value] for value in op.inputs]
        is_static_input = isinstance(op, ir.Input) and not op.timed
        require_condition(not is_static_input, "NIR has no input that is the same at every step")
        match op:
            case ir.Input():
                self.add_node(name, nir.Input(np.array(self.get_dims(op.name))))
            case ir.Conv():
                self.add_node(name, self._build_conv(op), *sources)
            case ir.Pool(kind="sum", dilation=(1, 1)) if op.pads[:2] == op.pads[2:]:
                self.add_node(
                    name, nir.SumPool2d(*map(np.array, (op.kernel, op.stride, op.pads[:2]))), *sources
                )
            case ir.Flatten():
                self.add_node(name, nir.Flatten(np.array(self.get_dims(op.inputs[0])), 0), *sources)
            case ir.Delay():
                self.add_node(name, nir.Delay(self._broadcast_parameter(op, DT)), *sources)
            case ir.Add():
                for index, source in enumerate(sources):
                    if source in sources[:index]:  # NIR forbids two equal edges
                        sources[index] = self.add_node(
                            self._create_name(name), nir.Scale(self._broadcast_parameter(op, 1)), source
                        )
                self.add_node(name, nir.Scale(self._broadcast_parameter(op, 1)), *sources)
            case ir.Affine() if not op.offset.any():
                self.add_node(name, nir.Scale(self._broadcast_parameter(op, op.gain)), *sources)
            case ir.Affine():
                # NIR's only elementwise offset is an integrator with a decay factor of 0.
                self.add_node(
                    name,
                    nir.LI(*(self._broadcast_parameter(op, v) for v in (DT, op.gain, op.offset))),
                    *sources,
                )
            case ir.Neuron():
                self._add_neuron(op, name, sources[0])
            case _:
                qualifier = f" of kind {op.kind}" if hasattr(op, "kind") else ""
                raise InvalidOpError(f"NIR has no node for this {type(op).__name__}{qualifier}")

    def _build_conv(self, op: ir.Conv) -> Any:
        dims = self.get_dims(op.inputs[0])
        if len(dims) == 1:
            is_dense = op.groups == 1 and op.window == ir.Window((1, 1))
            require_condition(is_dense, "NIR has no grouped or padded layer on a vector")
            return nir.Affine(op.weight[:, :, 0, 0], op.bias)
        require_condition(
            op.pads[:2] == op.pads[2:], f"NIR needs equal pads on opposite sides, got {op.pads}"
        )
        return nir.Conv2d(dims[1:], op.weight, op.stride, op.pads[:2], op.dilation, op.groups, op.bias)

    def _add_neuron(self, op: ir.Neuron, name: str, source: str) -> None:
        reset = "none" if op.fire == "none" else op.reset
        mode_names = ", ".join(op.modes.to_attributes())
        require_condition(not mode_names, f"NIR's neurons have no equivalent of {mode_names}")
        require_condition(op.fire != "count", "NIR's neurons fire at most one spike per step")
        require_condition(
            op.v_min is None and not op.v_init.any(), "NIR's membranes start at 0 and have no floor"
        )
        require_condition(
            reset not in ("zero_next", "subtract_snntorch"), f'NIR cannot express the reset mode "{reset}"'
        )
        require_condition(
            op.emit == "spikes" or reset == "none", "NIR cannot output the membrane of a spiking neuron"
        )
        beta, gain, offset, exact_threshold = (
            self._broadcast_parameter(op, v) for v in (op.beta, op.gain, op.offset, op.threshold)
        )
        if op.alpha is not None:
            source = self.add_node(
                self._create_name(f"{name}.synapse"),
                _build_filter(self._broadcast_parameter(op, op.alpha), 1, 0),
                source,
            )
        # NIR fires on >, so >= needs the next threshold down.
        strict_threshold = (
            np.nextafter(op.threshold, np.float32(-np.inf)) if op.fire == "ge" else op.threshold
        )
        threshold, membrane = (
            self._broadcast_parameter(op, strict_threshold),
            _build_filter(beta, gain, offset),
        )
        if op.emit == "membrane":
            self.add_node(name, membrane, source)
        elif reset == "value":
            voltages = (threshold, self._broadcast_parameter(op, op.v_reset))
            is_leaky = isinstance(membrane, nir.LI)
            leak_parameters = (membrane.tau, membrane.r, membrane.v_leak) if is_leaky else ()
            self.add_node(
                name,
                nir.LIF(*leak_parameters, *voltages) if is_leaky else nir.IF(membrane.r, *voltages),
                source,
            )
        else:
            inner = self.add_node(self._create_name(f"{name}.membrane"), membrane, source)
            self.add_node(name, nir.Threshold(threshold), inner)
            if reset != "none":  # a subtractive reset is the neuron's own spike, fed back
                require_condition(gain.all(), "NIR cannot subtract from a neuron whose gain is 0")
                weight = -exact_threshold / gain * (beta if reset == "subtract" else 1)
                delayed = self.add_node(
                    self._create_name(f"{name}.previous"), nir.Delay(self._broadcast_parameter(op, DT)), name
                )
                self.edges.append(
                    (self.add_node(self._create_name(f"{name}.reset"), nir.Scale(weight), delayed), inner)
                )


def _build_filter(decay: ir.Array, gain: ir.Array | float, offset: ir.Array | float) -> Any:
    """Return the node that computes v = decay * v + gain * x + offset."""
    if (decay == 1).all() and not np.any(offset):
        return nir.I(np.broadcast_to(gain / DT, decay.shape).copy())
    require_condition(
        ((decay >= 0) & (decay < 1)).all(), "NIR needs decay factors all below 1, or all 1 with no offset"
    )
    return nir.LI(DT / (1 - decay), gain / (1 - decay), offset / (1 - decay))
