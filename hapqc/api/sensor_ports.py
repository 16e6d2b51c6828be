"""The steps of `compile` that concern --event-input and --box-output."""

from dataclasses import replace

from hapqc.backends import build_any_design
from hapqc.backends.sensor.event_input import create_framing
from hapqc.backends.sensor.wrapper import SensorPorts, Wrapper
from hapqc.detection_options import DetectionOptions
from hapqc.events.options import RecordingOptions
from hapqc.events.words import WORD_BITS
from hapqc.ir import Graph
from hapqc.loading.recording_detector import apply_recording_options
from hapqc.passes import Context, run_passes
from hapqc.passes.tile import Tile, compute_target_cycles
from hapqc.support.errors import CheckError, InputError, Problem
from hapqc.targets.devices import Device

_OPTIONS_BY_RESOURCE = {"lut": "max_lut", "bram36": "max_bram"}


def store_sensor_options(
    graph: Graph, ports: SensorPorts, recording: RecordingOptions | None, detection: DetectionOptions | None
) -> Graph:
    """Return `graph` with the options in its metadata. Raises InputError for an invalid event input."""
    recording = recording or RecordingOptions()
    graph = apply_recording_options(graph, None, recording, detection or DetectionOptions())
    if ports.event_input is None:
        return graph
    if ports.event_input not in WORD_BITS:
        raise InputError(f"--event-input must be one of {', '.join(WORD_BITS)}, got {ports.event_input!r}")
    if sensor := recording.parse_sensor():
        graph = replace(graph, metadata={**graph.metadata, "sensor": f"{sensor[1]}x{sensor[0]}"})
    create_framing(graph, ports.event_input)
    return graph


def fit_sensor_ports(graph: Graph, context: Context, device: Device, ports: SensorPorts) -> Graph:
    """Return the tiled `graph`, tiled again with a smaller budget if it leaves no area for `ports`.

    Raises CheckError if the whole design exceeds a budget, the device or the rate target.
    """
    target = context.target
    budgets = {name: getattr(target, option) for name, option in _OPTIONS_BY_RESOURCE.items()}
    limits = {name: getattr(device, name) for name in ("lut", "ff", "bram36", "uram")}
    limits |= {name: min(budget, limits[name]) for name, budget in budgets.items() if budget is not None}
    if compute_target_cycles(target):  # a budget then does not change the objective
        budgets["bram36"] = limits["bram36"]
    for attempt in range(3):
        core = build_any_design(graph, device).describe_hardware()
        wrapper = Wrapper.from_core(graph, core, device, ports)
        added = wrapper.usage.to_rounded_dict()
        exceeded = [name for name, limit in limits.items() if core["estimate"][name] + added[name] > limit]
        if not exceeded:
            break
        if attempt == 2 or any(budgets.get(name) is None or added[name] >= limits[name] for name in exceeded):
            problems = [
                Problem(
                    name,
                    f"{core['estimate'][name]:,g} in the core and {added[name]:,g} around it exceed "
                    f"{limits[name]:,g}",
                )
                for name in exceeded
            ]
            hint = Problem(
                "hint", "give a larger budget or device, a lower rate, or a narrower --input-format"
            )
            raise CheckError("the design does not fit with its sensor ports", [*problems, hint])
        reduced = {_OPTIONS_BY_RESOURCE[name]: limits[name] - added[name] for name in exceeded}
        context.target = replace(context.target, **reduced)
        graph = run_passes(graph, [Tile()], context)
    context.target = target
    if ports.box_output:  # the box stage replaces the epilogue
        context.notes[:] = [note for note in context.notes if not note.startswith("on the host, after")]
    target_cycles = compute_target_cycles(target)
    for stage in wrapper.stages:
        if target_cycles and stage.cycles > target_cycles:
            raise CheckError(
                f"--{stage.name.replace('_', '-')} takes {stage.cycles:,} cycles per sample, and the target "
                f"is {target_cycles:,}; omit it, or lower the rate"
            )
    return graph
