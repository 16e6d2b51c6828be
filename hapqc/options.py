"""The options of a compilation, shared by the command line, the config file and the Python API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, get_args

from hapqc.ir import Fire, Reset
from hapqc.ir.blocks import MAX_BLOCK_SIZE
from hapqc.ir.schedule import Weights
from hapqc.support.option_fields import (
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    Range,
    describe_option,
    validate_ranges,
)

Leak = Literal["auto", "pow2"]
Granularity = Literal["block", "filters", "weight"]
Scope = Literal["global", "layer"]
Recalibration = Literal["none", "statistics", "refit"]
Ratios = Literal["sensitivity", "uniform"]
Source = Literal["snntorch", "spikingjelly", "norse", "sinabs"]
Switch = Literal["on", "off"]

_WEIGHT_BITS = describe_option("Bit width of the weights.", Range(2, 32))
_MEMBRANE_BITS = describe_option("Bit width of the stored membrane.", Range(2, 60))
_ACTIVATION_BITS = describe_option("Bit width of activations that are not spikes.", Range(2, 16))
_LEAK = describe_option("pow2 forces every leak to a single shift.")
_BLOCK_SIZE = describe_option(
    "Output channels per pruning block; by default the model's own, or 16.", Range(1, MAX_BLOCK_SIZE)
)
_TILE_SIZE = describe_option(valid_range=Range(1, 1024))
_DEFAULT_EPOCH_COUNT = 3


@dataclass(frozen=True)
class ModelOptions:
    """Parameters that a model file may not record."""

    help_title: ClassVar[str] = "Parameters that the model file does not record"

    layout: str | None = field(
        default=None, metadata=describe_option("Axes of an ONNX input, such as T,B,C,H,W or B*T,C,H,W.")
    )
    steps: int | None = field(default=None, metadata=describe_option("Time steps per sample."))
    source: Source | None = field(
        default=None, metadata=describe_option("The library that wrote a NIR file.")
    )
    dt: float | None = field(default=None, metadata=describe_option("Seconds per step, for a NIR file."))
    reset: Reset | None = field(default=None, metadata=describe_option("The reset mode, for a NIR file."))
    fire: Fire | None = field(
        default=None,
        metadata=describe_option("How the membrane is compared with the threshold, for a NIR file."),
    )
    v_min: float | None = field(
        default=None, metadata=describe_option("The lower bound of the membrane, for a NIR file.")
    )
    keep_state: bool = field(
        default=False,
        metadata=describe_option("Samples are consecutive chunks of one stream; state carries over."),
    )
    v_reset: float | None = field(
        default=None, metadata=describe_option("The membrane after a spike, for a NIR file.")
    )
    tau_syn: float | None = field(
        default=None,
        metadata=describe_option("The synaptic time constant in steps, for a NIR file from Sinabs."),
    )
    norm_input: Switch | None = field(
        default=None,
        metadata=describe_option("Whether the input is scaled by 1 - decay, for a NIR file from Sinabs."),
    )
    export_dt: float | None = field(
        default=None, metadata=describe_option("The dt passed to Norse's to_nir, if it differs from --dt.")
    )
    neuron: list[str] | None = field(
        default=None,
        metadata=describe_option(
            "NAME:KEY=VALUE,... sets fire, reset, v_reset, v_min, tau_syn or norm_input for one NIR node."
        ),
    )
    reference: Path | None = field(
        default=None,
        metadata=describe_option(
            "A .npz with `input` and the training library's `output`, which the model must reproduce."
        ),
    )
    embedding: Literal["host", "hardware"] | None = field(
        default=None,
        metadata=describe_option(
            "Where an ARSNN embedding runs: on the host, unless there is --event-input."
        ),
    )
    point_radius: float | None = field(
        default=None,
        metadata=describe_option(
            "A point within this many input pixels is correct; by default the model's own, or 10.", POSITIVE
        ),
    )


@dataclass(frozen=True)
class LayerFormat:
    """The formats of one layer. A field that is None takes the value in `Formats`."""

    weight_bits: int | None = field(default=None, metadata=_WEIGHT_BITS)
    membrane_bits: int | None = field(default=None, metadata=_MEMBRANE_BITS)
    activation_bits: int | None = field(default=None, metadata=_ACTIVATION_BITS)
    leak: Leak | None = field(default=None, metadata=_LEAK)


@dataclass(frozen=True)
class Formats:
    """Number formats. A field that is None comes from the model file, or else the compiler selects it."""

    help_title: ClassVar[str] = "Formats"

    input_format: str | None = field(
        default=None, metadata=describe_option("spike, uintN, intN or real:LO:HI.")
    )
    clip_input: bool = field(
        default=False,
        metadata=describe_option("Round and clip inputs that the input format cannot represent."),
    )
    weight_bits: int | None = field(default=None, metadata=_WEIGHT_BITS)
    membrane_bits: int | None = field(default=None, metadata=_MEMBRANE_BITS)
    activation_bits: int | None = field(default=None, metadata=_ACTIVATION_BITS)
    leak: Leak | None = field(default=None, metadata=_LEAK)
    layers: Mapping[str, LayerFormat] = field(default_factory=dict)


@dataclass(frozen=True)
class LayerTiling:
    """Constraints on one layer's tiling; see `hapqc.ir.Tiling`. A field that is None is unconstrained."""

    engine: str | None = None
    lanes: int | None = field(default=None, metadata=_TILE_SIZE)
    banks: int | None = field(default=None, metadata=_TILE_SIZE)
    word: int | None = field(default=None, metadata=_TILE_SIZE)
    units: int | None = field(default=None, metadata=_TILE_SIZE)


