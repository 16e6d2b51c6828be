"""Drives Yosys, nextpnr and Vivado, and reads what they report."""

from hapqc.synth.flow import read_reports, synthesise
from hapqc.synth.result import SynthResult

__all__ = ["SynthResult", "read_reports", "synthesise"]
