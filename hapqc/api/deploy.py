"""Builds a system around a build directory for a board, or simulates that system."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address
from pathlib import Path

from hapqc.api.cosim_recording import find_sensor_recording
from hapqc.artifacts.reader import Build, open_build
from hapqc.cosim import generate_active_inputs
from hapqc.deployment.bitstream import build_bitstream
from hapqc.deployment.boards import Board, find_board, select_clock, select_simulated_board, validate_device
from hapqc.deployment.directory import describe_system, validate_output_directory, write_output_directory
from hapqc.deployment.litex_system.generator import DEFAULT_IP_ADDRESS, generate_system
from hapqc.deployment.session import open_simulation
from hapqc.deployment.vivado_project import render_vivado_project
from hapqc.deployment.workload import Workload
from hapqc.deployment.wrapper import build_wrapper
from hapqc.events.options import RecordingOptions
from hapqc.gates import Check, CheckedResult, Gates
from hapqc.ir import Array, Graph
from hapqc.loading.samples import Data, load_graph, load_with_data
from hapqc.loading.sensor_streams import SensorStreams
from hapqc.support.errors import InputError, Problem
from hapqc.support.files import StrPath, validate_output_path
from hapqc.support.input_guard import guard_inputs
from hapqc.support.option_fields import validate_options

BITSTREAM_FILE = "system.bit"
_DEFAULT_SAMPLE_COUNT = 4

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeployResult(CheckedResult):
    """A field is None where the board's flow, or a simulation, does not give it."""

    board: str
    directory: Path | None = None
    bitstream: Path | None = None
    clock_mhz: float | None = None
    fmax_mhz: float | None = None
    timing_met: bool | None = None
    seed: int | None = None
    resources: Mapping[str, float] | None = None  # of the whole system
    samples: int | None = None
    mismatches: int | None = None
    cycles: int | None = None  # the CYCLES register, which includes waiting for the host link
    flags: Sequence[str] | None = None
    outputs: Mapping[str, Array] = field(default_factory=dict)
    notes: Sequence[str] = ()


@guard_inputs()
def deploy(
    directory: StrPath,
    board: str,
    output: StrPath | None = None,
    *,
    clock: float | None = None,
    seeds: int = 3,
    ip_address: str | None = None,
    simulate: bool = False,
    input: Data | None = None,
    samples: int | None = None,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
    results: StrPath | None = None,
    gates: Gates | None = None,
) -> DeployResult:
    """Write the system of the build `directory` for `board` to `output`, by default deploy/BOARD in it.

    On an ECP5, nextpnr tries up to `seeds` placements; if none meets `clock` (MHz), `passed` is false and
    nothing is written. `simulate` instead runs the first `samples` of `input`, or seeded data, through the
    driver and the system in Verilator, compares the outputs with the interpreter's, and saves `results`.
    """
    validate_options(gates)
    target = find_board(board)
    simulation_options = {
        "--input": input,
        "--samples": samples,
        "--window-us": window_us,
        "--results": results,
    }
    rules = [
        (value is not None and not simulate, option, "requires --simulate")
        for option, value in simulation_options.items()
    ]
    rules += [
        (samples is not None and samples < 1, "--samples", f"must be at least 1, got {samples}"),
        (not 1 <= seeds <= 1000, "--seeds", f"must be from 1 to 1000, got {seeds}"),
        (
            ip_address is not None and target.link != "ethernet",
            "--ip-address",
            f"requires a board with Ethernet, got {target.name}",
        ),
        (
            ip_address is not None and not _is_host_address(ip_address),
            "--ip-address",
            f"must be the IPv4 address of one host, such as {DEFAULT_IP_ADDRESS}, got {ip_address!r}",
        ),
    ]
    if problems := [Problem(option, message) for is_violated, option, message in rules if is_violated]:
        raise InputError("the deploy options are invalid", problems)
    if Path(directory).is_file():
        raise InputError(
            f"{directory} is a file, not a build directory; create one with `hapqc compile MODEL`"
        )
    build, notes = open_build(Path(directory)), list[str]()
    graph = load_graph(build.directory)
    if not simulate:
        destination = Path(output) if output else build.directory / "deploy" / target.name
        return _build_system(build, graph, target, destination, clock, seeds, ip_address, gates or Gates())

    if output:
        notes.append(f"{output} was not written: a simulation writes only the file that --results names")
    suffixes = (".csv",) if "box_output" in build.report else (".npz", ".npy")
    results_path = validate_output_path(results, suffixes) if results else None
    workload = _load_workload(build, graph, input, samples, window_us, recording, notes)
    return _simulate_system(build, graph, target, clock, workload, results_path, notes)


