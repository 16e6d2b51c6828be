"""The design search: its components and its command."""

import json
import signal
import socket
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hapqc
from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.round_trip import read_onnx
from hapqc.gates import Check
from hapqc.interpreter import Interpreter
from hapqc.interpreter.ports import encode_inputs
from hapqc.options import Formats, LayerFormat, Pruning, Searching, Target, Training
from hapqc.passes.stored_formats import freeze_formats, to_canonical, to_integers, unfreeze_formats
from hapqc.pruning.masks import find_weight_layers, prune_lowest
from hapqc.search import design_search as searching
from hapqc.search.inheritance import Ancestor
from hapqc.search.selection import Trial, propose_candidate, rank_trials
from hapqc.search.space import SearchSpace
from hapqc.search.task import SearchTask
from hapqc.synth.result import SynthResult
from hapqc.train.tuning import fine_tune
from tests.cli.support import start_process, wait_for_process
from tests.train.classifiers import build_classifier, generate_stripes

SEARCH = "search", "net.onnx", "--data", "data.npz", "--target-cycles", 5000, "--population", 3
SEARCH += "--trial-updates", 3, "--updates", 4, "--max-membrane-bits", 6


def test_ranking_starts_with_min_cost_trial_within_tolerance():
    points = [(0.9, 100), (0.895, 60), (0.7, 20), (0.8, 40), (0.5, 50)]
    trials = [Trial(n, {}, *point) for n, point in enumerate(points)] + [
        Trial(5, {}, 1, 1, fault="too large")
    ]
    assert [trial.number for trial in rank_trials(trials, 0.01)] == [1, 3, 2, 4, 0]
    assert rank_trials(trials[5:], 0.01) == []


@pytest.mark.parametrize("seed", range(5))
def test_propose_candidate_converges_under_synthetic_budget(seed):
    space = SimpleNamespace(choices={f"width of {n}": list(range(1, 8)) for n in range(4)})
    options, trials = Searching(tolerance=0), []
    for number in range(options.generations * options.population):
        genes = {gene: 1 + n for gene, n in propose_candidate(space, trials, options, number, seed).items()}
        widths = list(genes.values())
        error = "too large" if sum(widths) > 14 else None
        trials.append(
            Trial(number, genes, 0 if error else np.log(widths) @ [1, 1, 2, 3], sum(widths), fault=error)
        )
    assert trials[0].cost == 28
    assert rank_trials(trials, 0)[0].score > 0.95 * np.log([2, 2, 4, 6]) @ [1, 1, 2, 3]


@pytest.mark.parametrize("seed", range(5))
def test_propose_candidate_reaches_tight_budget_within_five_generations(seed):
    space = SimpleNamespace(choices={f"width of {n}": list(range(1, 8)) for n in range(10)})
    options, trials = Searching(), []
    for number in range(5 * options.population):
        genes = {gene: 1 + n for gene, n in propose_candidate(space, trials, options, number, seed).items()}
        cost = sum(genes.values())
        trials.append(Trial(number, genes, 0, cost, fault="too large" if cost > 35 else None))
    assert rank_trials(trials, 0)


def test_space_omits_fixed_widths_and_child_keeps_ancestor_filters(trained_graph):
    graph = unfreeze_formats(
        trained_graph, Formats(membrane_bits=7, layers={"head": LayerFormat(weight_bits=6)})
    )
    space = SearchSpace(graph, Searching(max_weight_bits=4), generate_stripes(20))
    assert space.choices == {
        "width of first": [8, 16],
        "width of second": [8, 16],
        "weight bits of first": [3, 4, 5, 6, 8],
        "weight bits of second": [3, 4],
    }
    child = Ancestor(graph, space, generate_stripes(20)).build_child({**space.max_genes, "width of first": 8})
    filters = [g.by_name["first"].weight.tolist() for g in (child, graph)]
    assert len(filters[0]) == 8
    assert all(filter_weights in filters[1] for filter_weights in filters[0])


