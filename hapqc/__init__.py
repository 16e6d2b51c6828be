"""A compiler from trained spiking neural networks to streaming Verilog."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# onnxruntime reads this when it is imported, which torch's exporter may do before any hapqc module.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from hapqc.api.compare import compare as compare
    from hapqc.api.compile import compile as compile
    from hapqc.api.convert import convert as convert
    from hapqc.api.cosim import cosimulate as cosimulate
    from hapqc.api.deploy import deploy as deploy
    from hapqc.api.detect import detect_boxes as detect_boxes
    from hapqc.api.doctor import doctor as doctor
    from hapqc.api.events import read_events as read_events
    from hapqc.api.opt import apply_passes as apply_passes
    from hapqc.api.opt import list_passes as list_passes
    from hapqc.api.prune import prune_model as prune_model
    from hapqc.api.run import evaluate as evaluate
    from hapqc.api.run import run as run
    from hapqc.api.train import train_model as train_model
    from hapqc.detection_options import DetectionOptions as DetectionOptions
    from hapqc.events import Binning as Binning
    from hapqc.events.options import RecordingOptions as RecordingOptions
    from hapqc.gates import Gates as Gates
    from hapqc.loading.samples import load_graph as load_graph
    from hapqc.options import Formats as Formats
    from hapqc.options import LayerFormat as LayerFormat
    from hapqc.options import LayerTiling as LayerTiling
    from hapqc.options import ModelOptions as ModelOptions
    from hapqc.options import PassOptions as PassOptions
    from hapqc.options import Pruning as Pruning
    from hapqc.options import Searching as Searching
    from hapqc.options import Target as Target
    from hapqc.options import Training as Training
    from hapqc.search.design_search import search_design as search_design
    from hapqc.support.errors import CheckError as CheckError
    from hapqc.support.errors import HapqcError as HapqcError
    from hapqc.support.errors import InputError as InputError
    from hapqc.support.errors import ToolError as ToolError
    from hapqc.synth import read_reports as read_reports
    from hapqc.synth import synthesise as synthesise
    from hapqc.train import LIF as LIF
    from hapqc.train import export as export

# Each name is imported on first use, so that a command imports only the modules that it runs.
_NAMES_BY_MODULE = {
    "api.compare": ("compare",),
    "api.compile": ("compile",),
    "api.convert": ("convert",),
    "api.detect": ("detect_boxes",),
    "detection_options": ("DetectionOptions",),
    "api.deploy": ("deploy",),
    "api.doctor": ("doctor",),
    "loading.samples": ("load_graph",),
    "api.prune": ("prune_model",),
    "api.events": ("read_events",),
    "api.run": ("evaluate", "run"),
    "search.design_search": ("search_design",),
    "api.cosim": ("cosimulate",),
    "api.train": ("train_model",),
    "api.opt": ("apply_passes", "list_passes"),
    "support.errors": ("CheckError", "HapqcError", "InputError", "ToolError"),
    "events": ("Binning",),
    "events.options": ("RecordingOptions",),
    "options": (
        "Formats",
        "LayerFormat",
        "LayerTiling",
        "ModelOptions",
        "PassOptions",
        "Pruning",
        "Searching",
        "Target",
        "Training",
    ),
    "gates": ("Gates",),
    "synth": ("read_reports", "synthesise"),
    "train": ("LIF", "export"),
}
_MODULES_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'hapqc' has no attribute {name!r}")
    try:
        return getattr(import_module(f"hapqc.{_MODULES_BY_NAME[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name in ("torch", "onnxscript"):
            error.msg = (
                f'hapqc.{name} needs {error.name}; run `pip install ".[train]"` in the source directory'
            )
        raise


def __dir__() -> list[str]:
    return sorted(_MODULES_BY_NAME)
