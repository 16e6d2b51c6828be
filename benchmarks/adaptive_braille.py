"""Trains an adaptive-LIF classifier on Braille letters, and measures it in floats, integers and RTL.

    HAPQC_TEST_DATA=DIRECTORY python -m benchmarks.adaptive_braille OUTPUT_DIRECTORY [train] [measure]

The 256 steps are summed into 64. A seeded split keeps 20% of the samples for the test.
"""

import os
import sys
from pathlib import Path

import numpy as np

import hapqc

BIN_STEP_COUNT = 4
HIDDEN_SIZE = 48
EPOCH_COUNT = 20
BATCH_SIZE = 64


def load_splits():
    """Return the arrays `input` and `label` of the splits "train", "validation" and "test"."""
    arrays = np.load(Path(os.environ["HAPQC_TEST_DATA"], "braille", "samples.npz"))
    x, labels = arrays["input"], arrays["label"]
    x = x.reshape(-1, BIN_STEP_COUNT, *x.shape[1:]).sum(1, dtype=np.uint8)
    order = np.random.default_rng(0).permutation(len(labels))
    parts = np.split(order, [int(0.7 * len(order)), int(0.8 * len(order))])
    names = ("train", "validation", "test")
    return {
        name: {"input": x[:, part], "label": labels[part]} for name, part in zip(names, parts, strict=True)
    }


def train_model(splits, path):
    """Train on `splits`, and export the epoch with the best validation accuracy to `path`."""
    import torch
    from torch import nn

    from hapqc.train import LIF, EachStep, export

    class Classifier(nn.Sequential):
        def forward(self, x):
            return super().forward(x).mean(0)

    torch.manual_seed(0)
    beta, decay, coupling, jump = torch.rand(4, HIDDEN_SIZE)
    adaptation = {
        "adaptation_decay": 0.8 + 0.18 * decay,
        "coupling": 0.2 * coupling,
        "adaptation_jump": 0.2 * jump,
    }
    model = Classifier(
        EachStep(nn.Linear(12, HIDDEN_SIZE)),
        LIF(0.7 + 0.25 * beta, reset="subtract", **adaptation),
        EachStep(nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)),
        LIF(0.7 + 0.25 * beta.flip(0), reset="subtract", **adaptation),
        EachStep(nn.Linear(HIDDEN_SIZE, 7)),
    )
    (x, labels), (validation_x, validation_labels) = (
        (torch.tensor(splits[name]["input"]).float(), torch.tensor(splits[name]["label"]).long())
        for name in ("train", "validation")
    )
    optimiser = torch.optim.Adam(model.parameters())
    update_count = EPOCH_COUNT * -(-len(labels) // BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=update_count)
    best_accuracy, best_state = 0.0, None
    for epoch in range(EPOCH_COUNT):
        for batch in torch.randperm(len(labels)).split(BATCH_SIZE):
            optimiser.zero_grad()
            nn.functional.cross_entropy(8 * model(x[:, batch]), labels[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            accuracy = (model(validation_x).argmax(1) == validation_labels).float().mean().item()
        print(f"epoch {epoch + 1}: validation accuracy {accuracy:.3f}", flush=True)
        if accuracy >= best_accuracy:
            best_accuracy, best_state = accuracy, {k: v.clone() for k, v in model.state_dict().items()}
    model.load_state_dict(best_state)
    export(model, x[:, :2], path, "uint3")


def measure_model(splits, path, build_directory):
    """Print the test accuracy of `path` in floats and integers, and co-simulate its build."""
    result = hapqc.compile(path, build_directory, calib=splits["train"]["input"][:, :128])
    for name, model in (("float", path), ("integer", build_directory)):
        evaluation = hapqc.evaluate(model, splits["test"])
        print(f"{name}: accuracy {evaluation.metrics['accuracy']:.4f} on {evaluation.samples} samples")
    print("estimate:", result.report["estimate"], flush=True)
    simulation = hapqc.cosimulate(build_directory, splits["test"]["input"][:, :32], stall=0.3)
    print(f"RTL with stalls: {simulation.mismatches} mismatches on {simulation.samples} samples")


def main(output_directory, *stages):
    path, splits = Path(output_directory, "model.onnx"), load_splits()
    path.parent.mkdir(parents=True, exist_ok=True)
    if "train" in (stages or ["train"]):
        train_model(splits, path)
    if "measure" in (stages or ["measure"]):
        measure_model(splits, path, path.with_name("build"))


if __name__ == "__main__":
    main(*sys.argv[1:])
