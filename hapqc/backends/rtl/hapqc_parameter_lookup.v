`default_nettype none
// Reads one memory entry per word of a stream, and outputs it on entry_o in the same cycle as that word. The address is
// {pixel, beat}; each sequence of BEAT_COUNT addresses is repeated STEP_COUNT times.
module hapqc_parameter_lookup #(
    parameter integer WIDTH = 4,
    parameter integer ENTRY_WIDTH = 8,
    parameter integer BEAT_COUNT = 4,
    parameter integer STEP_COUNT = 1,
    parameter integer PIXEL_COUNT = 1,
    parameter integer ADDRESS_WIDTH =  // derived
        PIXEL_COUNT * BEAT_COUNT > 1 ? $clog2(PIXEL_COUNT) + $clog2(BEAT_COUNT) : 1
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [WIDTH-1:0] out_data_o,
    output reg  [ENTRY_WIDTH-1:0] entry_o,
    output wire memory_read_o,
    output wire [ADDRESS_WIDTH-1:0] memory_address_o,
    input  wire [ENTRY_WIDTH-1:0] memory_data_i
);
  localparam integer BEAT_INDEX_WIDTH = BEAT_COUNT > 1 ? $clog2(BEAT_COUNT) : 1;
  localparam integer PIXEL_INDEX_WIDTH = PIXEL_COUNT > 1 ? $clog2(PIXEL_COUNT) : 1;

  wire handshake = in_valid_i && in_ready_o;
  wire [BEAT_INDEX_WIDTH-1:0] beat;
  wire [PIXEL_INDEX_WIDTH-1:0] pixel;
  wire last_beat, last_step, unused_last_pixel;
  hapqc_counter #(.COUNT(BEAT_COUNT)) u_beat (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .value_o(beat), .last_o(last_beat));
  hapqc_terminal_counter #(.COUNT(STEP_COUNT)) u_step (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake && last_beat), .last_o(last_step));
  hapqc_counter #(.COUNT(PIXEL_COUNT)) u_pixel (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake && last_beat && last_step), .value_o(pixel),
      .last_o(unused_last_pixel));

  wire [PIXEL_INDEX_WIDTH+BEAT_INDEX_WIDTH-1:0] position = {pixel, beat};
  wire unused_position = &position;
  assign memory_address_o = position[(BEAT_COUNT > 1 ? 0 : 1)+:ADDRESS_WIDTH];
  assign memory_read_o = in_ready_o;

  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i), .enable_o(in_ready_o),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));
  hapqc_shift_register #(.WIDTH(WIDTH), .STAGE_COUNT(2)) u_data (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(in_ready_o), .data_i(in_data_i), .data_o(out_data_o));
  always @(posedge clk_i) if (in_ready_o) entry_o <= memory_data_i;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1 || ENTRY_WIDTH < 1 || BEAT_COUNT < 1 || STEP_COUNT < 1 || PIXEL_COUNT < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
    if (ADDRESS_WIDTH != (PIXEL_COUNT * BEAT_COUNT > 1 ? $clog2(PIXEL_COUNT) + $clog2(BEAT_COUNT) : 1))
    begin : g_invalid_address_width
      error_ADDRESS_WIDTH_must_equal_its_default u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
