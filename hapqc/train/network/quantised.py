"""Quantisation-aware training. The forward pass computes the same integers as the compiled graph.

A training pass takes them from a `ParameterRounder`. Evaluation lowers the whole graph, as `compile` does.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hapqc import ir
from hapqc.ir import Array
from hapqc.ir.ops.windowed import broadcast_input_channels
from hapqc.options import Formats
from hapqc.passes.stored_formats import freeze_formats, to_integers
from hapqc.quantisation.neurons import has_uniform_grid
from hapqc.train.device_constants import to_constant, to_tensors
from hapqc.train.network.executor import trace_graph
from hapqc.train.network.module import LOG_FACTOR_MAGNITUDE, Network, expand_to_blocks
from hapqc.train.network.neurons import Translation
from hapqc.train.network.parameter_rounding import IntegerParameters, ParameterRounder, to_scale_factor
from hapqc.train.network.precision import TF32_BITS, set_tf32
from hapqc.train.network.stateless import apply_convolution, apply_rescale

_FLOAT32_BITS = 24


class QuantisedNetwork(Network):
    """`forward` maps real values to real values, as in `Network`; `predict` returns the integers.

    In evaluation mode they equal the interpreter's, as long as no intermediate needs over 53 bits.
    """

    def __init__(self, graph: ir.Graph, formats: Formats, calibration: Mapping[str, Array]) -> None:
        super().__init__(freeze_formats(graph, formats, calibration))
        learnt = [name for name in self.layers if _has_learnable_scale(self.graph, name)]
        self.log_scales = {name: nn.Parameter(torch.zeros(len(self.layers[name].weight))) for name in learnt}
        self._registered_steps = nn.ParameterList(self.log_scales.values())  # the name is a checkpoint key
        self._cached_graph: ir.Graph | None = None
        self._rounder: ParameterRounder | None = None

    def train(self, mode: bool = True) -> QuantisedNetwork:
        self._cached_graph = None  # in evaluation mode, the integer graph is cached until the next call
        return super().train(mode)

    def to_unrounded_graph(self) -> ir.Graph:
        """Return the graph with the unrounded float weights and the learnt scales."""
        layers = dict(self.graph.metadata["formats"]["layers"])
        for name, log_scale in self.log_scales.items():
            factor = to_scale_factor(log_scale.detach()).cpu().numpy()
            layers[name] = layers[name] | {"scale": (layers[name]["scale"] * factor).tolist()}
        return replace(super().to_graph(), metadata={**self.graph.metadata, "formats": {"layers": layers}})

    def get_deployed_graph(self) -> ir.Graph:
        if self.training or self._cached_graph is None:
            self._cached_graph = to_integers(self.to_unrounded_graph())
        return self._cached_graph

    def to_graph(self) -> ir.Graph:
        """Return a float graph with quantised weights, which compiles to the deployed graph."""
        graph, integer = self.to_unrounded_graph(), self.train(self.training).get_deployed_graph()

        def round_weights(op: Any) -> ir.Op:
            quantised_op = _get_conv(integer, op.name)
            return replace(
                op,
                weight=(quantised_op.weight * _compute_weight_scale(integer, quantised_op)).astype(
                    np.float32
                ),
            )

        masks = [layer.mask.cpu().numpy() for layer in self.layers.values() if layer.mask is not None]
        annotations: dict[str, Any] = {"rounded": True}
        if any((expand_to_blocks(graph, mask > 0) != mask).any() for mask in masks):
            annotations["pruning"] = {"granularity": "weight"}
        graph = replace(graph, metadata={**graph.metadata, **annotations})
        return graph.with_ops(round_weights(op) if op.name in self.layers else op for op in graph.ops)

    def list_parameter_magnitudes(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield from super().list_parameter_magnitudes()
        yield from ((x, x.new_tensor(LOG_FACTOR_MAGNITUDE)) for x in self.log_scales.values())

    @set_tf32(False)
    def forward(self, inputs: Mapping[str, Tensor], spikes: Collection[str] = ()) -> dict[str, Tensor]:
        parameters = self.compute_integer_parameters()
        integer = parameters.graph
        sources = [
            (float_port.value, integer_port.value)
            for float_port, integer_port in zip(self.graph.outputs, integer.outputs, strict=True)
        ]
        requested = {*spikes, *(port.value for port in integer.outputs)}
        values = {name: x for name, x in self._trace_integers(parameters, inputs) if name in requested}
        return {name: values[name] for name in spikes} | {
            name: values[source] * scales
            for (name, source), scales in zip(sources, parameters.output_scales, strict=True)
        }

    def trace_values(self, inputs: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        return self._trace_integers(self.compute_integer_parameters(), inputs)

    @torch.no_grad()
    def predict(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        requested = {port.value for port in self.get_deployed_graph().outputs}
        values = self.trace_values(to_tensors(inputs, self.device))
        return {name: x.long().cpu().numpy() for name, x in values if name in requested}

    def compute_integer_parameters(self) -> IntegerParameters:
        """Return the integers of the current parameters: with gradients in training mode, else deployed."""
        if self.training:
            rounder = self.get_rounder()
            constants = rounder.compute_constants()
            return rounder.build_parameters(constants, torch.from_numpy(constants.vector).to(self.device))
        integer = self.get_deployed_graph()
        fits_float32 = self.device.type == "cpu" and _compute_max_bits(integer) <= _FLOAT32_BITS
        template = torch.empty(0, dtype=torch.float32 if fits_float32 else torch.float64, device=self.device)
        weights = {name: to_constant(_get_conv(integer, name).weight, template) for name in self.layers}
        scales = [
            to_constant(integer.types[x.value].scales[:, None, None], template) for x in integer.outputs
        ]
        return IntegerParameters(integer, weights, {}, {}, scales)

    def get_rounder(self) -> ParameterRounder:
        """Return the rounder for training passes, which lasts while the formats and the device do."""
        if not (self._rounder and self._rounder.graph is self.graph and self._rounder.device == self.device):
            self._rounder = ParameterRounder(self.graph, self.layers, self.log_scales)
        return self._rounder

    def _trace_integers(
        self, parameters: IntegerParameters, inputs: Mapping[str, Tensor]
    ) -> Iterator[tuple[str, Tensor]]:
        integer, dtype = parameters.graph, next(iter(parameters.weights.values())).dtype
        encoded = {}
        for name, x in inputs.items():
            tensor_type = integer.types[name]
            if (tensor_type.scales != 1).any():  # by a tensor: a GPU multiplies by a number's reciprocal
                x = (x := x.double()) / to_constant(tensor_type.scales[:1], x)
            encoded[name] = x.round().clamp_(tensor_type.range.lo, tensor_type.range.hi).to(dtype)
        layers = {name: self._build_layer_function(parameters, name) for name in self.layers}
        neurons = {}
        for name, translation in parameters.translations.items():
            if isinstance(translation, Translation):
                neurons[name] = translation
            elif isinstance(op := integer.by_name.get(name), ir.Rescale):
                layers[name] = partial(apply_rescale, op, *translation)
        return trace_graph(integer, encoded, layers, neurons)

    def _build_layer_function(self, parameters: IntegerParameters, name: str) -> Callable[[Tensor], Tensor]:
        op, weight, bias = _get_conv(self.graph, name), parameters.weights[name], parameters.biases.get(name)
        if weight.is_cpu:
            return lambda x: apply_convolution(op, x, weight, bias)
        integer, weight_bits = parameters.graph, self.graph.metadata["formats"]["layers"][name]["weight_bits"]
        input_bits = integer.types[integer.by_name[name].inputs[0]].range.bits

        def convolve_on_gpu(x: Tensor) -> Tensor:
            with set_tf32(max(input_bits, weight_bits) <= TF32_BITS):
                y = apply_convolution(op, x, weight, bias)
            y.data.round_()  # the algorithm may use transforms that round
            return y

        return convolve_on_gpu


def _get_conv(graph: ir.Graph, name: str) -> ir.Conv:
    op = graph.by_name[name]
    assert isinstance(op, ir.Conv)
    return op


def _compute_weight_scale(integer: ir.Graph, op: ir.Conv) -> Array:
    """Return the real value of the integer weight 1 in `op`."""
    input_scales = broadcast_input_channels(op, integer.types[op.inputs[0]].scales)
    return integer.types[op.name].scales[:, None, None, None] / input_scales


def _has_learnable_scale(graph: ir.Graph, name: str) -> bool:
    """Return False if `name` is summed, and so shares a scale, or feeds a count or membrane neuron."""
    user = graph.sole_user(name)
    if user and user.is_channelwise and user.preserves_scale and not isinstance(user, ir.Add | ir.Delay):
        return _has_learnable_scale(graph, user.name)
    if isinstance(user, ir.Neuron):
        return not has_uniform_grid(user) and user.emit == "spikes"
    return isinstance(user, ir.Activation) or not graph.users[name]


def _compute_max_bits(integer: ir.Graph) -> int:
    """Return the bit width of the widest value or intermediate of `integer`."""
    widths = [value.range.signed_bits for value in integer.types.values()]
    for op in integer.ops:
        if isinstance(op, ir.Rescale | ir.FixedNeuron):
            widths.append(op.compute_unshifted_range(integer.types[op.inputs[0]].range).signed_bits + 1)
        if isinstance(op, ir.FixedNeuron):
            widths += [
                op.bits + max(op.leak_shift, 2),
                op.current_bits + max(op.synapse_shift, 2),
                op.adaptation_product_bits,
            ]
    return max(widths)
