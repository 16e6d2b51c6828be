"""Runs a model over a whole recording, a batch at a time, and yields each sample's detections."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hapqc.detection_options import DetectionOptions
from hapqc.events.binning import get_frame_size
from hapqc.events.framing import Framing
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Recording
from hapqc.events.sample_stream import Sample, SampleStream
from hapqc.interpreter.executor import count_max_elements
from hapqc.interpreter.host import has_computing_prologue
from hapqc.interpreter.ports import encode_inputs, to_internal, to_outputs
from hapqc.interpreter.saturation import MonitoredInterpreter
from hapqc.ir import Array, Graph
from hapqc.loading.recordings import describe_frame_input
from hapqc.loading.samples import enable_input_clipping
from hapqc.metrics import tasks
from hapqc.metrics.anchor_head import is_anchor_map
from hapqc.metrics.box_records import suppress_fixed_boxes
from hapqc.metrics.fixed_boxes import FixedBoxDecoder
from hapqc.support.errors import InputError

_MAX_BATCH_ELEMENTS = 1 << 20  # of the largest tensor

_log = logging.getLogger(__name__)


class Batch(NamedTuple):
    samples: tuple[Sample, ...]
    inputs: Mapping[str, Array]  # encoded, by op name
    values: Mapping[str, Array]  # the outputs, by op name


def apply_recording_options(
    graph: Graph, window_us: int | None, recording: RecordingOptions, detection: DetectionOptions
) -> Graph:
    """Return `graph` with the options that are set in place of those that its metadata stores."""
    DetectionOptions.from_metadata(graph.metadata)
    crop = recording.parse_crop()
    values = {"window_us": window_us, "crop": crop and str(crop)}
    metadata = {**graph.metadata, **{key: value for key, value in values.items() if value is not None}}
    return replace(graph, metadata=detection.update_metadata(metadata))


class RecordingDetector:
    """Runs `graph` once over the recording at `path`. `report` is that of its build, if it has one."""

    def __init__(
        self, graph: Graph, report: Mapping[str, Any], path: Path, options: RecordingOptions
    ) -> None:
        self.graph, self._is_causal = graph, "event_input" in report
        self.recording = _open_recording(graph, path, options)
        self._frame_input = describe_frame_input(graph)
        sensor = self.recording.size or get_frame_size(self.recording)
        if not min(sensor):
            raise InputError(f"{path.name} holds no events")
        frame_count, frame_shape = self._frame_input.frame_count, self._frame_input.frame_shape
        self.framing = Framing.from_metadata(graph.metadata, sensor, frame_count, frame_shape)
        self._validate_framing()
        self._options = DetectionOptions.from_metadata(graph.metadata)
        self._is_classifier = _is_classifier(graph)
        self.box_decoder = (
            FixedBoxDecoder.from_graph(graph, report["ports"]) if "box_output" in report else None
        )
        self.interpreter = MonitoredInterpreter(graph)
        self.sample_count = self._clipped_count = 0

    @property
    def notes(self) -> list[str]:
        """Complete once all batches have run."""
        clipping = (
            f"{self._clipped_count:,} values of the frames exceed the input format and saturate; to keep "
            "them, compile with a wider --input-format"
        )
        return [*self.recording.notes, *[clipping] * bool(self._clipped_count)]

    def run_batches(self, min_last_us: int | None = None) -> Iterator[Batch]:
        """Yield the results of all samples, which also cover the time `min_last_us`."""
        graph, stream = self.graph, SampleStream(self.recording, self.framing, self._is_causal, min_last_us)
        self.interpreter = MonitoredInterpreter(graph, samples=len(stream))
        is_newest_first = self._frame_input.is_newest_first(graph)
        has_batch_axis = "B" in self._frame_input.layout
        batch_size = max(_MAX_BATCH_ELEMENTS // count_max_elements(graph), 1) if has_batch_axis else 1
        # What a prologue computes from the frames has no defined saturation.
        input_graph = graph if has_computing_prologue(graph) else enable_input_clipping(graph)
        input_type = graph.types[graph.inputs[0].value]
        for samples in batched(stream, batch_size, strict=False):
            _log.info("running sample %d of %d", self.sample_count + 1, len(stream))
            frames = np.stack([sample.frames for sample in samples], axis=1)
            if input_type.is_integer and not has_computing_prologue(graph):
                max_value = (input_type.range.hi + 0.5) * input_type.scales.min()
                self._clipped_count += int(np.count_nonzero(frames > max_value))
            array = self._frame_input.arrange_frames(frames[::-1] if is_newest_first else frames)
            internal = to_internal(graph, {self._frame_input.name: array})
            inputs = encode_inputs(input_graph, internal, self.sample_count)
            self.sample_count += len(samples)
            yield Batch(samples, inputs, self.interpreter.run(inputs))

    def find_detections(self, values: Mapping[str, Array]) -> list[Array]:
        """Return each sample's rows (left, top, width, height, class, score), in sensor pixels.

        `values` are the outputs by op name. A classifier has one row per sample, which covers the crop.
        """
        if self.box_decoder:
            max_iou = self._options.get_nms_iou()
            detections = [
                suppress_fixed_boxes(rows, max_iou) for rows in self.box_decoder.decode_boxes(values)
            ]
        elif self._is_classifier:
            scores = next(
                iter(tasks.select_task_outputs(self.graph, to_outputs(self.graph, values)).values())
            )
            return [np.array([[*self.framing.crop, row.argmax(), row.max()]]) for row in scores]
        else:
            outputs = to_outputs(self.graph, values)
            self._validate_head(outputs)
            detections = tasks.detect(self.graph, outputs, self._options.get_min_score())
        return list(map(self.framing.to_sensor_pixels, detections))

    def _validate_framing(self) -> None:
        graph, framing = self.graph, self.framing
        if graph.stateful and framing.stride != framing.frame_count:
            raise InputError(
                f"with --keep-state, each frame is read once, so --stride must be {framing.frame_count}, "
                f"got {framing.stride}"
            )
        input_type = graph.types[graph.inputs[0].value]
        is_rounded = (
            input_type.is_integer and not has_computing_prologue(graph) and input_type.scales.min() >= 1
        )
        if framing.representation == "time-surface" and is_rounded:
            raise InputError(
                "a time surface holds fractions, but the design's input format is an integer one; compile "
                "with --input-format real:0:1"
            )

    def _validate_head(self, outputs: Mapping[str, Array]) -> None:
        """Raise InputError if the model states no head, and `outputs` fit both."""
        if self._options.head or tasks.get_task(self.graph).keys() & {"decoded", "logits"}:
            return
        maps, anchor_count = (
            tasks.select_task_outputs(self.graph, outputs),
            len(self._options.parse_anchor_shapes()),
        )
        if all(is_anchor_map(array, anchor_count) for array in maps.values()):
            raise InputError(
                f"maps of {next(iter(maps.values())).shape[1]} channels fit a YOLOX head and one of "
                f"{anchor_count} anchors, and the model states neither; give --head yolox or --head anchors"
            )


def _open_recording(graph: Graph, path: Path, options: RecordingOptions) -> Recording:
    """Open `path`, with the sensor size that `graph` stores unless `options` has one."""
    stored = RecordingOptions(sensor=graph.metadata.get("sensor"))
    recording = options.open_file(path)
    if options.sensor or not stored.sensor or recording.size == stored.parse_sensor():
        return recording
    if recording.size:
        raise InputError(
            f"{path.name} is from a sensor of {recording.size[1]}x{recording.size[0]}, but the design takes "
            f"{stored.sensor}; compile with that --sensor"
        )
    return replace(options, sensor=stored.sensor).open_file(path)


def _is_classifier(graph: Graph) -> bool:
    task_name = tasks.get_task(graph).get("kind")
    if task_name == "segmentation":
        raise InputError("the model's task is segmentation, which has no boxes; use `hapqc run`")
    return task_name != "detection" and tasks.count_classes(graph) is not None
