from pathlib import Path

import numpy as np
import pytest

import hapqc
from hapqc.loading.samples import load_with_data


def test_eval_scores_float_and_integer_graphs(cli):
    assert cli.json("eval", "net.onnx", "--data", "data.npz")["accuracy"] == 1
    assert cli.json("eval", "out", "--data", "data.npz")["accuracy"] > 0.9


def test_run_reports_saturations(cli):
    cli("compile", "net.onnx", "--membrane-bits", 3, "--input-format", "uint4", "-o", "narrow")
    np.save("maximum.npy", np.full((4, 2, 2, 4, 4), 15))
    assert cli.json("run", "narrow", "--input", "maximum.npy")["saturations"]["hidden"] > 0


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float16, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_run_ignores_dtype_and_memory_order(cli, dtype, order):
    x = np.load("data.npz")["input"]
    expected = hapqc.run("out", x).outputs["y0"]
    assert np.array_equal(hapqc.run("out", x.astype(dtype, order=order)).outputs["y0"], expected)
    for invalid in () if dtype is bool else (256, -1, 0.5, np.nan)[: 2 if dtype is np.int64 else 4]:
        with pytest.raises(hapqc.InputError):
            hapqc.run("out", np.where(x, invalid, 0).astype(dtype, order=order))


@pytest.mark.parametrize("layout", ["T,B,C,H,W", "B,T,C,H,W", "B*T,C,H,W", "T*B,F"])
def test_run_is_independent_of_batch_size(cli, monkeypatch, layout):
    from hapqc.ir.layouts import from_axes

    Path("net.ir").write_text(cli("opt", "net.onnx").replace('layout="T,B,C,H,W"', f'layout="{layout}"'))
    x = np.load("data.npz")["input"]
    expected = hapqc.run("net.onnx", x).outputs["y0"]
    monkeypatch.setattr("hapqc.api.run._MAX_BATCH_ELEMENTS", 5 * 256)
    monkeypatch.setattr("hapqc.loading.sample_sets._CHUNK_ELEMENTS", 7 * 128)
    monkeypatch.setattr("hapqc.support.arrays.MIN_MAPPED_BYTES", 100)
    np.savez_compressed("x.npz", input=from_axes(x, layout))
    cli("run", "net.ir", "--input", "x.npz", "-o", "y.npz")
    np.testing.assert_array_equal(np.load("y.npz")["y0"], from_axes(expected, layout))
    np.testing.assert_array_equal(load_with_data("net.ir", "x.npz").to_dataset().inputs["x"], x)


def test_run_locates_or_clips_out_of_range_input(cli):
    x = np.zeros((4, 3, 2, 4, 4))
    x[1, 2, 0, 3, 1] = 7
    np.save("x.npy", x)
    failure = cli.json("run", "out", "--input", "x.npy", status=2)
    assert "7.0 at sample 2, step 1, element [0, 3, 1]" in failure["problems"][0]["message"]
    assert cli.json("run", "out", "--input", "x.npy", "--clip-input")["samples"] == 3


def test_typical_samples_have_the_mean_activity(cli):
    x = np.zeros((4, 6, 32), np.uint8)
    for index, count in enumerate([30, 0, 9, 1, 12, 11]):
        x[:, index, :count] = 1
    samples = load_with_data("net.onnx", x.reshape(4, 6, 2, 4, 4))
    assert samples.select_typical_indices(np.arange(5), 2).tolist() == [2, 4]
