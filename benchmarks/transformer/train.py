"""Trains the spiking transformer on N-MNIST, and exports the epoch with the best validation accuracy.

python -m benchmarks.transformer.train TRAIN.npz MODEL.onnx [--epochs N]

TRAIN.npz holds `input` of [T, B, 2, 34, 34] and `label`. A seeded twelfth of it is the validation split.
"""

import argparse
import copy
import math

import numpy as np
import torch
from torch.nn import functional

from benchmarks.transformer.model import Transformer
from hapqc.train import export

BATCH_SIZE = 32
LEARNING_RATE = 0.006
MAX_SHIFT = 1  # pixels, of the augmentation
WINDOW_STEP_COUNT = 4  # every saccade shows the digit, so a part of a recording trains faster than all of it


def crop_frames(frames):
    """Return `WINDOW_STEP_COUNT` consecutive steps of each sample of `frames`, translated at random."""
    step_count, _, _, height, width = frames.shape
    crops = []
    for sample in functional.pad(frames, (MAX_SHIFT,) * 4).unbind(1):
        start = torch.randint(step_count - WINDOW_STEP_COUNT + 1, ()).item()
        top, left = torch.randint(2 * MAX_SHIFT + 1, (2,)).tolist()
        crops.append(sample[start : start + WINDOW_STEP_COUNT, :, top : top + height, left : left + width])
    return torch.stack(crops, 1)


@torch.no_grad()
def compute_accuracy(model, frames, labels):
    predictions = [model.eval()(batch.float()).argmax(1) for batch in frames.split(4 * BATCH_SIZE, 1)]
    return (torch.cat(predictions) == labels).float().mean().item()


def train_model(model, frames, labels, epoch_count):
    """Train `model`, and leave it with the weights of its best epoch."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    validation, training = order[: len(order) // 12], order[len(order) // 12 :]
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.02)
    update_count = epoch_count * math.ceil(len(training) / BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, update_count, pct_start=0.15)
    best_accuracy = -1.0
    for epoch in range(epoch_count):
        model.train()
        for batch in training[torch.randperm(len(training))].split(BATCH_SIZE):
            logits = model(crop_frames(frames[:, batch]).float())
            optimiser.zero_grad()
            functional.cross_entropy(logits, labels[batch], label_smoothing=0.05).backward()
            optimiser.step()
            scheduler.step()
        accuracy = compute_accuracy(model, frames[:, validation], labels[validation])
        print(f"epoch {epoch + 1}: validation accuracy {accuracy:.2%}", flush=True)
        if accuracy >= best_accuracy:
            best_accuracy, best_state = accuracy, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_path")
    parser.add_argument("model_path")
    parser.add_argument("--epochs", type=int, default=12)
    arguments = parser.parse_args()
    with np.load(arguments.data_path) as data:
        frames, labels = (torch.from_numpy(data[key]) for key in ("input", "label"))
    torch.manual_seed(0)
    model = Transformer()
    train_model(model, frames, labels.long(), arguments.epochs)
    export(model, frames[:, :2], arguments.model_path, "uint5")


if __name__ == "__main__":
    main()
