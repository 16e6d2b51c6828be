`default_nettype none
// Gates the handshake of one AXI4-Stream port at the boundaries between samples of WORD_COUNT words.
// Each cycle with admit_i high admits one more sample. The gate is also open while accept_i is high.
module hapqc_sample_gate #(
    parameter integer WORD_COUNT = 4,
    parameter integer COUNT_WIDTH = 9  // up to 2 ** (COUNT_WIDTH - 1) samples may be in flight
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire admit_i,
    input  wire accept_i,
    output wire idle_o,  // every admitted sample has passed
    output wire full_o,  // admit_i must stay low
    input  wire in_valid_i,
    output wire in_ready_o,
    output wire out_valid_o,
    input  wire out_ready_i
);
  reg [COUNT_WIDTH-1:0] pending_q;
  reg idle_q;
  wire last_word;
  wire is_open = !idle_q || accept_i;
  wire handshake = out_valid_o && out_ready_i;
  wire completed = handshake && last_word;

  hapqc_terminal_counter #(.COUNT(WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .last_o(last_word));

  always @(posedge clk_i) begin
    if (rst_i) begin
      pending_q <= 0;
      idle_q <= 1'b1;
    end else if (admit_i != completed) begin
      pending_q <= pending_q + {{COUNT_WIDTH - 1{completed}}, 1'b1};
      idle_q <= completed && pending_q == 1;
    end
  end
  assign idle_o = idle_q;
  assign full_o = pending_q[COUNT_WIDTH-1];
  assign out_valid_o = in_valid_i && is_open;
  assign in_ready_o = out_ready_i && is_open;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WORD_COUNT < 1) begin : g_invalid_size
      error_WORD_COUNT_must_be_positive u_error ();
    end
    if (COUNT_WIDTH < 2) begin : g_invalid_count_width
      error_COUNT_WIDTH_must_be_at_least_2 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