def _load_workload(
    build: Build,
    graph: Graph,
    source: Data | None,
    sample_count: int | None,
    window_us: int | None,
    recording: RecordingOptions | None,
    notes: list[str],
) -> Workload:
    if path := find_sensor_recording(build, source, None):
        if sample_count:
            raise InputError(f"--samples applies to frames, but {path} is simulated whole; omit it")
        return Workload.from_recording(build, SensorStreams(build, recording, window_us), path)
    if "event_input" in build.report:
        raise InputError(f"{build.directory} takes a sensor's words; name one recording with --input")
    if source is None:
        inputs = generate_active_inputs(graph, sample_count or _DEFAULT_SAMPLE_COUNT, 0)
    else:
        data = load_with_data(
            build.directory, source, None, notes, window_us, sample_count, recording, needs_labels=False
        )
        inputs = data.encode_inputs(graph, min(sample_count or data.count, data.count))
    return Workload.from_tensors(build, graph, inputs)


def _build_system(
    build: Build,
    graph: Graph,
    board: Board,
    destination: Path,
    clock: float | None,
    seed_count: int,
    ip_address: str | None,
    gates: Gates,
) -> DeployResult:
    validate_output_directory(destination)
    notes: list[str] = []
    validate_device(board, build, notes)
    clock_mhz = select_clock(board, build, clock, notes)
    wrapper = build_wrapper(build, graph, board)
    description = describe_system(wrapper, board) | {"clock_mhz": clock_mhz}
    result = DeployResult(board.name, clock_mhz=clock_mhz)
    files = {f"rtl/{name}": content for name, content in wrapper.files.items()}
    if board.flow == "vivado":
        files = render_vivado_project(wrapper, board, clock_mhz)
        notes.append(
            "these files have never been run in Vivado; there, source block_design.tcl for the bitstream"
        )
    elif board.flow == "litex":
        assert board.device
        system = generate_system(wrapper, board.name, board.link, clock_mhz, ip_address or DEFAULT_IP_ADDRESS)
        routed = build_bitstream(wrapper.files | system.files, board.device, seed_count)
        message = f"timing is met: the system reaches {routed.fmax_mhz:g} MHz, and runs at {clock_mhz:g} MHz"
        if routed.missed_clocks:
            hint = "nothing was written; deploy with a lower --clock or more --seeds"
            message = f"timing is not met: {'; '.join([*routed.missed_clocks, hint])}"
        result = replace(
            result,
            fmax_mhz=routed.fmax_mhz,
            timing_met=not routed.missed_clocks,
            seed=routed.seed,
            resources=routed.resources,
            checks=[
                Check("timing", not routed.missed_clocks, message),
                *gates.check_limits({"fmax_mhz": routed.fmax_mhz}, "nextpnr"),
            ],
        )
        if routed.bitstream is None:
            return replace(result, notes=notes)
        files |= {f"rtl/{name}": content for name, content in system.files.items()}
        files[BITSTREAM_FILE] = routed.bitstream
        description |= system.description | {"fmax_mhz": routed.fmax_mhz}
        result = replace(result, bitstream=destination / BITSTREAM_FILE)
    notes += write_output_directory(destination, build, graph, wrapper, files, description)
    return replace(result, directory=destination, notes=notes)


def _simulate_system(
    build: Build,
    graph: Graph,
    board: Board,
    clock: float | None,
    workload: Workload,
    results: Path | None,
    notes: list[str],
) -> DeployResult:
    clock_mhz = select_clock(board, build, clock, [])
    simulated_board = select_simulated_board(board, notes)
    wrapper = build_wrapper(build, graph, simulated_board)
    _log.info("building and running the simulator of the system")
    with open_simulation(build, wrapper, simulated_board, clock_mhz, workload.sample_count) as accelerator:
        received = accelerator.run(workload.inputs, workload.sample_count)
        status = accelerator.read_status()
    mismatch_count, outputs = workload.comparison.compare_outputs(received, results)
    message = f"the system equals the interpreter on {workload.sample_count:,} samples"
    if mismatch_count:
        message = f"{mismatch_count:,} mismatches; `hapqc cosim` locates those within the design"
    return DeployResult(
        board.name,
        samples=workload.sample_count,
        mismatches=mismatch_count,
        cycles=status.cycles,
        flags=status.flags,
        outputs=outputs,
        notes=notes,
        checks=[Check("bit_exact", not mismatch_count, message)],
    )


def _is_host_address(text: str) -> bool:
    try:
        address = IPv4Address(text)
    except ValueError:
        return False
    return not (address.is_multicast or address.is_unspecified or address.is_loopback or address.is_reserved)
