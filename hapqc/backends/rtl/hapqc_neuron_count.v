`default_nettype none
// Divides the signed membrane_i by 2^SHIFT, and clamps the quotient to 0 .. MAX_COUNT. Combinational.
module hapqc_neuron_count #(
    parameter integer INPUT_WIDTH = 10,
    parameter integer SHIFT = 2,
    parameter [0:0] ROUNDS_TO_NEAREST = 1'b0,  // with a tie to the even count; otherwise it rounds down
    parameter integer COUNT_WIDTH = 3,
    parameter [COUNT_WIDTH-1:0] MAX_COUNT = 4
) (
    input  wire signed [INPUT_WIDTH-1:0] membrane_i,
    output wire [COUNT_WIDTH-1:0] count_o,
    output wire overflow_o  // the quotient exceeds MAX_COUNT
);
  localparam [INPUT_WIDTH-1:0] LIMIT = {{INPUT_WIDTH - COUNT_WIDTH{1'b0}}, MAX_COUNT};
  localparam [INPUT_WIDTH-1:0] HALF = {{INPUT_WIDTH - 1{1'b0}}, ROUNDS_TO_NEAREST} << SHIFT >> 1;

  wire signed [INPUT_WIDTH-1:0] quotient = membrane_i >>> SHIFT;
  wire [COUNT_WIDTH-1:0] floor_count;
  hapqc_clamp #(.INPUT_WIDTH(INPUT_WIDTH), .OUTPUT_WIDTH(COUNT_WIDTH), .MIN_VALUE(0), .MAX_VALUE(LIMIT)) u_clamp (
      .value_i(quotient), .value_o(floor_count));

  // Rounding after the clamp needs an incrementer of COUNT_WIDTH bits only.
  wire rounds_up = !membrane_i[INPUT_WIDTH-1] && |(membrane_i & HALF) && (quotient[0] || |(membrane_i & (HALF - 1'b1)));
  wire is_full = floor_count == MAX_COUNT;
  assign count_o = rounds_up && !is_full ? floor_count + 1'b1 : floor_count;
  assign overflow_o = quotient > $signed(LIMIT) || (rounds_up && is_full);

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (SHIFT < 0) begin : g_invalid_shift
      error_SHIFT_must_be_at_least_0 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
