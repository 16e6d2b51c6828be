"""The `hapqc::LIF` op: its signature, and a function body that stock onnxruntime runs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from hapqc.frontends.onnx.writer.builder import Builder, Operand, get_opset
from hapqc.frontends.thresholds import INFINITE_THRESHOLD
from hapqc.interpreter.neuron import fire_and_reset
from hapqc.ir.ops.neuron import ADAPTATION_PARAMETERS
from hapqc.ir.ops.neuron_modes import NeuronModes, parse_modes

DOMAIN = "hapqc"
# v_reset and v_min are inputs only if they differ between neurons; otherwise they are attributes.
PARAMETERS = (
    "beta",
    "threshold",
    "alpha",
    "gain",
    "offset",
    "v_init",
    "v_reset",
    "v_min",
    *ADAPTATION_PARAMETERS,
)

State = dict[
    str, str
]  # tensor names by variable: v, i, s and, if the neuron has them, w and refractory_count


class LifStep(NamedTuple):
    """One step of a neuron in standard ops, which round as the interpreter does."""

    parameters: Mapping[str, Operand]
    fire: str
    reset: str
    modes: NeuronModes

    def emit_initial_state(self, builder: Builder, zeros: str) -> State:
        """Add the state before the first step, with the shape of `zeros`."""
        state = {"v": builder("Add", zeros, self.parameters.get("v_init", 0.0)), "i": zeros, "s": zeros}
        if self.modes.is_adaptive:
            state["w"] = builder("Add", zeros, self.parameters.get("adaptation_init", 0.0))
        return state | ({"refractory_count": zeros} if self.modes.refractory_steps else {})

    def emit_next_state(self, builder: Builder, x: str, state: State) -> State:
        """Add the step that takes `state` and the current `x` to the returned state."""
        parameters, modes, result = self.parameters, self.modes, dict(state)
        u, result["i"] = self._emit_charge(builder, x, state)
        threshold = parameters["threshold"]
        if modes.is_adaptive:
            factors = {"w": "adaptation_decay", "v": "coupling", "s": "adaptation_jump"}
            terms = [
                builder("Mul", state[name], parameters.get(key, 0.0))
                for name, key in factors.items()
                if key in parameters or name != "v"
            ]
            result["w"] = reduce(partial(builder, "Add"), terms)
            if modes.adapts == "current":
                u = builder("Sub", u, result["w"])
            else:
                threshold = builder("Add", result["w"], threshold)
        is_active = ""
        if modes.refractory_steps:
            is_refractory = builder("Greater", state["refractory_count"], 0.0)
            is_active = builder("Sub", 1.0, builder("Cast", is_refractory, to=TensorProto.FLOAT))
        arithmetic = _NodeArithmetic(builder, self, threshold, is_active)
        reset = "none" if self.fire == "none" else self.reset
        _, s, v = fire_and_reset(arithmetic, reset, u, state["v"], state["s"])
        v = builder("Max", v, parameters["v_min"]) if "v_min" in parameters else v
        if modes.resets_synapse:
            result["i"] = arithmetic.reset_to_zero(result["i"], state["s"])
        if modes.refractory_steps:
            v = builder("Where", is_refractory, state["v"], v) if modes.holds_membrane else v
            remaining = builder("Relu", builder("Sub", state["refractory_count"], 1.0))
            restarted = builder("Mul", arithmetic.to_binary(s), float(modes.refractory_steps))
            result["refractory_count"] = builder("Add", remaining, restarted)
        return result | {"v": v, "s": s}

    def _emit_charge(self, builder: Builder, x: str, state: State) -> tuple[str, str]:
        """Return the charged membrane and the next synaptic current."""
        parameters = self.parameters
        i = builder("Add", builder("Mul", state["i"], parameters["alpha"]), x) if "alpha" in parameters else x
        # The zero term keeps a reader from folding the first step of an unrolled loop into a constant.
        current = builder("Add", state["i"], builder("Mul", x, 0.0)) if self.modes.delays_input else i
        decayed = builder("Mul", state["v"], parameters["beta"])
        u = builder(
            "Add", decayed, builder("Mul", current, parameters["gain"]) if "gain" in parameters else current
        )
        return builder("Add", u, parameters["offset"]) if "offset" in parameters else u, i


def add_lif_node(builder: Builder, x: str, outputs: Sequence[str], step: LifStep) -> NodeProto:
    """Add and return the LIF node that runs `step` over the sequence `x`."""
    parameters = dict(step.parameters)
    attributes: dict[str, Any] = {
        name: np.asarray(parameters.pop(name), np.float64).item()
        for name in ("v_reset", "v_min")
        if name in parameters and np.size(parameters[name]) == 1
    }
    parameter_count = max(PARAMETERS.index(name) for name in parameters) + 1
    inputs = [x, *(parameters.get(name, "") for name in PARAMETERS[:parameter_count])]
    attributes |= {"fire": step.fire, "reset": step.reset, **step.modes.to_attributes()}
    builder.add_node("LIF", inputs, outputs, domain=DOMAIN, **attributes)
    return builder.nodes[-1]


def is_lif(node: NodeProto) -> bool:
    return node.domain == DOMAIN and node.op_type == "LIF"


def iterate_nodes(graph: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from iterate_nodes(attribute.g)


def attach_lif_bodies(model: ModelProto) -> ModelProto:
    """Return a copy of `model` in which every LIF node has a function body.

    There is one overload for each combination of attributes and inputs.
    """
    result = ModelProto()
    result.CopyFrom(model)
    others = [f for f in model.functions if (f.domain, f.name) != (DOMAIN, "LIF")]
    del result.functions[:]
    result.functions.extend(others)
    opset = get_opset(model)
    bodies: dict[tuple[object, ...], FunctionProto] = {}
    for node in (node for scope in (result.graph, *result.functions) for node in iterate_nodes(scope)):
        if is_lif(node):
            attributes = sorted((a.name, helper.get_attribute_value(a)) for a in node.attribute)
            key = (repr(attributes), *map(bool, node.input), len(node.output))
            if key not in bodies:
                bodies[key] = _build_lif_function(node, opset, f"form{len(bodies)}")
            node.overload = bodies[key].overload
    if bodies:
        result.functions.extend(bodies.values())
        result.ir_version = max(result.ir_version, 10)  # the first with overloads
        if all(entry.domain != DOMAIN for entry in result.opset_import):
            result.opset_import.add(domain=DOMAIN, version=1)
    return result


def _build_lif_function(node: NodeProto, opset: int, overload: str) -> FunctionProto:
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    attributes = {name: x.decode() if isinstance(x, bytes) else x for name, x in values.items()}
    formals = PARAMETERS[: len(node.input) - 1]
    outer = Builder({"x", "spikes", "membrane", *PARAMETERS})
    parameters: dict[str, Operand] = {
        k: float(attributes[k]) for k in ("v_reset", "v_min") if k in attributes
    }
    for name, actual in zip(formals, node.input[1:], strict=True):
        if actual:
            parameters[name] = outer("Cast", name, to=TensorProto.FLOAT)
    if "threshold" in parameters:
        parameters["threshold"] = outer("Min", parameters["threshold"], INFINITE_THRESHOLD)
    fire, reset = attributes.get("fire", "ge"), attributes.get("reset", "subtract_next")
    step = LifStep(parameters, fire, reset, parse_modes(attributes, []))
    initial_state = step.emit_initial_state(outer, outer("Mul", outer("Gather", "x", 0), 0.0))

    inner = Builder(outer.used_names)
    x, before = inner.create_name("current"), {name: inner.create_name(name) for name in initial_state}
    after = step.emit_next_state(inner, x, before)
    # onnxruntime allocates every state and output of a Scan, so it has only those that are read.
    read_names = {name for inner_node in inner.nodes for name in inner_node.input}
    states = [name for name in before if before[name] in read_names]
    outputs = ["spikes", "membrane"][: len(node.output)]
    body = inner.build_body(
        [*(before[name] for name in states), x], [after[name] for name in (*states, *"sv"[: len(outputs)])]
    )
    results = [*(outer.create_name("final") for _ in states), *outputs]
    outer.add_node(
        "Scan", [*(initial_state[name] for name in states), "x"], results, body=body, num_scan_inputs=1
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_function(
        DOMAIN, "LIF", ["x", *formals], outputs, outer.nodes, opsets, list(attributes), overload=overload
    )


class _NodeArithmetic(NamedTuple):
    """The `NeuronArithmetic` that adds ONNX nodes. Its values are tensor names."""

    builder: Builder
    step: LifStep
    threshold: Operand  # with the adaptation
    is_active: str  # 0 during a refractory period, else 1; empty if the neuron has none

    def compute_spikes(self, u: str) -> str:
        s = self._compare_with_threshold(u)
        return self.builder("Mul", s, self.is_active) if self.is_active else s

    def _compare_with_threshold(self, u: str) -> str:
        builder, threshold, (_, fire, _, modes) = self.builder, self.threshold, self.step
        if fire == "none":
            return builder("Mul", u, 0.0)
        if fire == "count":
            rounding = "Round" if modes.rounding == "nearest" else "Floor"
            count = builder("Relu", builder(rounding, builder("Div", u, threshold)))
            return builder("Min", count, float(modes.count_limit)) if modes.count_limit else count
        if fire == "gt":
            has_fired = builder("Greater", u, threshold)
        else:  # before opset 16, GreaterOrEqual has no shape inference, which a Scan needs
            has_fired = builder("Not", builder("Less", u, threshold))
        return builder("Cast", has_fired, to=TensorProto.FLOAT)

    def round_to_level(self, u: str) -> str:
        if not self.step.modes.levels:
            return u
        builder, levels = self.builder, self.builder.add_constant(self.step.modes.levels)
        distances = builder("Abs", builder("Sub", levels, builder("Reshape", u, [-1, 1])))
        nearest = builder("Gather", levels, builder("ArgMin", distances, axis=-1, keepdims=0))
        return builder("Reshape", nearest, builder("Shape", u))

    def subtract_spikes(self, s: str, other: str) -> str:
        return self.builder("Sub", s, other)

    def subtract_threshold(self, u: str, s: str) -> str:
        threshold = (
            self.threshold if self.step.modes.adapts == "threshold" else self.step.parameters["threshold"]
        )
        return self.builder("Sub", u, self.builder("Mul", s, threshold))

    def reset_to_zero(self, u: str, s: str) -> str:
        return self.builder("Mul", u, self.builder("Sub", 1.0, self.to_binary(s)))

    def reset_to_value(self, u: str, s: str) -> str:
        cleared, v_reset = self.reset_to_zero(u, s), self.step.parameters.get("v_reset", 0.0)
        return self.builder("Add", cleared, self.builder("Mul", self.to_binary(s), v_reset))

    def to_binary(self, s: str) -> str:
        return self.builder("Min", s, 1.0) if self.step.fire == "count" else s
