`default_nettype none
// Raises error_o one cycle after a valid word with an element outside MIN_VALUE .. MAX_VALUE, or with a set bit above
// its elements. The elements are signed if MIN_VALUE is negative.
module hapqc_range_monitor #(
    parameter integer WIDTH = 16,
    parameter integer LANE_COUNT = 3,
    parameter integer ELEMENT_WIDTH = 4,
    parameter signed [ELEMENT_WIDTH:0] MIN_VALUE = -3,
    parameter signed [ELEMENT_WIDTH:0] MAX_VALUE = 5
) (
    input  wire clk_i,
    input  wire valid_i,
    input  wire [WIDTH-1:0] data_i,
    output reg  error_o
);
  wire [LANE_COUNT-1:0] is_outside;
  genvar lane;
  generate
    for (lane = 0; lane < LANE_COUNT; lane = lane + 1) begin : g_lane
      wire [ELEMENT_WIDTH-1:0] element = data_i[lane*ELEMENT_WIDTH+:ELEMENT_WIDTH];
      wire signed [ELEMENT_WIDTH:0] value = {MIN_VALUE[ELEMENT_WIDTH] && element[ELEMENT_WIDTH-1], element};
      assign is_outside[lane] = value < MIN_VALUE || value > MAX_VALUE;
    end
  endgenerate
  always @(posedge clk_i) error_o <= valid_i && (|is_outside || |(data_i >> LANE_COUNT * ELEMENT_WIDTH));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < LANE_COUNT * ELEMENT_WIDTH) begin : g_invalid_width
      error_WIDTH_must_hold_every_lane u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
