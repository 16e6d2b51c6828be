"""An ARSNN embedding is trained with the network after it."""

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.frontends.embedding.arsnn import Arsnn, ArsnnBuilder, Layer
from hapqc.interpreter import Interpreter
from hapqc.options import Formats, Training
from hapqc.train.tuning import fine_tune
from tests.train.classifiers import generate_stripes


def build_silent_classifier():
    rng = np.random.default_rng(0)
    branches = [(Layer(rng.normal(0, 0.03, (4, 2, 3, 3)), np.full(4, 0.01)),) for _ in range(2)]
    builder = ArsnnBuilder(Arsnn(*branches, slice_order=(0, 1, 2)), {"x"})
    frame = builder.add_embedding("x")
    head = ir.Conv(
        "y", (frame,), rng.normal(0, 0.1, (3, 2, 6, 6)).astype(np.float32), np.zeros(3, np.float32)
    )
    ops = ir.Input("x", (), (6, 6, 6), timed=False, format="uint2"), *builder.ops, head
    return ir.Graph("net", 1, ops, (ir.Port("x", "x", "B,C,H,W"),), (ir.Port("y", "y", "B,F"),)).with_ops(ops)


def test_silent_arsnn_learns_in_float_and_in_integers():
    stripes, graph = generate_stripes(160), build_silent_classifier()
    data = Dataset({"x": np.concatenate(stripes.inputs["x"], axis=1)[None]}, stripes.targets)
    assert not Interpreter(graph).run(data.to_float_inputs())["y"].any()
    tuned = fine_tune(graph, data, Training(updates=80, batch_size=16, learning_rate=0.03), data)
    assert tuned.metrics["accuracy"] > 0.9
    formats, training = Formats(weight_bits=4, activation_bits=6), Training(updates=15, relative_rate=0.2)
    before, after = (
        fine_tune(tuned.graph, data, x, formats=formats).graph for x in (Training(updates=0), training)
    )
    for op in before.ops:
        if isinstance(op, ir.Conv):
            assert (np.sign(op.weight) != np.sign(after.by_name[op.name].weight)).any(), op.name
