"""The ablation of the search pipeline on the digit detection set.

    HAPQC_TEST_DATA=... python benchmarks/ablation/run.py [ROW ...]

Each result is a file in build/ablation, so an interrupted run resumes, and processes can share the rows.
--only-train omits Verilator and Yosys, and --only-print prints the existing results. No choice uses the test
scenes.
"""

import json
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import detector
import hardware
import torch
import training
import typer
from tables import ROWS, print_table

from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.round_trip import read_onnx
from hapqc.passes.stored_formats import unfreeze_formats
from hapqc.support.files import write_file

get_sets = cache(detector.load_sets)


def load_or_compute(path, compute, dump=json.dumps, load=json.loads):
    if not path.exists():
        write_file(path, dump(compute()))
        print(path, flush=True)
    return load(path.read_bytes())


def load_model(directory, row):
    return load_or_compute(
        directory / f"{row}.onnx", partial(train_model, directory, row), write_onnx, read_onnx
    )


def train_model(directory, row):
    sets = get_sets()[:2]
    if row == "base":
        return training.train_base(*sets)
    if row == "untuned":
        return unfreeze_formats(load_model(directory, "float"), training.FORMATS["both"])
    inputs = load_model(directory, "base"), *sets
    budget = "fifth" if row == "widened" else row
    if budget not in training.BUDGETS:
        return training.train_without_search(row, *inputs)
    task, directory = training.create_search_task(budget, *inputs), directory / budget
    trial = load_or_compute(directory / "search.json", partial(training.run_search, task, directory))
    return (training.train_widened if row == "widened" else training.train_searched)(task, directory, trial)


def run_row(directory, row, only_train):
    graph, (data, validation, test) = load_model(directory, row), get_sets()
    result = load_or_compute(
        directory / f"{row}.json", partial(hardware.evaluate_model, graph, data, validation, test)
    )
    for tool in () if only_train else ("verilator", "yosys"):
        measure = partial(hardware.measure_hardware, graph, result["target"], data, test, tool)
        load_or_compute(directory / f"{row}.{tool}.json", measure)


def main(
    rows: Annotated[list[str] | None, typer.Argument()] = None,
    directory: Path = Path("build/ablation"),
    only_train: bool = False,
    only_print: bool = False,
):
    torch.set_num_threads(1)
    for row in [] if only_print else rows or ROWS:
        run_row(directory, row, only_train)
    print_table(directory)


if __name__ == "__main__":
    typer.run(main)
