`default_nettype none
// One step of a leaky state: next_o = saturate(state_i - ((state_i * leak) >>> SHIFT) + drive_i), all signed.
// With IS_PIPELINED, drive_i is read 1 + $clog2(TERM_COUNT) enabled cycles after state_i and digits_i, and the outputs
// follow 2 cycles after drive_i. See hapqc_leak_multiplier for the leak.
module hapqc_neuron_filter #(
    parameter integer WIDTH = 6,
    parameter integer SUM_WIDTH = 8,  // holds the unsaturated sum
    parameter integer TERM_COUNT = 1,
    parameter [8*TERM_COUNT-1:0] POSITIONS = 0,
    parameter [TERM_COUNT-1:0] NEGATIVE = 0,
    parameter integer SHIFT = 1,
    parameter integer IS_PIPELINED = 1
) (
    input  wire clk_i,
    input  wire enable_i,
    input  wire [WIDTH-1:0] state_i,
    input  wire [TERM_COUNT-1:0] digits_i,
    input  wire [SUM_WIDTH-1:0] drive_i,
    output wire [WIDTH-1:0] next_o,
    output wire saturated_o
);
  localparam [SUM_WIDTH-1:0] MAX_VALUE = {{SUM_WIDTH - WIDTH + 1{1'b0}}, {WIDTH - 1{1'b1}}};

  function [SUM_WIDTH-1:0] extend_sign(input [WIDTH-1:0] value);
    extend_sign = {{SUM_WIDTH - WIDTH{value[WIDTH-1]}}, value};
  endfunction

  wire [WIDTH+SHIFT-1:0] product;
  wire [WIDTH-1:0] state, clamped;
  wire [SUM_WIDTH-1:0] sum;
  wire unused = &product;
  hapqc_leak_multiplier #(
      .INPUT_WIDTH(WIDTH), .PRODUCT_WIDTH(WIDTH + SHIFT), .TERM_COUNT(TERM_COUNT), .POSITIONS(POSITIONS),
      .NEGATIVE(NEGATIVE), .IS_PIPELINED(IS_PIPELINED)
  ) u_product (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(state_i), .digits_i(digits_i), .product_o(product));
  hapqc_shift_register #(.WIDTH(WIDTH), .STAGE_COUNT(IS_PIPELINED * (1 + $clog2(TERM_COUNT)))) u_state (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i), .data_i(state_i), .data_o(state));
  hapqc_shift_register #(.WIDTH(SUM_WIDTH), .STAGE_COUNT(IS_PIPELINED)) u_sum (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i),
      .data_i(extend_sign(state - product[SHIFT+:WIDTH]) + drive_i), .data_o(sum));
  hapqc_clamp #(.INPUT_WIDTH(SUM_WIDTH), .OUTPUT_WIDTH(WIDTH), .MIN_VALUE(~MAX_VALUE), .MAX_VALUE(MAX_VALUE)) u_clamp (
      .value_i(sum), .value_o(clamped));
  hapqc_shift_register #(.WIDTH(1 + WIDTH), .STAGE_COUNT(IS_PIPELINED)) u_next (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i), .data_i({extend_sign(clamped) != sum, clamped}),
      .data_o({saturated_o, next_o}));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 2 || SUM_WIDTH <= WIDTH) begin : g_invalid_width
      error_WIDTH_must_be_at_least_2_and_less_than_SUM_WIDTH u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
