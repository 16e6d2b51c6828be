"""The ranks of a torchrun job. Rank 0 runs the command, and the others only join its training loops.

So one process reads the model, selects masks and candidates, validates, and writes files.
"""

import os
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from hapqc.options import Training
from hapqc.support.errors import HapqcError, InputError
from hapqc.train.collectives import broadcast_value

_TIMEOUT = timedelta(days=7)  # the other ranks wait while rank 0 validates, simulates or synthesises


@dataclass(frozen=True)
class RankGroup:
    index: int
    count: int
    device: str
    host_group: Any  # the process group for Python objects

    def broadcast_value[T](self, value: T) -> T:
        """Return rank 0's `value`, with its tensors on this rank's device."""
        return broadcast_value(value, self.device, self.host_group)

    def call_on_other_ranks(self, function: Callable[..., object], *arguments: object) -> None:
        """From rank 0, start `function(*arguments)` on all other ranks."""
        self.broadcast_value((function, arguments))


current_ranks: ContextVar[RankGroup | None] = ContextVar("ranks", default=None)


def select_device(training: Training) -> str:
    if training.processor == "cuda" and not torch.cuda.is_available():
        raise InputError(
            '--processor is "cuda", but torch finds no GPU; '
            "use --processor cpu, or install a CUDA build of torch"
        )
    return "cuda" if training.processor != "cpu" and torch.cuda.is_available() else "cpu"


def run_on_first_rank[T](command: Callable[[], T], training: Training) -> T:
    """Run `command` on rank 0, and return its result on every rank."""
    if current_ranks.get():
        return command()
    ranks = _join_ranks(select_device(training))
    with current_ranks.set(ranks):
        if not ranks.index:
            return ranks.broadcast_value((None, command()))[1]
        while True:
            try:
                message: Any = ranks.broadcast_value(None)
            except RuntimeError as error:  # the connection is closed
                raise HapqcError(f"rank {ranks.index} lost rank 0; see the error of that rank") from error
            function, payload = message
            if function is None:
                return payload
            function(*payload)


@cache
def _join_ranks(device: str) -> RankGroup:
    if device == "cuda":
        if (local_count := int(os.environ["LOCAL_WORLD_SIZE"])) > torch.cuda.device_count():
            raise InputError(
                f"torchrun started {local_count} processes for {torch.cuda.device_count()} GPUs; "
                "use --nproc-per-node gpu, or --processor cpu"
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device == "cuda" else "gloo", timeout=_TIMEOUT)
    warnings.filterwarnings("ignore", "Grad strides do not match")  # of 1x1 kernels, on axes of size 1
    host_group = dist.new_group(backend="gloo", timeout=_TIMEOUT)
    return RankGroup(dist.get_rank(), dist.get_world_size(), device, host_group)
