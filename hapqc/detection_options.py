"""How a model reads a continuous recording and yields boxes. A model stores these settings as metadata."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar, Literal

from hapqc.support.errors import InputError, Problem
from hapqc.support.option_fields import POSITIVE, Range, describe_option, validate_ranges
from hapqc.support.schema import convert_value, get_field_types

Representation = Literal["counts", "binary", "time-surface"]
Head = Literal["yolox", "anchors"]

_TASK_KEYS = ("head", "anchor_size", "anchor_shapes", "anchor_variances", "min_score", "nms_iou")
_NUMBER = r"[0-9]{0,9}\.?[0-9]{1,17}"
_FRACTION = re.compile(rf"({_NUMBER})(?:\s*/\s*({_NUMBER}))?")


@dataclass(frozen=True)
class DetectionOptions:
    """A field that is None comes from the model's metadata, or else has the default in its help."""

    help_title: ClassVar[str] = "Frames and boxes of a continuous recording"

    representation: Representation | None = field(
        default=None, metadata=describe_option("What a pixel of a frame holds; counts by default.")
    )
    scale: str | None = field(
        default=None,
        metadata=describe_option("Input pixels per sensor pixel, such as 1/2; by default the crop fits."),
    )
    stride: int | None = field(
        default=None,
        metadata=describe_option("Frames between samples; by default they do not overlap.", Range(1, 10**9)),
    )
    min_score: float | None = field(
        default=None, metadata=describe_option("The lowest score of a box; 0.3 by default.", Range(0.001, 1))
    )
    nms_iou: float | None = field(
        default=None,
        metadata=describe_option(
            "The overlap above which a box is suppressed; 0.65 by default.", Range(0, 1)
        ),
    )
    head: Head | None = field(
        default=None, metadata=describe_option("How the outputs encode boxes; yolox by default.")
    )
    anchor_size: float | None = field(
        default=None,
        metadata=describe_option(
            "Input pixels at the first level, doubled per level; 32 by default.", POSITIVE
        ),
    )
    anchor_shapes: str | None = field(
        default=None,
        metadata=describe_option("ASPECT:SCALE of each anchor; by default 1/3:1,1/2:1,1:1,1:1.5,2:1,3:1."),
    )
    anchor_variances: str | None = field(
        default=None, metadata=describe_option("CENTRE:SIZE factors of the offsets; 0.1:0.2 by default.")
    )

    def __post_init__(self) -> None:
        validate_ranges(self, "detection")
        self.parse_scale(), self.parse_anchor_shapes(), self.parse_anchor_variances()

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> DetectionOptions:
        """Return the settings that `metadata` stores. Raises InputError if one is invalid."""
        problems: list[Problem] = []
        task = convert_value(metadata.get("task", {}), dict[str, Any], "task", problems) or {}
        values = {}
        for name, annotation in get_field_types(DetectionOptions).items():
            value = (task if name in _TASK_KEYS else metadata).get(name)
            is_numeric_scale = name == "scale" and type(value) in (int, float)
            values[name] = convert_value(
                str(value) if is_numeric_scale else value, annotation, name, problems
            )
        if not problems:
            try:
                return cls(**values)
            except InputError as error:
                problems = list(error.problems) or [Problem("metadata", error.summary)]
        raise InputError("the model's metadata has invalid detection settings", problems)

    def update_metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """Return `metadata` with the fields that are set."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        updated = {**metadata, **{name: value for name, value in values.items() if name not in _TASK_KEYS}}
        if task := {name: value for name, value in values.items() if name in _TASK_KEYS}:
            updated["task"] = {**metadata.get("task", {}), **task}
        return updated

    def get_min_score(self) -> float:
        return 0.3 if self.min_score is None else self.min_score

    def get_nms_iou(self) -> float:
        return 0.65 if self.nms_iou is None else self.nms_iou

    def parse_scale(self) -> Fraction | None:
        if self.scale is None:
            return None
        scale = _parse_fraction(self.scale)
        if scale is None or scale > 1:
            raise InputError(
                f'--scale is "{self.scale}"; it must be above 0 and at most 1, such as 0.5 or 1/3'
            )
        return scale.limit_denominator(1 << 16)

    def parse_anchor_shapes(self) -> list[tuple[float, float]]:
        """Return the aspect ratio (width over height) and the scale of each anchor."""
        text = "1/3:1,1/2:1,1:1,1:1.5,2:1,3:1" if self.anchor_shapes is None else self.anchor_shapes
        pairs = [_parse_pair(item) for item in text.strip().removesuffix(",").split(",")]
        if None in pairs:
            raise InputError(
                f'--anchor-shapes is "{text}"; it must list positive ASPECT:SCALE pairs, such as 1/2:1,1:1.5'
            )
        return [pair for pair in pairs if pair]

    def parse_anchor_variances(self) -> tuple[float, float]:
        text = "0.1:0.2" if self.anchor_variances is None else self.anchor_variances
        if (pair := _parse_pair(text)) is None:
            raise InputError(
                f'--anchor-variances is "{text}"; it must be positive CENTRE:SIZE, such as 0.1:0.2'
            )
        return pair


def _parse_fraction(text: str) -> Fraction | None:
    """Return the positive value of a decimal or a quotient of two, or None."""
    match = _FRACTION.fullmatch(text.strip())
    terms = [Fraction(term or 1) for term in match.groups()] if match else [Fraction(0)]
    return terms[0] / terms[1] if all(terms) else None


def _parse_pair(text: str) -> tuple[float, float] | None:
    first, _, second = map(_parse_fraction, text.partition(":"))
    return (float(first), float(second)) if first and second else None
