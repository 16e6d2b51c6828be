import pytest

from benchmarks.designs import check_random_network, generate_random_design
from hapqc import ir
from hapqc.backends import build_design
from hapqc.backends.engines.registry import list_engine_names
from hapqc.backends.ops import EMITTERS
from hapqc.targets.devices import DEVICES

SEEDS = (
    *range(21),
    27,
    28,
    32,
    80,
    101,
    102,
    126,
    166,
    270,
    313,
)  # those from 27 on cover features that the others lack


@pytest.mark.parametrize("seed", SEEDS)
def test_rtl_matches_interpreter(seed, tmp_path):
    check_random_network(seed, tmp_path)


def test_seeds_cover_every_op_engine_and_time_order():
    graphs = [generate_random_design(seed)[0] for seed in SEEDS]
    ops = [op for graph in graphs for op in graph.ops]
    assert {type(op) for op in ops} == {*EMITTERS, ir.Input, ir.Delay}
    engines = {op.tiling.engine for op in ops if isinstance(op, ir.Conv) and op.tiling}
    assert engines == set(list_engine_names())
    assert {graph.schedule.time_innermost for graph in graphs} == {True, False}
    assert any(op.name.startswith("recurrent") for op in ops)
    assert any(op.tiling.whole_window for op in ops if isinstance(op, ir.Conv) and op.tiling)
    assert any(op.tiling.skips_silence for op in ops if isinstance(op, ir.Conv) and op.tiling)
    assert any(graph.schedule.patches for graph in graphs)
    assert any(graph.schedule.outermost_ops for graph in graphs)
    assert any(graph.stateful for graph in graphs)
    designs = [build_design(graph, DEVICES["xczu7ev"]) for graph in graphs]
    modules = {instance.module for design in designs for instance in design.netlist.instances}
    assert {"hapqc_shared_ram", "hapqc_dual_port_rom", "hapqc_deep_logic_rom"} <= modules
