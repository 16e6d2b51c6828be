"""The forward and backward pass of one update: the task loss, distillation and the spike penalties."""

from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.parallel import DistributedDataParallel

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.options import Training
from hapqc.train.collectives import gather_batch
from hapqc.train.distillation import Distiller
from hapqc.train.network import Network, to_tensors
from hapqc.train.network.precision import set_tf32
from hapqc.train.objectives import build_loss
from hapqc.train.ranks import RankGroup
from hapqc.train.spike_penalty import SynapticOperationCounter, is_penalised


class GradientComputer:
    """Computes the gradients of `network`, on this rank's shard of each batch after `share_with_ranks`."""

    def __init__(self, network: Network, data: Dataset, training: Training, teacher: ir.Graph | None) -> None:
        self._network, self._training = network, training
        self._module: nn.Module = network
        self._ranks: RankGroup | None = None
        self._compute_loss = build_loss(network.train(), data)
        self._distiller = Distiller(teacher, network, data) if teacher and training.distillation else None
        self._counter = SynapticOperationCounter(network) if is_penalised(network.graph, training) else None
        if training.precision == "mixed":
            network.enable_mixed_precision()

    def share_with_ranks(self, ranks: RankGroup) -> None:
        """Copy rank 0's parameters, and from now on share gradients and batch statistics with `ranks`."""
        self._ranks, self._module = ranks, DistributedDataParallel(self._network, find_unused_parameters=True)
        self._network.share_batch_statistics()

    def compute_gradients(self, batch: Dataset) -> Tensor:
        """Fill the gradients for `batch`, and return its task loss."""
        with set_tf32(self._training.precision == "mixed"):
            loss, objective = self._compute_objective(batch)
            # DistributedDataParallel averages over ranks, and each holds only its part of the gradient.
            (objective * self._ranks.count if self._ranks else objective).backward()
        return loss.detach()

    def _compute_objective(self, batch: Dataset) -> tuple[Tensor, Tensor]:
        network, training, ranks, counter = self._network, self._training, self._ranks, self._counter
        inputs, targets, size = to_tensors(batch.inputs, network.device), batch.targets, len(batch)
        expected = self._distiller.run_teacher(inputs) if self._distiller else {}
        if counter and training.silence_penalty and not (ranks and ranks.index):
            inputs = {name: pad(x, (0,) * 7 + (1,)) for name, x in inputs.items()}  # a sample without events
        if not network.training:
            network.train()
        values = self._module(inputs, tuple(counter.fan_outs) if counter else ())
        outputs = {port.value: values[port.value][:, :size].float() for port in network.graph.outputs}
        counts = {"operations": counter.count_operations(values)[None, :size]} if counter else {}
        if ranks:
            (outputs, expected, counts), targets = gather_batch(
                [outputs, expected, counts], targets, ranks.host_group
            )
        objective = loss = self._compute_loss(outputs, targets)
        if self._distiller:
            objective = objective + training.distillation * self._distiller.compute_loss(outputs, expected)
        # The penalties weigh relative changes of operations and loss, so the scales of both do not matter.
        if counter and training.spike_penalty:
            objective = (
                objective + training.spike_penalty * loss.detach() * counts["operations"].sum().log1p()
            )
        if counter and training.silence_penalty:
            spikes = {name: values[name][:, size:] for name in counter.fan_outs}
            # The mask stops the surrogate gradient of a neuron that is silent already.
            idle_count = counter.count_operations({name: x * (x > 0) for name, x in spikes.items()}).sum()
            fraction = idle_count / (1 + counts["operations"].detach().mean())
            objective = objective + training.silence_penalty * loss.detach() * fraction
        return loss, objective
