`default_nettype none
// Concatenates BEAT_COUNT consecutive words of WIDTH bits into one word, the first in the lowest bits.
module hapqc_upsizer #(
    parameter integer WIDTH = 4,
    parameter integer BEAT_COUNT = 4
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [BEAT_COUNT*WIDTH-1:0] out_data_o
);
  wire last;
  wire handshake = in_valid_i && in_ready_o;
  reg [BEAT_COUNT*WIDTH-1:0] words_q;

  hapqc_terminal_counter #(.COUNT(BEAT_COUNT)) u_beat (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .last_o(last));
  hapqc_pipeline_control u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i && last), .enable_o(in_ready_o),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));
  always @(posedge clk_i) if (handshake) words_q <= {in_data_i, words_q[BEAT_COUNT*WIDTH-1:WIDTH]};
  assign out_data_o = words_q;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1) begin : g_invalid_size
      error_WIDTH_must_be_positive u_error ();
    end
    if (BEAT_COUNT < 2) begin : g_invalid_beat_count
      error_BEAT_COUNT_must_be_at_least_2 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
