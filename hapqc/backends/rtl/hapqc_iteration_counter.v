`default_nettype none
// Indicates whether a stream is in the first or the last of ITERATION_COUNT iterations of WORD_COUNT words.
// With IS_STATEFUL, first_o is high only for the first iteration after reset, and last_o stays low.
module hapqc_iteration_counter #(
    parameter integer WORD_COUNT = 4,
    parameter integer ITERATION_COUNT = 3,
    parameter [0:0] IS_STATEFUL = 1'b0
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire increment_i,
    output wire first_o,
    output wire last_o
);
  wire last_word, last_iteration;
  reg first_q;

  hapqc_terminal_counter #(.COUNT(WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(increment_i), .last_o(last_word));
  hapqc_terminal_counter #(.COUNT(ITERATION_COUNT)) u_iteration (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(increment_i && last_word), .last_o(last_iteration));

  always @(posedge clk_i)
    if (rst_i) first_q <= 1'b1;
    else if (increment_i && last_word) first_q <= last_o;

  assign first_o = first_q;
  assign last_o = last_iteration && !IS_STATEFUL;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WORD_COUNT < 1 || ITERATION_COUNT < 1) begin : g_invalid_size
      error_WORD_COUNT_and_ITERATION_COUNT_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
