"""Runs Neuron and FixedNeuron ops through `hapqc.train.nn.dynamics`."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from hapqc import ir
from hapqc.ir import Array
from hapqc.quantisation.neurons import Potentials
from hapqc.train.device_constants import map_arrays, to_constant
from hapqc.train.network.precision import to_full_precision
from hapqc.train.nn.dynamics import (
    FixedPointConfig,
    NeuronConfig,
    NeuronParameters,
    NeuronState,
    run_step,
    run_steps,
)
from hapqc.train.nn.fused import has_fused_kernel, run_fused

AnyNeuron = ir.Neuron | ir.FixedNeuron


class Translation(NamedTuple):
    """A neuron op as the arguments of `dynamics`, with channels last."""

    parameters: NeuronParameters
    config: NeuronConfig

    def replace_fields(self, fields: Mapping[str, Tensor]) -> Translation:
        """Replace parameters by the [C, H, W] `fields` of a Neuron."""
        values = {name: x.movedim(0, -1) for name, x in fields.items()}
        return Translation(self.parameters._replace(**values), self.config)

    def replace_potentials(
        self, threshold: Tensor, bias: Tensor, offset: Tensor | None, v_init: Tensor | None, unit: Tensor
    ) -> Translation:
        """Replace the parameters of a FixedNeuron by the results of `translate_potentials`."""
        fixed_point = self.config.fixed_point
        assert fixed_point and fixed_point.input_rescale
        fixed_point = fixed_point._replace(unit=unit, input_rescale=(fixed_point.input_rescale[0], bias))
        return Translation(
            self.parameters._replace(threshold=threshold, offset=offset, v_init=v_init),
            self.config._replace(fixed_point=fixed_point),
        )


_translations: WeakKeyDictionary[ir.Op, dict[tuple, Translation]] = WeakKeyDictionary()


class NeuronLayer:
    """One neuron op during one forward pass. It computes channels-last, matching the memory layout."""

    def __init__(self, op: AnyNeuron, translation: Translation) -> None:
        self.op, (self.parameters, self.config) = op, translation
        self.state: NeuronState | None = None

    def run_sequence(self, x: Tensor) -> Tensor:
        """Run all steps of `x`."""
        x, is_membrane = x.movedim(2, -1), self.op.emit == "membrane"
        if has_fused_kernel(x, self.config):
            return run_fused(x, self.parameters, self.config, is_membrane)[is_membrane].movedim(-1, 2)
        return run_steps(to_full_precision(x), self.parameters, self.config)[is_membrane].movedim(-1, 2)

    def run_next_step(self, x: Tensor) -> Tensor:
        """Run the single step `x`, inside a feedback loop."""
        x = to_full_precision(x.movedim(2, -1))
        self.state = run_step(
            x, self.state or NeuronState.from_initial_values(x, self.parameters), self.parameters, self.config
        )
        return (self.state.v if self.op.emit == "membrane" else self.state.s).movedim(-1, 2)


def get_translation(op: Any, template: Tensor) -> Translation:
    """Return the translation of the neuron `op`, as tensors like `template`."""
    translations = _translations.setdefault(op, {})
    if (key := (template.dtype, template.device)) not in translations:
        translations[key] = map_arrays(lambda array: to_constant(array, template), translate_neuron(op))
    return translations[key]


def translate_neuron(op: AnyNeuron) -> Translation:
    """Return the translation of `op`, with host arrays in place of its tensors."""
    if isinstance(op, ir.Neuron):
        beta, alpha, gain, fixed_point = op.beta, op.alpha, _to_operand(op.gain, 1), None
        threshold, offset, v_init = (
            _to_operand(op.threshold),
            *(_to_operand(x, 0) for x in (op.offset, op.v_init)),
        )
        adaptation_decay, coupling = op.adaptation_decay, op.coupling
    else:
        beta, gain = 1 - op.leak / 2**op.leak_shift, None
        alpha = None if op.synapse_leak is None else 1 - op.synapse_leak / 2**op.synapse_shift
        scale = ir.to_parameter(1) if op.scale is None else op.scale
        potentials = Potentials(op.threshold, op.bias, op.offset, op.v_init, scale)
        threshold, bias, offset, v_init, unit = translate_potentials(potentials, op.shift)
        input_rescale = _to_operand(2.0 ** (op.widen - op.shift)), bias
        fixed_point = FixedPointConfig(
            unit, op.bits, op.current_bits, op.max_count, op.adaptation_bits, input_rescale
        )
        adaptation_decay = 1 - op.adaptation_leak / 2**op.adaptation_shift
        coupling = op.coupling / 2**op.coupling_shift
    adaptation = adaptation_decay, coupling, op.adaptation_jump, op.adaptation_init
    parameters = NeuronParameters(
        _to_operand(beta),
        threshold,
        _to_operand(alpha),
        gain,
        offset,
        v_init,
        *(_to_operand(x, 0) for x in adaptation),
    )
    v_reset, v_min = _to_scalar_or_operand(op.v_reset), _to_scalar_or_operand(op.v_min)
    return Translation(parameters, NeuronConfig(op.fire, op.reset, v_reset, v_min, fixed_point, op.modes))


def translate_potentials(potentials: Potentials, shift: Array) -> tuple[Any, ...]:
    """Return `potentials` as operands, for a FixedNeuron with `shift`."""
    threshold, bias, offset, v_init, scale = potentials
    return (
        _to_operand(threshold),
        _to_operand(np.ldexp(bias, -shift)),
        _to_operand(offset, 0),
        _to_operand(v_init, 0),
        _to_operand(ir.to_parameter(scale)),
    )


def _to_operand(array: Array | None, neutral: float | None = None) -> Any:
    """Return `array` with channels last, or None if it is all `neutral`."""
    is_neutral = array is None or (neutral is not None and (array == neutral).all())
    return None if array is None or is_neutral else array.transpose(1, 2, 0)


def _to_scalar_or_operand(array: Array | None) -> Any:
    return float(array.item()) if array is not None and array.size == 1 else _to_operand(array)
