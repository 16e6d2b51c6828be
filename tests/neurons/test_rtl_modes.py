"""The RTL of every neuron mode equals the interpreter. The random networks draw further combinations."""

import numpy as np

from benchmarks.designs import lint_design, lower_graph, tile_graph, write_design
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.cosim import cosimulate_build
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs
from hapqc.ir.ops.neuron_modes import NeuronModes

ADAPTATION = {"adaptation_decay": [0.9, 0.7], "adaptation_jump": [0.3, 0.5], "adaptation_init": 0.1}
NEURONS = (
    ("count", "subtract", NeuronModes("nearest", 3), {}),
    (
        "ge",
        "value",
        NeuronModes(adapts="current", refractory_steps=2, holds_membrane=True),
        ADAPTATION | {"coupling": [-0.05, 0.2], "v_min": -0.5},
    ),
    (
        "gt",
        "zero_next",
        NeuronModes(delays_input=True, resets_synapse=True, levels=(-1.0, -0.25, 0.5, 0.875, 1.5)),
        {"alpha": 0.5, "offset": 0.1},
    ),
    ("gt", "subtract_next", NeuronModes(adapts="threshold"), ADAPTATION),
)


def test_rtl_matches_interpreter_under_stalls(tmp_path):
    builder = NetworkBuilder(steps=8, batch=12)
    x, outputs = builder.add_affine(builder.add_input((2, 1, 1), "int4"), 0.9, 0.3), []
    for fire, reset, modes, values in NEURONS:
        parameters = {k: ir.to_parameter(v) for k, v in {"beta": 0.75, "threshold": 1, **values}.items()}
        outputs.append(builder.add_op(ir.Neuron, x, fire=fire, reset=reset, modes=modes, **parameters))
    graph = tile_graph(lower_graph(builder.build_graph(*outputs), builder.samples))
    inputs = encode_inputs(graph, builder.samples)
    assert all(np.ptp(y) for y in Interpreter(graph, compiled=False).run(inputs).values())
    assert not lint_design(tmp_path, write_design(graph, tmp_path).top)
    result = cosimulate_build(tmp_path, graph, inputs, 0.5)
    assert result.mismatches == 0, result.first_mismatch
