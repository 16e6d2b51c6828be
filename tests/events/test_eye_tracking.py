import h5py
import numpy as np
import pytest

from hapqc.events import RecordingOptions, load_recordings
from hapqc.events.eye_tracking import read_points
from hapqc.support.errors import InputError
from tests.events.support import to_events

LABELS = "(475, 218, 0)\n(16, 8, 1)\n(700, 8, 0)\n"


def write_recording(directory, labels=LABELS):
    directory.mkdir()
    with h5py.File(directory / f"{directory.name}.h5", "w") as file:
        file["events"] = to_events(
            [(5, 472, 216, 1), (10_004, 479, 223, 1), (10_005, 8, 0, 0), (30_005, 0, 0, 0)]
        )
    if labels is not None:
        (directory / "label.txt").write_text(labels)


def test_load_recordings_reads_3et_directory(tmp_path):
    write_recording(tmp_path / "1_2")
    data = load_recordings(tmp_path, 2, (60, 80), 10_000, notes=(notes := []))
    np.testing.assert_array_equal(data["points"], [[59.375, 27.25, 0], [2, 1, 1], [np.nan, np.nan, 0]])
    assert data["input"][:, :, 1, 27, 59].T.tolist() == [[0, 2], [2, 0], [0, 0]]
    assert data["input"][:, :, 0, 0, 1].T.tolist() == [[0, 0], [0, 1], [1, 0]]
    assert data["input"].sum() == 6 and "1 of 3 labels are outside" in notes[-1]


def test_crop_moves_points(tmp_path):
    write_recording(tmp_path / "1_2")
    data = load_recordings(tmp_path / "1_2", 1, (60, 80), recording=RecordingOptions(crop="400,200,160,120"))
    np.testing.assert_array_equal(data["points"][:2, :2], [[37.5, 9], [np.nan, np.nan]])


@pytest.mark.parametrize(
    "text",
    [
        "475.0, 218.0, 0\n16.5, 8.0, 1",
        "\ufeff(475,218,0)\r\n\r\n(16.5,8,1)\r\n",
        "Subject 1\nclosed;x;y\n0;475;218\nTRUE;16,5;8\n",
        "\uff08475, 218, 0\uff09\n(16.5, 8, 1)\n",
        "[475 218 0]\n[16.5 8 1]\n",
    ],
)
def test_read_points_accepts_other_spellings(tmp_path, text):
    (tmp_path / "label.txt").write_bytes(text.encode())
    assert read_points(tmp_path / "label.txt").tolist() == [[475, 218, 0], [16.5, 8, 1]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "with label.txt beside it"),
        ("", "holds no labels"),
        ("(1, 2)\n", "line 1 has 2 values"),
        ("(1, 2, 0)\n(1, 2, 3)\n", "line 2 has x=1, y=2 and closed=3"),
        ("(1, 2, 0)\n(1, b, 0)\n", "line 2, column 2"),
        ("(1, b, 0)\n(1, 2, 0)\n", "line 1, column 2"),
        (LABELS * 10, "30 labels, but 1_3.h5 lasts 0.03 s"),
    ],
)
def test_load_recordings_rejects_invalid_labels(tmp_path, labels, message):
    write_recording(tmp_path / "1_2")
    write_recording(tmp_path / "1_3", labels)
    with pytest.raises(InputError, match=message):
        load_recordings(tmp_path, 1)
