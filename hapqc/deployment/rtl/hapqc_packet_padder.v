`default_nettype none
// Appends zero words to each packet until its length is a multiple of WORD_COUNT, and moves last to the new end.
module hapqc_packet_padder #(
    parameter integer WIDTH = 8,
    parameter integer WORD_COUNT = 3
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [WIDTH-1:0] in_data_i,
    input  wire in_last_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [WIDTH-1:0] out_data_o,
    output wire out_last_o,
    output reg  padding_o  // the output word is an appended one
);
  wire [(WORD_COUNT > 1 ? $clog2(WORD_COUNT) : 1)-1:0] unused_word;
  wire last_word;
  wire handshake = out_valid_o && out_ready_i;
  wire has_ended = padding_o || in_last_i;

  hapqc_counter #(.COUNT(WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .value_o(unused_word), .last_o(last_word));
  always @(posedge clk_i)
    if (rst_i) padding_o <= 1'b0;
    else if (handshake) padding_o <= has_ended && !last_word;

  assign in_ready_o = out_ready_i && !padding_o;
  assign out_valid_o = in_valid_i || padding_o;
  assign out_data_o = padding_o ? {WIDTH{1'b0}} : in_data_i;
  assign out_last_o = has_ended && last_word;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1 || WORD_COUNT < 1) begin : g_invalid_size
      error_WIDTH_and_WORD_COUNT_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
