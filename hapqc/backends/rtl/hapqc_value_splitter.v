`default_nettype none
// Splits each value into addends of at most LIMIT = 2^DIGIT_WIDTH, one per cycle: LIMIT repeatedly, then the
// remainder. digit_o is the addend modulo LIMIT. A value of 0 produces one output with hit_o low.
module hapqc_value_splitter #(
    parameter integer VALUE_WIDTH = 8,  // greater than DIGIT_WIDTH
    parameter integer DIGIT_WIDTH = 2,
    parameter integer TAG_WIDTH = 1  // bits that accompany each value
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [VALUE_WIDTH-1:0] value_i,
    input  wire [TAG_WIDTH-1:0] tag_i,
    input  wire last_i,
    output reg  out_valid_o,
    input  wire out_ready_i,
    output reg  hit_o,
    output wire [VALUE_WIDTH-1:0] digit_o,
    output reg  [TAG_WIDTH-1:0] tag_o,
    output wire last_o
);
  localparam [VALUE_WIDTH-1:0] DIGIT_MASK = ~({VALUE_WIDTH{1'b1}} << DIGIT_WIDTH);

  // Both functions are plain logic, because the arithmetic operators would each become a carry chain.
  function exceeds_power_of_two(input [VALUE_WIDTH-1:0] value, input integer exponent);
    exceeds_power_of_two = |(value >> exponent + 1) || (|(value >> exponent) && |(value << VALUE_WIDTH - exponent));
  endfunction

  function [VALUE_WIDTH-1:0] subtract_limit(input [VALUE_WIDTH-1:0] value);
    integer position;
    reg borrow;
    begin
      subtract_limit = value;
      borrow = 1'b1;
      for (position = DIGIT_WIDTH; position < VALUE_WIDTH; position = position + 1) begin
        subtract_limit[position] = value[position] ^ borrow;
        borrow = borrow && !value[position];
      end
    end
  endfunction

  reg [VALUE_WIDTH-1:0] value_q;
  reg has_remainder_q, last_q;
  wire enable = !out_valid_o || out_ready_i;
  assign in_ready_o = !out_valid_o || (out_ready_i && !has_remainder_q);
  assign digit_o = has_remainder_q ? {VALUE_WIDTH{1'b0}} : value_q & DIGIT_MASK;
  assign last_o = last_q && !has_remainder_q;

  always @(posedge clk_i) begin
    if (rst_i) {out_valid_o, last_q, has_remainder_q} <= 3'b000;
    else if (in_ready_o) begin
      {out_valid_o, last_q} <= {in_valid_i, in_valid_i && last_i};
      has_remainder_q <= in_valid_i && exceeds_power_of_two(value_i, DIGIT_WIDTH);
    end else if (enable) has_remainder_q <= exceeds_power_of_two(value_q, DIGIT_WIDTH + 1);
    if (in_ready_o) {tag_o, hit_o} <= {tag_i, |value_i};
    if (enable) value_q <= has_remainder_q ? subtract_limit(value_q) : value_i;
  end

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (DIGIT_WIDTH < 0 || DIGIT_WIDTH >= VALUE_WIDTH) begin : g_invalid_digit_width
      error_DIGIT_WIDTH_must_be_below_VALUE_WIDTH u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
