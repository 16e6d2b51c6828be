"""Runs a tiled graph in Icarus Verilog, which starts faster than Verilator builds."""

from benchmarks.designs import lint_design, write_design
from hapqc.cosim import write_vectors
from hapqc.support.tools import run_tool


def assert_exact_in_icarus(graph, inputs, directory, stall=25_000, interrupt=31):
    """Assert that the design of `graph` passes lint, and equals the interpreter on 3 samples of `inputs`."""
    design = write_design(graph, directory)
    write_vectors(directory, graph, inputs, directory / "vectors")
    assert not lint_design(directory, design.top)
    run_tool(
        "iverilog", ["-g2005", "-o", "run.vvp", "../sim/testbench.v", "-f", "files.f"], directory / "rtl"
    )
    options = ["+folder=../vectors", "+samples=3", f"+stall={stall}", f"+interrupt={interrupt}"]
    assert "PASS" in run_tool("vvp", ["-n", "run.vvp", *options], directory / "rtl")
