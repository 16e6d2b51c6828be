`default_nettype none
// Restores the pixels that hapqc_window_selector dropped. For each mask, it outputs a word of PIXEL_COUNT pixels: the
// next input words where the mask is set, and SILENT_PIXEL elsewhere. That takes one cycle, plus one per set bit.
module hapqc_pixel_expander #(
    parameter integer PIXEL_WIDTH = 4,
    parameter integer PIXEL_COUNT = 2,
    parameter [PIXEL_WIDTH-1:0] SILENT_PIXEL = 0,
    parameter [0:0] SILENCE_SATURATES = 1'b0  // a neuron saturates while it computes SILENT_PIXEL
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire mask_valid_i,
    output wire mask_ready_o,
    input  wire [PIXEL_COUNT-1:0] mask_data_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [PIXEL_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output reg  [PIXEL_COUNT*PIXEL_WIDTH-1:0] out_data_o,
    output wire saturated_o
);
  reg [PIXEL_COUNT-1:0] pending_q;  // the pixels of out_data_o that wait for an input word
  reg has_mask_q, has_pending_q;
  wire [PIXEL_COUNT-1:0] remaining = pending_q & (pending_q - 1'b1);
  assign out_valid_o = has_mask_q && !has_pending_q;
  assign mask_ready_o = !has_mask_q || (out_valid_o && out_ready_i);
  assign in_ready_o = has_pending_q;
  assign saturated_o = SILENCE_SATURATES && !rst_i && mask_valid_i && mask_ready_o && !(&mask_data_i);

  always @(posedge clk_i) begin
    if (rst_i) {has_mask_q, has_pending_q} <= 2'b00;
    else if (mask_ready_o) {has_mask_q, has_pending_q} <= {mask_valid_i, mask_valid_i && |mask_data_i};
    else if (in_valid_i && has_pending_q) has_pending_q <= |remaining;
    if (mask_ready_o) pending_q <= mask_data_i;
    else if (in_valid_i) pending_q <= remaining;
  end

  genvar pixel;
  generate
    for (pixel = 0; pixel < PIXEL_COUNT; pixel = pixel + 1) begin : g_pixel
      // Every pending pixel takes the input, and the last word that it takes is its own.
      always @(posedge clk_i)
        if (mask_ready_o) out_data_o[pixel*PIXEL_WIDTH+:PIXEL_WIDTH] <= SILENT_PIXEL;
        else if (pending_q[pixel]) out_data_o[pixel*PIXEL_WIDTH+:PIXEL_WIDTH] <= in_data_i;
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (PIXEL_WIDTH < 1 || PIXEL_COUNT < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
