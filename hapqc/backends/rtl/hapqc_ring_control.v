`default_nettype none
// Flow control of a line buffer's ring: whether the writer has space, and whether the current window is complete.
// Distances are in pixels, in raster order. Padding aliases neighbouring rows and frames.
module hapqc_ring_control #(
    parameter integer PIXEL_WORD_COUNT = 2,  // words per pixel
    parameter integer PIXEL_COUNT = 64,  // per frame
    parameter integer DEPTH = 64,  // words in the ring
    parameter integer MAX_BUFFERED_PIXELS = 24,  // pixels from the window's first on; greater than SPAN
    parameter integer LEADING_PADDING = 9,  // from the first window's first pixel to pixel 0
    parameter integer SPAN = 18,  // from a window's first pixel to its last
    parameter integer COLUMN_ADVANCE = 1,  // from a window to the next in its row
    parameter integer ROW_ADVANCE = 1,  // from the last window of a row to the next window
    parameter integer FRAME_ADVANCE = 1  // from the last window of a frame to the next window
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire write_i,
    output reg  writable_o,
    input  wire window_done_i,
    input  wire last_column_i,
    input  wire last_row_i,
    output wire readable_o
);
  // surplus_q is the number of pixels written beyond the window's last. frame_lead_q is the number of frames that
  // the writer has completed beyond the reader's. The window is complete if either is not negative.
  localparam integer CAPACITY = DEPTH / PIXEL_WORD_COUNT;
  localparam integer SURPLUS_WIDTH = $clog2(CAPACITY + LEADING_PADDING + 1) + 1;
  localparam integer FRAME_LEAD_WIDTH = $clog2(CAPACITY / PIXEL_COUNT + LEADING_PADDING / PIXEL_COUNT + 4) + 1;
  localparam integer SURPLUS_INIT = LEADING_PADDING - SPAN - 1;
  localparam integer MAX_SURPLUS = MAX_BUFFERED_PIXELS - SPAN - 1;
  localparam integer NEAR_MAX_SURPLUS = MAX_SURPLUS - 1;
  localparam integer COLUMN_CHANGE = -COLUMN_ADVANCE, ROW_CHANGE = -ROW_ADVANCE, FRAME_CHANGE = -FRAME_ADVANCE;

  wire last_word, last_pixel;
  wire pixel_written = write_i && last_word;
  hapqc_terminal_counter #(.COUNT(PIXEL_WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(write_i), .last_o(last_word));
  hapqc_terminal_counter #(.COUNT(PIXEL_COUNT)) u_pixel (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(pixel_written), .last_o(last_pixel));

  reg signed [SURPLUS_WIDTH-1:0] surplus_q;
  reg [FRAME_LEAD_WIDTH-1:0] frame_lead_q;
  wire [SURPLUS_WIDTH-1:0] change = !window_done_i ? 0
                                  : !last_column_i ? COLUMN_CHANGE[SURPLUS_WIDTH-1:0]
                                  : !last_row_i ? ROW_CHANGE[SURPLUS_WIDTH-1:0] : FRAME_CHANGE[SURPLUS_WIDTH-1:0];
  wire frame_written = pixel_written && last_pixel;
  // window_done_i arrives late in the cycle, so frame_lead_q follows it by a register and is ignored meanwhile.
  reg frame_read_q;
  assign readable_o = !surplus_q[SURPLUS_WIDTH-1] || (!frame_lead_q[FRAME_LEAD_WIDTH-1] && !frame_read_q);

  always @(posedge clk_i)
    if (rst_i) begin
      surplus_q <= SURPLUS_INIT[SURPLUS_WIDTH-1:0];
      frame_lead_q <= {FRAME_LEAD_WIDTH{1'b1}};
      {frame_read_q, writable_o} <= 2'b00;
    end else begin
      surplus_q <= surplus_q + change + {{SURPLUS_WIDTH - 1{1'b0}}, pixel_written};
      frame_read_q <= window_done_i && last_column_i && last_row_i;
      if (frame_written != frame_read_q) frame_lead_q <= frame_lead_q + {{FRAME_LEAD_WIDTH - 1{frame_read_q}}, 1'b1};
      writable_o <= pixel_written ? surplus_q < $signed(NEAR_MAX_SURPLUS[SURPLUS_WIDTH-1:0])
                                  : surplus_q < $signed(MAX_SURPLUS[SURPLUS_WIDTH-1:0]);
    end

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (DEPTH < 2 || (DEPTH & (DEPTH - 1)) != 0) begin : g_invalid_depth
      error_DEPTH_must_be_a_power_of_two u_error ();
    end
    if (MAX_BUFFERED_PIXELS <= SPAN) begin : g_invalid_span
      error_MAX_BUFFERED_PIXELS_must_exceed_the_window_span u_error ();
    end
    if (MAX_BUFFERED_PIXELS * PIXEL_WORD_COUNT > DEPTH) begin : g_invalid_capacity
      error_MAX_BUFFERED_PIXELS_must_fit_in_DEPTH u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
