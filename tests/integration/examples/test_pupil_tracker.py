import numpy as np
import pytest

from examples.eye_tracking import prepare
from tests.events.test_eye_tracking import write_recording


def test_prepared_tracker_trains_and_reads_recordings_like_its_arrays(cli, tmp_path, monkeypatch):
    (recordings := tmp_path / "recordings").mkdir()
    for name in ("1_1", "1_2", "10_1", "3_1"):
        write_recording(recordings / name)
    prepare.main(recordings, tmp_path / "tracker")
    monkeypatch.chdir(tmp_path / "tracker")
    assert [len(np.load(f"{split}.npz")["points"]) for split in ("train", "validation")] == [6, 3]
    assert [path.name for path in (tmp_path / "tracker/test").iterdir()] == ["3_1"]
    data = "--data", "train.npz", "--validation", "validation.npz"
    trained = cli.json(
        "train", "untrained.onnx", *data, "-o", "float.onnx", "--updates", 4, "--config", "hapqc.toml"
    )
    evaluated = cli.json("eval", "float.onnx", "--data", "validation")
    assert evaluated["distance"] == pytest.approx(trained["distance"], abs=1e-3)
