`default_nettype none
// A line buffer for a window of stride 1 that keeps the size of the map. It stores each pixel once per kernel row,
// and outputs one whole window per pixel, as hapqc_window_buffer does. After a frame it shifts in LAG undefined
// pixels, which the padding masks.
// The line memory is outside this module: COLUMN_COUNT words, each the pixels of one column, oldest row first.
module hapqc_sliding_window #(
    parameter integer PIXEL_WIDTH = 4,
    parameter integer ROW_COUNT = 8,
    parameter integer COLUMN_COUNT = 8,
    parameter integer KERNEL_Y = 3,
    parameter integer KERNEL_X = 3,
    parameter integer PAD_TOP = 1,
    parameter integer PAD_LEFT = 1,
    parameter integer ADDRESS_WIDTH = $clog2(COLUMN_COUNT)  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [PIXEL_WIDTH-1:0] in_data_i,
    output wire shift_o,  // reads and writes the line memory
    output wire [ADDRESS_WIDTH-1:0] read_address_o,
    output reg  [ADDRESS_WIDTH-1:0] write_address_o,
    output wire [(KERNEL_Y-1)*PIXEL_WIDTH-1:0] write_data_o,
    input  wire [(KERNEL_Y-1)*PIXEL_WIDTH-1:0] lines_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [KERNEL_Y*KERNEL_X*PIXEL_WIDTH-1:0] out_data_o
);
  // The shifts before the one that completes the first window.
  localparam integer LAG = (KERNEL_Y - 1 - PAD_TOP) * COLUMN_COUNT + KERNEL_X - PAD_LEFT;

  reg is_filled_q, is_flushing_q;
  wire enable, last_input, last_fill, last_column, last_row, unused_last_address;
  wire has_pixel = in_valid_i || is_flushing_q;
  wire window_done = shift_o && is_filled_q;
  assign in_ready_o = enable && !is_flushing_q;
  assign shift_o = enable && has_pixel;

  always @(posedge clk_i)
    if (rst_i || (window_done && last_column && last_row)) begin
      {is_filled_q, is_flushing_q} <= 2'b00;
    end else if (shift_o) begin
      if (last_fill) is_filled_q <= 1'b1;
      if (last_input) is_flushing_q <= 1'b1;
    end

  wire [ADDRESS_WIDTH-1:0] column;
  wire [$clog2(ROW_COUNT)-1:0] row;
  hapqc_terminal_counter #(.COUNT(ROW_COUNT * COLUMN_COUNT)) u_input (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(in_valid_i && in_ready_o), .last_o(last_input));
  hapqc_terminal_counter #(.COUNT(LAG)) u_fill (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(shift_o && !is_filled_q), .last_o(last_fill));
  hapqc_counter #(.COUNT(COLUMN_COUNT)) u_address (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(shift_o), .value_o(read_address_o), .last_o(unused_last_address));
  hapqc_counter #(.COUNT(COLUMN_COUNT)) u_column (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(window_done), .value_o(column), .last_o(last_column));
  hapqc_counter #(.COUNT(ROW_COUNT)) u_row (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(window_done && last_column), .value_o(row), .last_o(last_row));
  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_pipeline (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(has_pixel && is_filled_q), .enable_o(enable),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));

  reg [PIXEL_WIDTH-1:0] newest_q;
  wire [KERNEL_Y*PIXEL_WIDTH-1:0] pixels = {newest_q, lines_i};
  assign write_data_o = pixels[KERNEL_Y*PIXEL_WIDTH-1:PIXEL_WIDTH];
  always @(posedge clk_i) if (shift_o) newest_q <= in_data_i;
  always @(posedge clk_i)
    if (rst_i) write_address_o <= 1;
    else if (shift_o) write_address_o <= read_address_o;

  wire [KERNEL_Y-1:0] inside_y;
  wire [KERNEL_X-1:0] inside_x;
  hapqc_tap_bounds #(
      .INPUT_SIZE(ROW_COUNT), .OUTPUT_SIZE(ROW_COUNT), .KERNEL_SIZE(KERNEL_Y), .STRIDE(1), .DILATION(1),
      .PADDING(PAD_TOP)
  ) u_bounds_y (.position_i(row), .last_position_i(last_row), .inside_o(inside_y));
  hapqc_tap_bounds #(
      .INPUT_SIZE(COLUMN_COUNT), .OUTPUT_SIZE(COLUMN_COUNT), .KERNEL_SIZE(KERNEL_X), .STRIDE(1), .DILATION(1),
      .PADDING(PAD_LEFT)
  ) u_bounds_x (.position_i(column), .last_position_i(last_column), .inside_o(inside_x));

  genvar y, x;
  generate
    for (y = 0; y < KERNEL_Y; y = y + 1) begin : g_row
      reg [KERNEL_X*PIXEL_WIDTH-1:0] taps_q;
      always @(posedge clk_i)
        if (shift_o) taps_q <= {pixels[y*PIXEL_WIDTH+:PIXEL_WIDTH], taps_q[KERNEL_X*PIXEL_WIDTH-1:PIXEL_WIDTH]};
      for (x = 0; x < KERNEL_X; x = x + 1) begin : g_tap
        reg outside_q;
        reg [PIXEL_WIDTH-1:0] pixel_q;
        always @(posedge clk_i) begin
          if (enable) outside_q <= !(inside_y[y] && inside_x[x]);
          if (enable && outside_q) pixel_q <= 0;
          else if (enable) pixel_q <= taps_q[x*PIXEL_WIDTH+:PIXEL_WIDTH];
        end
        assign out_data_o[(y*KERNEL_X+x)*PIXEL_WIDTH+:PIXEL_WIDTH] = pixel_q;
      end
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (KERNEL_Y < 2 || KERNEL_X < 2 || COLUMN_COUNT < 2 || LAG < 2 || LAG > ROW_COUNT * COLUMN_COUNT)
    begin : g_invalid_size
      error_the_map_must_exceed_a_kernel_of_at_least_2x2 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
