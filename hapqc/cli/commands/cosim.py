from pathlib import Path
from typing import Annotated

import typer

import hapqc
from hapqc.cli.command import ClipOption, DirectoryArgument, Outcome, WindowOption, get_result_fields
from hapqc.events.options import RecordingOptions
from hapqc.gates import Gates
from hapqc.report.summary import MAX_ROWS, describe_saturations, format_percentage
from hapqc.report.terminal import format_pairs, format_table


def run_command(
    directory: DirectoryArgument,
    *,
    input: Annotated[Path | None, typer.Option(help="Samples; by default, seeded ones.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .npz for the RTL's outputs, or a .csv for its boxes."),
    ] = None,
    samples: Annotated[int | None, typer.Option(help="By default all of --input, or 4 seeded ones.")] = None,
    stall: Annotated[float, typer.Option(help="The fraction of cycles in which each port stalls.")] = 0.0,
    seed: Annotated[int, typer.Option(help="Seed of the stalls and of generated samples.")] = 0,
    trace: Annotated[Path | None, typer.Option(help="A .vcd file for waveforms.")] = None,
    vectors: Annotated[
        Path | None, typer.Option(help="A directory for the standalone testbench's vectors.")
    ] = None,
    window_us: WindowOption = None,
    recording: RecordingOptions,
    clip_input: ClipOption = False,
    gates: Gates,
) -> Outcome:
    """Simulate the Verilog, and check it against the integer interpreter."""
    result = hapqc.cosimulate(
        directory,
        input,
        output,
        samples=samples,
        stall=stall,
        seed=seed,
        trace=trace,
        vectors=vectors,
        clip_input=clip_input,
        window_us=window_us,
        recording=recording,
        gates=gates,
    )
    text = format_pairs(
        get_result_fields(result, "first_mismatch", "layers", "outputs", "saturations", "notes", "checks")
    )
    text += f"\n{describe_saturations(result.saturations)}"
    busiest_names = sorted(result.layers, key=lambda name: -result.layers[name]["busy"])[:MAX_ROWS]
    if rows := [
        [name, *map(format_percentage, fractions.values())]
        for name, fractions in result.layers.items()
        if name in busiest_names
    ]:
        text = f"{format_table(['layer', *result.layers[busiest_names[0]]], rows)}\n\n{text}"
    return Outcome(get_result_fields(result, "outputs", "notes", "checks"), text, result.checks, result.notes)
