"""Unbounded proofs of the stream cells with SymbiYosys. Each must also fail on planted faults."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from hapqc.backends.modules.definition import read_sources
from hapqc.deployment.wrapper import read_wrapper_library
from hapqc.support.tools import find_tool

PROPERTIES = Path(__file__).with_name("stream_properties.v")
PROOF_PASSED, PROOF_FAILED = 0, 2  # exit statuses of SymbiYosys; an error or a timeout has another


class Proof(NamedTuple):
    cell: str
    cell_parameters: str
    faults: dict  # (original, replacement) in the Verilog, by the name of the fault
    property_parameters: str = ""
    top: str = "cell_properties"


PROOFS = {
    "register_slice": Proof(
        "register_slice", ".WIDTH(2)", {"overwrites": ("if (in_ready_o) data_q", "if (in_valid_i) data_q")}
    ),
    "skid_buffer": Proof(
        "skid_buffer",
        ".WIDTH(2)",
        {
            "loses": ("in_valid_i || !ready_q", "in_valid_i"),
            "overtakes": ("ready_q ? in_data_i : skid_q", "in_valid_i ? in_data_i : skid_q"),
        },
    ),
    "distributed_lfsr_fifo": Proof(
        "fifo",
        ".WIDTH(2), .DEPTH(4), .HAS_SPARE_WORD(0)",
        {
            "overflows": ("head != tail || !is_filling_q", "1'b1"),
            "deadlocks": ("head != tail || is_filling_q", "head != tail"),
        },
        "-set CAPACITY 5",
    ),
    "block_fifo": Proof(
        "fifo",
        '.WIDTH(2), .DEPTH(3), .STYLE("whole")',
        {"repeats": (".increment_i(pop)", ".increment_i(pop && !push)")},
        "-set CAPACITY 5",
    ),
    "upsizer": Proof(
        "upsizer",
        ".WIDTH(2), .BEAT_COUNT(3)",
        {
            "reorders": (
                "{in_data_i, words_q[BEAT_COUNT*WIDTH-1:WIDTH]}",
                "{words_q[(BEAT_COUNT-1)*WIDTH-1:0], in_data_i}",
            )
        },
        "-set OUTPUT_COUNT 3 -set CAPACITY 3",
    ),
    "downsizer": Proof(
        "downsizer",
        ".WIDTH(1), .BEAT_COUNT(5)",
        {"corrupts_last_beat": (".enable_i(!last)", ".enable_i(1'b1)")},
        "-set WIDTH 1 -set INPUT_COUNT 5 -set CAPACITY 3",
    ),
    "fork": Proof(
        "fork",
        ".OUTPUT_COUNT(3)",
        {"repeats": (" & ~accepted_q", ""), "loses": ("&(accepted_q | out_ready_i)", "|out_ready_i")},
        top="fork_properties",
    ),
    "packet_padder": Proof(
        "packet_padder",
        ".WIDTH(2), .WORD_COUNT(3)",
        {"loses": ("out_ready_i && !padding_o", "out_ready_i")},
        top="padder_properties",
    ),
}


def run_proof(proof, directory, fault=None):
    sources = read_sources(["hapqc_fifo", "hapqc_fork", "hapqc_lfsr_fifo"]) | read_wrapper_library()
    if fault:
        name, (original, replacement) = f"hapqc_{proof.cell}.v", proof.faults[fault]
        assert sources[name].count(original.encode()) == 1
        sources[name] = sources[name].replace(original.encode(), replacement.encode())
    macro = f"`define CELL hapqc_{proof.cell} #({proof.cell_parameters})\n".encode()
    (directory / "design.v").write_bytes(b"".join([*sources.values(), macro, PROPERTIES.read_bytes()]))
    (directory / "proof.sby").write_text(
        "[options]\nmode prove\naigsmt none\nvcd off\ntimeout 300\n[engines]\nabc pdr\n[files]\ndesign.v\n"
        "[script]\nread_verilog -sv -formal -defer design.v\n"
        f"chparam {proof.property_parameters} {proof.top}\nprep -top {proof.top}\n"
    )
    # Yosys, ABC and the witness converter must come from one release.
    yosys = find_tool("yosys").resolve()
    tools = ["--yosys", yosys, "--abc", yosys.with_name("yosys-abc"), "--witness", find_tool("yosys-witness")]
    return subprocess.run(
        [find_tool("sby"), *tools, "proof.sby"], cwd=directory, capture_output=True, text=True
    )


@pytest.mark.parametrize("name", PROOFS)
def test_stream_cell_is_proven(name, tmp_path):
    process = run_proof(PROOFS[name], tmp_path)
    assert process.returncode == PROOF_PASSED, process.stdout + process.stderr


@pytest.mark.parametrize(
    ("name", "fault"), [(name, fault) for name in PROOFS for fault in PROOFS[name].faults]
)
def test_proof_fails_on_planted_fault(name, fault, tmp_path):
    process = run_proof(PROOFS[name], tmp_path, fault)
    assert process.returncode == PROOF_FAILED, process.stdout + process.stderr
