"""The state of an unfinished training run, as plain arrays in a .npz file."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hapqc.support.arrays import read_arrays, write_arrays
from hapqc.support.errors import InputError
from hapqc.support.input_guard import allow_intermediate_files
from hapqc.train.network import Network
from hapqc.train.optimiser import Optimiser

EpochRecord = dict[str, float]


@dataclass
class TrainingState:
    """The resumable state of a run. `identity` hashes its model, data and options."""

    identity: str
    network: Network
    optimiser: Optimiser
    update: int = 0
    history: list[EpochRecord] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # since the last entry of `history`
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save_checkpoint(self, path: Path) -> None:
        groups = {"network": self.network.state_dict(), "best": self.best_weights}
        groups |= {f"adam{n}": state for n, state in self.optimiser.states.items()}
        arrays = {
            f"{group}/{key}": x.cpu().numpy()
            for group, tensors in groups.items()
            for key, x in tensors.items()
        }
        record = {key: vars(self)[key] for key in ("identity", "update", "history", "losses")}
        record["formats"] = self.network.graph.metadata.get("formats")
        write_arrays(path, arrays | {"run": np.array(json.dumps(record))})

    @allow_intermediate_files()
    def load_checkpoint(self, path: Path, v1_identity: str) -> None:
        """Load the checkpoint `path`. 0.1.0 stored `v1_identity` for this run; the next save migrates it."""
        arrays = read_arrays(path)
        record = json.loads(str(arrays.pop("run", "{}")))
        if record.pop("identity", None) not in (self.identity, v1_identity):
            raise InputError(
                f"{path} is the checkpoint of a run with another model, data or options; "
                "repeat that command to finish it, or delete the file to start again"
            )
        if formats := record.pop("formats", None):  # a later compiler may choose others
            graph = self.network.graph
            self.network.graph = replace(graph, metadata={**graph.metadata, "formats": formats})
        vars(self).update(record)
        groups: dict[str, dict[str, Tensor]] = {"best": {}}
        for name, array in arrays.items():
            group, key = name.split("/", 1)
            groups.setdefault(group, {})[key] = torch.from_numpy(np.array(array))
        self.network.load_state_dict(groups.pop("network"))
        self.best_weights = groups.pop("best")
        moments = {int(group.removeprefix("adam")): state for group, state in groups.items()}
        self.optimiser.load_states(moments)
