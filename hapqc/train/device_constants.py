"""Copies host arrays to the device that trains."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hapqc.ir import Array


def to_tensors(arrays: Mapping[str, Array], device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """Copy `arrays` to `device` as float32. Bytes are converted there, after the smaller transfer."""
    return {
        name: torch.from_numpy(np.array(x, np.uint8 if x.dtype == np.uint8 else np.float32))
        .to(device)
        .float()
        for name, x in arrays.items()
    }


def to_constant(array: Array, template: Tensor) -> Tensor:
    """Copy `array` to the device of `template`, in its type or float32, without waiting for that device."""
    dtype = np.float64 if template.dtype == torch.float64 else np.float32
    return torch.from_numpy(np.array(array, dtype)).to(template.device, non_blocking=True)


def map_arrays(function: Callable[[Array], object], tree: Any) -> Any:
    """Apply `function` to each array in `tree`, which nests tuples and named tuples."""
    if isinstance(tree, tuple):
        items = [map_arrays(function, item) for item in tree]
        return getattr(tree, "_make", tuple)(items)
    return function(tree) if isinstance(tree, np.ndarray) else tree
