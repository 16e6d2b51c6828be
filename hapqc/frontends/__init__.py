"""Reads model files into float graphs."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from hapqc.frontends.thresholds import remove_unreachable_thresholds
from hapqc.ir import Graph
from hapqc.options import ModelOptions
from hapqc.support.errors import InputError

_NIR_OPTIONS = (
    *("source", "dt", "export_dt", "reset", "fire"),
    *("v_reset", "v_min", "tau_syn", "norm_input", "neuron"),
)


def load_model(
    path: Path,
    options: ModelOptions,
    notes: list[str] | None = None,
    sample_shape: tuple[int, ...] | None = None,
) -> Graph:
    """Return the verified float graph of the NIR or ONNX file at `path`.

    Assumptions are appended to `notes`. `sample_shape`, the shape of the user's data, determines the sizes
    that the file leaves dynamic.
    """
    notes = [] if notes is None else notes
    ignored_keys = ("layout",) if _is_nir(path) else _NIR_OPTIONS
    unused = ", ".join(
        f"--{key.replace('_', '-')}" for key in ignored_keys if vars(options)[key] not in (None, [])
    )
    if unused:
        reason = "a NIR model takes [T, B, ...]" if _is_nir(path) else "an ONNX file defines its own neurons"
        notes.append(f"ignored, since {reason}: {unused}")
    if options.reference is None:
        return _read_graph(path, options, notes, sample_shape)
    return _read_validated_graph(path, options, Path(options.reference), notes, sample_shape)


def _is_nir(path: Path) -> bool:
    return path.suffix.lower() == ".nir"


def _read_graph(
    path: Path, options: ModelOptions, notes: list[str] | None, sample_shape: tuple[int, ...] | None
) -> Graph:
    if _is_nir(path):
        from hapqc.frontends.nir import load_nir

        return remove_unreachable_thresholds(load_nir(path, options, notes, sample_shape))
    from hapqc.frontends.onnx import load_onnx

    graph = remove_unreachable_thresholds(load_onnx(path, options, notes, sample_shape))
    if options.embedding == "hardware":
        from hapqc.frontends.embedding.lifter import has_embedding, lift_embedding

        if has_embedding(graph):
            graph = lift_embedding(graph)
            if notes:
                notes[:] = [note for note in notes if not note.startswith("on the host, before")]
    return graph


def _read_validated_graph(
    path: Path,
    options: ModelOptions,
    reference_path: Path,
    notes: list[str],
    sample_shape: tuple[int, ...] | None,
) -> Graph:
    from hapqc.frontends.reference import bind_reference, read_reference
    from hapqc.frontends.validation import find_matching_options, validate_reference

    arrays = read_reference(reference_path)
    reference_shape = arrays.get("input", next(iter(arrays.values()))).shape
    # If the file has no step count, that of the reference may differ from that of the data.
    reference_options = replace(options, steps=None)
    load = partial(_read_graph, path, notes=None, sample_shape=reference_shape)
    try:
        graph = reference_graph = _read_graph(path, options, notes, sample_shape or reference_shape)
    except InputError as error:
        if _is_nir(path) and (matches := find_matching_options(load, arrays, reference_options)):
            raise InputError(error.summary, [*matches, *error.problems]) from None
        raise
    try:
        bind_reference(graph, arrays)
    except InputError as error:
        try:
            reference_graph = load(reference_options)
        except InputError:
            raise error from None
    validate_reference(reference_graph, arrays, reference_options, notes, load if _is_nir(path) else None)
    return graph