@dataclass(frozen=True)
class Target:
    """The device, and the throughput target or the area budget."""

    help_title: ClassVar[str] = "Device, throughput and area"

    device: str = field(
        default="xczu7ev",
        metadata=describe_option("xczu7ev, xczu3eg, xck26, xc7z020, lfe5u-85f, or a TOML file."),
    )
    target_cycles: int | None = field(
        default=None,
        metadata=describe_option("Minimise area at up to this many cycles per sample.", POSITIVE),
    )
    fps: float | None = field(
        default=None,
        metadata=describe_option("Minimise area at this many samples per second at --clock.", POSITIVE),
    )
    clock: float | None = field(
        default=None,
        metadata=describe_option("The clock in MHz; by default 200, or 150 on an ECP5.", POSITIVE),
    )
    max_lut: int | None = field(
        default=None, metadata=describe_option("Maximise throughput within this many LUTs.", POSITIVE)
    )
    max_bram: float | None = field(
        default=None,
        metadata=describe_option("Maximise throughput within this many 36 Kbit block RAMs.", NON_NEGATIVE),
    )
    max_dsp: int = field(default=0, metadata=describe_option("Maximum number of DSP blocks.", NON_NEGATIVE))
    weights: Weights = field(default="auto", metadata=describe_option("How weights are stored."))
    time_order: Literal["auto", "inner", "outer"] = field(
        default="auto",
        metadata=describe_option(
            "Whether time is the inner loop, which needs no membrane memory, or the outer."
        ),
    )
    layers: Mapping[str, LayerTiling] = field(default_factory=dict)
    portable: bool = field(
        default=False, metadata=describe_option("Instantiate no vendor primitives; larger on AMD parts.")
    )
    architecture: Literal["auto", "pipeline", "shared"] = field(
        default="auto",
        metadata=describe_option(
            "An engine per layer, or shared engines with external memory; auto is the pipeline if it fits."
        ),
    )
    hardware: Path | None = field(
        default=None,
        metadata=describe_option(
            "An earlier build with shared engines, whose Verilog the model must run on."
        ),
    )
    block_size: int | None = field(default=None, metadata=_BLOCK_SIZE)


