"""The host's side of a design with --event-input or --box-output: what to send, expect and write."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hapqc.artifacts.reader import Build
from hapqc.backends.sensor.event_input import create_framing
from hapqc.detection_options import DetectionOptions
from hapqc.events.options import RecordingOptions
from hapqc.events.words import EventFormat, compute_time_offset_us, find_last_tick_us, read_words
from hapqc.interpreter.executor import Interpreter
from hapqc.ir import Array
from hapqc.loading.recording_detector import Batch, RecordingDetector, apply_recording_options
from hapqc.loading.samples import load_graph
from hapqc.metrics.box_file import write_box_file
from hapqc.metrics.box_records import END_RECORD, pack_sample, unpack_samples
from hapqc.metrics.fixed_boxes import FixedBoxDecoder
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath


class SensorStreams:
    """The streams of `build`. `options` and `window_us` may not contradict its event input."""

    def __init__(
        self, build: Build, options: RecordingOptions | None = None, window_us: int | None = None
    ) -> None:
        self._report, self._options = build.report, options or RecordingOptions()
        self.graph = apply_recording_options(
            load_graph(build.directory), window_us, self._options, DetectionOptions()
        )
        event_input = build.report.get("event_input")
        self.event_format: EventFormat | None = event_input["format"] if event_input else None
        sensor, crop = self._options.parse_sensor(), self._options.parse_crop()
        values_by_key = {
            "window_us": window_us,
            "sensor": sensor and f"{sensor[1]}x{sensor[0]}",
            "crop": crop and str(crop),
        }
        for key, value in values_by_key.items():
            if event_input and value not in (None, event_input[key]):
                raise InputError(
                    f"--{key.replace('_', '-')} is {value}, but the design's event input has "
                    f"{event_input[key]}; omit it, or compile again"
                )
        self._detector: RecordingDetector | None = None  # of the latest recording

    def open_detector(self, path: StrPath) -> RecordingDetector:
        """Return the software model for the recording at `path`, to which `write_boxes` then refers."""
        self._detector = RecordingDetector(self.graph, self._report, Path(path), self._options)
        return self._detector

    def read_event_words(self, path: StrPath) -> Iterator[bytes]:
        """Return the words of the recording at `path` for s_axis, in chunks. The last word needs tlast."""
        assert self.event_format
        return (
            words.tobytes() for words in read_words(self.open_detector(path).recording, self.event_format)
        )

    def run_batches(self, detector: RecordingDetector) -> Iterator[Batch]:
        """Return the results of every sample that the hardware closes, also those after the last event."""
        return detector.run_batches(
            self.event_format and find_last_tick_us(detector.recording, self.event_format)
        )

    def compute_box_records(self, source: StrPath | Mapping[str, Array]) -> Iterator[bytes]:
        """Yield the records that the design must emit for `source`: a recording, or integers by op name."""
        if isinstance(source, Mapping):
            decoder = FixedBoxDecoder.from_graph(self.graph, self._report["ports"])
            yield from map(pack_sample, decoder.decode_boxes(Interpreter(self.graph).run(source)))
            return
        detector = self.open_detector(source)
        for batch in self.run_batches(detector):
            yield from self.pack_batch(detector, batch)
        if self.event_format:
            yield END_RECORD

    def pack_batch(self, detector: RecordingDetector, batch: Batch) -> list[bytes]:
        """Return the records of each sample of `batch`."""
        assert detector.box_decoder
        boxes = detector.box_decoder.decode_boxes(batch.values)
        if not self.event_format:
            return list(map(pack_sample, boxes))
        offset_us = compute_time_offset_us(detector.recording, self.event_format)
        return [
            pack_sample(rows, sample.end_us - offset_us, sample.has_events)
            for rows, sample in zip(boxes, batch.samples, strict=True)
        ]

    def decode_records(self, records: Iterable[bytes]) -> Iterator[tuple[int, Array]]:
        """Yield the end time of each sample in `records`, and its detections after suppression.

        They are in sensor pixels, unless the design takes frames and no recording has been opened.
        """
        detector, offset_us = self._detector, 0
        framing = detector.framing if detector else None
        if self.event_format and detector:
            offset_us = compute_time_offset_us(detector.recording, self.event_format)
        elif self.event_format:
            framing = create_framing(self.graph, self.event_format)
        max_iou = DetectionOptions.from_metadata(self.graph.metadata).get_nms_iou()
        for end_us, detections in unpack_samples(records, max_iou):
            yield end_us + offset_us, framing.to_sensor_pixels(detections) if framing else detections

    def write_boxes(self, records: Iterable[bytes], path: StrPath) -> int:
        """Write the detections in `records` to the CSV file `path`, and return their count."""
        return write_box_file(Path(path), self.decode_records(records))
