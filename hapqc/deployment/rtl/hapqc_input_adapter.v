`default_nettype none
// Converts the beats of an AXI4-Stream to samples of WORD_COUNT words, and resynchronises on tlast.
// Each word occupies SLOT_WIDTH bits, and each sample whole beats. A packet may hold any number of samples; one that
// ends within a sample is completed with zeros, so that the next packet starts a sample.
module hapqc_input_adapter #(
    parameter integer BEAT_WIDTH = 32,
    parameter integer SLOT_WIDTH = 8,
    parameter integer WORD_COUNT = 6
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire enable_i,  // tready_o is low otherwise
    input  wire tvalid_i,
    output wire tready_o,
    input  wire [BEAT_WIDTH-1:0] tdata_i,
    input  wire tlast_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [SLOT_WIDTH-1:0] out_data_o,
    output wire out_last_o,  // valid if a sample fills its beats
    output wire framing_error_o
);
  localparam integer SLOTS_PER_BEAT = (BEAT_WIDTH + SLOT_WIDTH - 1) / SLOT_WIDTH;
  localparam integer BEATS_PER_SLOT = (SLOT_WIDTH + BEAT_WIDTH - 1) / BEAT_WIDTH;
  localparam integer BEAT_COUNT = (WORD_COUNT + SLOTS_PER_BEAT - 1) / SLOTS_PER_BEAT * BEATS_PER_SLOT;
  localparam integer SLOT_COUNT = BEAT_COUNT / BEATS_PER_SLOT * SLOTS_PER_BEAT;

  wire ready, beat_valid, beat_ready, beat_last, padded_valid, padded_ready, padded_last, slot_valid, slot_ready;
  wire [BEAT_WIDTH-1:0] beat, padded_beat;
  assign tready_o = ready && enable_i && !rst_i;

  hapqc_skid_buffer #(.WIDTH(BEAT_WIDTH + 1)) u_skid (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(tvalid_i && enable_i), .in_ready_o(ready), .in_data_i({tlast_i, tdata_i}),
      .out_valid_o(beat_valid), .out_ready_i(beat_ready), .out_data_o({beat_last, beat}));
  hapqc_packet_padder #(.WIDTH(BEAT_WIDTH), .WORD_COUNT(BEAT_COUNT)) u_padder (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(beat_valid), .in_ready_o(beat_ready), .in_data_i(beat), .in_last_i(beat_last),
      .out_valid_o(padded_valid), .out_ready_i(padded_ready), .out_data_o(padded_beat), .out_last_o(padded_last),
      .padding_o(framing_error_o));
  hapqc_packet_resizer #(.INPUT_WIDTH(BEAT_WIDTH), .OUTPUT_WIDTH(SLOT_WIDTH)) u_resizer (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(padded_valid), .in_ready_o(padded_ready), .in_data_i(padded_beat), .in_last_i(padded_last),
      .out_valid_o(slot_valid), .out_ready_i(slot_ready), .out_data_o(out_data_o), .out_last_o(out_last_o));

  generate
    if (SLOT_COUNT == WORD_COUNT) begin : g_full_beats
      assign {out_valid_o, slot_ready} = {slot_valid, out_ready_i};
    end else begin : g_discard_padding
      localparam integer INDEX_WIDTH = $clog2(SLOT_COUNT), LAST_WORD = WORD_COUNT - 1;
      wire [INDEX_WIDTH-1:0] index;
      wire last_slot;
      wire handshake = slot_valid && slot_ready;
      reg is_padding_q;
      hapqc_counter #(.COUNT(SLOT_COUNT)) u_slot (
          .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .value_o(index), .last_o(last_slot));
      always @(posedge clk_i)
        if (rst_i) is_padding_q <= 1'b0;
        else if (handshake) is_padding_q <= !last_slot && (is_padding_q || index == LAST_WORD[INDEX_WIDTH-1:0]);
      assign out_valid_o = slot_valid && !is_padding_q;
      assign slot_ready = out_ready_i || is_padding_q;
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WORD_COUNT < 1) begin : g_invalid_size
      error_WORD_COUNT_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
