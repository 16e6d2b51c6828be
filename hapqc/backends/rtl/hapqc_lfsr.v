`default_nettype none
// A Galois LFSR that visits every WIDTH-bit value but 0. After n steps from clear_i, value_o is x^n modulo its
// polynomial. It counts with 1 or 3 LUTs, where a binary counter takes a LUT site per bit.
module hapqc_lfsr #(
    parameter integer WIDTH = 5,  // 2 to 16, or 31
    parameter integer MATCH_STEP = 0  // match_o is high after this many steps
) (
    input  wire clk_i,
    input  wire clear_i,  // has priority over step_i
    input  wire step_i,
    output reg  [WIDTH-1:0] value_o,
    output wire match_o
);
  // Returns the terms below x^width of a primitive polynomial.
  function integer get_polynomial(input integer width);
    case (width)
      2, 3, 4, 6, 7, 15: get_polynomial = 'h003;
      5, 11: get_polynomial = 'h005;
      8: get_polynomial = 'h01d;
      9: get_polynomial = 'h011;
      10, 31: get_polynomial = 'h009;
      12: get_polynomial = 'h053;
      13: get_polynomial = 'h01b;
      14: get_polynomial = 'h02b;
      16: get_polynomial = 'h02d;
      default: get_polynomial = 0;
    endcase
  endfunction
  localparam integer POLYNOMIAL = get_polynomial(WIDTH);

  function [WIDTH-1:0] multiply_by_x(input [WIDTH-1:0] value);
    multiply_by_x = (value << 1) ^ (POLYNOMIAL[WIDTH-1:0] & {WIDTH{value[WIDTH-1]}});
  endfunction

  // Squares and multiplies, since tools limit the iterations of a constant function.
  function [WIDTH-1:0] compute_power(input integer exponent);
    integer position, term;
    reg [WIDTH-1:0] power, square;
    begin
      power = 1;
      for (position = WIDTH - 1; position >= 0; position = position - 1) begin
        square = 0;
        for (term = WIDTH - 1; term >= 0; term = term - 1)
          square = multiply_by_x(square) ^ (power & {WIDTH{power[term]}});
        power = exponent[position] ? multiply_by_x(square) : square;
      end
      compute_power = power;
    end
  endfunction
  localparam [WIDTH-1:0] MATCH_VALUE = compute_power(MATCH_STEP);

  always @(posedge clk_i)
    if (clear_i) value_o <= 1;
    else if (step_i) value_o <= multiply_by_x(value_o);
  assign match_o = value_o == MATCH_VALUE;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (POLYNOMIAL == 0) begin : g_invalid_width
      error_WIDTH_must_be_from_2_to_16_or_31 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
