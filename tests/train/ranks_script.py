"""Trains and prunes through the command line. Run by torchrun, or imported for a single process."""

import sys

from hapqc.cli import main

COMMON = "model.onnx --data data.npz --batch-size 7 --processor cpu --json"
LOSSES = "--spike-penalty 0.05 --silence-penalty 0.2 --distillation 0.5"


def run_commands(prefix):
    for command in (
        f"train {COMMON} -o {prefix}-float.onnx --updates 16 --batch-norm --train-neurons {LOSSES}",
        f"train {COMMON} -o {prefix}-integer.onnx --updates 16 --weight-bits 4 {LOSSES}",
        f"prune {COMMON} -o {prefix}-pruned.onnx --updates 8 --method taylor --sparsity 0.3 --rounds 2",
    ):
        assert main(command.split()) == 0


if __name__ == "__main__":
    run_commands(sys.argv[1])
