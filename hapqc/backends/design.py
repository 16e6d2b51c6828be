"""A complete design: its netlist, its estimates and its files."""

import hashlib
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from hapqc import ir
from hapqc.backends.elaboration import elaborate_graph
from hapqc.backends.engines.workload import ConvWorkload
from hapqc.backends.estimation.area import count_queue_lut_ram, estimate_instance_usage
from hapqc.backends.estimation.energy import PICOJOULES_PER_OPERATION, count_synaptic_operations
from hapqc.backends.estimation.latency import estimate_latency
from hapqc.backends.estimation.throughput import compute_max_initiation_interval, estimate_initiation_interval
from hapqc.backends.memory.allocation import allocate_memories, set_memory_parameters
from hapqc.backends.memory.gating import add_gating_registers
from hapqc.backends.memory.images import build_load_image, format_hex_rows
from hapqc.backends.memory.rom_sharing import find_rom_pairs, merge_rom_pairs
from hapqc.backends.memory.ultra_ram_sharing import share_ultra_rams
from hapqc.backends.memory.weight_loader import add_weight_loader
from hapqc.backends.netlist.instances import Instance
from hapqc.backends.netlist.interfaces import TensorInterface, describe_layout
from hapqc.backends.netlist.model import Netlist, to_identifier
from hapqc.backends.verilog.header import render_header
from hapqc.backends.verilog.printer import render_sources
from hapqc.backends.verilog.testbench import render_stream_description, render_testbench
from hapqc.targets.devices import Device
from hapqc.targets.families import get_family
from hapqc.targets.resources import ResourceUsage


