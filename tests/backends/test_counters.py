"""The LFSR counters against binary ones, in Icarus Verilog."""

from hapqc.backends.modules.definition import read_sources
from hapqc.support.tools import run_tool

# The shortest and the longest period of each LFSR width, and the one-hot counts.
COUNTS = sorted({*range(1, 8), *(2**width + offset for width in range(3, 17) for offset in (-1, 0))})


def test_terminal_counter_has_the_period_of_its_count(tmp_path):
    instances = "".join(
        f"""  wire last{count};
  hapqc_terminal_counter #(.COUNT({count})) u_{count} (clk && cycle < {count} + 300, rst, 1'b1, last{count});
  always @(posedge clk) if (last{count} && cycle < {count} + 300) $display("{count} %0d", cycle);
"""
        for count in COUNTS
    )
    top = f"""module top;
  reg clk = 0, rst = 1;
  integer cycle = 0;
{instances}  initial repeat ({COUNTS[-1]} + 1) begin
    #1 clk = 1;
    #1 clk = 0;
    rst = 0;
    cycle = cycle + 1;
  end
endmodule
"""
    sources = read_sources(["hapqc_terminal_counter"]).values()
    (tmp_path / "top.v").write_bytes(b"".join([*sources, top.encode()]))
    run_tool("iverilog", ["-g2005", "-s", "top", "-o", "top.vvp", "top.v"], tmp_path)
    pulses = {tuple(map(int, line.split())) for line in run_tool("vvp", ["top.vvp"], tmp_path).splitlines()}
    expected = {
        (count, cycle) for count in COUNTS for cycle in range(count, min(count + 300, COUNTS[-1] + 1), count)
    }
    assert pulses - {(1, 0)} == expected  # a count of 1 is always at its last value, also before the reset
