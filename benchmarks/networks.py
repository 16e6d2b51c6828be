"""Float graphs for tests: a builder, and seeded random networks that between them use every op."""

from dataclasses import replace
from typing import get_args

import numpy as np

from benchmarks.neuron_networks import add_neuron_block
from benchmarks.product_networks import add_attention_block, add_product_block
from benchmarks.temporal_networks import add_quantised_block, add_temporal_block
from hapqc import ir
from hapqc.interpreter import Interpreter

# From this seed on, a network ends with the block for its seed modulo 11, if there is one. A new entry
# therefore changes no other seed's network.
FIRST_EXTENDED_SEED = 100
_BLOCKS_BY_REMAINDER = {
    1: add_product_block,
    2: add_attention_block,
    3: add_neuron_block,
    5: add_temporal_block,
    6: add_quantised_block,
}


class NetworkBuilder:
    """Each method adds an op and returns its name."""

    def __init__(self, steps=4, seed=0, batch=6):
        self.steps, self.batch = steps, batch
        self.rng = np.random.default_rng(seed)
        self.ops, self.types, self.samples = {}, {}, {}

    def add_op(self, op_class, /, *inputs, name=None, **attributes):
        name = name or f"{op_class.__name__.lower()}{len(self.ops)}"
        op = self.ops[name] = op_class(name, inputs, **attributes)
        self.types[name] = op.infer_type([self.types[x] for x in inputs if x in self.types], self.steps)
        return name

    def add_input(self, shape, format="spike", timed=True, rate=0.3, name=None):
        """Add an Input and draw its samples, which are spikes if `format` is None."""
        name = self.add_op(ir.Input, name=name, shape=shape, timed=timed, format=format)
        size = (self.steps if timed else 1, self.batch, *shape)
        if format in ("spike", None):
            values = self.rng.random(size) < rate
        elif format.startswith("real"):
            values = self.rng.uniform(*map(float, format.split(":")[1:]), size)
        else:
            values = self.rng.integers(0 if format.startswith("u") else -3, 4, size)
        self.samples[name] = values.astype(np.float32)
        return name

    def add_conv(self, x, channels=None, kernel=(1, 1), weight=None, bias=None, kind=ir.Conv, **attributes):
        """Add a Conv. Without `weight`, the weights are random and keep the input's magnitude."""
        if weight is None:
            shape = (channels, self.types[x].channels // attributes.get("groups", 1), *kernel)
            weight = self.rng.normal(0.1, 1.5, shape) / np.sqrt(np.prod(shape[1:]))
        weight = np.asarray(weight, np.float32)
        weight = weight.reshape(weight.shape + (1,) * (4 - weight.ndim))
        bias = np.zeros(len(weight), np.float32) + np.asarray(0 if bias is None else bias, np.float32)
        return self.add_op(kind, x, weight=weight, bias=bias, **attributes)

    def add_neuron(self, x, beta=0.5, threshold=1.0, name=None, **attributes):
        parameters = {"beta": beta, "threshold": threshold} | attributes
        parameters = {
            k: v if v is None or isinstance(v, str) else ir.to_parameter(v) for k, v in parameters.items()
        }
        return self.add_op(ir.Neuron, x, name=name, **parameters)

    def add_affine(self, x, gain=1.0, offset=0.0):
        return self.add_op(ir.Affine, x, gain=ir.to_parameter(gain), offset=ir.to_parameter(offset))

    def add_delay(self, source, shape=None):
        """Add a Delay of `source`. For feedback, `source` is a later op and `shape` is its shape."""
        return self.add_op(ir.Delay, source, shape=shape or self.types[source].shape)

    def build_graph(self, *outputs, stateful=False):
        def build_port(name, value):
            return ir.Port(name, value, "T,B,C,H,W" if self.types[value].timed else "B,C,H,W")

        inputs = tuple(build_port(name, name) for name in self.samples)
        ports = tuple(build_port(f"y{n}", value) for n, value in enumerate(outputs))
        graph = ir.Graph("net", self.steps, (), inputs, ports, stateful)
        return ir.verify_graph(graph.with_ops(self.ops.values()))

    def compute_value(self, name):
        """Return the result of the op `name` on the samples."""
        return Interpreter(self.build_graph(name)).run(self.samples)[name]


def build_random_network(seed):
    """Return a tiny float graph for `seed`, and calibration samples by Input name."""
    return _RandomNetwork(seed).build_network()


class _RandomNetwork(NetworkBuilder):
    def __init__(self, seed):
        super().__init__(seed=seed)
        self.steps = self.draw_choice(1, 2, 3, 3, 4, 5)
        self.candidate_outputs = []
        self.add_block = _BLOCKS_BY_REMAINDER.get(seed % 11) if seed >= FIRST_EXTENDED_SEED else None

    def draw_choice(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def draw_boolean(self, probability):
        return self.rng.random() < probability

    def build_network(self):
        x = self.add_random_input(
            (self.draw_choice(1, 2, 3, 4, 7, 8), *self.draw_choice((1, 1), (1, 6), (4, 4), (5, 7), (6, 4)))
        )
        generators = [self.add_spiking_layer] * 4 + [
            self.add_residual_block,
            self.add_recurrent_layer,
            self.add_concat_block,
            self.add_activation_layer,
        ] * 2
        generators += (
            [self.add_pool] * 2
            + [self.add_data_movement] * 3
            + [self.add_temporal_op, self.add_transposed_layer, self.add_second_input]
        )
        generators += [self.add_bare_neuron, self.add_summed_currents]
        for _ in range(self.draw_choice(1, 2, 3, 3, 4, 5)):
            x = self.draw_choice(*generators)(x)
            self.candidate_outputs.append(x)
        if self.add_block:
            x = self.add_block(self, x)
        if not any(isinstance(op, ir.Conv) for op in self.ops.values()):
            x = self.add_spiking_layer(x)
        outputs = [self.add_head(x)]
        if self.draw_boolean(0.25):
            outputs.append(self.draw_choice(*self.candidate_outputs))
        return self.build_graph(*dict.fromkeys(outputs), stateful=self.draw_boolean(0.15)), self.samples

    def add_random_input(self, shape):
        formats = ("spike", "spike", "spike", "spike", "uint2", "uint8", "int4", "real:-1:1", "real:0:2")
        return self.add_input(shape, self.draw_choice(*formats), timed=self.draw_boolean(0.85))

    def make_timed(self, x):
        return x if self.types[x].timed else self.add_op(ir.Repeat, x)

    def draw_channel_count(self):
        return self.draw_choice(1, 2, 3, 4, 5, 7, 8, 10, 16, 17, 20, 32, 35)

    def draw_window(self, x, is_pool=False):
        """Draw a window geometry that fits the map `x`."""
        while True:
            kernel = self.draw_choice((1, 1), (3, 3), (3, 3), (2, 2), (1, 3), (3, 1), (2, 3))
            stride = self.draw_choice((1, 1), (1, 1), (1, 1), (2, 2), (2, 2), (1, 2), (3, 1))
            dilation = (1, 1) if self.draw_boolean(0.8) else self.draw_choice((2, 2), (1, 2))
            pads = tuple(int(self.rng.integers(k)) if self.draw_boolean(0.4) else k // 2 for k in kernel * 2)
            if is_pool and dilation != (1, 1):
                pads = (0, 0, 0, 0)  # a dilated window might see nothing but padding
            size = self.types[x].shape[1:]
            if all(size[n] + pads[n] + pads[n + 2] > (kernel[n] - 1) * dilation[n] for n in (0, 1)):
                return {"kernel": kernel, "stride": stride, "pads": pads, "dilation": dilation}

    def add_normalised_conv(self, x, channels, **attributes):
        """Add a Conv, possibly with zero blocks, whose result has a deviation near 1 on the samples."""
        name = self.add_conv(x, channels, **attributes)
        weight = self.ops[name].weight
        if self.draw_boolean(0.4):
            keep = self.rng.random((-(-channels // ir.BLOCK), *weight.shape[1:])) < 0.6
            weight = weight * keep.repeat(ir.BLOCK, axis=0)[:channels]
        if self.draw_boolean(0.1) and channels > 1:
            weight[self.rng.integers(channels)] = 0
        self.ops[name] = replace(self.ops[name], weight=weight)
        current = self.compute_value(name)
        deviation = float(current.std()) or 1.0
        bias = self.rng.normal(0.4, 0.2, channels) - current.mean(axis=(0, 1, 3, 4)) / deviation
        self.ops[name] = replace(self.ops[name], weight=weight / deviation, bias=bias.astype(np.float32))
        return name

    def add_random_conv(self, x):
        inputs = self.types[x].channels
        groups = (
            self.draw_choice(*(n for n in (1, 2, 3, 4, inputs) if inputs % n == 0))
            if self.draw_boolean(0.3)
            else 1
        )
        channels = (
            self.draw_channel_count()
            if groups == 1
            else groups * self.draw_choice(1, 1, 2, 3 if groups > 2 else 16)
        )
        y = self.add_normalised_conv(x, channels, groups=groups, **self.draw_window(x))
        if self.draw_boolean(0.25):
            y = self.add_affine(y, self.rng.uniform(0.7, 1.4, channels), self.rng.normal(0, 0.1, channels))
        return y

    def add_same_size_conv(self, x, channels):
        k = self.draw_choice(1, 3)
        return self.add_normalised_conv(x, channels, kernel=(k, k), pads=(k // 2,) * 4)

    def add_random_neuron(self, x, name=None, **fixed):
        x = self.make_timed(x)
        shape = self.types[x].shape

        def draw_parameter(lo, hi):
            return self.rng.uniform(lo, hi, self.draw_choice((), (), (), (), shape[:1], shape[:1], shape))

        fire = self.draw_choice("ge", "ge", "gt", "gt", "count")
        resets = [reset for reset in get_args(ir.Reset) if (fire, reset) != ("count", "subtract_snntorch")]
        attributes = {
            "beta": self.draw_choice(
                1.0, 0.5, 0.5, 0.75, 0.9, 0.0, draw_parameter(0.3, 0.95), draw_parameter(0.3, 0.95)
            ),
            "threshold": self.draw_choice(1.0, draw_parameter(0.6, 1.2)),
            "fire": fire,
            "reset": self.draw_choice(*resets),
        }
        extras = {"alpha": (0.2, 0.7), "gain": (0.6, 1.2), "offset": (-0.1, 0.2), "v_init": (-0.3, 0.5)}
        extras |= {"v_reset": (-0.3, 0.3), "v_min": (-1.0, -0.2)}
        attributes |= {
            key: draw_parameter(*limits) for key, limits in extras.items() if self.draw_boolean(0.2)
        }
        return self.add_neuron(x, name=name, **attributes | fixed)

    def add_spiking_layer(self, x):
        return self.add_random_neuron(self.add_random_conv(x))

    def add_bare_neuron(self, x):
        return self.add_random_neuron(self.add_pool(x) if self.draw_boolean(0.5) else x)

    def add_residual_block(self, x):
        x = self.make_timed(x)
        current = self.add_same_size_conv(x, self.types[x].channels)
        if self.draw_boolean(0.3):
            return self.add_random_neuron(self.add_op(ir.Add, current, x))
        return self.add_op(ir.Add, x, self.add_random_neuron(current) if self.draw_boolean(0.9) else x)

    def add_summed_currents(self, x):
        channels = self.draw_channel_count()
        total = self.add_op(
            ir.Add, self.add_same_size_conv(x, channels), self.add_same_size_conv(x, channels)
        )
        return self.add_random_neuron(self.add_pool(total) if self.draw_boolean(0.4) else total)

    def add_recurrent_layer(self, x):
        current = self.make_timed(self.add_random_conv(x))
        shape, name = self.types[current].shape, f"recurrent{len(self.ops)}"
        k = self.draw_choice(1, 1, 3)
        feedback = self.add_conv(self.add_delay(name, shape), shape[0], (k, k), pads=(k // 2,) * 4)
        self.ops[feedback] = replace(self.ops[feedback], weight=self.ops[feedback].weight / 3)
        return self.add_random_neuron(self.add_op(ir.Add, current, feedback), name)

    def add_concat_block(self, x):
        x = self.make_timed(x)
        branches = [self.add_random_neuron(self.add_same_size_conv(x, self.draw_choice(1, 3, 5, 16)))]
        if self.draw_boolean(0.4):
            branches.append(self.add_op(ir.Pool, x, kind="max", kernel=(3, 3), pads=(1, 1, 1, 1)))
        return self.add_op(ir.Concat, *self.rng.permutation([x, *branches]).tolist())

    def add_activation_layer(self, x):
        y = self.add_random_conv(x)
        kinds = [{"kind": kind} for kind in ("relu", "relu", "silu", "sigmoid", "tanh")]
        kinds += [{"kind": "relu", "slope": 0.1}, {"kind": "relu", "ceiling": 1.5}]
        return self.add_op(ir.Activation, y, **self.draw_choice(*kinds)) if self.draw_boolean(0.9) else y

    def add_pool(self, x):
        window, kind = self.draw_window(x, is_pool=True), self.draw_choice("max", "sum")
        y = self.add_op(ir.Pool, x, kind=kind, **window)
        return (
            self.add_affine(y, 1 / np.prod(window["kernel"]))
            if kind == "sum" and self.draw_boolean(0.5)
            else y
        )

    def add_data_movement(self, x):
        channels, height, width = self.types[x].shape
        if height % 2 == width % 2 == 0 and channels <= 10 and self.draw_boolean(0.6):
            return self.add_op(ir.SpaceToDepth, x, block=2)
        if height * width <= 16 and self.draw_boolean(0.4):
            factor, fill = (
                self.draw_choice((2, 2), (1, 2), (3, 2)),
                self.draw_choice("nearest", "nearest", "zeros"),
            )
            return self.add_op(ir.Upsample, x, factor=factor, fill=fill)
        if channels * height * width <= 64 and self.draw_boolean(0.4):
            return self.add_op(ir.Flatten, x)
        if self.draw_boolean(0.2):
            return self.add_affine(x, self.rng.normal(0, 1, channels), self.rng.normal(0, 0.3, channels))
        order = self.rng.permutation(channels) if self.draw_boolean(0.5) else np.arange(channels)[::-1]
        return self.add_op(ir.Select, x, channels=order[: self.rng.integers(channels) + 1][::-1].copy())

    def add_temporal_op(self, x):
        x = self.make_timed(x)
        if self.draw_boolean(0.6):
            return self.add_op(ir.Add, x, self.add_delay(x)) if self.draw_boolean(0.5) else self.add_delay(x)
        return self.add_op(ir.TimeReduce, x, kind=self.draw_choice("sum", "mean", "max", "last"))

    def add_transposed_layer(self, x):
        if self.types[x].pixels > 16:
            x = self.add_op(ir.Pool, x, kind="max", kernel=(1, 1), stride=(2, 2))
        k, pad, extra = self.draw_choice((2, 0, 0), (3, 1, 1), (3, 1, 0), (4, 1, 0), (1, 0, 0))
        geometry = {"kernel": (k, k), "stride": (2, 2), "pads": (pad,) * 4, "output_padding": (extra, extra)}
        return self.add_random_neuron(
            self.add_normalised_conv(x, self.draw_choice(2, 5), kind=ir.ConvTranspose, **geometry)
        )

    def add_second_input(self, x):
        shape = self.types[x].shape
        other = self.add_same_size_conv(self.add_random_input((self.draw_choice(1, 3), *shape[1:])), shape[0])
        return self.add_random_neuron(self.add_op(ir.Add, self.make_timed(other), self.make_timed(x)))

    def add_head(self, x):
        if self.draw_boolean(0.4):
            return x
        if self.draw_boolean(0.6) and np.prod(self.types[x].shape) <= 400:
            x = self.add_normalised_conv(self.add_op(ir.Flatten, x), self.draw_choice(2, 7, 10))
        else:
            x = self.add_random_conv(x)
        readouts = ({}, {}, {"emit": "membrane"}, {"emit": "membrane", "fire": "none", "reset": "none"})
        if self.draw_boolean(0.75):
            x = self.add_random_neuron(x, **self.draw_choice(*readouts))
        if self.types[x].timed and self.draw_boolean(0.6):
            x = self.add_op(ir.TimeReduce, x, kind=self.draw_choice("sum", "mean", "max", "last"))
        return x
