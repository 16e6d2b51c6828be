"""A narrow, untrained SYOLOX from torch to Verilator."""

import pytest
import torch

import hapqc
from hapqc.train import SYOLOX, make_lively


@pytest.mark.parametrize("variant", ["backbone", "neck", "head"])
def test_syolox_is_bit_exact_under_stalls(variant, tmp_path):
    network = SYOLOX(variant, width=1 / 32, depth=0.1)
    frames = torch.rand(3, 2, 32, 64, generator=torch.Generator().manual_seed(0))
    make_lively(network, frames, keep=0.58, weight_bits=4)
    hapqc.export(network, frames[:1], tmp_path / "syolox.onnx", "real:0:1")
    build = hapqc.compile(
        tmp_path / "syolox.onnx",
        tmp_path / "build",
        calib=frames.numpy(),
        formats=hapqc.Formats(weight_bits=4, membrane_bits=6),
        # Ternary adders take Verilator far longer to build, so only the all-spiking variant has them.
        target=hapqc.Target(target_cycles=12_000, portable=variant != "head"),
    )
    assert build.report["estimate"]["membrane_memory_bits"] == 0
    result = hapqc.cosimulate(build.folder, frames[:2].numpy(), stall=0.3)
    assert result.mismatches == 0, result.first_mismatch
    assert all(output.std() > 0 for output in result.outputs.values())
