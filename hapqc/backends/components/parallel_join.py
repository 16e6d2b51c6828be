"""Joins streams side by side, so that one word holds a word of each."""

from dataclasses import replace

from hapqc.backends.components.stream_adapters import emit_register_slice, repack_stream
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Net, concatenate_signals, slice_signal
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Interval

_JOIN = register_module(
    RtlModule(
        name="hapqc_join", latency=0, area_features=lambda parameters: {"wiring": parameters["STREAM_COUNT"]}
    )
)


def join_streams(builder: Builder, streams: list[Stream]) -> Stream:
    """Return one stream with the lanes of all `streams`, which have the same layout."""
    if len(streams) == 1:
        return streams[0]
    name = builder.allocate_name(_JOIN.short_name)
    joined = replace(
        streams[0],
        valid=Net(f"{name}_valid"),
        ready=Net(f"{name}_ready"),
        data=concatenate_signals(stream.data for stream in streams),
        lane_count=sum(stream.lane_count for stream in streams),
    )
    ports = {
        "in_valid_i": concatenate_signals(stream.valid.signal for stream in streams),
        "in_ready_o": concatenate_signals(stream.ready.signal for stream in streams),
        "out_valid_o": joined.valid.signal,
        "out_ready_i": joined.ready.signal,
    }
    builder.add_instance(_JOIN.short_name, {"STREAM_COUNT": len(streams)}, ports, name)
    return joined


def concatenate_vectors(builder: Builder, streams: list[Stream], interval: Interval) -> Stream:
    """Return the channels of all `streams` in one beat per vector, as elements of `interval`."""
    wide = [
        repack_stream(builder, stream, stream.channel_count).resize_elements(interval) for stream in streams
    ]
    pixel_widths = [stream.shape[0] * interval.bits for stream in wide]
    data = concatenate_signals(
        slice_signal(stream.data, pixel * width, width)
        for pixel in range(wide[0].width // pixel_widths[0])
        for stream, width in zip(wide, pixel_widths, strict=True)
    )
    shape = (sum(stream.shape[0] for stream in wide), *wide[0].shape[1:])
    return emit_register_slice(builder, replace(join_streams(builder, wide), data=data, shape=shape))
