`default_nettype none
// Line buffer for a sliding window. Pixels arrive in raster order, as STEP_COUNT x BEAT_COUNT words each.
// For each output pixel, step and pass, it outputs the BEAT_COUNT words of every tap of the window. With a 1x1 feature
// map, it repeats each sequence of BEAT_COUNT words PASS_COUNT times.
module hapqc_line_buffer #(
    parameter integer WIDTH = 4,
    parameter integer ROW_COUNT = 8,
    parameter integer COLUMN_COUNT = 8,
    parameter integer STEP_COUNT = 1,
    parameter integer BEAT_COUNT = 2,
    parameter integer PASS_COUNT = 1,
    parameter integer OUTPUT_ROW_COUNT = 8,
    parameter integer OUTPUT_COLUMN_COUNT = 8,
    parameter integer KERNEL_Y = 3,
    parameter integer KERNEL_X = 3,
    parameter integer STRIDE_Y = 1,
    parameter integer STRIDE_X = 1,
    parameter integer DILATION_Y = 1,
    parameter integer DILATION_X = 1,
    parameter integer PAD_TOP = 1,
    parameter integer PAD_LEFT = 1,
    parameter [WIDTH-1:0] FILL_WORD = 0,  // output for taps outside the feature map
    parameter [0:0] FILL_REPEATS = 1'b0,  // 1 also outputs FILL_WORD in every pass but the first
    parameter integer DEPTH = 64,  // words in the circular buffer
    parameter integer MAX_BUFFERED_PIXELS = 24,  // counted from the window's first pixel
    parameter [87:0] STYLE = "distributed"  // see hapqc_ram
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [WIDTH-1:0] out_data_o
);
  localparam integer ADDRESS_WIDTH = $clog2(DEPTH);
  localparam integer PIXEL_WORDS = STEP_COUNT * BEAT_COUNT;
  localparam integer PIXEL_COUNT = ROW_COUNT * COLUMN_COUNT;

  // Distances in pixels. Padding aliases neighbouring rows and frames, whose words are replaced by FILL_WORD.
  localparam integer PAD_OFFSET = PAD_TOP * COLUMN_COUNT + PAD_LEFT;
  localparam integer ROW_SPAN = (KERNEL_X - 1) * DILATION_X;
  localparam integer SPAN = (KERNEL_Y - 1) * DILATION_Y * COLUMN_COUNT + ROW_SPAN;
  localparam integer ROW_ADVANCE = STRIDE_Y * COLUMN_COUNT - (OUTPUT_COLUMN_COUNT - 1) * STRIDE_X;
  localparam integer FRAME_ADVANCE =
      PIXEL_COUNT - (OUTPUT_ROW_COUNT - 1) * STRIDE_Y * COLUMN_COUNT - (OUTPUT_COLUMN_COUNT - 1) * STRIDE_X;

  // The increment of the read address when a loop advances and all loops inside it wrap.
  localparam integer JUMP_TAP_X = DILATION_X * PIXEL_WORDS - BEAT_COUNT + 1;
  localparam integer JUMP_TAP_Y = (DILATION_Y * COLUMN_COUNT - ROW_SPAN) * PIXEL_WORDS - BEAT_COUNT + 1;
  localparam integer JUMP_PASS = -SPAN * PIXEL_WORDS - BEAT_COUNT + 1;
  localparam integer JUMP_STEP = JUMP_PASS + BEAT_COUNT;
  localparam integer JUMP_COLUMN = (STRIDE_X - SPAN - 1) * PIXEL_WORDS + 1;
  localparam integer JUMP_ROW = (ROW_ADVANCE - SPAN - 1) * PIXEL_WORDS + 1;
  localparam integer JUMP_FRAME = (FRAME_ADVANCE - SPAN - 1) * PIXEL_WORDS + 1;
  localparam integer INITIAL_ADDRESS = -PAD_OFFSET * PIXEL_WORDS;

  reg [ADDRESS_WIDTH-1:0] write_address_q, read_address_q;
  wire write = in_valid_i && in_ready_o;

  // The loops, innermost first. wraps[n] says that loops 0 .. n are all at their last value.
  wire [6:0] last;
  wire [5:0] wraps = {&last[5:0], &last[4:0], &last[3:0], &last[2:0], &last[1:0], last[0]};
  wire enable, available, inside_x, inside_y;
  wire read = available && enable;
  wire [(PASS_COUNT > 1 ? $clog2(PASS_COUNT) : 1)-1:0] pass;

  hapqc_terminal_counter #(.COUNT(BEAT_COUNT)) u_beat (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(read), .last_o(last[0]));
  hapqc_counter #(.COUNT(PASS_COUNT)) u_pass (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(read && wraps[2]), .value_o(pass), .last_o(last[3]));
  hapqc_terminal_counter #(.COUNT(STEP_COUNT)) u_step (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(read && wraps[3]), .last_o(last[4]));
  hapqc_window_axis #(
      .SIZE(COLUMN_COUNT), .OUTPUT_COUNT(OUTPUT_COLUMN_COUNT), .KERNEL(KERNEL_X), .STRIDE(STRIDE_X),
      .DILATION(DILATION_X), .PAD(PAD_LEFT)
  ) u_x (
      .clk_i(clk_i), .rst_i(rst_i), .next_tap_i(read && wraps[0]), .next_output_i(read && wraps[4]),
      .last_tap_o(last[1]), .last_output_o(last[5]), .inside_o(inside_x));
  hapqc_window_axis #(
      .SIZE(ROW_COUNT), .OUTPUT_COUNT(OUTPUT_ROW_COUNT), .KERNEL(KERNEL_Y), .STRIDE(STRIDE_Y), .DILATION(DILATION_Y),
      .PAD(PAD_TOP)
  ) u_y (
      .clk_i(clk_i), .rst_i(rst_i), .next_tap_i(read && wraps[1]), .next_output_i(read && wraps[5]),
      .last_tap_o(last[2]), .last_output_o(last[6]), .inside_o(inside_y));

  wire [ADDRESS_WIDTH-1:0] jump = !last[0] ? 1
      : !last[1] ? JUMP_TAP_X[ADDRESS_WIDTH-1:0]
      : !last[2] ? JUMP_TAP_Y[ADDRESS_WIDTH-1:0]
      : !last[3] ? JUMP_PASS[ADDRESS_WIDTH-1:0]
      : !last[4] ? JUMP_STEP[ADDRESS_WIDTH-1:0]
      : !last[5] ? JUMP_COLUMN[ADDRESS_WIDTH-1:0]
      : !last[6] ? JUMP_ROW[ADDRESS_WIDTH-1:0] : JUMP_FRAME[ADDRESS_WIDTH-1:0];

  hapqc_ring_control #(
      .PIXEL_WORD_COUNT(PIXEL_WORDS), .PIXEL_COUNT(PIXEL_COUNT), .DEPTH(DEPTH),
      .MAX_BUFFERED_PIXELS(MAX_BUFFERED_PIXELS), .LEADING_PADDING(PAD_OFFSET), .SPAN(SPAN), .COLUMN_ADVANCE(STRIDE_X),
      .ROW_ADVANCE(ROW_ADVANCE), .FRAME_ADVANCE(FRAME_ADVANCE)
  ) u_ring_control (
      .clk_i(clk_i), .rst_i(rst_i), .write_i(write), .writable_o(in_ready_o), .window_done_i(read && wraps[4]),
      .last_column_i(last[5]), .last_row_i(last[6]), .readable_o(available));

  always @(posedge clk_i)
    if (rst_i) begin
      write_address_q <= 0;
      read_address_q <= INITIAL_ADDRESS[ADDRESS_WIDTH-1:0];
    end else begin
      if (write) write_address_q <= write_address_q + 1'b1;
      if (read) read_address_q <= read_address_q + jump;
    end

  wire [WIDTH-1:0] word;
  reg [WIDTH-1:0] word_q;
  reg fill_q;
  hapqc_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .STYLE(STYLE)) u_ram (
      .clk_i(clk_i), .write_i(write), .write_address_i(write_address_q), .write_data_i(in_data_i),
      .read_i(enable), .address_i(read_address_q), .data_o(word));
  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(available), .enable_o(enable),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));
  always @(posedge clk_i) begin
    if (enable) fill_q <= !(inside_x && inside_y) || (FILL_REPEATS && |pass);
    if (enable && fill_q) word_q <= FILL_WORD;
    else if (enable) word_q <= word;
  end
  assign out_data_o = word_q;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1 || ROW_COUNT < 1 || COLUMN_COUNT < 1 || STEP_COUNT < 1 || BEAT_COUNT < 1 || PASS_COUNT < 1)
    begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
