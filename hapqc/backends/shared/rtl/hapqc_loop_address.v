`default_nettype none
// The address of a hapqc_loop_nest. deltas_i[n] is added when level n steps and the levels below it wrap.
// The address returns to first_i when all levels wrap.
module hapqc_loop_address #(
    parameter integer LEVEL_COUNT = 2,
    parameter integer WIDTH = 8
) (
    input  wire clk_i,
    input  wire start_i,
    input  wire advance_i,
    input  wire [LEVEL_COUNT:0] wraps_i,
    input  wire [WIDTH-1:0] first_i,
    input  wire [LEVEL_COUNT*WIDTH-1:0] deltas_i,
    output reg  [WIDTH-1:0] address_o
);
  reg [WIDTH-1:0] delta;
  integer level;
  always @* begin
    delta = 0;
    for (level = 0; level < LEVEL_COUNT; level = level + 1)
      if (wraps_i[level] && !wraps_i[level+1]) delta = delta | deltas_i[level*WIDTH+:WIDTH];
  end

  always @(posedge clk_i)
    if (start_i || advance_i) address_o <= start_i || wraps_i[LEVEL_COUNT] ? first_i : address_o + delta;
endmodule
`default_nettype wire
