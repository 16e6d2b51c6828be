"""Adds module instances and streams to a netlist."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hapqc.backends.modules.definition import get_module
from hapqc.backends.netlist.instances import (
    Instance,
    Memory,
    Net,
    Parameter,
    Signal,
    encode_constant,
    slice_signal,
)
from hapqc.backends.netlist.patches import count_patches, fold_shape
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.netlist.timing import Timing
from hapqc.ir import Array, Graph, Interval, Schedule, TensorType
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.support.integers import ceil_div, count_index_bits
from hapqc.targets.families import get_family

CLOCK = Net("clk")
RESET = Net("reset")
SATURATION_PORT = "saturated_o"
CLOCKED = {"clk_i": CLOCK.signal, "rst_i": RESET.signal}
_MAX_STREAM_UTILISATION = 0.9


def to_bit_rows(values: Array, element_width: int) -> Array:
    """Convert [row, element] `values` to [row, bit], in two's complement with the lowest bits first."""
    byte_count = next(count for count in (1, 2, 4, 8) if 8 * count >= element_width)
    little_endian = np.ascontiguousarray(values, f"<i{byte_count}")
    octets = little_endian.view(np.uint8).reshape(*little_endian.shape, byte_count)
    return np.unpackbits(octets, axis=-1, count=element_width, bitorder="little").reshape(len(values), -1)


