"""The property test of interpreter against RTL, on more seeds than CI has time for.

python -m benchmarks.random_networks [FIRST] [COUNT] [--max-luts N]

Verilator's build time grows with the area, so designs over --max-luts estimated LUTs are skipped.
"""

import argparse
import sys
from collections import Counter
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.designs import check_design, generate_random_design
from hapqc.backends import build_design
from hapqc.targets.devices import find_device

_LUTS_PER_ADDER = 200  # limits the engines so that about a third of the designs are within --max-luts


def check_seed(seed: int, max_luts: int) -> str:
    graph, inputs = generate_random_design(seed, max_luts // _LUTS_PER_ADDER)
    if build_design(graph, find_device("xczu7ev")).area.lut > max_luts:
        return "skipped"
    with TemporaryDirectory() as directory:
        check_design(graph, inputs, Path(directory), seed)
    return "passed"


def main(first_seed: int, design_count: int, max_luts: int) -> int:
    outcomes = Counter()
    for seed in count(first_seed):
        try:
            outcomes[check_seed(seed, max_luts)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
        is_finished = outcomes["passed"] + outcomes["failed"] == design_count
        if is_finished or seed % 25 == 24:
            print(f"up to seed {seed}: {dict(outcomes)}", flush=True)
        if is_finished:
            return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int, nargs="?", default=1000)
    parser.add_argument("design_count", type=int, nargs="?", default=500)
    parser.add_argument("--max-luts", type=int, default=2400)
    sys.exit(main(**vars(parser.parse_args())))
