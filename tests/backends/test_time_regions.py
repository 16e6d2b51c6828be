"""Designs whose feedback loops have time outermost, while their other layers have time innermost."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.designs import check_design, lower_graph, tile_graph
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.backends.tiling.time_order import TimeOrder, list_time_orders
from hapqc.ir.text import format_graph, parse_graph
from hapqc.support.errors import InputError
from hapqc.targets.devices import find_device

DEVICE = find_device("xczu7ev")


def build_recurrent_network(side, stateful=False):
    """Return a spiking stem on a large map, then a recurrent layer and a head on a small one, with inputs."""
    network = NetworkBuilder(steps=3, batch=2)
    x = network.add_input((2, side, side), name="x")
    stem = network.add_neuron(network.add_conv(x, 4, name="stem"), name="stem_neurons")
    pooled = network.add_op(ir.Pool, stem, kind="max", kernel=(1, 1), stride=(side // 4,) * 2, name="pool")
    feedback = network.add_conv(network.add_delay("state", (3, 4, 4)), 3, name="feedback")
    state = network.add_neuron(
        network.add_op(ir.Add, network.add_conv(pooled, 3, name="forward"), feedback), name="state"
    )
    graph = network.build_graph(network.add_conv(state, 2, name="head"), stateful=stateful)
    spikes = np.random.default_rng(0).random((3, 2, 2, side, side)) < 0.4
    return lower_graph(graph, weight_bits=4, membrane_bits=6), {"x": spikes.astype(np.int64)}


def test_regions_begin_at_spikes_and_may_include_the_later_layers():
    whole, with_head, loop_only = list_time_orders(build_recurrent_network(8)[0], "auto")
    assert whole == TimeOrder(False)
    assert {"forward", "feedback", "state"} <= set(loop_only.outermost_ops)
    assert not {"stem", "stem_neurons", "pool"} & set(with_head.outermost_ops)
    assert "head" in set(with_head.outermost_ops) - set(loop_only.outermost_ops)


def test_kept_state_and_the_option_outer_allow_no_region():
    assert list_time_orders(build_recurrent_network(8, stateful=True)[0], "auto") == [TimeOrder(False)]
    assert list_time_orders(build_recurrent_network(8)[0], "outer") == [TimeOrder(False)]


def test_tiler_removes_the_membrane_memory_before_a_loop(tmp_path):
    graph, inputs = build_recurrent_network(64)
    tiled = parse_graph(format_graph(tile_graph(graph, target_cycles=30_000)))
    assert tiled.schedule.is_time_innermost("stem_neurons")
    assert not tiled.schedule.is_time_innermost("state")
    design = check_design(tiled, inputs, tmp_path, seed=0)
    outer = build_design(tile_graph(graph, target_cycles=30_000, time_order="outer"), DEVICE)
    assert design.area.bram36 + 8 * design.area.uram < (outer.area.bram36 + 8 * outer.area.uram) / 2


@pytest.mark.parametrize(
    ("outermost_ops", "message"),
    [(("state",), "feedback +has feedback or a delay"), (("x",), "x +is in outermost_ops")],
)
def test_edited_region_that_cannot_be_built_is_rejected(outermost_ops, message):
    tiled = tile_graph(build_recurrent_network(8)[0])
    schedule = replace(tiled.schedule, time_innermost=True, outermost_ops=outermost_ops)
    with pytest.raises(InputError, match=message):
        build_design(replace(tiled, schedule=schedule), DEVICE)
