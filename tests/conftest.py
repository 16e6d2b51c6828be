import gc
import os
import shutil
from pathlib import Path

import pytest

import hapqc
from tests.cli.support import Cli, write_model

gc.set_threshold(50_000)  # each full collection scans all objects of torch and of every collected test


@pytest.fixture(scope="session")
def test_data():
    """Return the directory of third-party models and recordings."""
    if not os.environ.get("HAPQC_TEST_DATA"):
        pytest.skip("HAPQC_TEST_DATA is not set")
    return Path(os.environ["HAPQC_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def compiled_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    hapqc.compile(write_model(directory / "net.onnx"), directory / "out", calib=directory / "data.npz")
    return directory


@pytest.fixture
def cli(compiled_project, tmp_path, monkeypatch, capsys):
    """Return the command line, in a new directory that holds net.onnx, data.npz and their build, out."""
    shutil.copytree(compiled_project, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HAPQC_DEBUG", raising=False)
    return Cli(capsys)
