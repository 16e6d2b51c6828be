"""Runs inside cocotb. cocotbext-axi follows the manual's register map; no hapqc code is involved."""

import itertools
import json
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiStreamBus, AxiStreamSink, AxiStreamSource

IDENTITY, CAPABILITIES, CONTROL, FLAGS, SAMPLES, CYCLES, RECORDING_PACKETS = 0, 4, 8, 0xC, 0x10, 0x14, 0x20
DIGEST = 0x40
START, SOFT_RESET = 1, 2
SATURATION, OUT_OF_RANGE, FRAMING = 1, 2, 4
PERIOD_NS = 10


class Client:
    @classmethod
    async def create(cls, dut):
        self = cls()
        self.plan = json.loads(Path("plan.json").read_text())
        dut.rst_n.value = 0
        cocotb.start_soon(Clock(dut.clk, PERIOD_NS, "ns").start())
        await ClockCycles(dut.clk, 4)
        self.registers = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), dut.clk)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk)
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk)
        writer, reader, rng = self.registers.write_if, self.registers.read_if, random.Random(0)
        channels = writer.aw_channel, writer.w_channel, writer.b_channel, reader.ar_channel, reader.r_channel
        for channel in (self.source, self.sink, *channels):
            channel.set_pause_generator(rng.random() < 0.3 for _ in itertools.count())
        dut.rst_n.value = 1
        return self

    def get_input(self, name):
        return bytes.fromhex(self.plan[name]["input"])

    async def expect_outputs(self, *names):
        for name in names:
            assert bytes((await self.sink.recv()).tdata).hex() == self.plan[name]["output"], name

    async def run_samples(self, *names):
        for name in names:
            await self.source.send(self.get_input(name))
        await self.expect_outputs(*names)

    async def expect_register(self, address, value):
        assert await self.registers.read_dword(address) == value


@cocotb.test(timeout_time=100, timeout_unit="us")
async def read_identity_and_write_bytes(dut):
    client = await Client.create(dut)
    await client.expect_register(IDENTITY, int.from_bytes(b"HAPQ", "big"))
    await client.expect_register(CAPABILITIES, 1 << 16 | SATURATION | OUT_OF_RANGE | FRAMING)
    assert (
        "".join(f"{word:08x}" for word in await client.registers.read_dwords(DIGEST, 8))
        == client.plan["digest"]
    )
    await client.registers.write_byte(RECORDING_PACKETS + 2, 0xAB)
    await client.registers.write_dword(0x800 + RECORDING_PACKETS, 7)
    await client.expect_register(RECORDING_PACKETS, 0xAB0001)
    await client.expect_register(0x800, 0)


@cocotb.test(timeout_time=100, timeout_unit="us")
async def start_and_count(dut):
    client = await Client.create(dut)
    await client.source.send(client.get_input("first") + client.get_input("second"))
    await ClockCycles(dut.clk, 300)
    assert client.sink.empty() and not dut.s_axis_tready.value
    cocotb.start_soon(client.registers.write_dword(CONTROL, START))
    await RisingEdge(dut.s_axis_tready)
    start_ns = get_sim_time("ns")
    await client.expect_outputs("first", "second")
    cycle_count = (get_sim_time("ns") - start_ns) / PERIOD_NS
    await ClockCycles(dut.clk, 100)
    await client.expect_register(SAMPLES, 2)
    assert 0 <= cycle_count - await client.registers.read_qword(CYCLES) < 16  # the adapters' latency
    await client.expect_register(FLAGS, 0)


@cocotb.test(timeout_time=100, timeout_unit="us")
async def resynchronise_after_short_and_long_packets(dut):
    client = await Client.create(dut)
    await client.registers.write_dword(CONTROL, START)
    short = client.get_input("truncated")[: client.plan["truncated_bytes"]]
    for packet, names in (
        (short, ["truncated"]),
        (client.get_input("second") + short, ["second", "truncated"]),
    ):
        await client.source.send(packet)
        await client.source.send(client.get_input("first"))
        await client.expect_outputs(*names, "first")
        await client.run_samples("second")
        await client.expect_register(FLAGS, FRAMING)
        await client.registers.write_dword(FLAGS, FRAMING)
        await client.expect_register(FLAGS, 0)
    await client.expect_register(SAMPLES, 7)


@cocotb.test(timeout_time=100, timeout_unit="us")
async def raise_flags_and_reset(dut):
    client = await Client.create(dut)
    await client.registers.write_dword(CONTROL, START)
    await client.run_samples("saturating", "first")
    await client.expect_register(FLAGS, SATURATION)
    for value in client.plan["invalid_values"]:
        await client.source.send(bytes([value]) + client.get_input("first")[1:])
        await client.sink.recv()
        await client.expect_register(FLAGS, SATURATION | OUT_OF_RANGE)
        await client.registers.write_dword(FLAGS, OUT_OF_RANGE)
        await client.expect_register(FLAGS, SATURATION)
    # The reset finds part of a sample inside the design, behind a stalled output.
    client.sink.clear_pause_generator()
    client.sink.pause = True
    await client.source.send(client.get_input("saturating")[:2])
    await RisingEdge(dut.m_axis_tvalid)
    await client.registers.write_dword(CONTROL, SOFT_RESET | START)
    await ClockCycles(dut.clk, 20)
    for address, value in ((CONTROL, START), (FLAGS, 0), (SAMPLES, 0), (CYCLES, 0)):
        await client.expect_register(address, value)
    client.sink.pause = False
    await client.run_samples("second")
    await client.expect_register(SAMPLES, 1)
