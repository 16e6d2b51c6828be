"""Estimates the activity of each convolution's input, which tiling balances."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.backends.engines.workload import MAX_EVENT_BITS, ceil_div
from hapqc.backends.estimation.activity import compute_channel_variances
from hapqc.backends.estimation.window_samples import merge_window_samples, sample_windows
from hapqc.interpreter import Interpreter
from hapqc.ir import Array
from hapqc.passes.manager.base import Context, Pass
from hapqc.quantisation.calibration import (
    ASSUMED_RATE,
    RATE_MAC_BUDGET,
    Samples,
    quantise_values,
    select_batches,
)
from hapqc.support.errors import InputError

_KEPT_SAMPLES, _KEPT_EVENTS = 16, 1 << 18  # at most, in one `Conv.events`
_PROBED_VALUES = 1 << 18  # of a batch, for the dispersion


@dataclass(frozen=True)
class EstimateActivity(Pass):
    """Records the input activity of each Conv on calibration data. Without any, spikes fire at `rate`."""

    name = "estimate-activity"

    rate: float = ASSUMED_RATE

    def apply(self, graph: ir.Graph, context: Context) -> ir.Graph:
        if not 0 <= self.rate <= 1:
            raise InputError(f"the rate of {self.name} must be from 0 to 1, got {self.rate}")
        if not graph.is_integer:
            return graph
        if context.calibration:
            statistics = _measure_activity(graph, context.calibration, context)
        else:
            means = _assume_activity(graph, self.rate)
            statistics = {
                op.name: _InputStatistics(means[op.inputs[0]]) for op in graph.ops if isinstance(op, ir.Conv)
            }
            context.notes.append(f"Without --calib, firing rates are taken as {self.rate:.0%}.")
        return graph.with_ops(
            replace(op, **statistics[op.name]._asdict()) if isinstance(op, ir.Conv) else op
            for op in graph.ops
        )


class _InputStatistics(NamedTuple):
    """The fields of `Conv` that describe its input."""

    activity: Array
    bit_rates: Array | None = None
    events: Array | None = None
    dispersion: float = 1.0
    sampled_windows: Array | None = None


def _measure_activity(graph: ir.Graph, samples: Samples, context: Context) -> dict[str, _InputStatistics]:
    spiking = {op.name for op in graph.ops if isinstance(op, ir.FixedNeuron) and op.emit == "spikes"}
    layers = [op for op in graph.ops if isinstance(op, ir.Conv)]
    parts: dict[str, list[_InputStatistics]] = {op.inputs[0]: [] for op in layers}
    variances = {op.name: np.zeros(2) for op in layers}
    spike_counts: dict[str, float] = defaultdict(float)
    window_samples: dict[str, list[Array]] = defaultdict(list)
    batch_sizes = []
    interpreter = Interpreter(graph)
    for batch in select_batches(graph, samples, RATE_MAC_BUDGET):
        batch_sizes.append(next(iter(batch.values())).shape[1])
        for name, x in interpreter.trace({k: quantise_values(v, graph.types[k]) for k, v in batch.items()}):
            if name in parts:
                parts[name].append(_compute_statistics(x, graph.types[name].range))
            for op in layers:
                if op.inputs[0] == name:
                    variances[op.name] += _compute_variances(op, x, parts[name][-1])
                    if (events := parts[name][-1].events) is not None:
                        window_samples[op.name].append(sample_windows(op.window, x, events).astype(np.int64))
            if name in spiking:
                spike_counts[name] += int(np.count_nonzero(x)) / x[:, 0].size
    for name, spikes in spike_counts.items():
        rate = context.findings.setdefault(name, {})["firing_rate"] = spikes / sum(batch_sizes)
        if rate in (0, 1):
            context.notes.append(f'"{name}" {"always" if rate else "never"} fires on the calibration data.')
    max_event_count = graph.steps * max((graph.types[name].pixels for name in parts), default=1)
    stride = ceil_div(sum(batch_sizes), min(max(_KEPT_EVENTS // max_event_count, 1), _KEPT_SAMPLES))
    merged = {
        name: _merge_statistics(batch_statistics, batch_sizes, stride)
        for name, batch_statistics in parts.items()
    }
    sampled = {name: merge_window_samples(batches, batch_sizes) for name, batches in window_samples.items()}
    return {
        op.name: merged[op.inputs[0]]._replace(
            dispersion=_compute_dispersion(*variances[op.name]), sampled_windows=sampled.get(op.name)
        )
        for op in layers
    }


def _compute_statistics(x: Array, interval: ir.Interval) -> _InputStatistics:
    def compute_channel_means(values: Array) -> Array:
        return values.sum(axis=(0, 1), dtype=np.int64).sum(axis=(1, 2)) / (x.size // x.shape[2])

    if interval.signed or interval.bits > MAX_EVENT_BITS:
        return _InputStatistics(compute_channel_means(np.abs(x, dtype=np.int64)))
    x = x.astype(np.min_scalar_type(interval.hi))
    bit_rates = np.transpose([compute_channel_means(x >> bit & 1) for bit in range(interval.bits)])
    events = np.bitwise_count(x).sum(axis=2, dtype=np.int32).swapaxes(0, 1)
    return _InputStatistics(
        bit_rates @ 2.0 ** np.arange(interval.bits), bit_rates if interval.bits > 1 else None, events
    )


def _compute_variances(op: ir.Conv, x: Array, statistics: _InputStatistics) -> Array:
    if statistics.events is None:
        return np.zeros(2)
    rates = statistics.activity if statistics.bit_rates is None else statistics.bit_rates
    frame_count = x.shape[0] * x.shape[1]
    probed = np.linspace(
        0, frame_count - 1, ceil_div(frame_count * _PROBED_VALUES, max(x.size, _PROBED_VALUES)), dtype=int
    )
    events = np.bitwise_count(x[np.divmod(probed, x.shape[1])])
    return compute_channel_variances(op.window, events, float(np.sum(rates * (1 - rates))))


def _compute_dispersion(observed: float, independent: float) -> float:
    """Return `observed / independent`, rounded so that sampling noise does not affect the tiling."""
    return max(round(float(observed / independent), 1), 1.0) if independent > 0 else 1.0


def _merge_statistics(
    batch_statistics: list[_InputStatistics], batch_sizes: list[int], stride: int
) -> _InputStatistics:
    """Average `batch_statistics`, weighted by `batch_sizes`; keep every `stride`th sample's events."""
    activity, bit_rates, events, *_ = zip(*batch_statistics, strict=True)
    return _InputStatistics(
        np.average(activity, 0, batch_sizes),
        None if bit_rates[0] is None else np.average(bit_rates, 0, batch_sizes),
        None if events[0] is None else np.concatenate(events)[::stride].copy(),
    )


