"""The optional, layer-wide behaviour of a neuron, beyond its `fire` and `reset`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Literal

from hapqc.ir.ops.base import require_condition
from hapqc.support.errors import Problem
from hapqc.support.schema import build_dataclass

MAX_LEVEL_COUNT = 1024
MAX_COUNT_LIMIT = 2**24 - 1  # float32 holds no greater count exactly
MAX_REFRACTORY_STEPS = 2**16 - 1


@dataclass(frozen=True)
class NeuronModes:
    """The defaults give the plain neuron. The variables are those of `hapqc.ir.ops.neuron`.

    rounding          of u / threshold to a count; "nearest" rounds a tie to the even count
    count_limit       clamps a count; 0 for no limit
    adapts            what `w` acts on. "current": u -= w. "threshold": threshold += w. "comparison": the
                      same, but a subtractive reset still subtracts the unadapted threshold
    delays_input      u takes the previous step's i
    resets_synapse    "zero_next" zeroes i together with u
    refractory_steps  steps after a spike in which s is 0
    holds_membrane    v keeps its value during those steps
    levels            u takes the nearest of these ascending values before it fires; the lower in a tie
    """

    rounding: Literal["floor", "nearest"] = "floor"
    count_limit: int = 0
    adapts: Literal["none", "current", "threshold", "comparison"] = "none"
    delays_input: bool = False
    resets_synapse: bool = False
    refractory_steps: int = 0
    holds_membrane: bool = False
    levels: tuple[float, ...] = ()

    @property
    def is_adaptive(self) -> bool:
        return self.adapts != "none"

    @property
    def is_general(self) -> bool:
        """Whether any mode other than those of a count is set."""
        return self != NeuronModes(self.rounding, self.count_limit)

    def to_attributes(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        return {x.name: value for x in fields(self) if (value := getattr(self, x.name)) != x.default}

    def validate_combination(self, fire: str, reset: str, has_synapse: bool) -> None:
        """Raise InvalidOpError unless the modes are in range and are defined for `fire` and `reset`."""
        for name, limit in (("count_limit", MAX_COUNT_LIMIT), ("refractory_steps", MAX_REFRACTORY_STEPS)):
            value = getattr(self, name)
            require_condition(0 <= value <= limit, f"{name} must be from 0 to {limit}, got {value}")
        require_condition(
            len(self.levels) != 1
            and len(self.levels) <= MAX_LEVEL_COUNT
            and all(a <= b for a, b in pairwise(self.levels)),
            f"levels must be 2 to {MAX_LEVEL_COUNT} ascending values, got {len(self.levels)} values",
        )
        requirements = {
            "rounding": (fire == "count", 'fire "count"'),
            "count_limit": (fire == "count", 'fire "count"'),
            "adapts": (self.adapts in ("none", "current") or fire in ("ge", "gt"), 'fire "ge" or "gt"'),
            "delays_input": (has_synapse, "a synapse, whose alpha may be 0"),
            "resets_synapse": (has_synapse and reset == "zero_next", 'a synapse and reset "zero_next"'),
            "refractory_steps": (fire != "none", "a neuron that fires"),
            "holds_membrane": (
                self.refractory_steps and reset in ("value", "subtract", "none"),
                'refractory_steps and reset "value", "subtract" or "none"',
            ),
            "levels": (fire != "count", 'a fire other than "count"'),
        }
        for name in self.to_attributes():
            is_met, requirement = requirements[name]
            require_condition(is_met, f'{name} needs {requirement}, got fire "{fire}" and reset "{reset}"')
        require_condition(
            not (self.is_general and reset == "subtract_snntorch"),
            f'reset "subtract_snntorch" does not support {", ".join(self.to_attributes())}; use "subtract"',
        )


PLAIN = NeuronModes()
MODE_NAMES = tuple(x.name for x in fields(NeuronModes))


def parse_modes(attributes: Mapping[str, Any], problems: list[Problem]) -> NeuronModes:
    """Return the modes among `attributes`, where a flag may be 0 or 1. Invalid values go to `problems`."""
    values = {
        name: bool(value) if isinstance(getattr(PLAIN, name), bool) and value in (0, 1) else value
        for name, value in attributes.items()
        if name in MODE_NAMES
    }
    problem_count = len(problems)
    modes = build_dataclass(NeuronModes, values, "attribute", problems)
    return modes if len(problems) == problem_count else PLAIN
