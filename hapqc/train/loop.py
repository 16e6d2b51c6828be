"""The updates of a training run, on one rank or in step on several."""

from collections.abc import Generator
from contextlib import closing

import torch

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.options import Training
from hapqc.support.errors import CheckError, InputError
from hapqc.train.batches import Augment, count_batch_samples, iterate_batches
from hapqc.train.gradients import GradientComputer
from hapqc.train.network import Network
from hapqc.train.optimiser import Optimiser
from hapqc.train.ranks import RankGroup, current_ranks


class TrainingLoop:
    """Under torchrun, rank 0 constructs it, and each other rank then runs a copy."""

    def __init__(
        self,
        network: Network,
        data: Dataset,
        training: Training,
        augment: Augment | None,
        teacher: ir.Graph | None,
    ) -> None:
        self._network, self._data, self._training, self._augment = network, data, training, augment
        self.update_count = training.count_updates(len(data))
        self._ranks = ranks = current_ranks.get() if self.update_count else None
        if ranks and not ranks.index:
            _validate_batch_size(data, training, ranks)
            ranks.call_on_other_ranks(_follow_loop, network, data, training, augment, teacher)
        self._computer = GradientComputer(network, data, training, teacher)
        self.optimiser = Optimiser(network, training, self.update_count)

    def run_updates(self, first_update: int) -> Generator[float]:
        """Make each update from rank 0's `first_update` on, and yield its loss."""
        network, ranks = self._network, self._ranks
        if ranks:  # rank 0 may have loaded a checkpoint
            state = first_update, network.graph, self.optimiser.states
            first_update, network.graph, adam_states = ranks.broadcast_value(state)
            self.optimiser.load_states(adam_states)
            self._computer.share_with_ranks(ranks)
        updates, parameters = range(first_update, self.update_count), list(network.parameters())
        shard = (ranks.index, ranks.count) if ranks else ()
        with closing(iterate_batches(self._data, self._training, updates, self._augment, *shard)) as batches:
            for update, batch in zip(updates, batches, strict=True):
                loss = self._computer.compute_gradients(batch)
                if not torch.nn.utils.clip_grad_norm_(parameters, self._training.clip).isfinite():
                    raise CheckError(
                        f"training diverged at update {update + 1}; lower --learning-rate or --relative-rate"
                    )
                loss_value = loss.item()  # before the update, which a GPU then runs asynchronously
                self.optimiser.apply_gradients(update)
                yield loss_value


def _follow_loop(
    network: Network, data: Dataset, training: Training, augment: Augment | None, teacher: ir.Graph | None
) -> None:
    for _ in TrainingLoop(network, data, training, augment, teacher).run_updates(0):
        pass


def _validate_batch_size(data: Dataset, training: Training, ranks: RankGroup) -> None:
    if (min_size := count_batch_samples(data, training, -1)) < ranks.count:
        raise InputError(
            f"--batch-size is {training.batch_size}, so a batch has as few as {min_size} samples for "
            f"{ranks.count} processes; raise it, since it counts the samples of all processes"
        )
