"""A training run, with its validation and checkpoints."""

import logging
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.metrics.ranking import get_primary_metric
from hapqc.options import Formats, Training
from hapqc.passes.stored_formats import CALIBRATION_SAMPLES
from hapqc.train.batches import Augment
from hapqc.train.checkpoints import EpochRecord, TrainingState
from hapqc.train.evaluation import evaluate_network
from hapqc.train.identity import compute_identity
from hapqc.train.identity_v1 import compute_v1_identity
from hapqc.train.loop import TrainingLoop
from hapqc.train.network import Network, QuantisedNetwork, to_tensors
from hapqc.train.ranks import select_device
from hapqc.train.spike_penalty import is_penalised

_MAX_VALIDATION_COUNT = 20
_CHECKPOINT_SECONDS = 30
_log = logging.getLogger(__name__)


class TuningResult(NamedTuple):
    """`history` has the update, mean loss and validation metrics before training and after each epoch."""

    graph: ir.Graph
    metrics: dict[str, float]  # of `graph` on the validation data; empty if there is none
    history: list[EpochRecord]


def fine_tune(
    graph: ir.Graph,
    data: Dataset,
    training: Training | None = None,
    validation: Dataset | None = None,
    *,
    formats: Formats | None = None,
    augment: Augment | None = None,
    checkpoint: Path | None = None,
    teacher: ir.Graph | None = None,
) -> TuningResult:
    """Train the weights and biases of the float `graph` on `data`, and return the new graph.

        data = Dataset({graph.inputs[0].value: x}, {"label": y})    # x is [T, B, C, H, W]; T = 1 if static
        tuned = fine_tune(graph, data, Training(updates=300, batch_size=16), validation).graph

    The targets select the loss: `label` of [B] or [B, H, W], or `boxes`. Label -1 and
    `graph.metadata["task"]["ignore_label"]` are ignored. Zero weights stay zero.
    `Training(from_scratch=True)` keeps only the architecture.
    With `validation`, return the best of the initial weights and all epochs; with a spike penalty, the last.
    `augment(batch, rng)` may transform each batch.
    With `checkpoint`, an interrupted run resumes and gives the result of an uninterrupted one.
    With `formats`, even empty ones, training is quantisation-aware, in those and the graph's stored formats.
    `training.distillation` distils from `teacher`, by default `graph` unless training is from scratch.
    """
    training = training or Training()
    teacher = teacher or (None if training.from_scratch else graph)
    network = (
        _build_float_network(graph, data, training)
        if formats is None
        else build_quantised_network(graph, formats, data, training)
    )
    return train_network(network, data, training, validation, augment, checkpoint, teacher)


def _build_float_network(graph: ir.Graph, data: Dataset, training: Training) -> Network:
    network = Network(graph).to(select_device(training))
    if training.from_scratch:
        network.randomise_weights(
            to_tensors(data.select_spaced_samples(64).inputs, network.device), training.seed
        )
    elif training.batch_norm:
        network.add_batch_norm(to_tensors(data.select_spaced_samples(64).inputs, network.device))
    if training.train_neurons:
        network.add_neuron_parameters()
    return network


def build_quantised_network(
    graph: ir.Graph, formats: Formats, data: Dataset, training: Training
) -> QuantisedNetwork:
    return QuantisedNetwork(
        graph, formats, data.select_spaced_samples(CALIBRATION_SAMPLES).to_float_inputs()
    ).to(select_device(training))


def train_network(
    network: Network,
    data: Dataset,
    training: Training,
    validation: Dataset | None = None,
    augment: Augment | None = None,
    checkpoint: Path | None = None,
    teacher: ir.Graph | None = None,
) -> TuningResult:
    """Train `network` on `data`, with all ranks if a command runs under torchrun. See `fine_tune`."""
    batch_count = -(-len(data) // training.batch_size)
    loop = TrainingLoop(network, data, training, augment, teacher)
    update_count = loop.update_count
    validation_period = batch_count * max(-(-update_count // (batch_count * _MAX_VALIDATION_COUNT)), 1)
    identity = _compute_run_identity(network, data, training, validation) if checkpoint else ""
    state = TrainingState(identity, network, loop.optimiser)
    if checkpoint and checkpoint.exists():
        state.load_checkpoint(checkpoint, compute_v1_identity(network.graph, training, data, validation))
    else:
        _record_epoch(state, network, validation)
    saved_at = time.monotonic()
    with closing(loop.run_updates(state.update)) as losses:
        for loss in losses:
            state.update += 1
            state.losses.append(loss)
            _log.info(
                "training [%-20s] %d/%d, loss %.3f",
                "#" * (20 * state.update // update_count),
                state.update,
                update_count,
                np.mean(state.losses[-20:]),
            )
            if state.update % validation_period == 0 or state.update == update_count:
                _record_epoch(state, network, validation)
            if checkpoint and (not state.losses or time.monotonic() - saved_at > _CHECKPOINT_SECONDS):
                state.save_checkpoint(checkpoint)
                saved_at = time.monotonic()
    if validation is None:
        return TuningResult(network.eval().to_graph(), {}, state.history)
    if is_penalised(network.graph, training):  # the best score would favour the highest firing rate
        best = state.history[-1]
    else:
        best = max(reversed(state.history), key=get_primary_metric)
        network.load_state_dict(state.best_weights)
    metrics = {key: value for key, value in best.items() if key not in ("update", "loss")}
    return TuningResult(network.eval().to_graph(), metrics, state.history)


def _record_epoch(state: TrainingState, network: Network, validation: Dataset | None) -> None:
    epoch: EpochRecord = {"update": state.update} | (
        {"loss": float(np.mean(state.losses))} if state.losses else {}
    )
    if validation is not None:
        epoch |= evaluate_network(network, validation)
        if all(get_primary_metric(epoch) >= get_primary_metric(earlier) for earlier in state.history):
            state.best_weights = {key: tensor.clone() for key, tensor in network.state_dict().items()}
    state.history.append(epoch)
    state.losses = []


def _compute_run_identity(
    network: Network, data: Dataset, training: Training, validation: Dataset | None
) -> str:
    graph = network.graph
    if isinstance(network, QuantisedNetwork):
        # Only the requested formats are hashed; the checkpoint stores the chosen ones.
        graph = replace(graph, metadata={**graph.metadata, "formats": None})
    return compute_identity(
        graph, training, data.compute_digest(), validation and validation.compute_digest()
    )
