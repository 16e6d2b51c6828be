"""Makes a command that trains use all ranks of a torchrun job."""

from collections.abc import Callable
from functools import partial, wraps

from hapqc.options import Training
from hapqc.support.torchrun import count_ranks


def distribute_training[**P, T](command: Callable[P, T]) -> Callable[P, T]:
    """Decorate `command`, which has the keyword `training`. Under torchrun, every rank must call it."""

    @wraps(command)
    def run_command(*arguments: P.args, **keywords: P.kwargs) -> T:
        if count_ranks() == 1:
            return command(*arguments, **keywords)
        from hapqc.train.ranks import run_on_first_rank  # one-shot pruning needs no torch

        training = keywords.get("training")
        return run_on_first_rank(
            partial(command, *arguments, **keywords),
            training if isinstance(training, Training) else Training(),
        )

    return run_command
