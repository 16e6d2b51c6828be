"""The result of a co-simulation, and the comparison of recorded values with the integer interpreter."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hapqc import ir
from hapqc.interpreter import Interpreter
from hapqc.ir import Array
from hapqc.support.files import open_atomic

SLOT_USES = ("busy", "starved", "blocked", "empty_words", "bank_imbalance")
MAX_RECORDED_BYTES = 1 << 28  # per simulator run; more samples are split into several runs


@dataclass
class CosimResult:
    samples: int = 0
    mismatches: int = 0  # elements, in all ops' streams
    first_mismatch: str | None = None
    cycles_per_sample: float = 0.0  # in steady state, with the samples repeated back to back
    latency_cycles: int = 0
    outputs: dict[str, Array] = field(default_factory=dict)
    # For each engine, the fraction of its adder cycles in each of SLOT_USES.
    layers: dict[str, dict[str, float]] = field(default_factory=dict)
    bytes_per_sample: float | None = None  # to and from external memory, if the design has any


def save_trace(source: Path, destination: Path | None) -> None:
    if destination:
        with source.open("rb") as waveforms, open_atomic(destination) as file:
            shutil.copyfileobj(waveforms, file)


def add_mismatches(
    result: CosimResult,
    interpreter: Interpreter,
    inputs: Mapping[str, Array],
    read_recordings: Callable[[str, Array], list[Array]],
    layers_by_op: Mapping[str, str],
) -> None:
    """Add the differences from `interpreter` to `result`. `read_recordings` takes an op's name and values."""
    # In a feedback loop a mismatch propagates to every op, so the earliest step identifies its origin.
    has_loop = any(isinstance(op, ir.Delay) for op in interpreter.graph.ops)
    mismatches = []
    for order, (name, expected) in enumerate(interpreter.trace(inputs)):
        mismatch_count = 0
        for actual in read_recordings(name, expected):
            differs = (actual != expected).swapaxes(0, 1)
            if not mismatch_count and (mismatch_count := int(np.count_nonzero(differs))):
                sample, step, *element = (int(n) for n in np.unravel_index(np.argmax(differs), differs.shape))
                location = (step, sample, *element)
                message = (
                    f'layer "{layers_by_op.get(name, name)}", op "{name}", '
                    f"sample {result.samples + sample}, step {step}, "
                    f"channel {element[0]}, row {element[1]}, column {element[2]}: "
                    f"the RTL gives {actual[location]}, the interpreter {expected[location]}"
                )
                order_step = step if len(expected) > 1 else interpreter.graph.steps
                mismatches.append(((sample, order_step, order) if has_loop else (order,), message))
        result.mismatches += mismatch_count
    if mismatches and result.first_mismatch is None:
        result.first_mismatch = min(mismatches)[1]
