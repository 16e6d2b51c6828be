"""The base class of ops, and checks for their attributes."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from hapqc.ir.types import Array, Shape, TensorType
from hapqc.support.errors import InputError

Pads = tuple[int, int, int, int]  # top, left, bottom, right


class InvalidOpError(ValueError):
    """An op's attributes do not match its inputs. The verifier adds the op's name."""


def require_condition(condition: object, message: str) -> None:
    if not condition:
        raise InvalidOpError(message)


def require_broadcast(shape: Shape, is_integer: bool, **parameters: Array | None) -> None:
    """Raise InvalidOpError unless each of `parameters` has three axes that broadcast to `shape`."""
    for name, array in parameters.items():
        if array is None:
            continue
        if array.ndim != 3 or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
            raise InvalidOpError(f"{name} of shape {array.shape} does not broadcast against {shape}")
        require_numbers(name, array, is_integer)


def require_numbers(name: str, array: Array, is_integer: bool) -> None:
    if array.dtype.kind not in ("iu" if is_integer else "f"):
        raise InvalidOpError(
            f"{name} must hold {'integer' if is_integer else 'floating'} numbers, got {array.dtype}"
        )
    if not (is_integer or np.isfinite(array).all()):
        raise InvalidOpError(f"{name} holds NaN or infinity; export a checkpoint with finite values")


def to_parameter(value: Array | float, dtype: type = np.float32) -> Array:
    """Convert `value`, a scalar, per-channel vector or (C, H, W) array, to a per-element parameter."""
    array: Array = np.asarray(value, dtype)
    return array.reshape(array.shape + (1,) * (3 - array.ndim))


@dataclass(frozen=True, eq=False)
class Op:
    """One value and how it is computed. `name` is the source's name for it, and may be any text."""

    name: str
    inputs: tuple[str, ...]

    arity: ClassVar[int | None] = 1  # None: one or more
    domain: ClassVar[Literal["float", "integer", "any"]] = "any"

    # Traits. Passes use them instead of lists of op classes, and False is always safe.
    # Result channel c reads only channel c of each input. Per-channel fields have three axes, or are `scale`.
    is_channelwise: ClassVar[bool] = False
    # f(k * x) = k * f(x) for a positive k per channel, so the op computes on integers without rounding.
    preserves_scale: ClassVar[bool] = False
    # Each result element is zero or a copy of one input element.
    is_data_movement: ClassVar[bool] = False

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        """Return the result type for the types `inputs` and `steps` time steps, or raise InvalidOpError."""
        raise NotImplementedError

    def map_channels(self, values: list[Array], inputs: list[TensorType]) -> list[Array]:
        """Map `values`, which hold one entry per channel of each of `inputs`, to the result's channels.

        Entry c of each returned array belongs to an input channel that result channel c is tied to. An op
        that is not channelwise overrides this method; otherwise it raises InputError.
        """
        if not self.is_channelwise:
            hint = "set is_channelwise or implement map_channels"
            raise InputError(f'{type(self).__name__} "{self.name}" declares no channel mapping; {hint}')
        return values
