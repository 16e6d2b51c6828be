"""`compile --max-loss`."""

import numpy as np
import pytest

import hapqc
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.metrics import score_dataset
from hapqc.options import Formats
from hapqc.passes import Context, format_search
from hapqc.passes.stored_formats import to_canonical, to_integers
from tests.pruning.support import centre_outputs


@pytest.fixture(scope="module")
def classifier():
    builder = NetworkBuilder(batch=1200)
    x = builder.add_conv(builder.add_input((12, 1, 1), name="x"), 24, name="first", bias=0.3)
    return centre_outputs(builder, builder.add_conv(builder.add_neuron(x, beta=0.8), 3, name="last"))


def select_and_lower(graph, data, max_loss, **formats):
    context = Context(Formats(**formats))
    check = format_search.select_formats(graph, context, data, max_loss)
    return check, to_integers(to_canonical(graph), context)


def count_weight_bits(graph):
    return sum(op.weight_bits for op in graph.ops if isinstance(op, ir.Conv))


def test_larger_loss_gives_narrower_formats_within_that_loss(classifier):
    graph, data = classifier
    selection_set, test_set = data.select_samples(slice(600)), data.select_samples(slice(600, None))
    bit_counts = []
    for max_loss in (0.08, 0.4):
        check, integer = select_and_lower(graph, selection_set, max_loss)
        assert check.passed and score_dataset(integer, test_set)["accuracy"] >= 1 - max_loss
        bit_counts.append(count_weight_bits(integer))
    assert bit_counts[1] < bit_counts[0] <= 16


def test_fixed_widths_are_kept_and_fail_the_check_if_they_lose_more(classifier):
    check, integer = select_and_lower(*classifier, 0.01, weight_bits=2)
    assert not check.passed and "raise --max-loss" in check.message
    assert count_weight_bits(integer) == 4


def test_confirmation_undoes_formats_that_only_selection_accepts(classifier):
    graph, data = classifier
    # With random labels, the selection half sees no loss in any format.
    labels, selection_indices = data.targets["label"].copy(), np.random.default_rng(0).permutation(1200)[:600]
    labels[selection_indices] = np.random.default_rng(1).integers(3, size=600)
    check, integer = select_and_lower(graph, Dataset(data.inputs, {"label": labels}), 0.12)
    assert check.passed and score_dataset(integer, data)["accuracy"] >= 0.86


def test_command_names_missing_labels_and_invalid_loss(cli):
    np.save("unlabelled.npy", np.load("data.npz")["input"])
    assert "targets for 0 of" in cli(
        "compile", "net.onnx", "--calib", "unlabelled.npy", "--max-loss", "0.01", status=2
    )
    assert "give --calib" in cli("compile", "net.onnx", "--max-loss", "0.01", status=2)
    assert "0.005 for half a point" in cli("compile", "net.onnx", "--max-loss", "5", status=2)


def test_build_of_selected_formats_compiles_again_at_another_rate(cli):
    x = np.random.default_rng(0).random((4, 128, 2, 4, 4)) < 0.3
    (y,) = hapqc.run("net.onnx", x).outputs.values()
    first = hapqc.compile("net.onnx", "first", calib={"input": x, "label": y.sum(0).argmax(1)}, max_loss=0.5)
    second = hapqc.compile("first/graph.ir", "second", target=hapqc.Target(target_cycles=5000), passes="tile")
    assert count_weight_bits(second.graph) == count_weight_bits(first.graph) < 16


def test_selection_covers_weights_membranes_activations_and_leaks():
    builder = NetworkBuilder(batch=128)
    x = builder.add_conv(builder.add_input((12, 1, 1), name="x"), 8, name="first", bias=0.3)
    x = builder.add_conv(builder.add_neuron(x, beta=0.8, name="lif"), 8, name="second")
    x = builder.add_op(ir.Activation, x, kind="relu", name="relu")
    graph, data = centre_outputs(builder, builder.add_conv(x, 3, name="last"))
    context = Context()
    assert format_search.select_formats(graph, context, data, 1.0).passed
    layers = context.formats.layers
    assert layers["first"].weight_bits == 2 and layers["relu"].activation_bits == 4
    assert (layers["lif"].membrane_bits, layers["lif"].leak) == (4, "pow2")
