"""Wraps a finished core with --event-input and --box-output. It reads only the core's report and ports."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hapqc.backends.modules.definition import read_sources
from hapqc.backends.sensor.box_output import build_box_output
from hapqc.backends.sensor.event_input import build_event_input
from hapqc.backends.sensor.stage import Stage
from hapqc.backends.verilog.renderer import render_template
from hapqc.events.words import EventFormat
from hapqc.ir import Graph
from hapqc.targets.devices import Device
from hapqc.targets.resources import ResourceUsage

_PORT_DECLARATION = re.compile(r"^ +(input|output) +wire (\[\d+:0\] )?(\w+)", re.MULTILINE)
_MEMORY_MODEL = re.compile(r"^module hapqc_axi_memory .*?^endmodule", re.MULTILINE | re.DOTALL)
_COMMON_PORTS = ("clk", "rst_n", "saturated")


class SensorPorts(NamedTuple):
    """The ports that replace a core's frames and maps."""

    event_input: EventFormat | None = None
    box_output: bool = False


@dataclass(frozen=True, eq=False)
class Wrapper:
    core: Mapping[str, Any]  # the hardware section of the core's report
    stages: list[Stage]

    @classmethod
    def from_core(cls, graph: Graph, core: Mapping[str, Any], device: Device, ports: SensorPorts) -> Wrapper:
        stages = []
        if ports.event_input:
            free_uram_count = device.uram - core["estimate"]["uram"]
            stages.append(build_event_input(graph, ports.event_input, core, device.family, free_uram_count))
        if ports.box_output:
            stages.append(build_box_output(graph, core, device.family, ports.event_input is not None))
        return cls(core, stages)

    @property
    def top(self) -> str:
        return f"{self.core['top']}_sensor"

    @property
    def usage(self) -> ResourceUsage:
        return sum((stage.usage for stage in self.stages), ResourceUsage())

    def wrap_core(self, core_files: Mapping[str, bytes]) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the report's hardware section and the files of the whole design, from `core_files`."""
        core_name = self.core["top"]
        core_sources = core_files["rtl/files.f"].decode().split()
        library = read_sources(set().union(*(stage.library_modules for stage in self.stages)))
        sources = {name: text for name, text in library.items() if name not in core_sources}
        values = self._collect_template_values(core_files[f"rtl/{core_name}.v"].decode())
        for stage in self.stages:
            module = f"{core_name}_{stage.name}"
            sources[f"{module}.v"] = render_template(
                f"{stage.name}.v.j2", module=module, **stage.template_values
            )
        sources[f"{self.top}.v"] = render_template("sensor_top.v.j2", **values)
        contents = sources | {
            name: text for stage in self.stages for name, text in stage.texts_by_file.items()
        }
        files = {**core_files, **{f"rtl/{name}": text for name, text in contents.items()}}
        files["rtl/files.f"] = "".join(f"{name}\n" for name in [*core_sources, *sources]).encode()
        memory = self.core.get("memory")
        model = _MEMORY_MODEL.search(core_files["sim/testbench.v"].decode())
        files["sim/sensor_testbench.v"] = render_template(
            "sensor_testbench.v.j2", memory=memory, memory_model=model and model[0], **values
        )
        digest = hashlib.sha256(b"".join([self.core["logic_digest"].encode(), *contents.values()]))
        return self._describe_hardware() | {"logic_digest": digest.hexdigest()}, files

    def _collect_template_values(self, core_source: str) -> dict[str, Any]:
        values_by_stage = {stage.name: stage.template_values for stage in self.stages}
        event_input, box_output = values_by_stage.get("event_input"), values_by_stage.get("box_output")
        ports = self.core["ports"]
        wrapped_prefixes = tuple(
            f"{port['prefix']}_"
            for port in ports
            if (event_input if port["direction"] == "input" else box_output)
        )
        core_ports = [
            {
                "direction": direction,
                "range": bit_range,
                "name": name,
                "is_wrapped": name.startswith(wrapped_prefixes),
            }
            for direction, bit_range, name in _PORT_DECLARATION.findall(core_source.partition("\n);")[0])
            if name not in _COMMON_PORTS
        ]
        sources = [("s_axis", event_input["word_width"])] if event_input else []
        sinks = [("m_axis", 128)] if box_output else []
        for port in ports:
            if f"{port['prefix']}_" not in wrapped_prefixes:
                (sources if port["direction"] == "input" else sinks).append(
                    (port["prefix"], port["tdata_bits"])
                )
        return {
            "module": self.top,
            "core": self.core["top"],
            "core_ports": core_ports,
            "axi_ports": [port for port in core_ports if port["name"].startswith("m_axi_")],
            "event_input": event_input,
            "box_output": box_output,
            "sources": sources + [("w_axis", 32)] * self.core["weights_loaded"],
            "sinks": sinks,
            "timeout_cycles": 2 * self._describe_hardware()["estimate"]["worst_cycles_per_sample"] + 10_000,
        }

    def _describe_hardware(self) -> dict[str, Any]:
        report = {
            **self.core,
            "top": self.top,
            "core": self.core["top"],
            "estimate": dict(self.core["estimate"]),
        }
        estimate = report["estimate"]
        for stage in self.stages:
            usage = stage.usage.to_rounded_dict()
            report[stage.name] = {
                **stage.report_entries,
                "module": f"{report['core']}_{stage.name}",
                "estimate": {**usage, "cycles_per_sample": stage.cycles},
            }
            estimate |= {name: estimate[name] + count for name, count in usage.items()}
            estimate["latency_cycles"] += stage.latency_cycles
            if stage.cycles > estimate["cycles_per_sample"]:
                estimate["cycles_per_sample"], report["bottleneck"] = stage.cycles, stage.name
            estimate["worst_cycles_per_sample"] = max(estimate["worst_cycles_per_sample"], stage.worst_cycles)
        return report
