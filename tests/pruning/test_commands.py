"""The pruning methods through the command line and the API."""

import json
import subprocess
import sys

import numpy as np
import pytest

import hapqc
from hapqc.cli import main
from hapqc.frontends.onnx import write_onnx
from hapqc.pruning.channels.counts import count_operations
from hapqc.pruning.masks import count_non_zero
from tests.pruning.support import build_spiking_classifier

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from hapqc.cli import main; sys.exit(main())"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    graph, data = build_spiking_classifier(batch=32)
    (tmp_path / "net.onnx").write_bytes(write_onnx(graph))
    np.save(tmp_path / "stream.npy", data.inputs["x"])
    np.savez(tmp_path / "labelled.npz", input=data.inputs["x"], label=data.targets["label"])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def build_arguments(method, data, *extra_arguments):
    return [
        "prune",
        "net.onnx",
        "--data",
        data,
        "-o",
        "out.onnx",
        "--method",
        method,
        "--sparsity",
        "0.5",
        *extra_arguments,
    ]


def run_without_torch(arguments):
    process = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments, "--json"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_activation_energy_runs_without_labels_or_torch(working_directory):
    result = run_without_torch(build_arguments("activation-energy", "stream.npy"))
    counts = count_non_zero(hapqc.load_graph("out.onnx"))
    assert 2 * counts.blocks == counts.of_blocks
    assert result["synaptic_operations"] < result["synaptic_operations_before"]


def test_channel_pruning_runs_without_torch_at_zero_epochs(working_directory):
    result = run_without_torch(
        build_arguments("channels", "labelled.npz", "--epochs", "0", "--lock", "second", "--rounds", "1")
    )
    pruned = hapqc.load_graph("out.onnx")
    assert count_operations(pruned) == result["operations"] <= result["operations_before"] / 2
    assert pruned.types["second"].channels == 32


@pytest.mark.parametrize(
    ("method", "in_plot", "in_text"),
    [
        ("activation-energy", "50% of 9,216 weights kept", "##########.........."),
        ("channels", "round 2", "operations"),
    ],
)
def test_prune_writes_plot_and_summary(working_directory, capsys, method, in_plot, in_text):
    assert main(build_arguments(method, "labelled.npz", "--epochs", "0", "--plot", "plot.svg")) == 0
    assert in_plot in (working_directory / "plot.svg").read_text()
    assert in_text in capsys.readouterr().out


def test_prune_rejects_plot_suffix_before_pruning(working_directory, capsys):
    assert main(build_arguments("magnitude", "stream.npy", "--plot", "stream.npy")) == 2
    assert ".png" in capsys.readouterr().err
    assert not (working_directory / "out.onnx").exists()


def test_activation_energy_keeps_sinabs_accuracy_at_70_percent_sparsity(test_data, tmp_path):
    def load_three_classes(name):
        data = np.load(test_data / "nmnist" / name)
        indices = np.flatnonzero(np.isin(data["label"], (3, 5, 8)))[:400]
        return {"input": data["input"][:, indices], "label": data["label"][indices]}

    model, options = test_data / "nir" / "cnn_sinabs.nir", hapqc.ModelOptions(source="sinabs")
    pruning = hapqc.Pruning("activation-energy", 0.7, "weight")
    result = hapqc.prune_model(
        model, load_three_classes("calib.npz")["input"], tmp_path / "out.onnx", pruning, options=options
    )
    assert result.weights_kept <= 0.3
    assert hapqc.evaluate(result.output, load_three_classes("test.npz")).metrics["accuracy"] >= 0.95


@pytest.mark.parametrize("method", ["activation-energy", "taylor"])
def test_block_size_is_stored_and_survives_quantisation_aware_training(working_directory, method):
    options = "--block-size", "4", "--updates", "2", "--weight-bits", "6"
    assert main(build_arguments(method, "labelled.npz", *options)) == 0
    graph = hapqc.load_graph("out.onnx")
    counts = count_non_zero(graph)
    assert graph.metadata["block_size"] == 4 and graph.metadata["pruning"] == {"granularity": "block"}
    assert 0 < 2 * counts.blocks <= counts.of_blocks
    assert counts.weights <= 4 * counts.blocks