def test_wider_child_combines_parent_and_ancestor_filters(trained_graph):
    space = SearchSpace(trained_graph, Searching(), generate_stripes(20))
    ancestor = Ancestor(trained_graph, space, generate_stripes(20))
    narrow = {**space.max_genes, "width of first": 8}
    parent = fine_tune(ancestor.build_child(narrow), generate_stripes(50), Training(updates=3)).graph
    same_width, wide = (ancestor.build_child(genes, (narrow, parent)) for genes in (narrow, space.max_genes))
    for name, op in find_weight_layers(parent).items():
        assert np.allclose(same_width.by_name[name].weight, op.weight, atol=1e-6)
        assert np.allclose(same_width.by_name[name].bias, op.bias, atol=1e-6)
    old, learnt, filters = (graph.by_name["first"].weight for graph in (trained_graph, parent, wide))
    is_old = (filters == old).all(axis=(1, 2, 3))
    assert is_old.sum() == 8
    assert np.allclose(filters[~is_old], learnt, atol=1e-6)


def test_child_saturates_counts_to_fewer_bits(trained_graph):
    graph = trained_graph.with_ops([replace(trained_graph.ops[0], format="uint8"), *trained_graph.ops[1:]])
    data = generate_stripes(20)
    data.inputs["x"][:] *= np.random.default_rng(0).integers(1, 5, data.inputs["x"].shape, np.uint8)
    space = SearchSpace(graph, Searching(), data)
    assert space.choices["bits of x"] == [2, 8]
    narrow = read_onnx(
        write_onnx(Ancestor(graph, space, data).build_child({**space.max_genes, "bits of x": 2}))
    )
    integer = to_integers(freeze_formats(narrow, Formats(), data.to_float_inputs()))
    values = dict(Interpreter(integer).trace(encode_inputs(integer, data.to_float_inputs())))
    (source,) = integer.by_name["first"].inputs
    assert (integer.types["x"].range.hi, integer.types[source].range.hi) == (255, 3)
    assert (values[source] == np.minimum(data.inputs["x"], 3)).all()


def test_estimate_design_uses_zeros_of_pruned_graph():
    graph = unfreeze_formats(to_canonical(build_classifier(width=128)), Formats(weight_bits=8))
    task = SearchTask(
        graph, generate_stripes(20), generate_stripes(20), Target(target_cycles=600), Training(), Searching()
    )
    pruned = prune_lowest(
        graph,
        {name: np.abs(op.weight) for name, op in find_weight_layers(graph).items()},
        Pruning("magnitude", 0.8),
    )
    assert task.estimate_design(graph, pruned)["lut"] < 0.9 * task.estimate_design(graph)["lut"]


def test_search_tries_next_candidate_after_synthesis_failure(cli, tmp_path, monkeypatch):
    """The first synthesis result is a stub, and the second comes from Yosys."""
    stub_results = [
        SynthResult("yosys", "", 1, 1, 1, 0, 0, 0, checks=[Check("timing", False, "timing is not met")])
    ]
    monkeypatch.setattr(
        searching,
        "synthesise",
        lambda *a, **k: stub_results.pop() if stub_results else hapqc.synthesise(*a, **k),
    )
    result = cli.json(*SEARCH, "-o", "out", "--generations", 2, "--device", "lfe5u-85f")
    failed, passed = result["attempts"]
    assert (failed["failure"], passed["failure"]) == ("timing is not met", None)
    assert failed["trial"] != passed["trial"]
    assert [variant["membrane_bits"] for variant in passed["sweep"]] == [6, 4]
    assert passed["chosen"]["blocks_kept"] <= 0.58
    assert (passed["cosim"]["mismatches"], passed["synth"]["dsp"]) == (0, 0)
    assert passed["synth"]["lut"] > 100
    assert any(trial["parent"] is not None for trial in result["trials"])
    assert (tmp_path / "out/model.onnx").read_bytes() == (tmp_path / passed["chosen"]["model"]).read_bytes()
    assert (tmp_path / "out/search.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "out/search.json").read_text())["metrics"] == passed["chosen"]["metrics"]
    assert cli.json("eval", "out/build", "--data", "data.npz")["accuracy"] > 0.5


def test_search_reports_infeasible_budget(cli, tmp_path):
    text = cli(*SEARCH, "-o", "out", "--generations", 1, "--max-lut", 20, status=1)
    assert "no candidate fits the budget" in text
    assert not (tmp_path / "out/model.onnx").exists()


def read_finished_scores(database):
    query = """select number, value from trials join trial_values using (trial_id)
        where state = 'COMPLETE' and objective = 0"""
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"file:{database}?mode=rw", uri=True)) as db,
    ):
        return dict(db.execute(query))
    return {}


