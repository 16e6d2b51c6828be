`default_nettype none
// Counters of LEVEL_COUNT nested loops, innermost first. Level n runs limits_i[n] + 1 times.
// wraps_o[n] is high if every level below n is in its last iteration, so that advance_i steps level n.
module hapqc_loop_nest #(
    parameter integer LEVEL_COUNT = 2,
    parameter integer WIDTH = 8
) (
    input  wire clk_i,
    input  wire start_i,
    input  wire advance_i,
    input  wire [LEVEL_COUNT*WIDTH-1:0] limits_i,
    output wire [LEVEL_COUNT:0] wraps_o
);
  wire [LEVEL_COUNT-1:0] is_last;
  assign wraps_o[0] = 1'b1;

  genvar level;
  generate
    for (level = 0; level < LEVEL_COUNT; level = level + 1) begin : g_level
      wire [WIDTH-1:0] limit = limits_i[level*WIDTH+:WIDTH];
      reg [WIDTH-1:0] remaining_q;
      reg is_last_q;
      always @(posedge clk_i)
        if (start_i || (advance_i && wraps_o[level])) begin
          remaining_q <= start_i || is_last_q ? limit : remaining_q - 1'b1;
          is_last_q <= start_i || is_last_q ? limit == 0 : remaining_q == 1;
        end
      assign is_last[level] = is_last_q;
      assign wraps_o[level+1] = &is_last[level:0];
    end
  endgenerate
endmodule
`default_nettype wire