@dataclass(frozen=True, eq=False)
class Design:
    graph: ir.Graph
    device: Device
    netlist: Netlist

    @property
    def top(self) -> str:
        return f"snn_{to_identifier(self.graph.name)}".rstrip("_")

    @property
    def schedule(self) -> ir.Schedule:
        assert self.graph.schedule is not None
        return self.graph.schedule

    @cached_property
    def instances_by_layer(self) -> dict[str, list[Instance]]:
        instances: dict[str, list[Instance]] = {layer: [] for layer in self.netlist.layers}
        for instance in self.netlist.instances:
            instances[instance.layer].append(instance)
        return instances

    @cached_property
    def layer_areas(self) -> dict[str, ResourceUsage]:
        """The estimated resources of each layer, by its name in the model."""
        return {
            self.netlist.layers[layer]: sum(
                (estimate_instance_usage(instance, self.device.family) for instance in instances),
                ResourceUsage(),
            )
            for layer, instances in self.instances_by_layer.items()
        }

    @property
    def area(self) -> ResourceUsage:
        return sum(self.layer_areas.values(), ResourceUsage())

    @cached_property
    def _throughput(self) -> tuple[float, Instance]:
        return estimate_initiation_interval(self.graph, self.netlist.instances)

    @property
    def cycles(self) -> float:
        return self._throughput[0]

    @property
    def latency_cycles(self) -> float:
        return estimate_latency(self.netlist.instances, self.cycles)

    @property
    def worst_cycles(self) -> int:
        return compute_max_initiation_interval(self.graph, self.netlist.instances)

    @property
    def bottleneck(self) -> str:
        return self.netlist.layers[self._throughput[1].layer]

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        library = None if self.schedule.portable else get_family(self.device.family).primitive_library
        return render_sources(self.netlist, self.top, library)

    @cached_property
    def _texts_by_instance(self) -> dict[Instance, bytes]:
        return {
            instance: format_hex_rows(instance.memory.contents())
            for instance in self.netlist.instances
            if instance.memory and instance.memory.contents
        }

    def render_files(self) -> dict[str, bytes]:
        """Return the contents of the design's files, by path in the build directory."""
        files = {f"rtl/{name}": text for name, text in self._sources.items()}
        files["rtl/files.f"] = "".join(f"{name}\n" for name in self._sources).encode()
        files[f"rtl/{self.top}.vh"] = render_header(self.graph)
        files |= {f"rtl/{instance.name}.mem": text for instance, text in self._texts_by_instance.items()}
        loaded = [
            (text, instance.memory.width)
            for instance, text in self._texts_by_instance.items()
            if instance.memory and instance.memory.is_loaded
        ]
        if loaded:
            files["weights.bin"] = build_load_image(loaded)
        files["sim/testbench.v"] = render_testbench(self.netlist, self.top, self.worst_cycles)
        files["sim/streams.json"] = render_stream_description(self.netlist, self.top, self.cycles)
        return files

    def describe_hardware(self) -> dict[str, Any]:
        """Return the hardware section of report.json."""
        layers = [
            self._describe_layer(layer, instances) for layer, instances in self.instances_by_layer.items()
        ]
        synaptic_count = sum(layer["estimate"]["synaptic_operations"] for layer in layers)
        memories = [instance.memory for instance in self.netlist.instances if instance.memory]
        rom_texts = [
            text
            for instance, text in self._texts_by_instance.items()
            if instance.memory and not instance.memory.is_loaded
        ]
        return {
            "top": self.top,
            "time_innermost": self.netlist.is_time_innermost,
            "weights_loaded": self.netlist.has_loaded_memories,
            "logic_digest": hashlib.sha256(b"".join([*self._sources.values(), *rom_texts])).hexdigest(),
            "bottleneck": self.bottleneck,
            "estimate": {
                **self.area.to_rounded_dict(),
                "cycles_per_sample": round(self.cycles),
                "worst_cycles_per_sample": self.worst_cycles,
                "latency_cycles": round(self.latency_cycles),
                "membrane_memory_bits": sum(
                    memory.width * memory.depth for memory in memories if memory.role == "membrane"
                ),
                "dense_operations": sum(layer["estimate"]["dense_operations"] for layer in layers),
                "synaptic_operations": synaptic_count,
                "energy_uj": synaptic_count * PICOJOULES_PER_OPERATION * 1e-6,
            },
            "ports": [self._describe_port(interface) for interface in self.netlist.tensor_interfaces],
            "layers": layers,
        }

    def _describe_layer(self, identifier: str, instances: list[Instance]) -> dict[str, Any]:
        op = self.graph.by_name[self.netlist.layers[identifier]]
        workload = (
            ConvWorkload(op, self.graph.types[op.inputs[0]], self.graph.steps)
            if isinstance(op, ir.Conv)
            else None
        )
        dense_count, synaptic_count = count_synaptic_operations(workload) if workload else (0, 0)
        stored = [(instance, instance.memory) for instance in instances if instance.memory]

        def list_paths(role: str) -> list[str]:
            return [f"rtl/{instance.name}.mem" for instance, memory in stored if memory.role == role]

        return {
            "name": op.name,
            "module": f"{self.top}_{identifier}",
            "ops": list(dict.fromkeys(instance.op for instance in instances)),
            "tiling": asdict(workload.op.tiling) if workload and workload.op.tiling else None,
            "blocks_kept": workload.block_density if workload else None,
            "input_activity": float(workload.activity.mean()) if workload else None,
            "weight_files": list_paths("weights"),
            "index_files": list_paths("index"),
            "parameter_files": list_paths("parameters"),
            "memories": [
                {"role": memory.role, "width": memory.width, "depth": memory.depth, "style": memory.style}
                for _, memory in stored
            ],
            "estimate": {
                **self.layer_areas[op.name].to_rounded_dict(),
                "cycles_per_sample": round(max(instance.cycles for instance in instances)),
                "dense_operations": dense_count,
                "synaptic_operations": synaptic_count,
            },
        }

    def _describe_port(self, interface: TensorInterface) -> dict[str, Any]:
        return {
            "name": interface.port.name,
            "direction": interface.direction,
            "prefix": interface.prefix,
            "tdata_bits": interface.data_width,
            **describe_layout(interface.stream),
            "scale": self.graph.types[interface.port.value].scales.tolist(),
        }


def build_design(graph: ir.Graph, device: Device) -> Design:
    """Elaborate the tiled `graph`, and allocate its memories on `device`."""
    netlist = elaborate_graph(graph, device.family)
    design = Design(graph, device, netlist)
    max_bram = design.schedule.max_bram
    memories = [instance.memory for instance in netlist.instances if instance.memory]
    rom_pairs = find_rom_pairs(netlist.instances, device.family)
    allocate_memories(
        memories,
        design.schedule.weights,
        device,
        min(device.bram36, device.bram36 if max_bram is None else max_bram),
        device.lut_ram_capacity - count_queue_lut_ram(netlist.instances, device.family),
        rom_pairs,
    )
    set_memory_parameters(netlist.instances)
    merge_rom_pairs(netlist.instances, rom_pairs)
    add_gating_registers(netlist.instances, device.family)
    if netlist.has_loaded_memories:
        add_weight_loader(netlist)
        share_ultra_rams(netlist.instances)
    return design
