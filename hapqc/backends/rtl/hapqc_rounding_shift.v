`default_nettype none
// Computes (x + increment) >>> SHIFT in each lane. The increment is INCREMENT_IF_SET where bit SELECTOR of x is set,
// and otherwise INCREMENT_IF_CLEAR. The sign bit selects symmetric rounding, and bit SHIFT rounds ties to even.
module hapqc_rounding_shift #(
    parameter integer LANE_COUNT = 2,
    parameter integer INPUT_WIDTH = 8,  // signed, and wide enough for the sum
    parameter integer SHIFT = 2,
    parameter integer SELECTOR = 2,
    parameter [INPUT_WIDTH-1:0] INCREMENT_IF_CLEAR = 1,
    parameter [INPUT_WIDTH-1:0] INCREMENT_IF_SET = 2
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [LANE_COUNT*INPUT_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [LANE_COUNT*(INPUT_WIDTH-SHIFT)-1:0] out_data_o
);
  localparam integer OUTPUT_WIDTH = INPUT_WIDTH - SHIFT;

  wire [LANE_COUNT*OUTPUT_WIDTH-1:0] rounded;
  genvar lane;
  generate
    for (lane = 0; lane < LANE_COUNT; lane = lane + 1) begin : g_lane
      wire [INPUT_WIDTH-1:0] value = in_data_i[lane*INPUT_WIDTH+:INPUT_WIDTH];
      wire [SHIFT-1:0] unused_fraction;
      assign {rounded[lane*OUTPUT_WIDTH+:OUTPUT_WIDTH], unused_fraction} =
          value + (value[SELECTOR] ? INCREMENT_IF_SET : INCREMENT_IF_CLEAR);
    end
  endgenerate

  hapqc_register_slice #(.WIDTH(LANE_COUNT * OUTPUT_WIDTH)) u_slice (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(in_valid_i), .in_ready_o(in_ready_o), .in_data_i(rounded),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (LANE_COUNT < 1 || SHIFT < 1) begin : g_invalid_size
      error_LANE_COUNT_and_SHIFT_must_be_positive u_error ();
    end
    if (SHIFT >= INPUT_WIDTH || SELECTOR >= INPUT_WIDTH) begin : g_invalid_bit
      error_SHIFT_and_SELECTOR_must_be_below_INPUT_WIDTH u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