def test_search_resumes_with_all_finished_trials_after_kill(cli, tmp_path):
    arguments = *SEARCH, "-o", "out", "--generations", 3, "--worker"
    process = start_process(*arguments)
    while len(read_finished_scores(tmp_path / "out/study.db")) < 4 and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    wait_for_process(process, -signal.SIGKILL)
    before = read_finished_scores(tmp_path / "out/study.db")
    after = {trial["number"]: trial["score"] for trial in cli.json(*arguments)["trials"]}
    assert 4 <= len(before) < len(after) == 9
    assert before.items() <= after.items()


# Each worker marks its trials, and waits at a barrier for the other before the first.
BARRIER_PRELUDE = """
import os, pathlib, time
from hapqc.search.store import Store
create_trial = Store.create_trial
def create_marked_trial(*arguments):
    pathlib.Path(f"{os.getpid()}.ready").touch()
    deadline = time.monotonic() + 300
    while len(list(pathlib.Path().glob("*.ready"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    trial = create_trial(*arguments)
    pathlib.Path(f"{os.getpid()}-{trial.number}.trial").touch()
    return trial
Store.create_trial = create_marked_trial
"""


@pytest.mark.parametrize("storage", ["file", "postgresql"])
def test_workers_share_one_study(cli, storage, request):
    arguments, directories = (*SEARCH, "--generations", 3, "--worker"), ["out"] * 3
    if storage == "postgresql":
        arguments = (*arguments, "--storage", request.getfixturevalue("postgresql_url"))
        directories = ["a", "b", "c"]
    for worker in [
        start_process(*arguments, "-o", directory, prelude=BARRIER_PRELUDE) for directory in directories[:2]
    ]:
        wait_for_process(worker)
    owners = {int(number): pid for pid, number in (path.stem.split("-") for path in Path().glob("*.trial"))}
    trials = cli.json(*arguments, "-o", directories[2])["trials"]
    assert sorted(trial["number"] for trial in trials) == sorted(owners) == list(range(len(trials)))
    assert len(trials) in (9, 10)
    assert len(set(owners.values())) == 2
    assert bool(list(Path().glob("*/study.db"))) == (storage == "file")


def test_storage_error_names_host_without_password(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://searcher:secret@127.0.0.1:{closed.getsockname()[1]}/studies"
        text = cli(*SEARCH, "-o", "out", "--storage", url, status=2)
    assert "database cannot be used" in text
    assert "127.0.0.1" in text
    assert "secret" not in text


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://searcher:hid@den@127.0.0.1:{port}/studies",
        "postgresql://searcher:hid@de/n?x@127.0.0.1:{port}/studies",
        "postgresql://searcher:hid%40den@127.0.0.1:{port}/studies",
        "postgresql://127.0.0.1:{port}/studies?password=hid@den",
        "postgresql://127.0.0.1:{port}/studies?password=hidden",
        "postgresql://searcher:hidden/studies",
    ],
)
def test_storage_error_omits_every_part_of_password(cli, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = url.format(port=closed.getsockname()[1])
        Path("unquoted.toml").write_text(f"storage = {url}\n")
        for arguments in (["--storage", url], [url], [f"--storge={url}"], ["--config", "unquoted.toml"]):
            error = cli(*SEARCH, "-o", "out", *arguments, status=2)
            assert "hid" not in error and "den" not in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "."), "left alone"),
        (("--storage", "study.db"), "postgresql://USER"),
        (("--tool", "nextpnr"), "cannot build xczu7ev"),
        (("--population", 1), "--population"),
        (("--from-scratch",), "starts from a trained model"),
    ],
)
def test_search_rejects_invalid_options_before_writing(cli, tmp_path, arguments, message):
    assert message in cli(*SEARCH, "-o", "out", *arguments, status=2)
    assert not (tmp_path / "out").exists()
