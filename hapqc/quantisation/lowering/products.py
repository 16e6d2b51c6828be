"""Lowers the ops that multiply two signals."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.quantisation.emitter import QuantisedValue
from hapqc.quantisation.lowering.state import Lowering, lower_op

_MAX_NARROW_BITS = 12  # an exact product of more bits is narrowed before it is multiplied again


@lower_op.register
def _lower_product(
    op: ir.Multiply | ir.OuterProductSum | ir.MatrixVectorProduct, lowering: Lowering
) -> QuantisedValue:
    values_by_name = {name: lowering.get_value(name) for name in op.inputs}
    has_spike = any(lowering.emitter.types[x.name].range.bits == 1 for x in values_by_name.values())
    factors_by_name = {}
    for name, x in values_by_name.items():
        # Products that are summed across channels need one scale.
        has_mixed_scales = (
            isinstance(op, ir.MatrixVectorProduct) and np.ptp(lowering.emitter.get_scale(x)) > 0
        )
        if has_mixed_scales or (x.is_wide and not has_spike):
            grid = lowering.select_activation_grid(name, *lowering.emitter.compute_bounds(x))
            factors_by_name[name] = lowering.narrow_value(x, grid, name)
        else:
            factors_by_name[name] = lowering.materialise_bias(name)
    lowering.emitter.emit_op(replace(op, inputs=tuple(factors_by_name[name].name for name in op.inputs)))
    is_wide = lowering.emitter.types[op.name].range.bits > _MAX_NARROW_BITS
    return QuantisedValue(op.name, is_wide=is_wide or any(x.is_wide for x in factors_by_name.values()))
