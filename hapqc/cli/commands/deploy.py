from pathlib import Path
from typing import Annotated

import typer

import hapqc
from hapqc.cli.command import DirectoryArgument, Outcome, WindowOption, get_result_fields
from hapqc.events.options import RecordingOptions
from hapqc.gates import Gates
from hapqc.report.terminal import format_pairs


def run_command(
    directory: DirectoryArgument,
    *,
    board: Annotated[str, typer.Option(help="ulx3s-85f, ecpix5-85f, kv260, pynq-z2 or generic.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default deploy/BOARD in the build directory.")
    ] = None,
    clock: Annotated[
        float | None, typer.Option(help="MHz; by default the build's, else the board's.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Placements that nextpnr may try to meet the clock.")] = 3,
    ip_address: Annotated[str | None, typer.Option(help="Of a board with Ethernet.")] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Run the system in Verilator, through the driver.")
    ] = False,
    input: Annotated[Path | None, typer.Option(help="Samples or a recording to simulate.")] = None,
    samples: Annotated[int | None, typer.Option(help="By default all of --input, or 4 seeded ones.")] = None,
    window_us: WindowOption = None,
    recording: RecordingOptions,
    results: Annotated[
        Path | None, typer.Option(help="A .npz for the simulated outputs, or a .csv for boxes.")
    ] = None,
    gates: Gates,
) -> Outcome:
    """Build a bitstream or a Vivado project with a driver, or simulate that system."""
    result = hapqc.deploy(
        directory,
        board,
        output,
        clock=clock,
        seeds=seeds,
        ip_address=ip_address,
        simulate=simulate,
        input=input,
        samples=samples,
        window_us=window_us,
        recording=recording,
        results=results,
        gates=gates,
    )
    data = get_result_fields(result, "outputs", "notes", "checks")
    summary = {key: value for key, value in data.items() if key != "resources"} | dict(result.resources or {})
    if simulate:
        summary["flags"] = ", ".join(result.flags or ["none"])
    else:
        data |= {key: vars(result)[key] for key in ("bitstream", "fmax_mhz", "timing_met")}
    return Outcome(data, format_pairs(summary), result.checks, result.notes)