def _assume_activity(graph: ir.Graph, rate: float) -> dict[str, Array]:
    """Estimate each op's mean magnitude per channel, if spikes fire at `rate`."""
    activity: dict[str, Array] = {}
    for op in graph.ops:
        tensor_type = graph.types[op.name]
        inputs = [activity[name] for name in op.inputs if name in activity]
        # Counts and integer inputs are mostly small; the grid of a real value is mostly headroom.
        size = tensor_type.range.magnitude
        is_count = isinstance(op, ir.FixedNeuron | ir.Input | ir.Delay) and (tensor_type.scales == 1).all()
        mean: Array | float = rate * np.sqrt(size) if is_count else size / 16
        match op:
            case ir.Add():
                mean = sum(inputs)
            case ir.Multiply():
                mean = inputs[0] * inputs[1]
            case ir.OuterProductSum():
                mean = inputs[0].mean() * inputs[1].mean() * graph.types[op.inputs[0]].pixels
            case ir.MatrixVectorProduct():
                mean = inputs[0].sum() / op.head_count * inputs[1].mean()
            case ir.Pool(kind="sum"):
                mean = inputs[0] * op.window.taps
            case ir.TimeReduce(kind="sum" | "mean"):
                mean = inputs[0] * graph.steps
            case ir.Pool() | ir.TimeReduce(kind="max"):
                operand_count = op.window.taps if isinstance(op, ir.Pool) else graph.steps
                mean = np.maximum(inputs[0], 1 - (1 - np.minimum(inputs[0], 1)) ** operand_count)
            case ir.Upsample(fill="zeros"):
                mean = inputs[0] / np.prod(op.factor)
            case ir.TimeReduce():
                mean = inputs[0]
            case ir.Rescale(shift=0, limits=None):
                mean = inputs[0] * np.abs(op.multiplier).mean(axis=(1, 2)) + np.abs(op.bias).mean(axis=(1, 2))
            case ir.TimeAffine():
                mean = (inputs[0][:, None] * np.abs(op.gain).sum(2) + np.abs(op.offset[..., 0])).mean(1)
            case _ if op.is_data_movement and inputs:
                mean = np.mean(op.map_channels(inputs, [graph.types[name] for name in op.inputs]), axis=0)
        activity[op.name] = np.zeros(tensor_type.channels) + mean
    return activity
