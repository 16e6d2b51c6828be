"""The one neuron that covers every training library, in float and in integers.

    w = adaptation_decay * w + coupling * v + adaptation_jump * s      only if `modes.adapts`
    i = alpha * i + x                                                  only with a synapse; else i = x
    u = beta * v + gain * i + offset
    s = fire(u)
    v = max(reset(u, s), v_min)

`NeuronModes` defines what `w` acts on, refractory periods and the other options.
An op has one result, so a layer whose spikes and membrane are both used is two ops that differ in `emit`.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hapqc.ir.ops.base import Op, require_broadcast, require_condition, to_parameter
from hapqc.ir.ops.neuron_modes import PLAIN, NeuronModes
from hapqc.ir.types import Array, Interval, TensorType

Fire = Literal["ge", "gt", "count", "none"]
Reset = Literal["subtract_next", "subtract", "value", "none", "subtract_snntorch", "zero_next"]
Emit = Literal["spikes", "membrane"]

ADAPTATION_PARAMETERS = ("adaptation_decay", "coupling", "adaptation_jump", "adaptation_init")


def _validate_modes(op: Neuron | FixedNeuron, x: TensorType) -> None:
    require_condition(x.timed, "its input does not vary over time; put a Repeat before it")
    require_condition(
        op.fire != "none" or op.emit == "membrane", 'with fire "none" it has no spikes; use its membrane'
    )
    if op.fire == "count":
        require_condition(
            (op.threshold > 0).all(), f'fire "count" needs a positive threshold, got {op.threshold.min()}'
        )
        require_condition(op.reset != "subtract_snntorch", 'reset "subtract_snntorch" cannot fire counts')
    synapse = op.alpha if isinstance(op, Neuron) else op.synapse_leak
    op.modes.validate_combination(op.fire, op.reset, synapse is not None)
    require_condition(
        op.modes.is_adaptive
        or not (op.coupling.any() or op.adaptation_jump.any() or op.adaptation_init.any()),
        'it has adaptation parameters, but adapts is "none"; use "current", "threshold" or "comparison"',
    )


@dataclass(frozen=True, eq=False)
class Neuron(Op):
    beta: Array
    threshold: Array
    fire: Fire = "ge"
    reset: Reset = "subtract_next"
    emit: Emit = "spikes"
    alpha: Array | None = None
    gain: Array = field(default_factory=lambda: to_parameter(1))
    offset: Array = field(default_factory=lambda: to_parameter(0))
    v_init: Array = field(default_factory=lambda: to_parameter(0))
    v_reset: Array = field(default_factory=lambda: to_parameter(0))
    v_min: Array | None = None
    modes: NeuronModes = PLAIN
    adaptation_decay: Array = field(default_factory=lambda: to_parameter(0))
    coupling: Array = field(default_factory=lambda: to_parameter(0))
    adaptation_jump: Array = field(default_factory=lambda: to_parameter(0))
    adaptation_init: Array = field(default_factory=lambda: to_parameter(0))

    domain = "float"
    is_channelwise = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        require_broadcast(x.shape, False, **arrays)
        _validate_modes(self, x)
        return x


@dataclass(frozen=True, eq=False)
class FixedNeuron(Op):
    """The gain is in the scales, and all potentials are on the membrane's scale, `scale`.

    x         becomes  ((x << widen) + bias) >> shift, with the rounding half inside `bias`
    beta * v  becomes  v - ((v * leak) >> leak_shift); leak = 1 is the single shift, leak = 0 none
    alpha * i likewise, with `synapse_leak` and `synapse_shift`

    `u` is exact. The stored `i` saturates at `current_bits`, the stored `v` at `bits`, and a count at
    `max_count`. To fire counts, the threshold is one power of two for the entire layer.

    `w` has `adaptation_bits` more fraction bits than `v`, and saturates at that many more bits. It decays by
    `adaptation_leak` and `adaptation_shift`, gains (v * coupling) >> coupling_shift, and acts as
    w >> adaptation_bits. `modes.levels` are integers.

    `checked_limits` names those of the three limits that the compiler chose. A saturation there that changes
    an output is a failure. The field does not affect the result.
    """

    bits: int
    threshold: Array
    bias: Array
    shift: Array
    leak: Array
    leak_shift: int = 0
    widen: int = 0
    fire: Fire = "ge"
    reset: Reset = "subtract_next"
    emit: Emit = "spikes"
    max_count: int = 1
    synapse_leak: Array | None = None
    synapse_shift: int = 0
    current_bits: int = 0
    offset: Array = field(default_factory=lambda: to_parameter(0, np.int64))
    v_init: Array = field(default_factory=lambda: to_parameter(0, np.int64))
    v_reset: Array = field(default_factory=lambda: to_parameter(0, np.int64))
    v_min: Array | None = None
    scale: Array | None = None
    checked_limits: Literal["none", "count", "all"] = "none"
    modes: NeuronModes = PLAIN
    adaptation_bits: int = 0
    adaptation_leak: Array = field(default_factory=lambda: to_parameter(0, np.int64))
    adaptation_shift: int = 0
    coupling: Array = field(default_factory=lambda: to_parameter(0, np.int64))
    coupling_shift: int = 0
    adaptation_jump: Array = field(default_factory=lambda: to_parameter(0, np.int64))
    adaptation_init: Array = field(default_factory=lambda: to_parameter(0, np.int64))

    domain = "integer"
    is_channelwise = True

    def compute_unshifted_range(self, x: Interval) -> Interval:
        """Return the range of `(x << widen) + bias` for the input range `x`."""
        return Interval(x.lo << self.widen, x.hi << self.widen) + Interval.from_values(self.bias)

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        arrays = {
            name: array
            for name, array in vars(self).items()
            if isinstance(array, np.ndarray) and name != "scale"
        }
        require_broadcast(x.shape, True, **arrays)
        _validate_modes(self, x)
        require_condition(self.bits >= 2, f"bits must be at least 2, got {self.bits}")
        require_condition(self.widen >= 0, f"widen must be at least 0, got {self.widen}")
        require_condition(self.shift.min() >= 0, f"shift must be at least 0, got {self.shift.min()}")
        max_width = max(self.bits, self.current_bits, self.widen)
        require_condition(max_width <= 60, f"has a width of {max_width} bits; the limit is 60")
        input_bits = self.compute_unshifted_range(x.range).signed_bits
        require_condition(input_bits <= 60, f"the current needs {input_bits} bits; the limit is 60")
        membrane = Interval.from_bits(self.bits)
        for name in ("threshold", "offset", "v_init", "v_reset", "v_min"):
            is_in_range = name not in arrays or membrane.is_superset(Interval.from_values(arrays[name]))
            require_condition(is_in_range, f"{name} does not fit a membrane of {self.bits} bits")
        _validate_leak(self.leak, self.leak_shift, self.bits)
        if self.synapse_leak is not None:
            require_condition(
                self.current_bits >= 2,
                f"current_bits must be at least 2 with a synapse, got {self.current_bits}",
            )
            _validate_leak(self.synapse_leak, self.synapse_shift, self.current_bits)
        if self.modes.is_adaptive:
            self._validate_adaptation()
        require_condition(
            all(level % 1 == 0 and membrane.lo <= level <= membrane.hi for level in self.modes.levels),
            f"levels must be integers that fit a membrane of {self.bits} bits",
        )
        if self.fire == "count":
            max_threshold = int(self.threshold.max())
            require_condition(
                (self.threshold == max_threshold).all() and max_threshold.bit_count() == 1,
                f'fire "count" needs one power-of-two threshold, got {Interval.from_values(self.threshold)}',
            )
        require_condition(
            self.max_count == 1 or (self.fire == "count" and self.max_count > 1),
            f'max_count must be 1, or more with fire "count", got {self.max_count}',
        )
        if self.emit == "membrane":
            return TensorType(x.shape, True, membrane, self.scale)
        return TensorType(x.shape, True, Interval(0, self.max_count))

    @property
    def adaptation_product_bits(self) -> int:
        """The signed width of the widest term of the adaptation."""
        return max(
            self.bits + self.adaptation_bits + max(self.adaptation_shift, 1),
            self.bits + Interval.from_values(self.coupling).magnitude.bit_length(),
            Interval.from_values(self.adaptation_jump).signed_bits + self.max_count.bit_length(),
        )

    def _validate_adaptation(self) -> None:
        for name in ("adaptation_bits", "coupling_shift"):
            value = getattr(self, name)
            require_condition(0 <= value <= 60, f"{name} must be from 0 to 60, got {value}")
        width = self.bits + self.adaptation_bits
        _validate_leak(self.adaptation_leak, self.adaptation_shift, width)
        for name in ("adaptation_jump", "adaptation_init"):
            is_in_range = Interval.from_bits(width).is_superset(Interval.from_values(getattr(self, name)))
            require_condition(is_in_range, f"{name} does not fit an adaptation of {width} bits")
        product_bits = self.adaptation_product_bits
        require_condition(product_bits <= 61, f"the adaptation needs {product_bits} bits; the limit is 61")


def _validate_leak(leak: Array, shift: int, bits: int) -> None:
    require_condition(
        0 <= shift <= 60 - bits, f"a leak's shift must be from 0 to {60 - bits} at {bits} bits, got {shift}"
    )
    require_condition(
        Interval(0, 1 << shift).is_superset(Interval.from_values(leak)),
        f"a leak with shift {shift} must be from 0 to {1 << shift}, got {Interval.from_values(leak)}",
    )
