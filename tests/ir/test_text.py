import dataclasses
import re
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.networks import NetworkBuilder, build_random_network
from hapqc import ir
from hapqc.ir.text import build_graph_files, format_graph, parse_graph, read_graph
from hapqc.passes import run_passes
from hapqc.support.errors import InputError
from tests.lowering import run_lowering


@cache
def build_graphs():
    graphs = []
    for seed in (*range(40), 101, 102, 126, 166, 270, 313):  # the last ones have the optional blocks
        graph, samples = build_random_network(seed)
        graphs += [graph, run_lowering(graph, samples)[0]]
    host = ir.HostPart(bytes(range(200)), (ir.HostArray("y", "B,X"),), batch=2)
    metadata = {"a b": [1, 2.5, None, {"c": True}], "d": "\n"}
    return [*graphs, dataclasses.replace(run_passes(graphs[1], "tile"), epilogue=host, metadata=metadata)]


def assert_deep_equal(expected, actual):
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(expected, actual, strict=True)
    elif dataclasses.is_dataclass(expected):
        assert type(expected) is type(actual)
        for field in dataclasses.fields(expected):
            assert_deep_equal(getattr(expected, field.name), getattr(actual, field.name))
    elif isinstance(expected, tuple):
        for pair in zip(expected, actual, strict=True):
            assert_deep_equal(*pair)
    else:
        assert expected == actual


def test_text_round_trips_every_op(tmp_path):
    for graph in build_graphs():
        assert_deep_equal(graph, parse_graph(format_graph(graph)))
        for name, content in build_graph_files(graph, "a.ir").items():
            (tmp_path / name).write_bytes(content)
        assert_deep_equal(graph, read_graph(tmp_path / "a.ir"))
    built_in_ops = {cls for cls in ir.Op.__subclasses__() if cls.__module__.startswith("hapqc.ir.")}
    assert {type(op) for graph in build_graphs() for op in graph.ops} == built_in_ops


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=8))
def test_text_round_trips_any_name(name):
    builder = NetworkBuilder()
    graph = builder.build_graph(builder.add_neuron(builder.add_input((1, 1, 1), name=name), name=f"{name}/n"))
    assert_deep_equal(graph, parse_graph(format_graph(graph)))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("hapqc-ir 1", "hapqc-ir 2", "version 2, not 1"),
        ("hapqc-ir 1", "", "does not start with"),
        ("Neuron", "Nueron", 'line 5: op   unknown op "Nueron"; did you mean "Neuron"?'),
        ("beta=", "decay=", "Neuron.beta"),
        ("(%x)", "(%x", "line 5, column"),
        ("(%x)", "(%z)", 'reads "z" before it is defined'),
        ("[3, 1, 1]", "[3, 99999, 99999]", "the limit is"),
        ('layout="T,B,C,H,W"', 'layout="B,C"', "does not match"),
        ('"spike"', '"spikes"', "not an input format"),
    ],
)
def test_parse_graph_reports_error_location(old, new, expected):
    builder = NetworkBuilder()
    text = format_graph(builder.build_graph(builder.add_neuron(builder.add_input((3, 1, 1), name="x"))))
    with pytest.raises(InputError, match=re.escape(expected)):
        parse_graph(text.replace(old, new))


TOKENS = [
    "",
    "0",
    "-1",
    "1e999",
    "9" * 25,
    "NaN",
    "null",
    "[]",
    "{}",
    '"a"',
    "1..0",
    "int64<>(1)",
    "float32<0>()",
]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.integers(0, 80), st.integers(0, 10**6), st.sampled_from(TOKENS) | st.text(max_size=3))
def test_parse_graph_parses_or_raises_on_malformed_text(index, position, token):
    text = format_graph(build_graphs()[index])
    matches = list(re.finditer(r"(?<==)\w+<[^)]*\)|(?<=[=\[,(%])\s?[\w.-]+|[<x]\d+", text))
    match = matches[position % len(matches)]
    try:
        ir.verify_graph(parse_graph(text[: match.start()] + token + text[match.end() :]))
    except InputError as error:
        assert error.summary