@dataclass(frozen=True)
class Training:
    """Training hyperparameters."""

    help_title: ClassVar[str] = "Training"

    epochs: int | None = field(
        default=None, metadata=describe_option("Passes over the data; 3 by default.", NON_NEGATIVE)
    )
    updates: int | None = field(
        default=None, metadata=describe_option("Total optimiser steps, instead of --epochs.", NON_NEGATIVE)
    )
    batch_size: int = field(default=32, metadata=describe_option("Samples per optimiser step.", Range(1)))
    learning_rate: float | None = field(
        default=None,
        metadata=describe_option("Peak learning rate of Adam, the same for every layer.", POSITIVE),
    )
    relative_rate: float | None = field(
        default=None,
        metadata=describe_option(
            "Peak learning rate as a fraction of each layer's weights: 0.02, or 0.15 from scratch.", POSITIVE
        ),
    )
    clip: float = field(default=1.0, metadata=describe_option("Maximum gradient norm.", POSITIVE))
    spike_penalty: float | None = field(
        default=None,
        metadata=describe_option(
            "Per cent of the loss to trade for 1% fewer synaptic operations: 0, or 0.04 in a search.",
            FRACTION,
        ),
    )
    seed: int = field(
        default=0, metadata=describe_option("Seed of the sample order and of new weights.", NON_NEGATIVE)
    )
    batch_norm: bool = field(
        default=False,
        metadata=describe_option("Train with batch norm after each hidden layer, and fold it in afterwards."),
    )
    from_scratch: bool = field(
        default=False, metadata=describe_option("Start from random weights, with batch norm.")
    )
    processor: Literal["auto", "cpu", "cuda"] = field(
        default="auto", metadata=describe_option("The torch device; auto selects a GPU if there is one.")
    )
    precision: Literal["mixed", "full"] = field(
        default="mixed",
        metadata=describe_option("On a GPU, mixed uses bfloat16 and TF32 where that is safe."),
    )
    train_neurons: bool = field(
        default=False, metadata=describe_option("Also train thresholds and decays, in float.")
    )
    distillation: float = field(
        default=0.0,
        metadata=describe_option("Weight of a loss towards the float model's outputs; try 1.", Range(0, 100)),
    )
    silence_penalty: float = field(
        default=0.0,
        metadata=describe_option("Weight of a loss on the spikes of an empty input; try 0.1.", Range(0, 100)),
    )
    flip: Literal["none", "horizontal", "vertical", "both"] = field(
        default="none", metadata=describe_option("Mirror a random half of the samples along these axes.")
    )
    shift: float = field(
        default=0.0,
        metadata=describe_option("Shift each sample by up to this fraction of its size.", Range(0, 0.5)),
    )
    zoom: float = field(
        default=1.0,
        metadata=describe_option("Enlarge or reduce each sample by up to this factor.", Range(1, 4)),
    )
    data_workers: int | None = field(
        default=None,
        metadata=describe_option("Processes that read recordings; up to 4 by default.", Range(0, 256)),
    )

    def __post_init__(self) -> None:
        validate_ranges(self, "training")

    def count_updates(self, sample_count: int) -> int:
        """Return the number of optimiser steps for a data set of `sample_count` samples."""
        epoch_count = _DEFAULT_EPOCH_COUNT if self.epochs is None else self.epochs
        return epoch_count * -(-sample_count // self.batch_size) if self.updates is None else self.updates


@dataclass(frozen=True)
class Pruning:
    """Pruning parameters. A field that is None takes the default of `method`."""

    help_title: ClassVar[str] = "Pruning"

    method: str = field(
        metadata=describe_option("taylor, activation-energy, channels, magnitude, random, snip or grasp.")
    )
    sparsity: float = field(
        metadata=describe_option(
            "The fraction to remove, from 0 to below 1.", Range(0, 1, excludes_maximum=True)
        )
    )
    granularity: Granularity = field(
        default="block",
        metadata=describe_option(
            "Blocks of outputs of one input, blocks of whole filters, or single weights."
        ),
    )
    scope: Scope | None = field(
        default=None,
        metadata=describe_option("Rank across the network, or remove the same fraction of each layer."),
    )
    rounds: int | None = field(
        default=None,
        metadata=describe_option("Prune in this many rounds, and fine-tune after each.", Range(1)),
    )
    recalibrate: Recalibration | None = field(
        default=None,
        metadata=describe_option(
            "After pruning, restore each channel's mean and deviation, or refit the remaining weights."
        ),
    )
    ratios: Ratios = field(
        default="sensitivity",
        metadata=describe_option(
            "For channels: a ratio per layer from its sensitivity curve, or one for all."
        ),
    )
    tolerance: float = field(
        default=0.1,
        metadata=describe_option(
            "For channels: a layer is locked where its expected loss of the metric exceeds this.",
            NON_NEGATIVE,
        ),
    )
    lock: list[str] | None = field(
        default=None, metadata=describe_option("For channels: a layer that keeps all its channels.")
    )
    plot: Path | None = field(
        default=None,
        metadata=describe_option("Plot the sensitivity curves, or the masks, to a .png, .svg or .pdf."),
    )
    block_size: int | None = field(default=None, metadata=_BLOCK_SIZE)

    def __post_init__(self) -> None:
        literals = {
            "granularity": Granularity,
            "scope": Scope,
            "recalibrate": Recalibration,
            "ratios": Ratios,
        }
        choice_errors = {
            name: f"must be one of {', '.join(get_args(literal))}, got {value!r}"
            for name, literal in literals.items()
            if (value := getattr(self, name)) not in (None, *get_args(literal))
        }
        validate_ranges(self, "pruning", choice_errors)


@dataclass(frozen=True)
class PassOptions:
    """Options for debugging passes."""

    dump_ir: Path | None = field(
        default=None, metadata=describe_option("A directory for the IR after each pass.")
    )
    check_passes: bool = field(
        default=False, metadata=describe_option("Check each pass against the interpreter.")
    )


@dataclass(frozen=True)
class Searching:
    """The size and the bounds of a search."""

    help_title: ClassVar[str] = "Search"

    generations: int = field(
        default=19, metadata=describe_option("Generations of the evolutionary search.", Range(1, 10**6))
    )
    population: int = field(
        default=6, metadata=describe_option("Candidates per generation.", Range(2, 10**6))
    )
    trial_updates: int = field(
        default=50, metadata=describe_option("Optimiser steps per candidate.", Range(0, 10**9))
    )
    max_weight_bits: int = field(
        default=8,
        metadata=describe_option(
            "Maximum weight width to try; a first layer may always have 8.", Range(2, 16)
        ),
    )
    max_membrane_bits: int = field(
        default=16,
        metadata=describe_option("Maximum membrane width to try, of 16, 8, 6 and 4 bits.", Range(4, 16)),
    )
    sparsity: float = field(
        default=0.42,
        metadata=describe_option(
            "The fraction of the selected candidate's blocks to prune.", Range(0, 0.999)
        ),
    )
    tolerance: float = field(
        default=0.01,
        metadata=describe_option(
            "Maximum loss of the metric, against the best, for a design of lower cost.", FRACTION
        ),
    )
    attempts: int = field(
        default=3,
        metadata=describe_option(
            "Maximum number of candidates to finish until one passes synthesis.", Range(1, 10**6)
        ),
    )
    storage: str | None = field(  # omitted from the repr, since it may contain a password
        default=None, repr=False, metadata=describe_option("A PostgreSQL URL of a study for several workers.")
    )
    worker: bool = field(
        default=False,
        metadata=describe_option("Only run trials; another process finishes the selected candidate."),
    )

    def __post_init__(self) -> None:
        validate_ranges(self, "search")
