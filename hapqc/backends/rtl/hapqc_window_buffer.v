`default_nettype none
// A line buffer that outputs all taps of GROUP_Y x GROUP_X neighbouring windows in one word, PASS_COUNT times.
// An input word is a patch of PATCH_Y x PATCH_X pixels at one step; each patch has STEP_COUNT consecutive words.
// The ring is outside this module, with one copy per patch that the windows cover. Copy (y, x) is written at
// write address x and read at read address y, so all copies together need PORT_COUNT_Y + PORT_COUNT_X counters.
// taps_i is their read data, in the order of out_data_o: window row, window column, tap row, tap column.
module hapqc_window_buffer #(
    parameter integer PIXEL_WIDTH = 4,
    parameter integer ROW_COUNT = 8,  // of input pixels
    parameter integer COLUMN_COUNT = 8,
    parameter integer STEP_COUNT = 1,
    parameter integer PASS_COUNT = 1,
    parameter integer OUTPUT_ROW_COUNT = 8,  // of groups of windows
    parameter integer OUTPUT_COLUMN_COUNT = 8,
    parameter integer KERNEL_Y = 3,
    parameter integer KERNEL_X = 3,
    parameter integer STRIDE_Y = 1,
    parameter integer STRIDE_X = 1,
    parameter integer DILATION_Y = 1,
    parameter integer DILATION_X = 1,
    parameter integer PAD_TOP = 1,
    parameter integer PAD_LEFT = 1,
    parameter [PIXEL_WIDTH-1:0] FILL_PIXEL = 0,  // the pixel for taps outside the map
    parameter integer GROUP_Y = 1,
    parameter integer GROUP_X = 1,
    parameter integer PATCH_Y = 1,  // divides GROUP_Y * STRIDE_Y
    parameter integer PATCH_X = 1,  // divides GROUP_X * STRIDE_X
    parameter integer PORT_COUNT_Y = 3,
    parameter integer PORT_COUNT_X = 3,
    parameter [32*PORT_COUNT_Y-1:0] PORT_OFFSETS_Y = {32'd2, 32'd1, 32'd0},  // ascending from 0, in patches
    parameter [32*PORT_COUNT_X-1:0] PORT_OFFSETS_X = {32'd2, 32'd1, 32'd0},
    parameter integer DEPTH = 64,  // words in the ring; a power of two
    parameter integer MAX_BUFFERED_PIXELS = 24,  // patches; see hapqc_ring_control
    parameter integer ADDRESS_WIDTH = $clog2(DEPTH),  // derived
    parameter integer WIDTH = GROUP_Y * GROUP_X * KERNEL_Y * KERNEL_X * PIXEL_WIDTH  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    output wire write_o,
    output wire [PORT_COUNT_X*ADDRESS_WIDTH-1:0] write_addresses_o,
    output wire read_o,
    output wire [PORT_COUNT_Y*ADDRESS_WIDTH-1:0] read_addresses_o,
    input  wire [WIDTH-1:0] taps_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [WIDTH-1:0] out_data_o
);
  // Sizes and distances in patches.
  localparam integer ROW_SIZE = (COLUMN_COUNT + PATCH_X - 1) / PATCH_X;
  localparam integer FRAME_SIZE = (ROW_COUNT + PATCH_Y - 1) / PATCH_Y * ROW_SIZE;
  localparam integer LEADING_PADDING = (PAD_TOP + PATCH_Y - 1) / PATCH_Y * ROW_SIZE + (PAD_LEFT + PATCH_X - 1) / PATCH_X;
  localparam integer SPAN = PORT_OFFSETS_Y[32*PORT_COUNT_Y-1-:32] * ROW_SIZE + PORT_OFFSETS_X[32*PORT_COUNT_X-1-:32];
  localparam integer COLUMN_ADVANCE = GROUP_X * STRIDE_X / PATCH_X;
  localparam integer ROW_PITCH = GROUP_Y * STRIDE_Y / PATCH_Y * ROW_SIZE;
  localparam integer ROW_ADVANCE = ROW_PITCH - (OUTPUT_COLUMN_COUNT - 1) * COLUMN_ADVANCE;
  localparam integer FRAME_ADVANCE = FRAME_SIZE - OUTPUT_ROW_COUNT * ROW_PITCH + ROW_ADVANCE;
  // The address increments after the last step of a window, in words.
  localparam integer COLUMN_INCREMENT = (COLUMN_ADVANCE - 1) * STEP_COUNT + 1;
  localparam integer ROW_INCREMENT = (ROW_ADVANCE - 1) * STEP_COUNT + 1;
  localparam integer FRAME_INCREMENT = (FRAME_ADVANCE - 1) * STEP_COUNT + 1;

  wire readable, last_pass, last_step, last_column, last_row;
  wire handshake = readable && read_o;
  wire step_done = handshake && last_pass;
  wire window_done = step_done && last_step;
  wire [(OUTPUT_COLUMN_COUNT > 1 ? $clog2(OUTPUT_COLUMN_COUNT) : 1)-1:0] column;
  wire [(OUTPUT_ROW_COUNT > 1 ? $clog2(OUTPUT_ROW_COUNT) : 1)-1:0] row;
  hapqc_terminal_counter #(.COUNT(PASS_COUNT)) u_pass (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .last_o(last_pass));
  hapqc_terminal_counter #(.COUNT(STEP_COUNT)) u_step (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(step_done), .last_o(last_step));
  hapqc_counter #(.COUNT(OUTPUT_COLUMN_COUNT)) u_column (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(window_done), .value_o(column), .last_o(last_column));
  hapqc_counter #(.COUNT(OUTPUT_ROW_COUNT)) u_row (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(window_done && last_column), .value_o(row), .last_o(last_row));

  assign write_o = in_valid_i && in_ready_o;
  hapqc_ring_control #(
      .PIXEL_WORD_COUNT(STEP_COUNT), .PIXEL_COUNT(FRAME_SIZE), .DEPTH(DEPTH), .MAX_BUFFERED_PIXELS(MAX_BUFFERED_PIXELS),
      .LEADING_PADDING(LEADING_PADDING), .SPAN(SPAN), .COLUMN_ADVANCE(COLUMN_ADVANCE), .ROW_ADVANCE(ROW_ADVANCE),
      .FRAME_ADVANCE(FRAME_ADVANCE)
  ) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .write_i(write_o), .writable_o(in_ready_o), .window_done_i(window_done),
      .last_column_i(last_column), .last_row_i(last_row), .readable_o(readable));
  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_pipeline (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(readable), .enable_o(read_o),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));

  wire [ADDRESS_WIDTH-1:0] increment = !last_step ? 1
                                     : !last_column ? COLUMN_INCREMENT[ADDRESS_WIDTH-1:0]
                                     : !last_row ? ROW_INCREMENT[ADDRESS_WIDTH-1:0] : FRAME_INCREMENT[ADDRESS_WIDTH-1:0];
  wire [GROUP_Y*KERNEL_Y-1:0] inside_y;
  wire [GROUP_X*KERNEL_X-1:0] inside_x;

  genvar index;
  generate
    for (index = 0; index < PORT_COUNT_X; index = index + 1) begin : g_write_address
      localparam integer INIT = (LEADING_PADDING - PORT_OFFSETS_X[32*index+:32]) * STEP_COUNT;
      reg [ADDRESS_WIDTH-1:0] address_q;
      always @(posedge clk_i)
        if (rst_i) address_q <= INIT[ADDRESS_WIDTH-1:0];
        else if (write_o) address_q <= address_q + 1'b1;
      assign write_addresses_o[index*ADDRESS_WIDTH+:ADDRESS_WIDTH] = address_q;
    end
    for (index = 0; index < PORT_COUNT_Y; index = index + 1) begin : g_read_address
      localparam integer INIT = PORT_OFFSETS_Y[32*index+:32] * ROW_SIZE * STEP_COUNT;
      reg [ADDRESS_WIDTH-1:0] address_q;
      always @(posedge clk_i)
        if (rst_i) address_q <= INIT[ADDRESS_WIDTH-1:0];
        else if (step_done) address_q <= address_q + increment;
      assign read_addresses_o[index*ADDRESS_WIDTH+:ADDRESS_WIDTH] = address_q;
    end

    for (index = 0; index < GROUP_Y; index = index + 1) begin : g_bounds_y
      hapqc_tap_bounds #(
          .INPUT_SIZE(ROW_COUNT), .OUTPUT_SIZE(OUTPUT_ROW_COUNT), .KERNEL_SIZE(KERNEL_Y), .STRIDE(GROUP_Y * STRIDE_Y),
          .DILATION(DILATION_Y), .PADDING(PAD_TOP - index * STRIDE_Y)
      ) u_bounds (.position_i(row), .last_position_i(last_row), .inside_o(inside_y[index*KERNEL_Y+:KERNEL_Y]));
    end
    for (index = 0; index < GROUP_X; index = index + 1) begin : g_bounds_x
      hapqc_tap_bounds #(
          .INPUT_SIZE(COLUMN_COUNT), .OUTPUT_SIZE(OUTPUT_COLUMN_COUNT), .KERNEL_SIZE(KERNEL_X),
          .STRIDE(GROUP_X * STRIDE_X), .DILATION(DILATION_X), .PADDING(PAD_LEFT - index * STRIDE_X)
      ) u_bounds (.position_i(column), .last_position_i(last_column), .inside_o(inside_x[index*KERNEL_X+:KERNEL_X]));
    end

    for (index = 0; index < WIDTH / PIXEL_WIDTH; index = index + 1) begin : g_tap
      localparam integer WINDOW = index / (KERNEL_Y * KERNEL_X);
      localparam integer Y = WINDOW / GROUP_X * KERNEL_Y + index / KERNEL_X % KERNEL_Y;
      localparam integer X = WINDOW % GROUP_X * KERNEL_X + index % KERNEL_X;
      reg outside_q;
      reg [PIXEL_WIDTH-1:0] pixel_q;
      always @(posedge clk_i) begin
        if (read_o) outside_q <= !(inside_y[Y] && inside_x[X]);
        if (read_o && outside_q) pixel_q <= FILL_PIXEL;
        else if (read_o) pixel_q <= taps_i[index*PIXEL_WIDTH+:PIXEL_WIDTH];
      end
      assign out_data_o[index*PIXEL_WIDTH+:PIXEL_WIDTH] = pixel_q;
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (GROUP_Y * STRIDE_Y % PATCH_Y != 0 || GROUP_X * STRIDE_X % PATCH_X != 0) begin : g_invalid_patch
      error_PATCH_must_divide_GROUP_times_STRIDE u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
