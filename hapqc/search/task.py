"""The inputs of a search, and the hardware cost of a candidate."""

from dataclasses import dataclass, replace
from functools import cached_property

from hapqc import ir
from hapqc.backends import build_any_design
from hapqc.backends.tiling.time_order import is_time_innermost_allowed
from hapqc.dataset import Dataset
from hapqc.options import Formats, Searching, Target, Training
from hapqc.passes.default import LOWERING
from hapqc.passes.fixed_point import FixedPoint
from hapqc.passes.legalise_blocks import LegaliseBlocks
from hapqc.passes.manager.base import Context
from hapqc.passes.stored_formats import to_integers
from hapqc.passes.tile import Tile, compute_target_cycles
from hapqc.pruning.masks import find_weight_layers
from hapqc.search.space import SearchSpace
from hapqc.targets.devices import find_device
from hapqc.train.identity import compute_identity
from hapqc.train.identity_v1 import compute_v1_identity

# A network that has lost channels or blocks needs a higher rate, and batch norm permits a higher one still.
RECOVERY_RATE, NORMALISED_RATE = 0.06, 0.1
SPIKE_PENALTY = 0.04
COSTING_SAMPLES = 32


@dataclass(frozen=True, eq=False)
class SearchTask:
    """`graph` is canonical, and stores the fixed widths. `training` describes one final fine-tune."""

    graph: ir.Graph
    data: Dataset
    validation: Dataset
    target: Target
    training: Training
    options: Searching

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace(self.graph, self.options, self.data.select_spaced_samples(COSTING_SAMPLES))

    @property
    def tuning_options(self) -> Training:
        """`training`, with the search's default spike penalty."""
        penalty = self.training.spike_penalty
        return replace(self.training, spike_penalty=SPIKE_PENALTY if penalty is None else penalty)

    def build_recovery_training(self, updates: int) -> Training:
        """Return the options for `updates` updates of float training with batch norm."""
        rate = self.training.relative_rate or NORMALISED_RATE
        return replace(self.tuning_options, epochs=None, updates=updates, relative_rate=rate, batch_norm=True)

    @cached_property
    def study_name(self) -> str:
        """The same for all workers and for a longer run, and different once trials would differ."""
        digests = self.data.compute_digest(), self.validation.compute_digest()
        identity = compute_identity(
            self.graph, *digests, self.target, self.build_trial_training(0), self.options
        )
        return f"hapqc-{identity}"

    def compute_candidate_name(self, trial: int) -> str:
        """Return the directory name of `trial`, which changes with any option that affects its training."""
        return f"{trial}-{compute_identity(self.study_name, self.training)[:11]}"

    @cached_property
    def v1_study_name(self) -> str:
        """The name that 0.1.0 gave this study."""
        options = self.options
        trials = options.population, options.max_weight_bits, options.max_membrane_bits, options.sparsity
        parts = self.data, self.validation, self.target, self.build_trial_training(0), trials
        return f"hapqc-{compute_v1_identity(self.graph, *parts)[:16]}"

    def compute_v1_candidate_name(self, trial: int) -> str:
        """Return the name that 0.1.0 gave the directory of `trial`."""
        return f"{trial}-{compute_v1_identity(self.graph, self.v1_study_name, self.training)[:8]}"

    def build_trial_training(self, number: int) -> Training:
        updates, seed = self.options.trial_updates, self.training.seed + number
        return replace(self.tuning_options, epochs=None, updates=updates, seed=seed)

    def estimate_design(self, graph: ir.Graph, pruned: ir.Graph | None = None) -> dict[str, float]:
        """Estimate the area and cycles of `graph` for the target. Raise CheckError if no design fits.

        With `pruned`, use the zeros of that graph but the firing rates of `graph`, which training restores.
        """
        target = self.target
        if target.time_order == "auto" and is_time_innermost_allowed(graph):
            target = replace(target, time_order="inner")  # evaluating the other order takes ten times as long
        context = Context(
            Formats(), target, self.data.select_spaced_samples(COSTING_SAMPLES).to_float_inputs()
        )
        for step in LOWERING:
            if isinstance(step, FixedPoint):
                graph = to_integers(graph, context)
            elif not (pruned and isinstance(step, LegaliseBlocks)):  # it permutes channels, but not the masks
                graph = step.apply(graph, context)
        if pruned:
            masks = {name: op.weight != 0 for name, op in find_weight_layers(pruned).items()}
            masked = {
                name: replace(op, weight=op.weight * masks[name])
                for name, op in find_weight_layers(graph).items()
            }
            graph = graph.with_ops((graph.by_name | masked).values())
        if context.target.architecture == "auto":  # a candidate that needs shared engines does not fit
            context.target = replace(context.target, architecture="pipeline")
        design = build_any_design(Tile().apply(graph, context), find_device(self.target.device))
        return {**design.area.to_rounded_dict(), "cycles_per_sample": round(design.cycles)}

    def compute_cost(self, estimate: dict[str, float]) -> float:
        """Return LUTs x cycles for `estimate`, with the target cycles instead if a rate was requested."""
        target_cycles = compute_target_cycles(self.target)
        return estimate["lut"] * (target_cycles or estimate["cycles_per_sample"])
