"""The passes that take a float graph to the integer graph that tiling starts from."""

from hapqc.passes.estimate_activity import EstimateActivity
from hapqc.passes.expand_conv_transpose import ExpandConvTranspose
from hapqc.passes.fixed_point import FixedPoint
from hapqc.passes.fold_batch_norm import FoldBatchNorm
from hapqc.passes.fold_flatten import FoldFlatten
from hapqc.passes.fold_quantisers import FoldQuantisers
from hapqc.passes.legalise_blocks import LegaliseBlocks
from hapqc.passes.manager.base import Pass
from hapqc.passes.shift_leaks import ShiftLeaks

# What these leave is still float, and is the graph to which stored formats refer.
CANONICAL: tuple[Pass, ...] = (
    FoldQuantisers(),
    FoldBatchNorm(),
    FoldFlatten(),
    ExpandConvTranspose(),
    ShiftLeaks(),
)
LOWERING: tuple[Pass, ...] = (*CANONICAL, FixedPoint(), LegaliseBlocks(), EstimateActivity())