class Builder:
    """Collects instances, and assigns each to the current `layer` and `op`."""

    def __init__(self, graph: Graph, schedule: Schedule, family: str) -> None:
        self.graph = graph
        self.schedule = schedule
        self.family = family
        self.instances: list[Instance] = []
        self.layer = "layer"
        self.op = ""
        self.has_timing = True  # the tiling search disables stream timing, which it does not need
        self._counts_by_stem: Counter[str] = Counter()

    @property
    def uses_primitives(self) -> bool:
        """Whether modules with a vendor-specific variant are synthesised from primitives."""
        return bool(get_family(self.family).primitive_library) and not self.schedule.portable

    @property
    def is_reloadable(self) -> bool:
        """Whether the logic may depend only on masks and formats, so that it accepts retrained weights."""
        return self.schedule.weights == "loaded"

    def select_lane_count(self, channel_count: int, vector_count: int) -> int:
        """Return the minimum lanes that transfer `vector_count` vectors within the schedule's interval.

        The result is rounded up to a divisor of `channel_count`, if that less than doubles it.
        """
        beat_count = max(int(_MAX_STREAM_UTILISATION * self.schedule.cycles / vector_count), 1)
        min_count = ceil_div(channel_count, beat_count)
        return next((n for n in range(min_count, 2 * min_count) if channel_count % n == 0), min_count)

    def allocate_name(self, base_name: str) -> str:
        """Return a unique name made of the layer's index, `base_name` and a counter."""
        stem = f"{self.layer.partition('_')[0]}_{base_name}"
        self._counts_by_stem[stem] += 1
        return f"{stem}{self._counts_by_stem[stem] - 1}"

    def declare_stream(
        self, base_name: str, tensor_type: TensorType, lane_count: int, patch: Pair = SINGLE_PIXEL
    ) -> Stream:
        """Declare a stream of `tensor_type` on `lane_count` lanes. The caller adds its driver."""
        name, element_width = self.allocate_name(base_name), tensor_type.range.bits
        step_count = self.graph.steps if tensor_type.timed else 1
        return Stream(
            Net(f"{name}_valid"),
            Net(f"{name}_ready"),
            Net(f"{name}_data", lane_count * element_width).signal,
            tensor_type.shape,
            step_count,
            lane_count,
            ceil_div(fold_shape(tensor_type.shape, patch)[0], lane_count),
            element_width,
            tensor_type.range,
            self.schedule.is_time_innermost(self.op),
            timing=Timing.create_source(count_patches(tensor_type.shape, patch) * step_count)
            if self.has_timing
            else None,
            patch=patch,
        )

    def declare_saturation_port(self) -> dict[str, Signal]:
        """Return the connection of one instance's `saturated_o`, which the printer adds to the design's."""
        return {SATURATION_PORT: Net(self.allocate_name("saturated")).signal}

    def add_instance(
        self,
        module_name: str,
        parameters: Mapping[str, Parameter],
        ports: Mapping[str, Signal],
        name: str = "",
        memory: Memory | None = None,
        **fields: Any,
    ) -> Instance:
        """Instantiate the module hapqc_`module_name`. `fields` are further fields of the instance."""
        instance = Instance(
            f"hapqc_{module_name}",
            name or self.allocate_name(module_name),
            self.layer,
            self.op,
            dict(parameters),
            dict(ports),
            memory,
            **fields,
        )
        self.instances.append(instance)
        return instance

    def add_stream_instance(
        self,
        module_name: str,
        parameters: Mapping[str, Parameter],
        ports: Mapping[str, Signal],
        template: Stream,
        latency: float | None = None,
        cycles: float | None = None,
        worst_cycles: float | None = None,
        slack: float = 0.0,
        memory: Memory | None = None,
        **fields: Any,
    ) -> Stream:
        """Instantiate a clocked module, and return its `out` stream, which has the layout of `template`.

        `latency` defaults to that of the module's record, and `cycles` to one per output word. `slack` is the
        module's buffer capacity beyond the needs of a constant rate, as a fraction of a sample.
        """
        if latency is None:
            latency = get_module(f"hapqc_{module_name}").compute_latency(parameters)
        name = self.allocate_name(module_name)
        output = replace(
            template,
            valid=Net(f"{name}_valid"),
            ready=Net(f"{name}_ready"),
            data=Net(f"{name}_data", template.width).signal,
            timing=template.timing and template.timing.add_delay(latency / self.schedule.cycles, slack),
        )
        cycles = output.word_count if cycles is None else cycles
        self.add_instance(
            module_name,
            parameters,
            {**CLOCKED, **ports, **output.get_producer_ports()},
            name,
            memory,
            cycles=cycles,
            worst_cycles=worst_cycles or cycles,
            latency=latency,
            beat_count=output.beat_count,
            timing=output.timing,
            **fields,
        )
        return output

    def add_memories(
        self,
        port: str,
        address_width: int,
        memories: Iterable[Memory],
        base_name: str | None = None,
        has_clear_port: bool = False,
    ) -> dict[str, Signal]:
        """Add a ROM for each of `memories`, and return the connections of a `port` that reads them all.

        With `has_clear_port`, `port` also clears the gating register of each memory that has a `clear_value`.
        """
        memories = list(memories)
        name = self.allocate_name(base_name or port)
        read = Net(f"{name}_read", len(memories)).signal
        address = Net(f"{name}_address", len(memories) * address_width).signal
        clear = Net(f"{name}_clear", len(memories)).signal
        data: Signal = ()
        for index, memory in enumerate(memories):
            word = Net(f"{name}_{index}_data", memory.width).signal
            ports = {
                "clk_i": CLOCK.signal,
                "read_i": slice_signal(read, index, 1),
                "address_i": slice_signal(address, index * address_width, count_index_bits(memory.depth)),
                "data_o": word,
            }
            if memory.clear_value is not None:
                ports["clear_i"] = slice_signal(clear, index, 1)
            parameters = {"WIDTH": memory.width, "DEPTH": memory.depth}
            self.add_instance("rom", parameters, ports, f"{name}_{index}", memory)
            data += word
        connections = {f"{port}_read_o": read, f"{port}_address_o": address, f"{port}_data_i": data}
        return connections | {f"{port}_clear_o": clear} if has_clear_port else connections

    def tie_off_memory_port(self, port: str, address_width: int, data_width: int) -> dict[str, Signal]:
        """Return the connections that tie off an unused memory `port`."""
        name = self.allocate_name(f"unused_{port}")
        return {
            f"{port}_read_o": Net(f"{name}_read").signal,
            f"{port}_address_o": Net(f"{name}_address", address_width).signal,
            f"{port}_data_i": encode_constant(0, data_width),
        }

    def widen_for_reload(self, interval: Interval, min_bits: int = 0) -> Interval:
        """Return `interval` or, for reloadable weights, the signed range of its bits, at least `min_bits`."""
        return Interval.from_bits(max(interval.signed_bits, min_bits)) if self.is_reloadable else interval
