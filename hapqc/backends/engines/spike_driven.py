"""The base class of the engines that decode input spikes and add one row of weights per spike."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from hapqc.backends.engines.accumulators import (
    count_min_accumulator_features,
)
from hapqc.backends.engines.base import Engine, MinResources
from hapqc.backends.engines.polyphase import count_word_counter_features
from hapqc.backends.engines.workload import MAX_EVENT_BITS, ConvWorkload, EngineMapping
from hapqc.backends.estimation.area import apply_area_weights
from hapqc.backends.estimation.features import (
    QUEUE_LUT_RAM,
    Features,
    ParameterValues,
    count_counter_features,
    count_queue_features,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.ir import Array, Tiling
from hapqc.ir.schedule import Weights
from hapqc.options import LayerTiling
from hapqc.support.integers import ceil_div

QUEUE_DEPTH = 32  # of hapqc_lfsr_fifo and the register after it
_BANK_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16)
_MAX_DECODER_COUNT = 16


class SpikeDrivenEngine(Engine):
    is_data_dependent = True
    skips_pruned_blocks: ClassVar[bool]

    @abstractmethod
    def list_lane_counts(self, workload: ConvWorkload, pins: LayerTiling) -> list[int]:
        """Return the legal values of `lanes` to try."""

    def matches_sparsity(self, workload: ConvWorkload) -> bool:
        return workload.block_density < 0.9 or not self.skips_pruned_blocks

    def is_candidate(self, workload: ConvWorkload, weights: Weights) -> bool:
        return workload.has_event_inputs and self.matches_sparsity(workload)

    def enumerate_tilings(
        self, workload: ConvWorkload, weights: Weights, pins: LayerTiling
    ) -> Iterator[Tiling]:
        if workload.has_event_inputs:
            yield from self._enumerate_sizes(workload, pins, by_bit=False)

    def enumerate_by_bit_tilings(self, workload: ConvWorkload, pins: LayerTiling) -> Iterator[Tiling]:
        if pins.engine or self.matches_sparsity(workload):
            yield from self._enumerate_sizes(workload, pins, by_bit=True)

    def _enumerate_sizes(self, workload: ConvWorkload, pins: LayerTiling, by_bit: bool) -> Iterator[Tiling]:
        bits_per_input = workload.input_range.bits if by_bit else 1
        bank_counts = [count for count in _BANK_COUNTS if count * self.streams_per_bank <= _MAX_DECODER_COUNT]
        for lane_count in self.list_lane_counts(workload, pins):
            for bank_count in [pins.banks] if pins.banks else bank_counts:
                decoder_count = bank_count * self.streams_per_bank
                word_sizes = _list_word_sizes(workload.input_count, decoder_count, bits_per_input)
                for word_size in [pins.word] if pins.word else word_sizes:
                    if word_size * bits_per_input >= self.streams_per_bank:
                        yield Tiling(self.name, lane_count, bank_count, word_size, 1, by_bit)

    def explain_rejection(self, workload: ConvWorkload, weights: Weights, pins: LayerTiling) -> str:
        if workload.has_event_inputs or workload.is_splittable_by_bit:
            return self.explain_sizes(workload, pins)
        input_range = workload.input_range
        constraint = "unsigned inputs" if input_range.lo < 0 else f"inputs of at most {MAX_EVENT_BITS} bits"
        return (
            f"the {self.name} engine needs {constraint}, and this layer's input is from {input_range.lo} to "
            f"{input_range.hi}; use the dense engine"
        )

    def explain_sizes(self, workload: ConvWorkload, pins: LayerTiling) -> str:
        """Return the constraint that the sizes in `pins` violate, for a workload whose inputs are legal."""
        bank_count = pins.banks or 1
        hint = "lower banks" if bank_count > 1 else "use another engine"
        return (
            f"this layer's {workload.input_count} input channels cannot be divided evenly among the "
            f"{bank_count * self.streams_per_bank} decoders of the {self.name} engine with "
            f"banks = {bank_count}; {hint}, or pin word as well"
        )

    def estimate_decoded_fraction(self, workload: ConvWorkload) -> float:
        """Return the fraction of the input spikes that reach the decoders."""
        return 1.0

    def count_scan_cycles(self, mapping: EngineMapping) -> int:
        return mapping.words_per_window * mapping.max_input_value

    def select_queue_depth(self, mapping: EngineMapping) -> int:
        """Return the queue depth. A single decoder gains from a queue only by dropping all-zero words."""
        if mapping.stream_count > 1 or mapping.tiling.masked:
            return QUEUE_DEPTH
        spike_rate = float(mapping.workload.activity.mean()) * self.estimate_decoded_fraction(
            mapping.workload
        )
        spikes_per_word = spike_rate * mapping.tiling.word / mapping.max_input_value
        return QUEUE_DEPTH if np.exp(-spikes_per_word) > 0.07 * spikes_per_word else 0

    def estimate_spike_moments(self, mapping: EngineMapping) -> Array:
        """Return the mean and variance of a window's input spikes, as [moment, level, 1, 1, stream]."""
        moments = mapping.workload.tap_count * self._estimate_input_moments(mapping).sum(axis=(1, 3))
        return moments[:, None, None, None] * mapping.workload.window_activity.levels[:, None, None, None]

    def estimate_hit_moments(self, mapping: EngineMapping) -> Array:
        """Return the moments of the spikes on unpruned rows, as [moment, level, pass, group, stream]."""
        moments = np.einsum(
            "pgbsw,xbsw->xpgs", mapping.row_mask.sum(axis=2), self._estimate_input_moments(mapping)
        )
        return moments[:, None] * mapping.workload.window_activity.levels[:, None, None, None]

    def _estimate_input_moments(self, mapping: EngineMapping) -> Array:
        """Return the mean and variance of each input, as [moment, beat, stream, element]."""
        workload = mapping.workload
        rates = mapping.split_by_stream(workload.activity)
        # Neighbouring pixels fire in the same channels, so the taps of a window load the same banks.
        dispersion = 1.0
        if mapping.stream_count > 1:
            dispersion += (workload.op.dispersion - 1) * self.estimate_decoded_fraction(workload)
        return np.array([rates, rates * (1 - np.minimum(rates / mapping.max_input_value, 1)) * dispersion])

    def estimate_zero_word_cycles(self, mapping: EngineMapping, spike_counts: Array) -> Array:
        """Estimate a decoder's cycles on all-zero words. A queue drops all of them but a window's last."""
        word_count, word_size = self.count_scan_cycles(mapping), mapping.tiling.word
        has_queue = self.select_queue_depth(mapping) > 0
        # Without a queue, each word of the padding takes a cycle, however dense the spikes in the others.
        unpadded_count = word_count * (1 if has_queue else mapping.workload.unpadded_fraction)
        zero_probability = (1 - np.minimum(spike_counts / (unpadded_count * word_size), 1)) ** word_size
        return zero_probability if has_queue else word_count - unpadded_count * (1 - zero_probability)

    def estimate_min_hit_fraction(self, mapping: EngineMapping) -> float:
        """Return a lower bound on the rows of weights that are added per input spike."""
        return 0.9 * mapping.workload.block_density if self.skips_pruned_blocks else 1.0

    def estimate_min_accumulation_cycles(self, mapping: EngineMapping) -> float:
        row_count = mapping.workload.spikes_per_window * self.estimate_min_hit_fraction(mapping)
        return max(self.count_scan_cycles(mapping), row_count / mapping.tiling.banks)

    def count_max_accumulation_cycles(self, mapping: EngineMapping) -> int:
        return self.count_scan_cycles(mapping) * mapping.tiling.word * self.streams_per_bank

    def count_min_features(self, mapping: EngineMapping, family_name: str) -> Features:
        """Return a lower bound on the area features of the lanes and decoders."""
        stream_count = mapping.stream_count
        queues = count_queue_features(mapping.tiling.word + 2, (stream_count > 1) * stream_count, family_name)
        del queues[QUEUE_LUT_RAM]
        decoders = {"decoder": stream_count * _count_decoder_luts(mapping.tiling.word)}
        return sum_features(count_min_accumulator_features(mapping, family_name), decoders, queues)

    def estimate_min_resources(self, mapping: EngineMapping, family_name: str) -> MinResources:
        workload, bank_count = mapping.workload, mapping.tiling.banks
        rows_per_bank = mapping.pass_count * workload.tap_count * workload.input_count / bank_count
        stored_fraction = 0.8 * workload.block_density if self.skips_pruned_blocks else 1.0
        return MinResources(
            apply_area_weights(self.count_min_features(mapping, family_name), family_name)["lut"],
            memory_count=mapping.group_count * bank_count,
            memory_width=mapping.lanes_per_group * workload.weight_bits,
            memory_depth=max(int(rows_per_bank * stored_fraction), 1),
        )


