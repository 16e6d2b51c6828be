"""Units, selection, the knapsack and channel removal."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.networks import NetworkBuilder, build_random_network
from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.interpreter import Interpreter
from hapqc.ir.blocks import set_block_size
from hapqc.options import Formats, Pruning
from hapqc.passes.stored_formats import unfreeze_formats
from hapqc.pruning.knapsack import solve_knapsack
from hapqc.pruning.masks import (
    count_non_zero,
    count_non_zero_by_layer,
    find_weight_layers,
    has_single_input_groups,
    prune_lowest,
    select_top_k,
    select_units,
)
from hapqc.pruning.weight_cost import estimate_weight_costs
from hapqc.pruning.widths import ChannelGraph
from hapqc.support.errors import InputError


def build_chain():
    builder = NetworkBuilder()
    x = builder.add_neuron(builder.add_conv(builder.add_input((4, 4, 4)), 40, (3, 3), bias=0.1, name="a"))
    return builder.build_graph(
        builder.add_conv(builder.add_neuron(builder.add_conv(x, 32, name="b")), 5, name="c")
    )


def prune_by_magnitude(graph, *options):
    scores = {name: np.abs(op.weight) for name, op in find_weight_layers(graph).items()}
    return prune_lowest(graph, scores, Pruning("magnitude", *options))


@pytest.mark.parametrize("count", range(13))
def test_top_k_selects_exact_count_with_ties(count):
    scores = np.random.default_rng(count).integers(0, 3, (3, 4)).astype(float)
    kept = select_top_k(scores, count)
    assert kept.sum() == count
    assert scores[kept].min(initial=9) >= scores[~kept].max(initial=0)


def test_global_scope_never_empties_a_layer():
    kept = select_units({"weak": np.array([0.1, 0.2]), "strong": np.arange(1.0, 9)}, 0.7, "global")
    assert kept["weak"].tolist() == [False, True]
    assert kept["strong"].sum() == 2


def test_prune_lowest_meets_sparsity_at_each_granularity():
    blocks = count_non_zero(prune_by_magnitude(build_chain(), 0.5, "block"))
    assert blocks.blocks == blocks.of_blocks // 2
    for kept in count_non_zero_by_layer(prune_by_magnitude(build_chain(), 0.75, "weight", "layer")).values():
        assert kept.weights == kept.of_weights // 4
    layers = find_weight_layers(prune_by_magnitude(build_chain(), 0.4, "filters"))
    is_removed = {name: ~op.weight.any(axis=(1, 2, 3)) for name, op in layers.items()}
    assert sum(rows[::16].sum() for rows in is_removed.values()) == 2
    assert not is_removed["c"].any()
    assert not layers["a"].bias[is_removed["a"]].any()


def test_prune_lowest_counts_existing_zeros():
    half = prune_by_magnitude(build_chain(), 0.5)
    scores = {name: -np.abs(op.weight) for name, op in find_weight_layers(half).items()}
    assert count_non_zero(prune_lowest(half, scores, Pruning("any", 0.5))) == count_non_zero(half)


@pytest.mark.parametrize("seed", range(4))
def test_knapsack_is_near_optimum(seed):
    rng = np.random.default_rng(seed)
    costs = rng.random(300) ** 2
    importance = rng.random(300) + costs
    kept = solve_knapsack({"x": importance}, {"x": costs}, 0.6, "global")["x"]
    budgets = LinearConstraint([np.ones(300), costs], ub=[120, 0.4 * costs.sum()])
    best = milp(
        -importance, constraints=budgets, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 1e-3}
    )
    assert kept.sum() == 120
    assert costs[kept].sum() <= 0.4 * costs.sum()
    assert importance[kept].sum() >= -0.99 * best.fun


@pytest.mark.parametrize("seed", range(60))
def test_remove_channels_equals_zeroing_consumer_weights(seed):
    graph, samples = build_random_network(seed)
    channels = ChannelGraph(graph)
    is_kept = np.ones(channels.count, bool)
    for stage in channels.stages:
        is_kept[stage.channels] = np.random.default_rng(seed).random(len(stage.channels)) < 0.6
    for ids in channels.ids_by_value.values():
        is_kept[ids[0]] = True
    pruned = channels.remove_channels(is_kept)
    masked = graph.with_ops(
        replace(
            op,
            weight=op.weight * is_kept[channels.ids_by_value[op.inputs[0]][: op.weight.shape[1]], None, None],
        )
        if hasattr(op, "groups") and not has_single_input_groups(op)
        else op
        for op in graph.ops
    )
    assert all(pruned.types[name].channels == is_kept[n].sum() for name, n in channels.ids_by_value.items())
    expected = Interpreter(masked).run(samples)
    for name, value in Interpreter(pruned).run(samples).items():
        assert np.isclose(value, expected[name], rtol=1e-3, atol=1e-4).mean() > 0.99


def test_remove_channels_ties_outputs_to_input_with_channel_multiplier():
    builder = NetworkBuilder()
    x = builder.add_conv(
        builder.add_neuron(builder.add_conv(builder.add_input((2, 2, 2)), 4, name="first")),
        8,
        groups=4,
        name="doubled",
    )
    channels = ChannelGraph(builder.build_graph(builder.add_conv(builder.add_neuron(x), 2)))
    is_kept = np.arange(channels.count) != channels.ids_by_value["first"][0]
    op = channels.remove_channels(is_kept).by_name["doubled"]
    assert (op.groups, op.weight.shape[:2]) == (3, (6, 1))


def test_weight_costs_follow_events_for_counts_and_input_bits_for_activations():
    builder = NetworkBuilder(steps=1)
    x = builder.add_input((4, 6, 6), "uint8", False, name="x")
    hidden = builder.add_op(ir.Activation, builder.add_conv(x, 16, name="counts"), kind="relu")
    graph = builder.build_graph(builder.add_conv(hidden, 16, name="activations"))
    counts = np.zeros((1, 8, 4, 6, 6))
    counts[:, :, :2, 0] = 100
    formats = Formats(weight_bits=4, activation_bits=5)
    costs = estimate_weight_costs(unfreeze_formats(graph, formats), Dataset({"x": counts}))
    assert costs["counts"][0, :, 0, 0].tolist() == [24, 24, 0, 0]
    assert (costs["activations"] == 6 * 6 * 5 * 4).all()  # windows x input bits x weight bits


@pytest.mark.parametrize("block_size", [8, 32, 64])
def test_prune_lowest_removes_blocks_of_the_stored_size(block_size):
    graph = prune_by_magnitude(set_block_size(build_chain(), block_size), 0.5, "block", "layer")
    is_used = graph.by_name["a"].weight != 0
    blocks = np.split(is_used, range(block_size, 40, block_size))
    assert all((block == block[0]).all() for block in blocks)
    assert np.mean([block[0] for block in blocks]) == 0.5
    assert count_non_zero_by_layer(graph)["a"].of_blocks == len(blocks) * 36


@pytest.mark.parametrize("stored", [0, "16", 1.5, None])
def test_invalid_stored_block_size_is_rejected(stored):
    with pytest.raises(InputError, match="pass --block-size"):
        prune_by_magnitude(replace(build_chain(), metadata={"block_size": stored}), 0.5)
