"""CPU time and peak memory of every command, from the shell and from Python, on two inputs a factor 10 apart.

    python -m benchmarks.commands [ROW...]

Each value is for a new process on one thread, with the external programs that it starts. This script imports
nothing large, since a child's peak memory starts from its parent's.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal, NamedTuple

WORK_DIRECTORY = Path("build/benchmarks/commands").resolve()
ENVIRONMENT = {
    **{key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"},
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
}
# The function's own module is imported before the clock starts; imports during the call are counted.
CALLER = """
import os, hapqc
function = hapqc.{function}
{setup}
before = sum(os.times()[:4])
function({arguments})
print(f"seconds={{sum(os.times()[:4]) - before}} ")
"""
TORCHRUN = (
    "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
    "--local-addr 127.0.0.1 --no-python"
)


class Scale(NamedTuple):
    """Two inputs. Each of `sizes` replaces `{size}` in a row, and names a file of `command_inputs`."""

    description: str
    sizes: tuple[object, ...]


class Row(NamedTuple):
    scale: Scale
    command: str  # empty for a function that has none
    call: str
    cache: Literal["unused", "kernels", "simulator", "cold"] = "unused"  # what is built before timing
    setup: str = ""
    launcher: str = ""  # Python's arguments for a program that starts the timed processes


WEIGHTS = Scale("23,000 weights", ("medium", "large"))
FEW_WEIGHTS = Scale("2,100 weights", ("small", "medium"))
SYNTHESISED_WEIGHTS = Scale("230 weights", ("tiny", "small"))
CHANNELS = Scale("16 channels", (16, 160))
SAMPLES = Scale("400 samples", (400, 4000))
FEW_SAMPLES = Scale("64 samples", (64, 640))
SIMULATED_SAMPLES = Scale("2 samples", (2, 20))
SCENES = Scale("40 scenes", (40, 400))
SIMULATED_SCENES = Scale("4 scenes", (4, 40))
RECORDINGS = Scale("80 samples", (1, 10))
EVENTS = Scale("2 million events", (2, 20))
FIXED = Scale("", (None,))


def build_train_row(
    model: str = "medium", flags: str = "", training: str = "", arguments: str = "", launcher: str = ""
) -> Row:
    """Return the row of one epoch on `model`. In Python, `flags` are fields of `training` and `arguments`."""
    data = f"{model}-{{size}}.npz"
    return Row(
        FEW_SAMPLES,
        f"train {model}.onnx --data {data} --epochs 1 -o out/a.onnx {flags}",
        f"train_model('{model}.onnx', '{data}', 'out/a.onnx', "
        f"training=hapqc.Training(epochs=1, {training}), {arguments})",
        "kernels",
        launcher=launcher,
    )


_QAT_FLAGS = "--weight-bits 4 --membrane-bits 8"
_QAT_FORMATS = "formats=hapqc.Formats(weight_bits=4, membrane_bits=8)"
_EXPORT_SETUP = "from benchmarks.command_models import build_module; module, example = build_module({size})"
ROWS = {
    "compile": Row(
        WEIGHTS,
        "compile {size}.onnx --calib {size}.npy -o out",
        "compile('{size}.onnx', 'out', calib='{size}.npy')",
    ),
    "compile-shared": Row(
        WEIGHTS,
        "compile {size}.onnx --calib {size}.npy --architecture shared -o out",
        "compile('{size}.onnx', 'out', calib='{size}.npy', target=hapqc.Target(architecture='shared'))",
    ),
    "compile-sensor": Row(
        WEIGHTS,
        "compile {size}.onnx --calib {size}.npy --event-input evt2 --sensor 34x34 --window-us 1000 -o out",
        "compile('{size}.onnx', 'out', calib='{size}.npy', event_input='evt2', window_us=1000, "
        "recording=hapqc.RecordingOptions(sensor='34x34'))",
    ),
    "compile-embedding": Row(
        CHANNELS,
        "compile arsnn-{size}.onnx --embedding hardware -o out",
        "compile('arsnn-{size}.onnx', 'out', options=hapqc.ModelOptions(embedding='hardware'))",
    ),
    "compile-max-loss": Row(
        FEW_SAMPLES,
        "compile small.onnx --calib small-{size}.npz --max-loss 0.3 -o out",
        "compile('small.onnx', 'out', calib='small-{size}.npz', max_loss=0.3)",
    ),
    "export": Row(CHANNELS, "", "export(module, example)", setup=_EXPORT_SETUP),
    "opt": Row(
        WEIGHTS,
        "opt {size}.onnx --passes lower -o out/a.ir",
        "apply_passes('{size}.onnx', 'lower', 'out/a.ir')",
    ),
    "convert": Row(WEIGHTS, "convert {size}.onnx -o out/a.nir", "convert('{size}.onnx', 'out/a.nir')"),
    "compare": Row(WEIGHTS, "compare {size} {size}", "compare('{size}', '{size}')"),
    "synth": Row(SYNTHESISED_WEIGHTS, "synth {size}", "synthesise('{size}')"),
    "synth-shared": Row(SYNTHESISED_WEIGHTS, "synth {size}-shared", "synthesise('{size}-shared')"),
    "deploy": Row(WEIGHTS, "deploy {size} --board kv260 -o out", "deploy('{size}', 'kv260', 'out')"),
    "deploy-bitstream": Row(
        SYNTHESISED_WEIGHTS,
        "deploy {size}-ecp5 --board ulx3s-85f -o out",
        "deploy('{size}-ecp5', 'ulx3s-85f', 'out')",
    ),
    "deploy-simulate": Row(
        SIMULATED_SAMPLES,
        "deploy small --board kv260 --simulate --samples {size}",
        "deploy('small', 'kv260', simulate=True, samples={size})",
        "simulator",
    ),
    "cosim-new": Row(FEW_WEIGHTS, "cosim {size} --samples 2", "cosimulate('{size}', samples=2)", "cold"),
    "cosim": Row(
        SIMULATED_SAMPLES,
        "cosim medium --input medium-64.npz --samples {size}",
        "cosimulate('medium', 'medium-64.npz', samples={size})",
        "simulator",
    ),
    "cosim-shared": Row(
        SIMULATED_SAMPLES,
        "cosim shared --input medium-64.npz --samples {size}",
        "cosimulate('shared', 'medium-64.npz', samples={size})",
        "simulator",
    ),
    "cosim-sensor": Row(
        SIMULATED_SCENES,
        "cosim sensor --input scenes-{size}.raw",
        "cosimulate('sensor', 'scenes-{size}.raw')",
        "simulator",
    ),
    "run-float": Row(
        SAMPLES,
        "run medium.onnx --input medium-{size}.npz -o out/y.npz",
        "run('medium.onnx', 'medium-{size}.npz', 'out/y.npz')",
    ),
    "run-integer": Row(
        SAMPLES,
        "run medium --input medium-{size}.npz -o out/y.npz",
        "run('medium', 'medium-{size}.npz', 'out/y.npz')",
    ),
    "eval": Row(SAMPLES, "eval medium --data medium-{size}.npz", "evaluate('medium', 'medium-{size}.npz')"),
    "detect-float": Row(
        SCENES,
        "detect detector.onnx scenes-{size}.raw --window-us 10000 -o out/a.csv",
        "detect_boxes('detector.onnx', 'scenes-{size}.raw', 'out/a.csv', window_us=10000)",
    ),
    "detect-integer": Row(
        SCENES,
        "detect sensor scenes-{size}.raw -o out/a.csv",
        "detect_boxes('sensor', 'scenes-{size}.raw', 'out/a.csv')",
    ),
    "train": build_train_row(),
    "train-neurons": build_train_row(flags="--train-neurons", training="train_neurons=True"),
    "train-augmented": build_train_row(
        flags="--flip both --shift 0.1 --zoom 1.2 --silence-penalty 0.1",
        training="flip='both', shift=0.1, zoom=1.2, silence_penalty=0.1",
    ),
    "train-qat": build_train_row(flags=_QAT_FLAGS, arguments=_QAT_FORMATS),
    "train-distillation": build_train_row(
        flags=f"{_QAT_FLAGS} --distillation 1", training="distillation=1", arguments=_QAT_FORMATS
    ),
    "train-torchrun": build_train_row(launcher=TORCHRUN),
    "train-points": build_train_row("tracker"),
    "train-embedding": build_train_row(
        "arsnn-16", "--embedding hardware", arguments="options=hapqc.ModelOptions(embedding='hardware')"
    ),
    "train-streamed": Row(
        RECORDINGS,
        "train gen1.onnx --data gen1-{size} --epochs 1 --batch-size 8 -o out/a.onnx",
        "train_model('gen1.onnx', 'gen1-{size}', 'out/a.onnx', "
        "training=hapqc.Training(epochs=1, batch_size=8))",
        "kernels",
    ),
    "prune": Row(
        FEW_SAMPLES,
        "prune medium.onnx --data medium-{size}.npz --method activation-energy --sparsity 0.5 -o out/a.onnx",
        "prune_model('medium.onnx', 'medium-{size}.npz', 'out/a.onnx', "
        "hapqc.Pruning('activation-energy', 0.5))",
    ),
    "search": Row(
        FEW_SAMPLES,
        "search small.onnx --data small-{size}.npz --generations 1 --population 2 --trial-updates 5 "
        "--epochs 1 -o out",
        "search_design('small.onnx', 'small-{size}.npz', 'out', training=hapqc.Training(epochs=1), "
        "searching=hapqc.Searching(generations=1, population=2, trial_updates=5))",
        "cold",
    ),
    "events": Row(
        EVENTS,
        "events {size}.dat --frames 100 -o out/x.npy",
        "read_events('{size}.dat', 'out/x.npy', hapqc.Binning(frames=100))",
    ),
    "passes": Row(FIXED, "passes", "list_passes()"),
    "doctor": Row(FIXED, "doctor", "doctor()", "simulator"),
}


class ProcessResult(NamedTuple):
    seconds: float
    megabytes: int
    output: str


def run_python(*arguments: str, is_cold: bool = False) -> ProcessResult:
    """Run Python with `arguments` in the work directory, with empty caches if `is_cold`."""
    for directory in ("out", "cache"):
        shutil.rmtree(WORK_DIRECTORY / directory, ignore_errors=True)
    empty_caches = {name: str(WORK_DIRECTORY / "cache" / name) for name in ("HAPQC_CACHE", "CCACHE_DIR")}
    environment = ENVIRONMENT | (empty_caches if is_cold else {})
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=WORK_DIRECTORY, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{shlex.join(arguments)} failed:\n{output}")
    return ProcessResult(usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10, output)


def run_row(row: Row, *arguments: str) -> ProcessResult:
    launcher = [*row.launcher.split(), sys.executable] if row.launcher else []
    return run_python(*launcher, *arguments, is_cold=row.cache == "cold")


def run_command(row: Row, size: object) -> ProcessResult:
    return run_row(row, "-m", "hapqc", *row.command.format(size=size).split())


def run_call(row: Row, size: object) -> ProcessResult:
    function, _, arguments = row.call.format(size=size)[:-1].partition("(")
    script = CALLER.format(function=function, arguments=arguments, setup=row.setup.format(size=size))
    result = run_row(row, "-c", script)
    return result._replace(seconds=sum(map(float, re.findall(r"seconds=(\S+)", result.output))))


def measure_row(row: Row) -> list[str]:
    """Return the cells of `row`: its small input, the times of the command and the call, and peak memory."""
    if row.cache in ("kernels", "simulator"):  # the simulator of a long run also serves a short one
        run_command(row, row.scale.sizes[-1 if row.cache == "simulator" else 0])
    commands = [run_command(row, size) for size in row.scale.sizes if row.command]
    calls = [run_call(row, size) for size in row.scale.sizes]
    times = [" / ".join(f"{result.seconds:.2f}" for result in results) for results in (commands, calls)]
    return [row.scale.description, *times, str((commands or calls)[-1].megabytes)]


def main() -> None:
    if not (WORK_DIRECTORY / "20.dat").exists():
        WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        print(run_python("-m", "benchmarks.command_inputs").output)
    print("| row | small input | command, s | function, s | MiB |\n" + "|---" * 5 + "|")
    for name in sys.argv[1:] or ROWS:
        print(f"| {' | '.join([name, *measure_row(ROWS[name])])} |", flush=True)


if __name__ == "__main__":
    main()
