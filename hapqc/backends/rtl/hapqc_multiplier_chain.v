`default_nettype none
// Multiplies a signed value by an unsigned factor without DSP blocks, with one adder and one cycle of latency per bit of
// the factor.
module hapqc_multiplier_chain #(
    parameter integer VALUE_WIDTH = 8,
    parameter integer FACTOR_WIDTH = 4
) (
    input  wire clk_i,
    input  wire enable_i,
    input  wire [VALUE_WIDTH-1:0] value_i,
    input  wire [FACTOR_WIDTH-1:0] factor_i,
    output wire [VALUE_WIDTH+FACTOR_WIDTH-1:0] product_o
);
  localparam integer WIDTH = VALUE_WIDTH + FACTOR_WIDTH;

  // Each stage shifts one bit of the factor out of `partial`, and one bit of the product into its low part.
  genvar stage;
  generate
    for (stage = 0; stage <= FACTOR_WIDTH; stage = stage + 1) begin : g_stage
      wire [VALUE_WIDTH-1:0] value;
      wire [WIDTH-1:0] partial;
      if (stage == 0) begin : g_input
        assign {value, partial} = {value_i, {VALUE_WIDTH{1'b0}}, factor_i};
      end else begin : g_add
        wire [WIDTH-1:0] previous = g_stage[stage-1].partial;
        wire [VALUE_WIDTH-1:0] term = previous[0] ? g_stage[stage-1].value : {VALUE_WIDTH{1'b0}};
        wire [VALUE_WIDTH:0] sum = {previous[WIDTH-1], previous[WIDTH-1:FACTOR_WIDTH]} + {term[VALUE_WIDTH-1], term};
        reg [VALUE_WIDTH-1:0] value_q;
        reg [WIDTH-1:0] partial_q;
        always @(posedge clk_i)
          if (enable_i) {value_q, partial_q} <= {g_stage[stage-1].value, sum, previous[FACTOR_WIDTH-1:1]};
        assign {value, partial} = {value_q, partial_q};
      end
    end
  endgenerate
  wire unused_value = |g_stage[FACTOR_WIDTH].value;
  assign product_o = g_stage[FACTOR_WIDTH].partial;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (VALUE_WIDTH < 1 || FACTOR_WIDTH < 2) begin : g_invalid_size
      error_VALUE_WIDTH_must_be_positive_and_FACTOR_WIDTH_at_least_2 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
