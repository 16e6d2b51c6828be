"""Ring buffers between a Wishbone bus and 32-bit streams. The driver's RingChannel is their client.

Data is addressed by index and released by pointer, so the host can repeat any access whose reply was lost.
"""

from litex.gen import LiteXModule
from litex.soc.interconnect import stream, wishbone
from migen import READ_FIRST, Cat, If, Memory, Mux, Signal

from hapqc.deployment.driver import RING_ENABLE, RING_HOST_POINTER, RING_WORD_COUNT

_INDEX_BITS = RING_WORD_COUNT.bit_length() - 1
WINDOW_BYTES = 16 * RING_WORD_COUNT


class RingBuffer(LiteXModule):
    """Feeds `endpoint` from `bus` if `is_input`, and else stores its words for `bus` to read."""

    def __init__(self, is_input: bool) -> None:
        self.bus = bus = wishbone.Interface(data_width=32)
        self.endpoint = endpoint = stream.Endpoint([("data", 32)])
        is_enabled, write = Signal(), Signal()
        host_pointer, stream_pointer = Signal(_INDEX_BITS + 1), Signal(_INDEX_BITS + 1)
        advance = Signal()
        memory = Memory(32 + is_input, RING_WORD_COUNT)
        write_port, read_port = (
            memory.get_port(write_capable=True, mode=READ_FIRST),
            memory.get_port(has_re=True, mode=READ_FIRST),
        )
        self.specials += memory, write_port, read_port

        is_register, register_index = bus.adr[_INDEX_BITS + 1], bus.adr[:2]
        # An access takes three cycles, so that a register separates the slow block RAM from the bus.
        is_pending = Signal()
        is_new = bus.cyc & bus.stb & ~is_pending & ~bus.ack
        self.sync += [
            is_pending.eq(is_new),
            bus.ack.eq(is_pending),
            write.eq(is_new & bus.we),
            If(write & is_register & (register_index == RING_ENABLE % 4), is_enabled.eq(bus.dat_w[0])),
            If(write & is_register & (register_index == RING_HOST_POINTER % 4), host_pointer.eq(bus.dat_w)),
            If(advance, stream_pointer.eq(stream_pointer + 1)),
            If(~is_enabled, host_pointer.eq(0), stream_pointer.eq(0)),
        ]
        if is_input:
            self.comb += [
                write_port.we.eq(write & ~is_register),
                write_port.adr.eq(bus.adr),
                write_port.dat_w.eq(Cat(bus.dat_w, bus.adr[_INDEX_BITS])),
                read_port.re.eq(~endpoint.valid | endpoint.ready),
                read_port.adr.eq(stream_pointer),
                advance.eq(read_port.re & (stream_pointer != host_pointer)),
                Cat(endpoint.data, endpoint.last).eq(read_port.dat_r),
                bus.dat_r.eq(stream_pointer),
            ]
            self.sync += If(read_port.re, endpoint.valid.eq(advance)), If(~is_enabled, endpoint.valid.eq(0))
        else:
            self.comb += [
                endpoint.ready.eq(is_enabled & ((stream_pointer ^ host_pointer) != RING_WORD_COUNT)),
                advance.eq(endpoint.valid & endpoint.ready),
                write_port.we.eq(advance),
                write_port.adr.eq(stream_pointer),
                write_port.dat_w.eq(endpoint.data),
                read_port.re.eq(1),
                read_port.adr.eq(bus.adr),
            ]
            self.sync += bus.dat_r.eq(Mux(is_register, stream_pointer, read_port.dat_r))


class WriteCounter(LiteXModule):
    """A read-only register on `bus` that counts the words that `master` has written."""

    def __init__(self, master: wishbone.Interface) -> None:
        self.bus = bus = wishbone.Interface(data_width=32)
        has_written = Signal()
        self.sync += [
            bus.ack.eq(bus.cyc & bus.stb & ~bus.ack),
            has_written.eq(master.cyc & master.stb & master.we & master.ack),
            If(has_written, bus.dat_r.eq(bus.dat_r + 1)),
        ]
