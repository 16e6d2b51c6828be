"""Solves many small, independent nonlinear systems at once, by Levenberg-Marquardt iteration."""

from collections.abc import Callable

import numpy as np

from hapqc.ir import Array

_NOISE_FLOOR = 1e-13  # of the root mean square of a system's residuals
_MAX_ITERATIONS = 80
_MAX_STALLED_ITERATIONS = 4
_DIFFERENCE_STEP = 1e-7

# Maps parameters [variant, parameter, system] and the systems' indices to [variant, residual, system].
ResidualFunction = Callable[[Array, Array], Array]


def solve_systems(compute_residuals: ResidualFunction, start: Array, indices: Array) -> tuple[Array, Array]:
    """Iterate from `start`, of [parameter, system]. Return the solutions and their RMS residuals."""
    solutions, identity = start.copy(), np.eye(len(start))
    costs = np.nan_to_num((compute_residuals(start[None], indices)[0] ** 2).mean(0), nan=np.inf)
    damping, stalled_counts = np.full(len(indices), 1e-3), np.zeros(len(indices), int)
    variants = np.concatenate([np.zeros((1, len(start))), _DIFFERENCE_STEP * identity])[..., None]
    for _ in range(_MAX_ITERATIONS):
        is_active = (costs > _NOISE_FLOOR**2) & np.isfinite(costs)
        (active,) = np.nonzero(is_active & (stalled_counts < _MAX_STALLED_ITERATIONS))
        if not active.size:
            break
        residuals = compute_residuals(solutions[:, active] + variants, indices[active])
        jacobian = np.nan_to_num((residuals[1:] - residuals[0]) / _DIFFERENCE_STEP).transpose(2, 0, 1)
        normal, gradient = jacobian @ jacobian.swapaxes(1, 2), jacobian @ residuals[0].T[..., None]
        ridge = damping[active, None, None] * (normal + 1e-3) * identity
        trial = solutions[:, active] - np.linalg.solve(normal + ridge, gradient)[..., 0].T
        trial_costs = (compute_residuals(trial[None], indices[active])[0] ** 2).mean(0)
        is_better = trial_costs < costs[active]
        has_progress = trial_costs < 0.98 * costs[active]
        stalled_counts[active] = np.where(has_progress, 0, stalled_counts[active] + 1)
        damping[active] = np.maximum(damping[active] * np.where(is_better, 0.1, 30), 1e-13)
        solutions[:, active[is_better]], costs[active[is_better]] = (
            trial[:, is_better],
            trial_costs[is_better],
        )
    return solutions, np.sqrt(costs)
