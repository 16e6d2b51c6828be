"""Writes the vectors for running a build's testbench in any simulator."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from hapqc.cosim.scratch import create_scratch_directory
from hapqc.cosim.testbench import Testbench
from hapqc.interpreter import Interpreter
from hapqc.ir import Array, Graph
from hapqc.support.errors import InputError, Problem
from hapqc.support.files import write_file

_MANIFEST = ".hapqc-vectors.sha256"  # the hash of each file that hapqc wrote, one per line


def write_vectors(directory: Path, graph: Graph, inputs: Mapping[str, Array], destination: Path) -> None:
    """Write `inputs` and the interpreter's outputs to `destination`, replacing only unedited vectors."""
    if destination.exists() and not destination.is_dir():
        raise InputError(f"--vectors is {destination}, which is a file; name a directory")
    if "memory" in Testbench(directory).streams:
        raise InputError("--vectors is for a pipeline; the testbench of shared engines runs only in cosim")
    values = {**inputs, **Interpreter(graph).run(inputs)}
    with create_scratch_directory() as scratch:
        Testbench(directory).write_vectors(scratch, values, ("inputs", "outputs"))
        contents = {destination / path.name: path.read_bytes() for path in sorted(scratch.iterdir())}
    manifest = destination / _MANIFEST
    try:
        digests = set(manifest.read_text("ascii", "replace").split() if manifest.exists() else ())
        digests |= set(map(_compute_digest, contents.values()))
        conflicts = [
            path for path in contents if path.exists() and _compute_digest(path.read_bytes()) not in digests
        ]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}; change --vectors") from error
    if conflicts:
        raise InputError(
            f"--vectors would overwrite files in {destination}; move them away or name another directory",
            [Problem(path.name, "was edited, or not written by this version of hapqc") for path in conflicts],
        )
    # The manifest goes first, so that an interrupted run leaves no file that it does not list.
    write_file(manifest, "".join(f"{digest}\n" for digest in sorted(digests)))
    for path, content in contents.items():
        write_file(path, content)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
