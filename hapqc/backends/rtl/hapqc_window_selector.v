`default_nettype none
// Drops the pixels whose windows are zero in all STEP_COUNT steps. An input word has the windows of PIXEL_COUNT pixels
// at one step, and the steps are consecutive. For each such group, mask_data_o marks the remaining pixels, and the
// output has the windows of each of them in turn, one step per word.
module hapqc_window_selector #(
    parameter integer WINDOW_WIDTH = 8,
    parameter integer PIXEL_COUNT = 2,
    parameter integer STEP_COUNT = 3,
    parameter integer DEPTH = 32,  // a power of two; a group takes STEP_COUNT words, rounded up to one
    parameter [87:0] STYLE = "distributed"  // see hapqc_ram
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [PIXEL_COUNT*WINDOW_WIDTH-1:0] in_data_i,
    output wire mask_valid_o,
    input  wire mask_ready_i,
    output wire [PIXEL_COUNT-1:0] mask_data_o,
    output wire out_valid_o,
    input  wire out_ready_i,
    output reg  [WINDOW_WIDTH-1:0] out_data_o
);
  localparam integer STEP_WIDTH = STEP_COUNT > 1 ? $clog2(STEP_COUNT) : 1, SLOT_WIDTH = $clog2(DEPTH) - STEP_WIDTH;
  localparam integer PIXEL_INDEX_WIDTH = PIXEL_COUNT > 1 ? $clog2(PIXEL_COUNT) : 1;

  function [PIXEL_INDEX_WIDTH-1:0] find_lowest_pixel(input [PIXEL_COUNT-1:0] mask);
    integer n;
    begin
      find_lowest_pixel = 0;
      for (n = PIXEL_COUNT - 1; n >= 0; n = n - 1) if (mask[n]) find_lowest_pixel = n[PIXEL_INDEX_WIDTH-1:0];
    end
  endfunction

  // Every group is written to the slot at tail_q, which advances only past a group with an active pixel.
  (* ram_style = "distributed", syn_ramstyle = "distributed", ramstyle = "MLAB, no_rw_check", no_rw_check *)
  reg [PIXEL_COUNT-1:0] masks[0:(1<<SLOT_WIDTH)-1];
  reg [SLOT_WIDTH:0] head_q, tail_q;
  reg [PIXEL_COUNT-1:0] active_q;
  wire [STEP_WIDTH-1:0] write_step, read_step;
  wire last_write_step, last_read_step;
  wire has_space = (head_q ^ tail_q) != {1'b1, {SLOT_WIDTH{1'b0}}};
  wire write = in_valid_i && in_ready_o;
  assign in_ready_o = has_space && mask_ready_i;
  assign mask_valid_o = in_valid_i && has_space && last_write_step;
  hapqc_counter #(.COUNT(STEP_COUNT)) u_write_step (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(write), .value_o(write_step), .last_o(last_write_step));

  wire [PIXEL_COUNT*WINDOW_WIDTH-1:0] word;
  wire [WINDOW_WIDTH-1:0] windows[0:PIXEL_COUNT-1];
  genvar pixel;
  generate
    for (pixel = 0; pixel < PIXEL_COUNT; pixel = pixel + 1) begin : g_pixel
      assign mask_data_o[pixel] = active_q[pixel] || |in_data_i[pixel*WINDOW_WIDTH+:WINDOW_WIDTH];
      assign windows[pixel] = word[pixel*WINDOW_WIDTH+:WINDOW_WIDTH];
    end
  endgenerate

  always @(posedge clk_i) if (write) masks[tail_q[SLOT_WIDTH-1:0]] <= mask_data_o;
  always @(posedge clk_i) begin
    if (rst_i || (write && last_write_step)) active_q <= 0;
    else if (write) active_q <= mask_data_o;
    if (rst_i) tail_q <= 0;
    else if (write && last_write_step && |mask_data_o) tail_q <= tail_q + 1'b1;
  end

  reg [PIXEL_COUNT-1:0] pending_q;  // the active pixels at head_q that are not read yet
  reg [PIXEL_INDEX_WIDTH-1:0] pixel_q;
  reg is_reading_q;
  wire enable;
  wire [PIXEL_COUNT-1:0] remaining = pending_q & (pending_q - 1'b1);
  wire pixel_done = is_reading_q && enable && last_read_step;
  hapqc_counter #(.COUNT(STEP_COUNT)) u_read_step (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(is_reading_q && enable), .value_o(read_step),
      .last_o(last_read_step));
  hapqc_ram #(.WIDTH(PIXEL_COUNT * WINDOW_WIDTH), .DEPTH(DEPTH), .STYLE(STYLE)) u_ram (
      .clk_i(clk_i), .write_i(write), .write_address_i({tail_q[SLOT_WIDTH-1:0], write_step}), .write_data_i(in_data_i),
      .read_i(enable), .address_i({head_q[SLOT_WIDTH-1:0], read_step}), .data_o(word));
  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(is_reading_q), .enable_o(enable),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));

  always @(posedge clk_i) begin
    if (rst_i) {head_q, is_reading_q} <= 0;
    else if (!is_reading_q) is_reading_q <= head_q != tail_q;
    else if (pixel_done && remaining == 0) {head_q, is_reading_q} <= {head_q + 1'b1, 1'b0};
    if (!is_reading_q) pending_q <= masks[head_q[SLOT_WIDTH-1:0]];
    else if (pixel_done) pending_q <= remaining;
    if (enable) {pixel_q, out_data_o} <= {find_lowest_pixel(pending_q), windows[pixel_q]};
  end

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WINDOW_WIDTH < 1 || PIXEL_COUNT < 1 || STEP_COUNT < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
    if (SLOT_WIDTH < 1 || (DEPTH & (DEPTH - 1)) != 0) begin : g_invalid_depth
      error_DEPTH_must_be_a_power_of_two_that_holds_two_groups u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