def _list_word_sizes(input_count: int, decoder_count: int, bits_per_input: int) -> list[int]:
    """Return word sizes that divide `input_count` evenly and give each of the decoders some inputs."""
    max_sizes = sorted({width // bits_per_input for width in (4, 8, 16, 32) if width >= bits_per_input})
    beat_counts = (ceil_div(input_count, decoder_count * max_size) for max_size in max_sizes)
    sizes = (ceil_div(input_count, decoder_count * beat_count) for beat_count in beat_counts)
    return [size for size in sizes if size * (decoder_count - 1) < input_count]


def _count_decoder_luts(word_width: int) -> float:
    return 10 + 1.3 * word_width


def count_decoder_features(
    parameters: ParameterValues, decoder_count: int, tag_width: int, has_fifo: bool
) -> Features:
    """Return the area features of `decoder_count` decoders with their queues, whose words carry a tag."""
    word_width, max_input_value, word_count = (
        parameters["WORD_WIDTH"],
        parameters["MAX_INPUT_VALUE"],
        parameters["WORD_COUNT"],
    )
    features = {
        "decoder": decoder_count * _count_decoder_luts(word_width),
        "planes": decoder_count * word_width * (max_input_value > 1) * (1 if max_input_value < 8 else 2),
        "ff_data": decoder_count * (1.3 * word_width + 2 * tag_width + 10),
    }
    return sum_features(
        features,
        count_counter_features(max_input_value),
        count_word_counter_features(parameters),
        count_terminal_counter_features(word_count),
        count_queue_features(
            word_width + ceil_div(word_width, 4) + tag_width + 1,
            decoder_count * has_fifo,
            parameters["family"],
        ),
    )
