"""The short tables that `compile` prints."""

from collections.abc import Mapping
from typing import Any

from hapqc.report.terminal import format_table, format_value

MAX_ROWS = 12
_HEADER = ("layer", "engine", "weight bits", "membrane bits", "kept", "firing", "LUT", "BRAM", "cycles")


def _format_shared_layers(report: Mapping[str, Any]) -> list[str]:
    """Return the table of the slowest layers on shared engines, and the sizes of those."""
    slowest = sorted(report["layers"], key=lambda layer: -layer["estimate"]["cycles_per_sample"])[:MAX_ROWS]
    keys = ("bytes_per_sample", "memory_wait_cycles", "cycles_per_sample")
    rows = [
        [*_build_layer_row(report, layer)[:1], *(layer["estimate"][key] for key in keys)]
        for layer in report["layers"]
        if layer in slowest
    ]
    lines = [format_table(("layer", "bytes", "waiting for memory", "cycles"), rows)]
    if len(report["layers"]) > len(rows):
        lines.append(f"and {len(report['layers']) - len(rows)} faster layers, in report.html")
    sizes = "{lanes} lanes x {banks} banks x {pixels} pixels, and {units} units".format(**report["engine"])
    return [
        *lines,
        f"\nshared engines: {sizes}; {report['memory']['total_bytes']:,} bytes of external memory",
        f"estimate: {report['estimate']['bytes_per_sample']:,} bytes of traffic per sample",
    ]


def _format_pipeline_layers(report: Mapping[str, Any]) -> list[str]:
    layers = [
        layer for layer in report["layers"] if get_layer_metric(report, layer, "weight_bits")
    ] or report["layers"]
    largest = sorted(layers, key=lambda layer: -layer["estimate"]["lut"])[:MAX_ROWS]
    names = {layer["name"] for layer in largest} | {report["bottleneck"]}
    rows = [_build_layer_row(report, layer) for layer in report["layers"] if layer["name"] in names]
    stage_rows = [
        [
            name,
            *[None] * 5,
            *(report[name]["estimate"][key] for key in ("lut", "bram36", "cycles_per_sample")),
        ]
        for name in ("event_input", "box_output")
        if name in report
    ]
    lines = [format_table(_HEADER, rows + stage_rows)]
    if len(layers) > len(rows):
        lines.append(f"and {len(layers) - len(rows)} smaller layers, in report.html")
    return [*lines, ""]


def format_summary(report: Mapping[str, Any]) -> str:
    lines = _format_shared_layers(report) if "memory" in report else _format_pipeline_layers(report)
    estimate, device = report["estimate"], report["device"]
    cycles = estimate["cycles_per_sample"]
    throughput = format_value(report["clock_mhz"] * 1e6 / max(cycles, 1))
    formats = ", ".join(str(op["input_format"]) for op in report["ops"] if "input_format" in op)
    utilisation = f"{estimate['lut'] / device['lut']:.1%} of {format_value(device['name'])}"
    lines += [
        f"estimate: {estimate['lut']:,} LUT ({utilisation}), {estimate['ff']:,} FF, "
        f"{estimate['bram36']:g} BRAM36, {estimate['uram']} URAM, {estimate['dsp']} DSP",
        f"estimate: {cycles:,} cycles per sample, or {throughput} samples/s at {report['clock_mhz']:g} MHz; "
        f"the bottleneck is {format_value(report['bottleneck'])}",
        f"estimate: {estimate['latency_cycles']:,} cycles from a sample's first input to its last output",
        f"input: {formats}; {report['steps']} steps",
    ]
    return "\n".join(lines)


def get_layer_metric(report: Mapping[str, Any], layer: Mapping[str, Any], key: str) -> Any:
    """Return the entry `key` of the last op of `layer` that has one, or None."""
    return next((op[key] for op in reversed(report["ops"]) if key in op and op["name"] in layer["ops"]), None)


def format_percentage(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.1%}".replace("100.0", "100")


def format_engine_name(tiling: Mapping[str, Any]) -> str:
    return str(tiling["engine"]) + " by bit" * tiling["by_bit"] + " on DSP" * tiling["on_dsp"]


def _build_layer_row(report: Mapping[str, Any], layer: Mapping[str, Any]) -> list[Any]:
    tiling, estimate = layer["tiling"], layer["estimate"]
    return [
        layer["name"] if len(layer["name"]) <= 32 else "..." + layer["name"][-29:],
        f"{format_engine_name(tiling)} {tiling['lanes']}x{tiling['banks']}" if tiling else None,
        get_layer_metric(report, layer, "weight_bits"),
        get_layer_metric(report, layer, "membrane_bits"),
        format_percentage(layer["blocks_kept"]),
        format_percentage(get_layer_metric(report, layer, "firing_rate")),
        estimate["lut"],
        estimate["bram36"],
        estimate["cycles_per_sample"],
    ]


def describe_run(sample_count: int, arithmetic: str, saturations: Mapping[str, int]) -> str:
    text = f"{sample_count:,} samples in {arithmetic} arithmetic"
    return f"{text}; {describe_saturations(saturations)}" if arithmetic == "integer" else text


def describe_saturations(saturations: Mapping[str, int]) -> str:
    counts = ", ".join(
        f"{count:,} in {format_value(name)}" for name, count in list(saturations.items())[:MAX_ROWS]
    )
    return f"saturations: {counts or 'none'}"
