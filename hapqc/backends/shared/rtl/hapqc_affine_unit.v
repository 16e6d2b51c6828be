`default_nettype none
// (source * gain + operand * operand gain + bias) >> shift, after MULTIPLY_CYCLES + 3 cycles. The sum is computed
// modulo 2^TOTAL_WIDTH, and is exact if it fits that width.
(* keep_hierarchy *)
module hapqc_affine_unit #(
    parameter integer SUM_WIDTH = 16,
    parameter integer OPERAND_WIDTH = 8,
    parameter integer GAIN_WIDTH = 8,
    parameter integer OPERAND_GAIN_WIDTH = 8,
    parameter integer TOTAL_WIDTH = 24,
    parameter integer SHIFT_WIDTH = 5,
    parameter integer RESULT_WIDTH = 12,  // at most TOTAL_WIDTH
    parameter integer UNITS_USE_DSP = 0,
    parameter integer MULTIPLY_CYCLES = 3
) (
    input  wire clk_i,
    input  wire [SUM_WIDTH-1:0] source_i,
    input  wire [OPERAND_WIDTH-1:0] operand_i,  // unsigned
    input  wire [GAIN_WIDTH+OPERAND_GAIN_WIDTH+TOTAL_WIDTH+SHIFT_WIDTH-1:0] parameters_i,
    output reg  [RESULT_WIDTH-1:0] result_o
);
  wire [GAIN_WIDTH-1:0] gain;
  wire [OPERAND_GAIN_WIDTH-1:0] operand_gain;
  wire [TOTAL_WIDTH-1:0] early_bias, bias, product, operand_product;
  wire [SHIFT_WIDTH-1:0] early_shift, shift;
  assign {early_shift, early_bias, operand_gain, gain} = parameters_i;

  hapqc_multiplier #(
      .A_WIDTH(SUM_WIDTH), .B_WIDTH(GAIN_WIDTH), .WIDTH(TOTAL_WIDTH), .CYCLE_COUNT(MULTIPLY_CYCLES),
      .USES_DSP(GAIN_WIDTH > 4 ? UNITS_USE_DSP : 0)
  ) u_product (.clk_i(clk_i), .a_i(source_i), .b_i(gain), .product_o(product));
  hapqc_multiplier #(
      .A_WIDTH(OPERAND_WIDTH + 1), .B_WIDTH(OPERAND_GAIN_WIDTH), .WIDTH(TOTAL_WIDTH), .CYCLE_COUNT(MULTIPLY_CYCLES),
      .USES_DSP(OPERAND_GAIN_WIDTH > 4 ? UNITS_USE_DSP : 0)
  ) u_operand_product (.clk_i(clk_i), .a_i({1'b0, operand_i}), .b_i(operand_gain), .product_o(operand_product));
  hapqc_latency #(.WIDTH(TOTAL_WIDTH), .CYCLE_COUNT(MULTIPLY_CYCLES + 1)) u_bias (
      .clk_i(clk_i), .data_i(early_bias), .data_o(bias));
  hapqc_latency #(.WIDTH(SHIFT_WIDTH), .CYCLE_COUNT(MULTIPLY_CYCLES + 2)) u_shift (
      .clk_i(clk_i), .data_i(early_shift), .data_o(shift));

  reg signed [TOTAL_WIDTH-1:0] products_q, total_q;
  wire [TOTAL_WIDTH-1:0] shifted = total_q >>> shift;
  wire unused_upper_bits = ^shifted;
  always @(posedge clk_i) begin
    products_q <= product + operand_product;
    total_q <= products_q + bias;
    result_o <= shifted[RESULT_WIDTH-1:0];
  end
endmodule
`default_nettype wire
