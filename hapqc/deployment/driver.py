"""The host driver of a hapqc system, on a board or in simulation.

`hapqc deploy` copies this file beside its report.json. It needs NumPy and not hapqc, and it keeps to Python
3.10, which PYNQ's images have. A serial link also needs pyserial.

    with connect("/dev/ttyUSB0") as accelerator:
        received = accelerator.run({"s_axis": s_axis.pack(integers)})
        outputs = m_axis.unpack(received["m_axis"])
"""

from __future__ import annotations

import json
import socket
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

IDENTITY, CAPABILITIES, CONTROL, FLAGS, SAMPLES, CYCLES_LOW, CYCLES_HIGH = range(0, 0x1C, 4)
LOST_EVENTS, RECORDING_PACKETS, MEMORY_BASE = range(0x1C, 0x28, 4)
DIGEST = 0x40
START, SOFT_RESET = 1, 2  # bits of CONTROL
FLAG_NAMES = ("saturation", "out_of_range", "framing", "events_lost", "late_event", "memory_error")

RING_WORD_COUNT = 1024
# Word offsets in the window of a ring buffer. A word written at RING_LAST_DATA + index has tlast.
RING_LAST_DATA = RING_WORD_COUNT
RING_ENABLE, RING_HOST_POINTER, RING_STREAM_POINTER = range(2 * RING_WORD_COUNT, 2 * RING_WORD_COUNT + 3)
MAX_BURST_WORDS = 250

_BYTES = (bytes, bytearray)
_IDENTITY_VALUE = int.from_bytes(b"HAPQ", "big")
_SAMPLE_RECORD, _END_RECORD = 1, 2  # the top two bits of a box record
_TARGET_PACKET_BYTES = 1 << 20
_POLL_SECONDS = 100e-6
_REPLY_TIMEOUT_SECONDS = 0.5
_MEMORY_STEP_SECONDS = 1e-3  # longer than any delay of the SDRAM's power-up sequence
_MAX_ATTEMPTS = 4


class DeviceError(RuntimeError):
    """The board holds another design, or does not respond as expected."""


class Status(NamedTuple):
    samples: int
    cycles: int  # from the first input word to the end of the latest sample
    flags: tuple[str, ...]
    lost_events: int


