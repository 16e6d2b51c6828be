"""Versioned identities of training runs and search studies.

An identity hashes only stable names: IR text, and the option keys below. A value at its default is omitted,
so a new field changes no identity. Increment VERSION, and add a migration, if the encoding must change.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hapqc.ir import Graph
from hapqc.ir.text import format_graph
from hapqc.options import LayerTiling, Searching, Target, Training

VERSION = 2
_PREFIX = f"v{VERSION}-"

# Stored key -> attribute. When an attribute is renamed, its key stays.
ATTRIBUTES_BY_KEY: dict[type, dict[str, str]] = {
    Training: {
        "epochs": "epochs",
        "updates": "updates",
        "batch-size": "batch_size",
        "learning-rate": "learning_rate",
        "relative-rate": "relative_rate",
        "clip": "clip",
        "spike-penalty": "spike_penalty",
        "seed": "seed",
        "batch-norm": "batch_norm",
        "from-scratch": "from_scratch",
        "train-neurons": "train_neurons",
        "distillation": "distillation",
        "silence-penalty": "silence_penalty",
        "flip": "flip",
        "shift": "shift",
        "zoom": "zoom",
    },
    Target: {
        "device": "device",
        "target-cycles": "target_cycles",
        "fps": "fps",
        "clock": "clock",
        "max-lut": "max_lut",
        "max-bram": "max_bram",
        "max-dsp": "max_dsp",
        "weights": "weights",
        "time-order": "time_order",
        "layers": "layers",
        "portable": "portable",
        "architecture": "architecture",
        "hardware": "hardware",
        "block-size": "block_size",
    },
    LayerTiling: {"engine": "engine", "lanes": "lanes", "banks": "banks", "word": "word", "units": "units"},
    Searching: {
        "population": "population",
        "max-weight-bits": "max_weight_bits",
        "max-membrane-bits": "max_membrane_bits",
        "sparsity": "sparsity",
    },
}


def compute_identity(*parts: object) -> str:
    """Hash `parts`: graphs, option dataclasses and JSON values."""
    text = json.dumps([_encode_value(part) for part in parts], sort_keys=True)
    return _PREFIX + hashlib.sha256(text.encode()).hexdigest()[:32]


def _encode_value(value: Any) -> Any:
    if isinstance(value, Graph):
        return _hash_graph(value)
    if isinstance(value, Mapping):
        return {key: _encode_value(item) for key, item in value.items()}
    if attributes := ATTRIBUTES_BY_KEY.get(type(value)):
        defaults = type(value)()
        return {
            key: _encode_value(getattr(value, name))
            for key, name in attributes.items()
            if getattr(value, name) != getattr(defaults, name)
        }
    if isinstance(value, Path):
        return value.as_posix()
    # The API accepts 200 and numpy.int64(200) where the command line gives 200.0.
    return value if value is None or isinstance(value, str) else float(value)


def _hash_graph(graph: Graph) -> str:
    """Hash the IR text of `graph` without its name, its serialised host parts and its comments."""
    text = format_graph(replace(graph, name="", prologue=None, epilogue=None))
    lines = [line.rpartition("  # ")[0] if line.startswith("%") else line for line in text.split("\n")]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()
