"""Packs the constants that change with each quantisation-aware update into one vector, for one transfer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from hapqc import ir
from hapqc.ir import Array
from hapqc.quantisation.lowering.constants import LoweredConstants
from hapqc.quantisation.lowering.neuron_batch import NeuronBatch
from hapqc.train.device_constants import map_arrays
from hapqc.train.network.neurons import Translation, get_translation, translate_neuron, translate_potentials
from hapqc.train.network.stateless import translate_rescale


class StepConstants:
    """`vector` holds the arrays of the changed ops of `lowered`, of its `batches`, and its output scales."""

    def __init__(self, lowered: LoweredConstants, batches: Sequence[NeuronBatch]) -> None:
        self.lowered, self._batches = lowered, batches
        self._tree = (
            tuple(map(_translate_op, lowered.changed_ops.values())),
            tuple(
                translate_potentials(potentials, batch.format.shift)
                for potentials, batch in zip(lowered.potentials, batches, strict=True)
            ),
            tuple(lowered.types[name].scales[:, None, None] for name in lowered.output_names),
        )
        self._arrays: list[Array] = []
        map_arrays(self._arrays.append, self._tree)
        self.vector = np.concatenate(self._arrays, axis=None, dtype=np.float32)

    def unpack_vector(self, vector: Tensor) -> tuple[dict[str, Any], Sequence[Tensor]]:
        """Return the translated ops by name and the scales of the outputs, as views of a device `vector`."""
        parts = iter(vector.split([array.size for array in self._arrays]))
        ops, batches, output_scales = map_arrays(lambda array: next(parts).view(array.shape), self._tree)
        translations = {name: x for name, x in zip(self.lowered.changed_ops, ops, strict=True) if x}
        for batch, potentials in zip(self._batches, batches, strict=True):
            columns = [
                [x] * len(batch.ops) if x is None or x.numel() == 1 else x.split(batch.channel_counts, dim=2)
                for x in potentials
            ]
            for op, *values in zip(batch.ops, *columns, strict=True):
                initial = get_translation(self.lowered.fixed_ops[op.name], vector)
                translations[op.name] = initial.replace_potentials(*values)
        return translations, output_scales


def _translate_op(op: ir.Op) -> Translation | tuple[Array, ...]:
    if isinstance(op, ir.FixedNeuron):
        return translate_neuron(op)
    return translate_rescale(op) if isinstance(op, ir.Rescale) else ()
