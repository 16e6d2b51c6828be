`default_nettype none
// Multiplies streams a and b lane by lane, modulo 2^OUTPUT_WIDTH, without a multiplier block. Each bit of a gates a
// shifted copy of b, and an adder tree sums them. For a spike, that leaves only the gate.
module hapqc_multiply #(
    parameter integer LANE_COUNT = 2,
    parameter integer A_WIDTH = 3,
    parameter [0:0] IS_A_SIGNED = 1'b0,
    parameter integer OUTPUT_WIDTH = 7  // also the width to which the elements of b are extended
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire a_valid_i,
    output wire a_ready_o,
    input  wire [LANE_COUNT*A_WIDTH-1:0] a_data_i,
    input  wire b_valid_i,
    output wire b_ready_o,
    input  wire [LANE_COUNT*OUTPUT_WIDTH-1:0] b_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [LANE_COUNT*OUTPUT_WIDTH-1:0] out_data_o
);
  wire enable, valid;
  hapqc_join #(.STREAM_COUNT(2)) u_join (
      .in_valid_i({b_valid_i, a_valid_i}), .in_ready_o({b_ready_o, a_ready_o}),
      .out_valid_o(valid), .out_ready_i(enable));
  hapqc_pipeline_control #(.STAGE_COUNT(1 + $clog2(A_WIDTH))) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(valid), .enable_o(enable),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));

  genvar lane, n;
  generate
    for (lane = 0; lane < LANE_COUNT; lane = lane + 1) begin : g_lane
      wire [OUTPUT_WIDTH-1:0] b = b_data_i[lane*OUTPUT_WIDTH+:OUTPUT_WIDTH];
      wire [A_WIDTH*OUTPUT_WIDTH-1:0] terms;
      for (n = 0; n < A_WIDTH; n = n + 1) begin : g_term
        // The gate is the register's synchronous reset. The sign bit of a has a negative weight.
        hapqc_shift_register #(.WIDTH(OUTPUT_WIDTH), .STAGE_COUNT(1)) u_gate (
            .clk_i(clk_i), .clear_i(enable && !a_data_i[lane*A_WIDTH+n]), .enable_i(enable),
            .data_i((IS_A_SIGNED && n == A_WIDTH - 1 ? -b : b) << n), .data_o(terms[n*OUTPUT_WIDTH+:OUTPUT_WIDTH]));
      end
      hapqc_adder_tree #(.TERM_COUNT(A_WIDTH), .TERM_WIDTH(OUTPUT_WIDTH), .SUM_WIDTH(OUTPUT_WIDTH)) u_sum (
          .clk_i(clk_i), .enable_i(enable), .terms_i(terms), .sum_o(out_data_o[lane*OUTPUT_WIDTH+:OUTPUT_WIDTH]));
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (LANE_COUNT < 1 || A_WIDTH < 1 || OUTPUT_WIDTH < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
