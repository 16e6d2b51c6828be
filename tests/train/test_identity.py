from dataclasses import dataclass, fields, replace

import numpy as np
import pytest

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.ir.text import parse_graph
from hapqc.options import LayerTiling, Searching, Target, Training
from hapqc.train.identity import ATTRIBUTES_BY_KEY, compute_identity

GRAPH = parse_graph("""hapqc-ir 1
graph name="tiny" steps=4
input name="x" value="x" layout="T,B,F"
%x = Input() shape=[3, 1, 1] format="spike"
%fc = Conv(%x) weight=float32<2x3x1x1>(0.5 0.25 -0.5 1 0 0.25) bias=float32<2>(0 0)
%lif = Neuron(%fc) beta=float32<1x1x1>(0.5) threshold=float32<1x1x1>(1) reset="value"
output name="y" value="lif" layout="T,B,F"
""")


def test_identity_of_stored_runs_is_unchanged():
    data = Dataset({"x": np.arange(24).reshape(4, 2, 3, 1, 1)}, {"label": np.array([0, 1])})
    target = Target(clock=100, layers={"fc": LayerTiling(lanes=2)})
    identity = compute_identity(
        GRAPH, data.compute_digest(), Training(epochs=2), target, Searching(population=3)
    )
    assert identity == "v2-d78897d14bdb941e53647baf7c554c06"


def test_identity_ignores_new_op_field_at_default():
    @dataclass(frozen=True, eq=False)
    class Neuron(ir.Neuron):
        refractory_steps: int = 0

    def extend_graph(steps):
        return replace(GRAPH, ops=(*GRAPH.ops[:2], Neuron(**vars(GRAPH.ops[2]), refractory_steps=steps)))

    assert compute_identity(extend_graph(0)) == compute_identity(GRAPH) != compute_identity(extend_graph(1))


def test_identity_covers_every_option_that_changes_a_run():
    excluded = {
        "processor",
        "precision",
        "generations",
        "trial_updates",
        "tolerance",
        "attempts",
        "storage",
        "worker",
        "data_workers",
    }
    for options, attributes in ATTRIBUTES_BY_KEY.items():
        assert {field.name for field in fields(options)} - excluded == set(attributes.values())


@pytest.mark.parametrize("seed", range(8))
def test_digest_covers_every_element_and_ignores_dtype(seed):
    rng = np.random.default_rng(seed)
    x, label = rng.integers(0, 9, (3, 200, 2, 2, 2), np.uint8), rng.integers(0, 4, 200)
    digest = Dataset({"x": x}, {"label": label}).compute_digest()
    assert Dataset({"x": x.astype(np.float32)}, {"label": label.astype(np.int8)}).compute_digest() == digest
    for array in (x, label):
        array.flat[index := rng.integers(array.size)] += 1
        assert Dataset({"x": x}, {"label": label}).compute_digest() != digest
        array.flat[index] -= 1
