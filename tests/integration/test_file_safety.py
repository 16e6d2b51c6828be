"""Commands change no input, write only to their outputs, and run without POSIX or a writable cache."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import hapqc
from hapqc.cli.app import find_commands
from tests.cli.support import read_directory, start_process, wait_for_process

MODEL_AND_DATA = "net.onnx --data data.npz"
# Each command line directs an output onto one of its inputs. The link*.xml files are symbolic links.
CONFLICTS_BY_COMMAND = {
    "compile": ["out/graph.ir -o out", "dump/00-input.ir --dump-ir dump -o other"],
    "run": [
        "net.onnx --input data.npz -o ./out/../data.npz",
        "float.ir --input data.npz -o float.ir.npz",
        "out --input data.npz -o out/graph.ir.npz",
        "external.onnx --input data.npz -o weights.npz",
        "net.onnx --input data.npz --reference reference.npz -o reference.npz",
    ],
    "eval": [f"{MODEL_AND_DATA} --junit link_to_data.xml"],
    "cosim": ["out --input data.npz -o data.npz", "out -o out/graph.ir.npz"],
    "synth": ["out --junit link_to_report.xml"],
    "detect": ["net.onnx events.csv --window-us 10 -o events.csv"],
    "deploy": ["out --board generic --junit link_to_report.xml"],
    "events": ["events.npy -o events.npy"],
    "train": [f"{MODEL_AND_DATA} -o net.onnx", "net.onnx --data new.onnx.integer-checkpoint.npz -o new.onnx"],
    "prune": [f"{MODEL_AND_DATA} -o net.onnx --method magnitude --sparsity 0.5"],
    "search": ["found/model.onnx --data data.npz -o found", "found/build/graph.ir --data data.npz -o found"],
    "opt": ["float.ir --passes lower -o float.ir", "net.onnx --calib calib.ir.npz -o calib.ir"],
    "convert": ["net.onnx -o net.onnx"],
    "compare": ["out out --junit link_to_report.xml"],
    "doctor": ["--config config.xml --junit config.xml"],
    "passes": ["--config config.xml --junit config.xml"],
}
WITHOUT_POSIX = """
import os, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in ["fork", "getuid", "geteuid", "killpg", "posix_fallocate", "sched_getaffinity", "O_DIRECTORY"]:
    delattr(os, name)
"""


def write_conflicting_inputs(cli):
    cli("opt", "net.onnx", "-o", "float.ir", "--dump-ir", "dump")
    onnx.save(onnx.load("net.onnx"), "external.onnx", save_as_external_data=True, location="weights.npz")
    for name in ("calib.ir.npz", "new.onnx.integer-checkpoint.npz"):
        shutil.copy("data.npz", name)
    samples = np.load("data.npz")["input"]
    np.savez(
        "reference.npz", input=samples, output=next(iter(hapqc.run("net.onnx", samples).outputs.values()))
    )
    np.save("events.npy", np.ones(4, [(name, np.int64) for name in "txyp"]))
    Path("events.csv").write_text("t,x,y,p\n1,1,1,1\n")
    shutil.copytree("out", "found/build")
    shutil.copy("net.onnx", "found/model.onnx")
    Path("found/search.json").write_text('{"generator": "hapqc search"}')
    Path("config.xml").write_text("json = false\n")
    Path("link_to_data.xml").symlink_to("data.npz")
    Path("link_to_report.xml").symlink_to("out/report.json")


def test_no_command_changes_its_inputs(cli):
    assert CONFLICTS_BY_COMMAND.keys() == find_commands().keys()
    write_conflicting_inputs(cli)
    before = read_directory(Path())
    for command, lines in CONFLICTS_BY_COMMAND.items():
        for line in lines:
            assert "is an input of this command" in cli(command, *line.split(), status=2), line
            assert read_directory(Path()) == before, line


def test_api_rejects_output_that_is_an_input(cli):
    with pytest.raises(hapqc.InputError, match="is an input"):
        hapqc.run("out", "data.npz", "out/graph.ir.npz")


def test_compile_writes_only_output_and_cache(cli, monkeypatch):
    for name in (
        "ORT_DISABLE_TELEMETRY",
        "CI",
        "HAPQC_CACHE",
        *filter(lambda key: "XDG_" in key, os.environ),
    ):
        monkeypatch.delenv(name, raising=False)
    shutil.copy(Path(__file__).parent / "released/0.1.0/model.onnx", "stock.onnx")
    home, temporary = Path("home").resolve(), Path("temporary").resolve()
    home.mkdir(), temporary.mkdir()
    before = set(Path().rglob("*"))
    wait_for_process(
        start_process("compile", "stock.onnx", "-o", "new", HOME=str(home), TMPDIR=str(temporary))
    )
    created = {path for path in set(Path().rglob("*")) - before if path.is_file()}
    assert created and all(str(path).startswith(("new/", "home/.cache/hapqc/")) for path in created)


def test_compile_run_and_eval_need_no_posix_module(cli):
    prelude = f"""{WITHOUT_POSIX}
from hapqc.cli import main
assert not main(["--help"])
assert not main("compile net.onnx --calib data.npz -o out".split())
assert not main("run out --input data.npz -o y.npz".split())
"""
    assert "accuracy" in wait_for_process(
        start_process("eval", "out", "--data", "data.npz", prelude=prelude, HAPQC_CACHE="cache")
    )
