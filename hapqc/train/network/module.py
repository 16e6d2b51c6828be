"""Converts a float graph to a torch module, and the trained module back to a graph."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from hapqc import ir
from hapqc.ir import Array
from hapqc.ir.blocks import compute_block_mask, expand_block_mask, get_block_size
from hapqc.ir.loops import find_components
from hapqc.support.errors import InputError
from hapqc.train.device_constants import to_tensors
from hapqc.train.network.executor import trace_graph
from hapqc.train.network.learnt_neurons import LearntNeuron
from hapqc.train.network.neurons import get_translation
from hapqc.train.network.precision import set_tf32
from hapqc.train.network.spike_sources import has_spike_source
from hapqc.train.network.synapses import WeightLayer

_RATE_FACTOR_RANGE = (1 / 32, 2)
LOG_FACTOR_MAGNITUDE = 0.1  # of a parameter that is the logarithm of a factor


class Network(nn.Module):
    """Maps [T, B, C, H, W] tensors, by Input op name, to those of the ops at the output ports.

    Its parameters are the weights and biases of convolutions; `layers` holds them by op name.
    Pruned weights stay zero.
    """

    def __init__(self, graph: ir.Graph) -> None:
        super().__init__()
        if any(value.is_integer for value in graph.types.values()):
            raise InputError(
                f'"{graph.name}" is an integer graph; train the float model that it was compiled from'
            )
        self.graph = graph
        self.layers = {
            op.name: WeightLayer(op, _infer_mask(graph, op.weight))
            for op in graph.ops
            if isinstance(op, ir.Conv | ir.ConvTranspose)
        }
        if not self.layers:
            raise InputError(
                f'"{graph.name}" has no convolution or linear layer, so there is nothing to train'
            )
        # A list, because not every op name is a valid module name. `_registered` is a checkpoint key.
        self._registered = nn.ModuleList(self.layers.values())
        self.neurons: dict[str, LearntNeuron] = {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, inputs: Mapping[str, Tensor], spikes: Collection[str] = ()) -> dict[str, Tensor]:
        """Return the outputs for `inputs`, and the values named in `spikes`."""
        requested = {*spikes, *(port.value for port in self.graph.outputs)}
        return {name: value for name, value in self.trace_values(inputs) if name in requested}

    def trace_values(self, inputs: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and result of every op for `inputs`."""
        layers = {name: layer.build_forward() for name, layer in self.layers.items()}
        template = next(iter(inputs.values()))
        learnt = {
            name: get_translation(neuron.op, template).replace_fields(neuron.compute_values())
            for name, neuron in self.neurons.items()
        }
        return trace_graph(self.graph, inputs, layers, learnt)

    def get_deployed_graph(self) -> ir.Graph:
        """Return the graph whose results `predict` computes."""
        return self.to_graph()

    @torch.no_grad()
    @set_tf32(False)
    def predict(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run the deployed graph on real-valued `inputs`, like the interpreter. Call `eval` first."""
        return {name: y.cpu().numpy() for name, y in self(to_tensors(inputs, self.device)).items()}

    def to_graph(self) -> ir.Graph:
        """Return the graph with the current weights and batch norm folded in."""
        trained = {name: module.to_op() for name, module in (self.layers | self.neurons).items()}
        return self.graph.with_ops((self.graph.by_name | trained).values())

    def list_parameter_magnitudes(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each trained parameter, and the magnitudes that its default rates are proportional to.

        They are per filter: a detector's box and class filters differ widely in magnitude.
        """
        for layer in self.layers.values():
            weight = layer.get_masked_weight().detach()
            squares, counts = weight.square().sum(dim=(1, 2, 3)), weight.count_nonzero(dim=(1, 2, 3))
            magnitude = (squares.sum() / counts.sum()).sqrt().nan_to_num(0.1)
            factors = ((squares / counts).sqrt() / magnitude).nan_to_num(1).clamp(*_RATE_FACTOR_RANGE)
            yield layer.weight, magnitude * factors[:, None, None, None]
            if layer.bias.requires_grad:
                yield layer.bias, magnitude.maximum(layer.bias.detach().abs().mean() / 4) * factors
            if layer.norm:
                yield from ((x, layer.norm.weight.detach().mean() / 8) for x in layer.norm.parameters())
        for neuron in self.neurons.values():
            yield from ((x, x.new_tensor(LOG_FACTOR_MAGNITUDE)) for x in neuron.parameters())

    def add_neuron_parameters(self) -> None:
        """Make the thresholds and decays of all neurons trainable."""
        self.neurons = {op.name: LearntNeuron(op) for op in self.graph.ops if isinstance(op, ir.Neuron)}
        self._registered_neurons = nn.ModuleList(self.neurons.values()).to(self.device)

    def enable_mixed_precision(self) -> None:
        """On a GPU, train in bfloat16 the hidden layers that read spikes, which it holds exactly."""
        if self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            for layer in map(self.layers.__getitem__, self._list_hidden_layers()):
                layer.uses_bfloat16 = has_spike_source(self.graph, layer.op.inputs[0])

    def share_batch_statistics(self) -> None:
        """Make batch norm use the samples of all ranks."""
        for layer in self.layers.values():
            layer.shares_statistics = True

    @torch.no_grad()
    def add_batch_norm(self, samples: Mapping[str, Tensor]) -> None:
        """Add batch norm, an identity on `samples`, after each hidden layer outside feedback loops."""
        hidden = self._list_hidden_layers()
        for name, value in self.trace_values(samples):
            if name in hidden:
                self.layers[name].add_norm(value)

    @torch.no_grad()
    def randomise_weights(self, samples: Mapping[str, Tensor], seed: int) -> None:
        """Draw weights from `seed`, with batch norm that scales each hidden current to a deviation of 1.

        The other layers keep their bias, which may be a prior.
        """
        generator = torch.Generator().manual_seed(seed)
        hidden = self._list_hidden_layers()
        for name, layer in self.layers.items():
            layer.randomise_weights(generator)
            if name not in hidden:
                layer.weight.div_(4)
        self.add_batch_norm(samples)
        for name in hidden:
            consumer, gain, offset = self.graph.sole_user(name), np.ones(1), np.zeros(1)
            if isinstance(consumer, ir.Affine):  # the model's own batch norm, fitted to the old weights
                gain, offset = (x.mean(axis=(1, 2)) for x in (consumer.gain, consumer.offset))
                gain = np.where(gain == 0, 1, gain)
            norm = self.layers[name].norm
            assert norm is not None
            norm.eps = 1e-5
            norm.weight.copy_(torch.tensor(1 / gain))
            norm.bias.copy_(torch.tensor(-offset / gain))

    def _list_hidden_layers(self) -> list[str]:
        """List the layers outside feedback loops that a later layer depends on."""
        upstream: set[str] = set()
        for op in reversed(self.graph.ops):
            if op.name in self.layers or op.name in upstream:
                upstream.update(op.inputs)
        looped = {op.name for stage in find_components(self.graph) if stage.is_loop for op in stage.ops}
        return [name for name in self.layers if name in upstream - looped]


def _infer_mask(graph: ir.Graph, weight: Array) -> Array:
    """Return which of `weight` are unpruned. After QAT, an isolated zero may be due to rounding."""
    is_by_block = (
        graph.metadata.get("rounded") and graph.metadata.get("pruning", {}).get("granularity") != "weight"
    )
    return expand_to_blocks(graph, weight != 0) if is_by_block else weight != 0


def expand_to_blocks(graph: ir.Graph, is_used: Array) -> Array:
    block_size = get_block_size(graph)
    return expand_block_mask(compute_block_mask(is_used, block_size), block_size, len(is_used))
