`default_nettype none
// Converts packets of SLOT_WIDTH-bit words to the beats of an AXI4-Stream. Each packet is padded to whole beats.
module hapqc_output_adapter #(
    parameter integer BEAT_WIDTH = 32,
    parameter integer SLOT_WIDTH = 8
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire enable_i,  // in_ready_o is low otherwise
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [SLOT_WIDTH-1:0] in_data_i,
    input  wire in_last_i,
    output wire tvalid_o,
    input  wire tready_i,
    output wire [BEAT_WIDTH-1:0] tdata_o,
    output wire tlast_o
);
  wire ready, beat_valid, beat_ready, beat_last, valid;
  wire [BEAT_WIDTH-1:0] beat;
  hapqc_packet_resizer #(.INPUT_WIDTH(SLOT_WIDTH), .OUTPUT_WIDTH(BEAT_WIDTH)) u_resizer (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(in_valid_i && enable_i), .in_ready_o(ready), .in_data_i(in_data_i), .in_last_i(in_last_i),
      .out_valid_o(beat_valid), .out_ready_i(beat_ready), .out_data_o(beat), .out_last_o(beat_last));
  hapqc_skid_buffer #(.WIDTH(BEAT_WIDTH + 1)) u_skid (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(beat_valid), .in_ready_o(beat_ready), .in_data_i({beat_last, beat}),
      .out_valid_o(valid), .out_ready_i(tready_i), .out_data_o({tlast_o, tdata_o}));
  assign in_ready_o = ready && enable_i;
  assign tvalid_o = valid && !rst_i;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (BEAT_WIDTH % 8 != 0) begin : g_invalid_byte_alignment
      error_BEAT_WIDTH_must_be_a_multiple_of_8 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
