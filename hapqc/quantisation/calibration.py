"""Measures the float graph on calibration samples, or on synthetic samples if there are none."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from hapqc import ir
from hapqc.interpreter import Interpreter
from hapqc.ir import Array
from hapqc.ir.formats import InputFormat
from hapqc.options import Formats
from hapqc.quantisation.parameters import ObservedRange

Samples = Mapping[str, Array]

RANGE_MAC_BUDGET = 2e11  # multiply-accumulates for measuring ranges
RATE_MAC_BUDGET = 3e10  # and for each measurement of rates or errors
ASSUMED_RATE = 0.2
_BATCH_ELEMENTS = 4e6
_SINGLE_BATCH_ELEMENTS = 2e7  # where only the first batch is used
_SYNTHETIC_ELEMENTS = 2e6  # of all values, in the synthetic samples on which errors are measured
_SYNTHETIC_STEPS = 4096  # in all of those samples together
_CHUNK_ELEMENTS = 1 << 18
_MAX_CURRENT_COUNT = 50_000  # kept for each neuron


def select_batches(
    graph: ir.Graph, samples: Samples, mac_budget: float, max_elements: float = _BATCH_ELEMENTS
) -> Iterator[Samples]:
    """Yield as many evenly spaced `samples` as `mac_budget` allows, in batches of `max_elements`."""
    element_count = graph.steps * sum(x.channels * x.pixels for x in graph.types.values())
    mac_count = sum(
        op.weight.size * graph.types[op.name].pixels for op in graph.ops if isinstance(op, ir.Conv)
    )
    total_count = next(iter(samples.values())).shape[1]
    count = min(total_count, max(int(mac_budget / (graph.steps * mac_count + 50 * element_count)), 2))
    indices = np.arange(count) if graph.stateful else np.arange(count) * total_count // count
    batch_size = max(int(max_elements / element_count), 1)
    for start in range(0, count, batch_size):
        yield {name: x[:, indices[start : start + batch_size]] for name, x in samples.items()}


def split_steps(x: Array) -> list[slice]:
    """Split the first axis of `x`, so that float64 temporaries of each part are small."""
    size = max(len(x) * _CHUNK_ELEMENTS // max(x.size, 1), 1)
    return [slice(start, start + size) for start in range(0, len(x), size)]


def quantise_values(x: Array, tensor_type: ir.TensorType) -> Array:
    """Round and clip the real values `x` to the integers of `tensor_type`."""
    integers = np.empty_like(x, np.int64)
    for steps in split_steps(x):
        scaled = np.rint(x[steps] / tensor_type.scales[:, None, None])
        integers[steps] = scaled.clip(tensor_type.range.lo, tensor_type.range.hi, out=scaled)
    return integers


def build_synthetic_samples(
    graph: ir.Graph, formats: Mapping[str, InputFormat], sample_count: int | None = None
) -> Iterator[Samples]:
    """Yield seeded noise over each input's whole range, then spikes, since an integer input may hold no more.

    By default, `sample_count` is up to 16, which is enough to estimate ranges.
    """
    rng = np.random.default_rng(0)
    sizes = [graph.types[name].channels * graph.types[name].pixels for name in formats]
    count = sample_count or int(np.clip(4096 // max(sizes), 1, 16))
    for is_sparse in (False, True) if not all(x.is_real for x in formats.values()) else (False,):
        samples = {}
        for name, input_format in formats.items():
            tensor_type = graph.types[name]
            noise = rng.random(
                (graph.steps if tensor_type.timed else 1, count, *tensor_type.shape), np.float32
            )
            x = input_format.lo + noise * (input_format.hi - input_format.lo)
            samples[name] = x if input_format.is_real else noise < ASSUMED_RATE if is_sparse else np.rint(x)
        yield samples


class Calibrator:
    """The ranges and currents of a float graph, each measured on first use."""

    def __init__(
        self, graph: ir.Graph, calibration: Samples | None, formats: Mapping[str, InputFormat]
    ) -> None:
        self.graph, self.calibration, self.formats = graph, calibration, formats

    def get_observed_range(self, name: str) -> ObservedRange:
        peaks = [run[name] for run in self._peaks]
        return ObservedRange(min(peaks), max(peaks), self.calibration is not None)

    @cached_property
    def sample_sets(self) -> list[Samples]:
        """The samples on which errors are measured: the calibration data, or else synthetic sets."""
        if self.calibration:
            return [self.calibration]
        graph = self.graph
        element_count = graph.steps * sum(x.channels * x.pixels for x in graph.types.values())
        max_count = 8 if graph.stateful else 48  # the samples of a stream run one at a time
        count = int(
            np.clip(min(_SYNTHETIC_ELEMENTS / element_count, _SYNTHETIC_STEPS / graph.steps), 1, max_count)
        )
        sample_sets = list(build_synthetic_samples(graph, self.formats, count))
        if any(input_format.is_real or input_format.hi > 1 for input_format in self.formats.values()):
            # Dense noise can drive a layer at every step while spikes leave it silent. This set lies between.
            rng = np.random.default_rng(1)
            sample_sets.append(
                {
                    name: np.clip(x * (rng.random(x.shape) < ASSUMED_RATE), input_format.lo, input_format.hi)
                    for (name, x), input_format in zip(
                        sample_sets[0].items(), self.formats.values(), strict=True
                    )
                }
            )
        return sample_sets

    def get_currents(self, op: ir.Neuron) -> Array | None:
        """Return a subsample of the input of `op` on the calibration samples, or None without them."""
        return self._currents[op.name] if self.calibration else None

    @cached_property
    def _currents(self) -> dict[str, Array]:
        currents_by_neuron = {}
        for name, x in Interpreter(self.graph).trace(
            next(select_batches(self.graph, self.calibration or {}, RATE_MAC_BUDGET, _SINGLE_BATCH_ELEMENTS))
        ):
            for op in self.graph.users[name]:
                if isinstance(op, ir.Neuron):
                    is_per_position = any(
                        np.shape(v)[1:] > (1, 1) for v in vars(op).values() if isinstance(v, np.ndarray)
                    )
                    currents = (
                        x if is_per_position else np.moveaxis(x, 2, -1).reshape(len(x), -1, x.shape[2], 1, 1)
                    )
                    currents_by_neuron[op.name] = currents[
                        :, :: 1 + 2 * (currents.size // (2 * _MAX_CURRENT_COUNT))
                    ].copy()
        return currents_by_neuron

    @cached_property
    def _peaks(self) -> list[dict[str, float]]:
        runs = []
        for samples in (
            [self.calibration] if self.calibration else build_synthetic_samples(self.graph, self.formats)
        ):
            peaks = dict.fromkeys(self.graph.by_name, 0.0)
            interpreter = Interpreter(self.graph)
            for batch in select_batches(self.graph, samples, RANGE_MAC_BUDGET):
                for name, x in interpreter.trace(batch):
                    peaks[name] = max(peaks[name], float(x.max()), -float(x.min()))
            runs.append(peaks)
        return runs


def build_calibrator(
    graph: ir.Graph, options: Formats, calibration: Samples | None, notes: list[str]
) -> Calibrator:
    """Build the calibrator of `graph`, and add to `notes` each input format that had to be assumed."""
    formats = {
        op.name: _choose_input_format(op, options, calibration, notes)
        for op in graph.ops
        if isinstance(op, ir.Input)
    }
    return Calibrator(graph, calibration or None, formats)


def _choose_input_format(
    op: ir.Input, options: Formats, calibration: Samples | None, notes: list[str]
) -> InputFormat:
    if text := options.input_format or op.format:
        return InputFormat.from_text(text)
    if calibration:
        input_format, reason = InputFormat.from_samples(calibration[op.name]), "from the calibration data"
    else:
        input_format, reason = InputFormat.from_text("uint8"), "for want of --input-format and --calib"
    notes.append(f'The input "{op.name}" is taken as {input_format}, {reason}.')
    return input_format
