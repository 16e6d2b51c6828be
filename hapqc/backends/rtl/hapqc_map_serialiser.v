`default_nettype none
// Buffers DEPTH words of a map, and emits its values one per cycle, extended to OUTPUT_WIDTH. A vector is BEAT_COUNT
// words of LANE_COUNT lanes; the slots past its CHANNEL_COUNT values are discarded.
module hapqc_map_serialiser #(
    parameter integer LANE_COUNT = 2,
    parameter integer BEAT_COUNT = 4,
    parameter integer CHANNEL_COUNT = 7,
    parameter integer WIDTH = 8,
    parameter integer IS_SIGNED = 1,
    parameter integer OUTPUT_WIDTH = 9,
    parameter integer DEPTH = 32,
    parameter [87:0] STYLE = "distributed"  // see hapqc_ram
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [LANE_COUNT*WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [OUTPUT_WIDTH-1:0] out_data_o
);
  localparam integer SLOT_COUNT = LANE_COUNT * BEAT_COUNT;
  localparam integer SLOT_WIDTH = SLOT_COUNT > 1 ? $clog2(SLOT_COUNT) : 1;

  wire word_valid, word_ready, slot_valid, slot_ready, unused_last_slot;
  wire [LANE_COUNT*WIDTH-1:0] word;
  wire [WIDTH-1:0] slot_value, value;
  wire [SLOT_WIDTH-1:0] slot;
  hapqc_fifo #(.WIDTH(LANE_COUNT * WIDTH), .DEPTH(DEPTH), .STYLE(STYLE)) u_fifo (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i), .in_ready_o(in_ready_o), .in_data_i(in_data_i),
      .out_valid_o(word_valid), .out_ready_i(word_ready), .out_data_o(word));
  hapqc_downsizer #(.WIDTH(WIDTH), .BEAT_COUNT(LANE_COUNT)) u_lanes (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(word_valid), .in_ready_o(word_ready), .in_data_i(word),
      .out_valid_o(slot_valid), .out_ready_i(slot_ready), .out_data_o(slot_value));
  hapqc_counter #(.COUNT(SLOT_COUNT)) u_slot (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(slot_valid && slot_ready), .value_o(slot), .last_o(unused_last_slot));
  hapqc_skid_buffer #(.WIDTH(WIDTH)) u_output (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(slot_valid && (CHANNEL_COUNT == SLOT_COUNT || {1'b0, slot} < CHANNEL_COUNT[SLOT_WIDTH:0])),
      .in_ready_o(slot_ready), .in_data_i(slot_value),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(value));
  assign out_data_o = {{OUTPUT_WIDTH - WIDTH{IS_SIGNED != 0 && value[WIDTH-1]}}, value};

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (CHANNEL_COUNT > SLOT_COUNT || OUTPUT_WIDTH < WIDTH) begin : g_invalid_size
      error_CHANNEL_COUNT_must_fit_the_slots_and_WIDTH_must_fit_OUTPUT_WIDTH u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
