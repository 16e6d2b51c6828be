"""The mapping from a sensor's pixels and microseconds to a model's samples, for software and hardware."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from hapqc.detection_options import DetectionOptions, Representation
from hapqc.events.geometry import Crop, compute_scale
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Size
from hapqc.ir import Array
from hapqc.support.errors import InputError

MAX_WINDOW_US = 1 << 32


@dataclass(frozen=True)
class Framing:
    """A sample is `frame_count` frames of `window_us`. A frame is `slice_count` slices of 2 channels."""

    sensor: Size
    crop: Crop
    scale: Fraction
    size: Size  # of the model's input
    window_us: int
    frame_count: int
    slice_count: int
    stride: int  # frames from one sample to the next
    representation: Representation

    @classmethod
    def from_metadata(
        cls, metadata: Mapping[str, Any], sensor: Size, frame_count: int, frame_shape: tuple[int, ...]
    ) -> Framing:
        """Return the framing of a model with `metadata`, for `frame_count` frames of (C, H, W)."""
        options, window_us = DetectionOptions.from_metadata(metadata), metadata.get("window_us")
        if window_us is None:
            raise InputError("the model stores no frame length; give --window-us N")
        if type(window_us) is not int or not 1 <= window_us <= MAX_WINDOW_US:
            raise InputError(f"--window-us must be an integer from 1 to {MAX_WINDOW_US}, got {window_us!r}")
        crop = RecordingOptions(crop=metadata.get("crop")).parse_crop() or Crop(0, 0, sensor[1], sensor[0])
        crop.validate_within(sensor, "the sensor")
        channel_count, height, width = frame_shape
        if (height, width) == (1, 1) and channel_count == 2 * crop.height * crop.width:  # a flattened frame
            channel_count, height, width = 2, crop.height, crop.width
        if channel_count % 2 or (channel_count > 2 and (height, width) == (1, 1)):
            raise InputError(
                f"the model takes frames of {list(frame_shape)}, which are neither pairs of OFF and ON "
                f"channels nor 2 x {crop.height} x {crop.width} values; --sensor WxH or --crop sets that size"
            )
        if channel_count > 2 and options.representation is None:
            raise InputError(
                f"the model takes {channel_count // 2} slices of OFF and ON per frame, and does not state "
                "what they hold; give --representation counts, binary or time-surface"
            )
        max_scale = compute_scale(crop.size, (height, width))
        scale = options.parse_scale() or max_scale
        if (crop.height - 1) * scale >= height or (crop.width - 1) * scale >= width:
            raise InputError(
                f"at --scale {scale}, {crop.width}x{crop.height} sensor pixels exceed the model's "
                f"{width}x{height} input; give at most {max_scale}, or a smaller --crop"
            )
        return cls(
            sensor,
            crop,
            scale,
            (height, width),
            window_us,
            frame_count,
            channel_count // 2,
            options.stride or frame_count,
            options.representation or "counts",
        )

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return 2 * self.slice_count, *self.size

    def to_sensor_pixels(self, boxes: Array) -> Array:
        """Convert rows that begin with left, top, width and height from input pixels to sensor pixels."""
        converted = boxes.astype(np.float64)
        converted[:, :4] *= float(1 / self.scale)
        converted[:, :2] += (self.crop.left, self.crop.top)
        return converted
