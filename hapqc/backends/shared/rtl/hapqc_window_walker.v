`default_nettype none
// Generates the activation buffer addresses of PIXEL_COUNT adjacent windows, one word per cycle.
// Position loops, innermost first: copy in x, x, step, copy in y, y. Tap loops: word, plane, kernel column, kernel row,
// and the digit (of a convolution) or the vector (of any other op, which uses one window at a time).
// The addresses follow an issue by 1 cycle, as do the other outputs except is_padding_o, which follows by 2.
module hapqc_window_walker #(
    parameter integer COUNT_WIDTH = 12,
    parameter integer BUFFER_ADDRESS_WIDTH = 14,
    parameter integer PIXEL_COUNT = 2
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire walks_i,
    input  wire is_conv_i,
    input  wire [5*COUNT_WIDTH-1:0] position_limits_i,
    input  wire [5*BUFFER_ADDRESS_WIDTH-1:0] position_deltas_i,
    input  wire [BUFFER_ADDRESS_WIDTH-1:0] first_position_i,
    input  wire [5*COUNT_WIDTH-1:0] tap_limits_i,
    input  wire [5*BUFFER_ADDRESS_WIDTH-1:0] tap_deltas_i,
    input  wire [COUNT_WIDTH-1:0] x_start_i,  // coordinates are signed
    input  wire [COUNT_WIDTH-1:0] x_stride_i,
    input  wire [COUNT_WIDTH-1:0] x_dilation_i,
    input  wire [COUNT_WIDTH-1:0] width_i,
    input  wire [COUNT_WIDTH-1:0] y_start_i,
    input  wire [COUNT_WIDTH-1:0] y_stride_i,
    input  wire [COUNT_WIDTH-1:0] y_dilation_i,
    input  wire [COUNT_WIDTH-1:0] y_end_i,  // the rows that the first window needs
    input  wire [COUNT_WIDTH-1:0] load_rows_i,
    input  wire pads_copies_i,  // only the first copy of a pixel is read
    input  wire pads_all_i,
    input  wire [COUNT_WIDTH-1:0] loaded_rows_i,
    output reg  [COUNT_WIDTH-1:0] first_row_o,  // earlier rows are no longer needed
    input  wire has_space_i,

    output reg  tap_valid_o,
    output reg  [5:0] tap_wraps_o,
    output reg  [PIXEL_COUNT*BUFFER_ADDRESS_WIDTH-1:0] addresses_o,
    output reg  [PIXEL_COUNT-1:0] is_present_o,
    output reg  [PIXEL_COUNT-1:0] is_padding_o
);
  reg is_active_q, has_rows_q, is_first_x_q, is_first_y_q, is_full_q, ends_row_q, is_busy_q, tap_ends_row_q;
  reg [COUNT_WIDTH-1:0] x_q, y_end_q, x_offset_q, y_offset_q, tap_y_q;
  reg [PIXEL_COUNT-1:0] pixel_q, gathered_q, present_q;  // pixel_q is one-hot
  wire [5:0] position_wraps, tap_wraps;
  wire [BUFFER_ADDRESS_WIDTH-1:0] position, tap_offset;
  wire issue = is_busy_q && has_space_i;
  wire is_free = !is_busy_q || (has_space_i && tap_wraps[5]);
  wire advance = is_active_q && has_rows_q && (!is_full_q || is_free);
  wire ends_group = pixel_q[PIXEL_COUNT-1] || position_wraps[2] || !is_conv_i;

  hapqc_loop_nest #(.LEVEL_COUNT(5), .WIDTH(COUNT_WIDTH)) u_positions (
      .clk_i(clk_i), .start_i(start_i), .advance_i(advance), .limits_i(position_limits_i), .wraps_o(position_wraps));
  hapqc_loop_address #(.LEVEL_COUNT(5), .WIDTH(BUFFER_ADDRESS_WIDTH)) u_position (
      .clk_i(clk_i), .start_i(start_i), .advance_i(advance), .wraps_i(position_wraps),
      .first_i(first_position_i), .deltas_i(position_deltas_i), .address_o(position));
  hapqc_loop_nest #(.LEVEL_COUNT(5), .WIDTH(COUNT_WIDTH)) u_taps (
      .clk_i(clk_i), .start_i(start_i), .advance_i(issue), .limits_i(tap_limits_i), .wraps_o(tap_wraps));
  hapqc_loop_address #(.LEVEL_COUNT(5), .WIDTH(BUFFER_ADDRESS_WIDTH)) u_tap_offset (
      .clk_i(clk_i), .start_i(start_i), .advance_i(issue), .wraps_i(tap_wraps),
      .first_i({BUFFER_ADDRESS_WIDTH{1'b0}}), .deltas_i(tap_deltas_i), .address_o(tap_offset));

  always @(posedge clk_i) begin
    has_rows_q <= $signed(loaded_rows_i) >= $signed(y_end_q) || loaded_rows_i == load_rows_i;
    if (is_free) begin
      is_busy_q <= is_full_q;
      is_full_q <= 1'b0;
      tap_ends_row_q <= ends_row_q;
      present_q <= gathered_q;
    end
    if (advance) begin
      is_active_q <= !position_wraps[5];
      is_full_q <= ends_group;
      ends_row_q <= position_wraps[4];
      gathered_q <= pixel_q | pixel_q - 1'b1;
      pixel_q <= ends_group ? 1 : pixel_q << 1;
      is_first_x_q <= position_wraps[1];
      if (position_wraps[1]) x_q <= position_wraps[2] ? x_start_i : x_q + x_stride_i;
      if (position_wraps[3]) is_first_y_q <= position_wraps[4];
      if (position_wraps[4]) begin
        y_end_q <= y_end_q + y_stride_i;
        has_rows_q <= 1'b0;
      end
    end
    if (issue) begin
      if (tap_wraps[2]) x_offset_q <= tap_wraps[3] ? 0 : x_offset_q + x_dilation_i;
      if (tap_wraps[3]) y_offset_q <= tap_wraps[4] ? 0 : y_offset_q + y_dilation_i;
      if (tap_wraps[5] && tap_ends_row_q) first_row_o <= first_row_o + y_stride_i;
    end
    tap_valid_o <= issue;
    tap_wraps_o <= tap_wraps;
    tap_y_q <= first_row_o + y_offset_q;
    is_present_o <= present_q;
    if (start_i) begin
      {is_active_q, has_rows_q, is_first_x_q, is_first_y_q} <= {walks_i, 3'b011};
      {x_q, y_end_q, first_row_o} <= {x_start_i, y_end_i, y_start_i};
      {x_offset_q, y_offset_q} <= 0;
      pixel_q <= 1;
    end
    if (rst_i) {is_active_q, is_full_q, is_busy_q, tap_valid_o} <= 0;
  end

  genvar pixel;
  generate
    for (pixel = 0; pixel < PIXEL_COUNT; pixel = pixel + 1) begin : g_pixel
      reg [BUFFER_ADDRESS_WIDTH-1:0] next_position_q, position_q;
      reg [COUNT_WIDTH-1:0] next_x_q, window_x_q, tap_x_q;
      reg next_is_blank_q, is_blank_q, tap_is_blank_q;
      always @(posedge clk_i) begin
        if (advance && pixel_q[pixel]) begin
          {next_position_q, next_x_q} <= {position, x_q};
          next_is_blank_q <= pads_all_i || (pads_copies_i && !(is_first_x_q && is_first_y_q));
        end
        if (is_free) {position_q, window_x_q, is_blank_q} <= {next_position_q, next_x_q, next_is_blank_q};
        addresses_o[pixel*BUFFER_ADDRESS_WIDTH+:BUFFER_ADDRESS_WIDTH] <= position_q + tap_offset;
        tap_x_q <= window_x_q + x_offset_q;
        tap_is_blank_q <= is_blank_q;
        // As unsigned numbers, negative coordinates are out of range too.
        is_padding_o[pixel] <= tap_is_blank_q || tap_x_q >= width_i || tap_y_q >= load_rows_i;
      end
    end
  endgenerate
endmodule
`default_nettype wire