class Stream(NamedTuple):
    """One port. Each word occupies `slot_bytes`, and each sample of `words` words occupies whole beats."""

    prefix: str
    direction: str
    content: str
    words: int
    word_bytes: int
    slot_bytes: int
    beat_bytes: int

    @property
    def sample_bytes(self) -> int:
        return self.words * self.word_bytes

    @property
    def padded_sample_bytes(self) -> int:
        return -(-self.words * self.slot_bytes // self.beat_bytes) * self.beat_bytes

    @property
    def max_packet_bytes(self) -> int:
        is_repeated = self.direction == "input" and self.content != "weights"
        sample_count = max(_TARGET_PACKET_BYTES // self.padded_sample_bytes, 1) if is_repeated else 1
        return sample_count * self.padded_sample_bytes

    def split_packets(self, data: bytes) -> Iterator[bytes]:
        """Pad the samples of `data`, and yield them in packets of at most `max_packet_bytes`."""
        if len(data) % self.sample_bytes:
            raise ValueError(f"{self.prefix} takes a multiple of {self.sample_bytes} bytes, got {len(data)}")
        samples = np.frombuffer(data, np.uint8).reshape(-1, self.words, self.word_bytes)
        step = self.max_packet_bytes // self.padded_sample_bytes
        for start in range(0, len(samples), step):
            chunk = samples[start : start + step]
            padded = np.zeros(
                (len(chunk), self.padded_sample_bytes // self.slot_bytes, self.slot_bytes), np.uint8
            )
            padded[:, : self.words, : self.word_bytes] = chunk
            yield padded.tobytes()

    def remove_padding(self, data: bytes) -> bytes:
        slots = np.frombuffer(data, np.uint8).reshape(
            -1, self.padded_sample_bytes // self.slot_bytes, self.slot_bytes
        )
        return slots[:, : self.words, : self.word_bytes].tobytes()


class Bus(Protocol):
    """Access to 32-bit words at byte addresses, in bursts of at most MAX_BURST_WORDS."""

    def read_words(self, address: int, count: int) -> Sequence[int]: ...
    def write_words(self, address: int, words: Sequence[int]) -> None: ...


class Registers(Protocol):
    """A block of registers, with the method names of PYNQ's MMIO."""

    def read(self, offset: int) -> int: ...
    def write(self, offset: int, value: int) -> None: ...


class Channel(Protocol):
    """Transfers the beats of one stream without blocking."""

    def reset_channel(self) -> None: ...
    def send_bytes(
        self, packet: memoryview
    ) -> int: ...  # returns the count taken; tlast marks the packet's end
    def receive_bytes(self) -> bytes: ...


class UartBus:
    """LiteX's UARTBone protocol over `port`, which has pyserial's read and write."""

    def __init__(self, port: Any) -> None:
        self._port = port

    def read_words(self, address: int, count: int) -> Sequence[int]:
        self._port.write(struct.pack(">BBI", 2, count, address // 4))
        if len(reply := self._port.read(4 * count)) != 4 * count:
            raise DeviceError(
                f"the serial link returned {len(reply)} of {4 * count} bytes; load the bitstream"
            )
        return struct.unpack(f">{count}I", reply)

    def write_words(self, address: int, words: Sequence[int]) -> None:
        self._port.write(struct.pack(f">BBI{len(words)}I", 1, len(words), address // 4, *words))


class EtherboneBus:
    """The Etherbone protocol over `connection`, a connected UDP socket with a timeout.

    Lost datagrams are sent again. The register at `write_count_address` counts the words written, which shows
    whether a write arrived.
    """

    _HEADER = struct.pack(">HBB4x", 0x4E6F, 0x10, 0x44)  # magic, version 1, 32-bit addresses and data

    def __init__(self, connection: Any, write_count_address: int) -> None:
        self._connection, self._write_count_address = connection, write_count_address
        self._request_number = 0
        self._write_count = self.read_words(write_count_address, 1)[0]

    def read_words(self, address: int, count: int) -> Sequence[int]:
        for _ in range(_MAX_ATTEMPTS):
            self._request_number = (self._request_number + 4) % (1 << 32)  # returned as the reply's address
            self._send_record(0, count, self._request_number, range(address, address + 4 * count, 4))
            try:
                while True:
                    record = self._connection.recv(2048)[len(self._HEADER) + 4 :]
                    if len(record) == 4 + 4 * count and record[:4] == struct.pack(">I", self._request_number):
                        return struct.unpack(f">{count}I", record[4:])
            except TimeoutError:
                continue
        raise DeviceError(
            f"no reply to {_MAX_ATTEMPTS} requests; check the bitstream, the cable and the IP address"
        )

    def write_words(self, address: int, words: Sequence[int]) -> None:
        for _ in range(_MAX_ATTEMPTS):
            self._send_record(len(words), 0, address, words)
            previous, self._write_count = self._write_count, self.read_words(self._write_count_address, 1)[0]
            if (self._write_count - previous) % (1 << 32) == len(words):
                return
        raise DeviceError(f"a write to {address:#x} was lost {_MAX_ATTEMPTS} times; check the network")

    def _send_record(self, write_count: int, read_count: int, base: int, words: Sequence[int]) -> None:
        record = struct.pack(f">4BI{len(words)}I", 0, 0x0F, write_count, read_count, base, *words)
        self._connection.send(self._HEADER + record)


class BusRegisters:
    def __init__(self, bus: Bus, base: int) -> None:
        self._bus, self._base = bus, base

    def read(self, offset: int) -> int:
        return self._bus.read_words(self._base + offset, 1)[0]

    def write(self, offset: int, value: int) -> None:
        self._bus.write_words(self._base + offset, [value])


class RingChannel:
    """A ring buffer at the address `base`. Its pointers count words modulo twice its size."""

    def __init__(self, bus: Bus, base: int) -> None:
        self._bus, self._base = bus, base
        self._registers = BusRegisters(bus, base)
        self._pointer = 0

    def reset_channel(self) -> None:
        self._registers.write(4 * RING_ENABLE, 0)
        self._registers.write(4 * RING_ENABLE, 1)
        self._pointer = 0

    def send_bytes(self, packet: memoryview) -> int:
        used_count = (self._pointer - self._registers.read(4 * RING_STREAM_POINTER)) % (2 * RING_WORD_COUNT)
        words = np.frombuffer(packet[: 4 * (RING_WORD_COUNT - used_count)], "<u4").tolist()
        has_last = 4 * len(words) == len(packet)
        for start, address, count in self._split_bursts(len(words) - has_last):
            self._bus.write_words(address, words[start : start + count])
        if has_last:
            index = (self._pointer + len(words) - 1) % RING_WORD_COUNT
            self._registers.write(4 * (RING_LAST_DATA + index), words[-1])
        self._advance_pointer(len(words))
        return 4 * len(words)

    def receive_bytes(self) -> bytes:
        word_count = (self._registers.read(4 * RING_STREAM_POINTER) - self._pointer) % (2 * RING_WORD_COUNT)
        words: list[int] = []
        for _, address, count in self._split_bursts(word_count):
            words += self._bus.read_words(address, count)
        self._advance_pointer(word_count)
        return np.array(words, "<u4").tobytes()

    def _split_bursts(self, word_count: int) -> Iterator[tuple[int, int, int]]:
        """Yield the offset, address and length of each burst over the next `word_count` words."""
        start = 0
        while start < word_count:
            index = (self._pointer + start) % RING_WORD_COUNT
            count = min(word_count - start, RING_WORD_COUNT - index, MAX_BURST_WORDS)
            yield start, self._base + 4 * index, count
            start += count

    def _advance_pointer(self, word_count: int) -> None:
        if word_count:
            self._pointer = (self._pointer + word_count) % (2 * RING_WORD_COUNT)
            self._registers.write(4 * RING_HOST_POINTER, self._pointer)


class DmaChannel:
    """One direction of an AMD AXI DMA in direct register mode (PG021). `buffer` is from pynq.allocate."""

    _CONTROL, _STATUS, _ADDRESS_LOW, _ADDRESS_HIGH, _LENGTH, _RECEIVE_BASE = 0, 4, 0x18, 0x1C, 0x28, 0x30
    _RUN, _RESET = 1, 4  # control bits
    _HALTED, _IDLE, _ERRORS = 1, 2, 0x70  # status bits

    def __init__(self, registers: Registers, buffer: Any, is_input: bool) -> None:
        self._registers, self._buffer = registers, buffer
        self._base = 0 if is_input else self._RECEIVE_BASE
        self._is_active = False

    def stop_channel(self) -> None:
        self._registers.write(self._base + self._CONTROL, self._RESET)
        _wait_until(
            lambda: not self._registers.read(self._base + self._CONTROL) & self._RESET, "the DMA's reset"
        )
        self._is_active = False

    def reset_channel(self) -> None:
        self.stop_channel()
        self._registers.write(self._base + self._CONTROL, self._RUN)
        _wait_until(
            lambda: not self._registers.read(self._base + self._STATUS) & self._HALTED, "the DMA's start"
        )

    def send_bytes(self, packet: memoryview) -> int:
        if self._is_busy():
            return 0
        self._buffer[: len(packet)] = np.frombuffer(packet, np.uint8)
        self._start_transfer(len(packet))
        return len(packet)

    def receive_bytes(self) -> bytes:
        if self._is_busy():
            return b""
        self._buffer.invalidate()
        byte_count = self._registers.read(self._base + self._LENGTH) if self._is_active else 0
        packet = self._buffer[:byte_count].tobytes()
        self._start_transfer(len(self._buffer))
        return packet

    def _is_busy(self) -> bool:
        status = self._registers.read(self._base + self._STATUS)
        if status & self._ERRORS:
            raise DeviceError(f"the DMA reports an error: its status register is {status:#x}")
        return self._is_active and not status & self._IDLE

    def _start_transfer(self, byte_count: int) -> None:
        self._buffer.flush()
        self._registers.write(self._base + self._ADDRESS_LOW, self._buffer.physical_address & 0xFFFFFFFF)
        self._registers.write(self._base + self._ADDRESS_HIGH, self._buffer.physical_address >> 32)
        self._registers.write(self._base + self._LENGTH, byte_count)
        self._is_active = True


class Accelerator:
    """The design that `report` describes, behind its `registers` and `channels`.

    `weights` is its weights.bin or memory.bin. `load_memory` stores the latter, and returns its address.
    A transfer fails after `timeout` seconds without progress, by the `monotonic` and `sleep` of `clock`.
    """

    def __init__(
        self,
        report: Mapping[str, Any],
        registers: Registers,
        channels: Mapping[str, Channel],
        weights: bytes = b"",
        load_memory: Callable[[bytes], int] | None = None,
        timeout: float = 10.0,
        clock: Any = time,
    ) -> None:
        self.registers, self.timeout = registers, timeout
        self._channels, self._weights, self._clock = channels, weights, clock
        self._streams = {stream["prefix"]: Stream(**stream) for stream in report["streams"]}
        self._received = {
            prefix: bytearray() for prefix, stream in self._streams.items() if stream.direction == "output"
        }
        self._load_memory, self._is_memory_loaded = load_memory, False
        self._needs_reset = True
        if (identity := registers.read(IDENTITY)) != _IDENTITY_VALUE:
            raise DeviceError(f"the IDENTITY register is {identity:#010x}, not hapqc's; load the bitstream")
        digest = "".join(f"{registers.read(DIGEST + offset):08x}" for offset in range(0, 32, 4))
        if digest != report["logic_digest"]:
            raise DeviceError(
                f"the board holds the design {digest[:12]}, expected {report['logic_digest'][:12]}; "
                "load this build's bitstream"
            )
        self.reset_design()

    def reset_design(self, weights: bytes | None = None) -> None:
        """Clear the design's state, counters and flags, and load its weights, or `weights` from now on."""
        if weights is not None:
            if len(weights) != len(self._weights):
                raise ValueError(f"weights must have {len(self._weights)} bytes, got {len(weights)}")
            self._weights, self._is_memory_loaded = weights, False
        self._needs_reset = True
        _apply_soft_reset(self.registers, self._clock)
        if self._load_memory and not self._is_memory_loaded:
            self.registers.write(MEMORY_BASE, self._load_memory(self._weights))
            self._is_memory_loaded = True
            _apply_soft_reset(
                self.registers, self._clock
            )  # the base address must be constant from the reset on
        for channel in self._channels.values():
            channel.reset_channel()
        for buffer in self._received.values():
            buffer.clear()
        self.registers.write(CONTROL, START)
        if weight_stream := self._streams.get("w_axis"):
            self._transfer_packets({"w_axis": weight_stream.split_packets(self._weights)}, lambda: True)
        self._needs_reset = False

    def read_status(self) -> Status:
        samples, low, high, flags, lost_events = (
            self.registers.read(offset) for offset in (SAMPLES, CYCLES_LOW, CYCLES_HIGH, FLAGS, LOST_EVENTS)
        )
        names = tuple(name for bit, name in enumerate(FLAG_NAMES) if flags >> bit & 1)
        return Status(samples, high << 32 | low, names, lost_events)

    def run(self, inputs: Mapping[str, Any], sample_count: int | None = None) -> dict[str, bytes]:
        """Send `inputs`, by port prefix, and return the bytes of each output port.

        A tensor input is the bytes of whole samples. An event input is the words of one recording, as bytes
        or an iterable of bytes; without a box output it needs the recording's `sample_count`.
        """
        streams = [
            stream
            for stream in self._streams.values()
            if stream.direction == "input" and stream.content != "weights"
        ]
        if set(inputs) != (expected := {stream.prefix for stream in streams}):
            raise ValueError(f"inputs must have the keys {sorted(expected)}, got {sorted(inputs)}")
        for stream in streams:
            data = inputs[stream.prefix]
            if not isinstance(data, _BYTES) and (
                stream.content != "events" or isinstance(data, np.ndarray | str)
            ):
                raise TypeError(f"{stream.prefix} takes packed bytes, got {type(data).__name__}")
        has_boxes = any(stream.content == "boxes" for stream in self._streams.values())
        if streams[0].content == "events":
            if sample_count is None and not has_boxes:
                raise ValueError("sample_count is required, since only a box output marks a recording's end")
            sample_count = None if has_boxes else sample_count
            packets = {streams[0].prefix: self._split_recording(streams[0], inputs[streams[0].prefix])}
        else:
            counts = {stream.prefix: len(inputs[stream.prefix]) / stream.sample_bytes for stream in streams}
            if len(set(counts.values())) > 1 or not counts[streams[0].prefix].is_integer():
                raise ValueError(f"the inputs must hold the same whole number of samples, got {counts}")
            sample_count = int(counts[streams[0].prefix])
            packets = {stream.prefix: stream.split_packets(inputs[stream.prefix]) for stream in streams}
        if self._needs_reset:  # an earlier run was interrupted, and its words are still in the design
            self.reset_design()
        self._needs_reset = True
        self._transfer_packets(
            packets,
            lambda: all(self._find_output_end(prefix, sample_count) is not None for prefix in self._received),
        )
        outputs = {}
        for prefix, buffer in self._received.items():
            stream, end = self._streams[prefix], self._find_output_end(prefix, sample_count)
            data = bytes(buffer[:end])
            outputs[prefix] = data if has_boxes else stream.remove_padding(data)
            del buffer[:end]
        self._needs_reset = False
        return outputs

    def _split_recording(self, stream: Stream, chunks: bytes | Iterable[bytes]) -> Iterator[bytes]:
        """Yield the packets of a recording, and tell the design their count before the last."""
        self.registers.write(RECORDING_PACKETS, 0)
        previous, packet_count = None, 0
        for chunk in [chunks] if isinstance(chunks, _BYTES) else chunks:
            for packet in stream.split_packets(memoryview(chunk).tobytes()):
                if previous:
                    yield previous
                previous, packet_count = packet, packet_count + 1
        if previous is None:
            raise ValueError(f"the recording for {stream.prefix} has no words")
        self.registers.write(RECORDING_PACKETS, packet_count)
        yield previous

    def _find_output_end(self, prefix: str, sample_count: int | None) -> int | None:
        """Return the size of `sample_count` samples, or of the recording if None, once all have arrived."""
        stream, buffer = self._streams[prefix], self._received[prefix]
        if stream.content == "boxes" and sample_count != 0:
            types = np.frombuffer(buffer[stream.word_bytes - 1 :: stream.word_bytes], np.uint8) >> 6
            ends = np.flatnonzero(types == (_SAMPLE_RECORD if sample_count else _END_RECORD))
            index = (sample_count or 1) - 1
            return (int(ends[index]) + 1) * stream.word_bytes if index < len(ends) else None
        end = (sample_count or 0) * stream.padded_sample_bytes
        return end if len(buffer) >= end else None

    def _transfer_packets(
        self, packets: Mapping[str, Iterator[bytes]], is_complete: Callable[[], bool]
    ) -> None:
        """Send `packets` and receive on every output until `is_complete`. No port waits for another."""
        pending = {prefix: memoryview(b"") for prefix in packets}
        deadline = self._clock.monotonic() + self.timeout
        while pending or not is_complete():
            byte_count = 0
            for prefix in list(pending):
                if packet := pending[prefix] or memoryview(next(packets[prefix], b"")):
                    byte_count += (sent_count := self._channels[prefix].send_bytes(packet))
                    pending[prefix] = packet[sent_count:]
                else:
                    del pending[prefix]
            for prefix, buffer in self._received.items():
                buffer += (data := self._channels[prefix].receive_bytes())
                byte_count += len(data)
            if byte_count:
                deadline = self._clock.monotonic() + self.timeout
            elif self._clock.monotonic() > deadline:
                raise DeviceError(
                    f"no port transferred a word within timeout={self.timeout:g} s: {self.read_status()}"
                )
            else:
                self._clock.sleep(_POLL_SECONDS)


def open_link(report: Mapping[str, Any], link: Any, weights: bytes = b"", **options: Any) -> Accelerator:
    """Return the accelerator of a LiteX system behind `link`: a serial port, a UDP socket or a model."""
    addresses = report["addresses"]
    bus: Bus = EtherboneBus(link, addresses["write_count"]) if report["link"] == "ethernet" else UartBus(link)
    channels = {
        stream["prefix"]: RingChannel(bus, addresses[stream["prefix"]]) for stream in report["streams"]
    }

    def load_memory(image: bytes) -> int:
        for step in report["memory_setup"]:
            for address, value in step:
                bus.write_words(address, [value])
            bus.read_words(addresses["registers"], 1)  # the reply shows that the step has been applied
            options.get("clock", time).sleep(_MEMORY_STEP_SECONDS)
        words = np.frombuffer(image + bytes(-len(image) % 4), "<u4")
        for start in range(0, len(words), MAX_BURST_WORDS):
            bus.write_words(addresses["memory"] + 4 * start, words[start : start + MAX_BURST_WORDS].tolist())
            bus.read_words(addresses["registers"], 1)  # flow control
        return 0

    registers = BusRegisters(bus, addresses["registers"])
    return Accelerator(
        report, registers, channels, weights, load_memory if report["memory_bytes"] else None, **options
    )


@contextmanager
def open_board(
    report: Mapping[str, Any], target: str, weights: bytes = b"", **options: Any
) -> Iterator[Accelerator]:
    """Open the board that `report` describes. See `connect` for `target`."""
    if report["link"] == "none":
        raise ValueError(f"the board {report['board']} has no host link; create an Accelerator with your own")
    with ExitStack() as resources:
        if report["link"] == "dma":
            yield _open_overlay(report, target, resources, weights, options)
        else:
            link = (
                _open_socket(target, report["udp_port"])
                if report["link"] == "ethernet"
                else _open_serial_port(target, report["baud_rate"])
            )
            yield open_link(report, resources.enter_context(link), weights, **options)


@contextmanager
def connect(
    target: str, directory: str | Path = Path(__file__).parent, **options: Any
) -> Iterator[Accelerator]:
    """Open the system that `hapqc deploy` wrote to `directory`, reset it and load its weights.

    `target` is the board's serial device or IP address or, on a Zynq, the bitstream to load.
    """
    report = json.loads(Path(directory, "report.json").read_bytes())
    weights = Path(directory, report["weights"]).read_bytes() if report["weights"] else b""
    with open_board(report, target, weights, **options) as accelerator:
        yield accelerator


def _open_serial_port(device: str, baud_rate: int) -> Any:
    import serial

    port = serial.Serial(device, baud_rate, timeout=_REPLY_TIMEOUT_SECONDS * _MAX_ATTEMPTS, exclusive=True)
    time.sleep(0.15)  # the bridge abandons an earlier, unfinished command after 100 ms
    port.reset_input_buffer()
    return port


def _open_socket(host: str, udp_port: int) -> socket.socket:
    """The board replies to its own port number, so bind that, on the interface that leads to `host`."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, udp_port))
        local_address = probe.getsockname()[0]
    with ExitStack() as cleanup:
        connection = cleanup.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        connection.bind((local_address, udp_port))
        connection.connect((host, udp_port))
        connection.settimeout(_REPLY_TIMEOUT_SECONDS)
        cleanup.pop_all()
    return connection


def _open_overlay(
    report: Mapping[str, Any],
    bitstream: str,
    resources: ExitStack,
    weights: bytes,
    options: Mapping[str, Any],
) -> Accelerator:
    import pynq

    overlay = pynq.Overlay(bitstream)

    def map_registers(name: str) -> Registers:
        return pynq.MMIO(overlay.ip_dict[name]["phys_addr"], 0x1000)

    channels = {}
    for stream in (Stream(**stream) for stream in report["streams"]):
        buffer = pynq.allocate((stream.max_packet_bytes,), np.uint8)
        resources.callback(buffer.freebuffer)
        channel = DmaChannel(map_registers(f"dma_{stream.prefix}"), buffer, stream.direction == "input")
        resources.callback(channel.stop_channel)  # before its buffer is freed
        channels[stream.prefix] = channel
    registers = map_registers("accelerator")
    if not report["memory_bytes"]:
        return Accelerator(report, registers, channels, weights, **options)
    memory = pynq.allocate((report["memory_bytes"],), np.uint8)
    resources.callback(memory.freebuffer)
    if (address := memory.physical_address) % 4096 or address + len(memory) > 1 << 32:
        raise DeviceError(f"the memory is at {address:#x}, and must be page-aligned and below 4 GiB")

    def load_memory(image: bytes) -> int:
        memory[: len(image)] = np.frombuffer(image, np.uint8)
        memory.flush()
        return address

    resources.callback(_apply_soft_reset, registers)  # so that the design cannot write to freed memory
    return Accelerator(report, registers, channels, weights, load_memory, **options)


def _apply_soft_reset(registers: Registers, clock: Any = time) -> None:
    registers.write(CONTROL, SOFT_RESET)
    _wait_until(lambda: not registers.read(CONTROL) & SOFT_RESET, "the soft reset", clock)


def _wait_until(condition: Callable[[], bool], operation: str, clock: Any = time) -> None:
    deadline = clock.monotonic() + _REPLY_TIMEOUT_SECONDS
    while not condition():
        if clock.monotonic() > deadline:
            raise DeviceError(f"{operation} did not complete within {_REPLY_TIMEOUT_SECONDS} s")
        clock.sleep(_POLL_SECONDS)
