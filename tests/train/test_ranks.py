"""Several processes under torchrun train as one does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.round_trip import read_onnx
from hapqc.options import Training
from hapqc.support.errors import InputError
from hapqc.train.ranks import RankGroup, current_ranks
from hapqc.train.tuning import fine_tune
from tests.train import ranks_script
from tests.train.classifiers import build_classifier, generate_stripes, save_dataset


def parse_results(text):
    return json.loads("[" + text.replace("}\n{", "},{") + "]")


def test_two_ranks_match_single_process(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(write_onnx(build_classifier()))
    data = generate_stripes(60)
    data.targets["label"][::5] = -1  # the ranks' shards then differ in their weight in the loss
    save_dataset(data, "data.npz")
    ranks_script.run_commands("one")
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    process = subprocess.run(
        [sys.executable, *launcher.split(), "--local-addr", "127.0.0.1", ranks_script.__file__, "two"],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert process.returncode == 0, process.stderr
    for one, two in zip(parse_results(capsys.readouterr().out), parse_results(process.stdout), strict=True):
        for expected, actual in zip(one.get("history", []), two.get("history", []), strict=True):
            assert actual == pytest.approx(expected, rel=1e-4)
        expected, actual = (read_onnx(Path(x["output"]).read_bytes()).by_name["second"] for x in (one, two))
        np.testing.assert_allclose(actual.weight, expected.weight, atol=1e-4)


def test_batch_smaller_than_rank_count_is_rejected():
    with (
        current_ranks.set(RankGroup(0, 4, "cpu", None)),
        pytest.raises(InputError, match="as few as 3 samples"),
    ):
        fine_tune(build_classifier(), generate_stripes(7), Training(batch_size=4))
