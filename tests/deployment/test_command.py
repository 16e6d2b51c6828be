import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hapqc
from hapqc.deployment import bitstream, driver
from hapqc.synth.result import SynthResult
from tests.cli.support import read_directory
from tests.events.support import write_evt3
from tests.sensor.support import generate_events, read_boxes, write_model
from tests.synth.support import compile_small_model


def test_simulation_gives_boxes_of_detect_from_several_packets(cli, monkeypatch):
    monkeypatch.setattr(driver, "_TARGET_PACKET_BYTES", 1000)
    task = {"task": {"decoded": False, "logits": True}}
    write_model(Path("boxes.ir"), (2, 4, 4), 2, [(6, 2)], metadata=task)
    ports = ["--event-input", "evt3", "--sensor", "8x8", "--window-us", 1000, "--box-output"]
    cli("compile", "boxes.ir", "-o", "boxes", *ports)
    write_evt3(Path("events.raw"), generate_events(600, 8, 8, 5000, 20_000).tolist())
    arguments = ["deploy", "boxes", "--board", "ulx3s-85f", "--simulate"]
    assert "name one recording" in cli(*arguments, status=2)
    result = cli.json(*arguments, "--input", "events.raw", "--results", "system.csv")
    assert result["mismatches"] == 0 and result["samples"] == 10 and "saturation" in result["flags"]
    cli("detect", "boxes", "events.raw", "-o", "software.csv")
    assert Path("system.csv").read_bytes() == Path("software.csv").read_bytes()
    assert len(read_boxes(Path("system.csv"))) > 5


def test_simulation_fails_on_wrong_weights(cli):
    arguments = ["deploy", "out", "--board", "kv260", "--simulate", "--input", "data.npz"]
    assert cli.json(*arguments, "--results", "system.npz")["mismatches"] == 0
    cli("run", "out", "--input", "data.npz", "-o", "software.npz")
    np.testing.assert_array_equal(np.load("system.npz")["y0"], np.load("software.npz")["y0"])
    for path in Path("out/rtl").glob("*weights*.mem"):
        path.write_text(re.sub("[0-9a-f]", "0", path.read_text()))
    assert cli.json(*arguments, status=1)["mismatches"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out --board arty", "use one of ulx3s-85f"),
        ("net.onnx --board kv260", "not a build directory"),
        ("out --board kv260 --input data.npz", "requires --simulate"),
        ("out --board kv260 --clock nan", "--clock must be from 10 to 400"),
        ("out --board kv260 --ip-address 10.0.0.1", "requires a board with Ethernet"),
        ("out --board ecpix5-85f --ip-address 10.0.0.256", "IPv4 address of one host"),
        ("out --board pynq-z2", "compile it with --device xc7z020"),
        ("out --board generic -o out", "is a build directory"),
        ("out --board generic -o .", "holds files"),
        ("out --board generic --simulate --results boxes.csv", "must be a .npz"),
    ],
)
def test_deploy_rejects_invalid_options_and_writes_nothing(cli, arguments, message):
    before = read_directory(Path())
    assert message in cli("deploy", *arguments.split(), status=2)
    assert read_directory(Path()) == before


def test_second_deploy_keeps_user_files_and_edits(cli):
    directory = Path(cli.json("deploy", "out", "--board", "generic")["directory"])
    generated = read_directory(directory)
    (directory / "notes.txt").write_text("mine")
    (directory / "hapqc_driver.py").write_text("edited")
    cli("compile", "net.onnx", "-o", "out", "--calib", "data.npz")
    assert "were moved to edited/1" in cli("deploy", "out", "--board", "generic")
    assert read_directory(directory) == generated | {
        "notes.txt": b"mine",
        "edited/1/hapqc_driver.py": b"edited",
    }


@pytest.fixture
def router(monkeypatch):
    """Replace Yosys, nextpnr and ecppack. `achieved_by_seed` holds the system and Ethernet Fmax."""
    router = SimpleNamespace(achieved_by_seed={}, constraints="")

    def run_nextpnr(program, directory, arguments, seed):
        router.constraints = (directory / "system.lpf").read_text()
        clocks = {"$glbnet$pllclock_clkout": 75.0, "$glbnet$eth_clocks_rx$TRELLIS_IO_IN": 125.0}
        fmax = {
            name: {"constraint": constraint, "achieved": achieved}
            for (name, constraint), achieved in zip(
                clocks.items(), router.achieved_by_seed[seed], strict=True
            )
        }
        return {"fmax": fmax, "critical_paths": [], "utilization": {"TRELLIS_COMB": {"used": 1}}}

    monkeypatch.setattr(bitstream, "run_yosys", lambda *_, **__: SynthResult("yosys", "", 1, 1, 1, 0, 0, 0))
    monkeypatch.setattr(bitstream, "run_nextpnr", run_nextpnr)
    monkeypatch.setattr(bitstream, "run_tool", lambda _, __, cwd: (cwd / "system.bit").write_text("bits"))
    return router


def test_any_missed_clock_fails_and_keeps_earlier_bitstream(router, tmp_path):
    build = compile_small_model(tmp_path / "out", "--device", "lfe5u-85f")
    router.achieved_by_seed = {1: (74.99, 130), 2: (80, 126)}
    result = hapqc.deploy(build, "ecpix5-85f", ip_address="10.1.2.3")
    assert (result.passed, result.seed, result.fmax_mhz, result.clock_mhz) == (True, 2, 80, 75)
    assert 'FREQUENCY PORT "eth_clocks_rx" 125.0 MHz' in router.constraints
    assert json.loads((result.directory / "report.json").read_text())["ip_address"] == "10.1.2.3"

    before = read_directory(result.directory)
    router.achieved_by_seed[2] = 90, 124.9
    failure = hapqc.deploy(build, "ecpix5-85f", seeds=2)
    assert (failure.passed, failure.timing_met, failure.bitstream) == (False, False, None)
    assert "eth_clocks_rx reaches 124.90 of 125.00 MHz" in failure.checks[0].message
    assert read_directory(result.directory) == before
