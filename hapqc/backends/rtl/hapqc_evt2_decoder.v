`default_nettype none
// Decodes EVT 2.0 words, or with MASK_WIDTH 32 little-endian EVT 2.1 words. See hapqc_event_decoder for the ports.
module hapqc_evt2_decoder #(
    parameter integer MASK_WIDTH = 1,  // 1 or 32
    parameter integer WORD_WIDTH = MASK_WIDTH == 1 ? 32 : 64  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire enable_i,
    input  wire valid_i,
    input  wire last_i,
    input  wire [WORD_WIDTH-1:0] word_i,
    output wire tick_o,
    output wire [39:0] time_o,
    output wire [11:0] x_o,
    output wire [11:0] y_o,
    output wire polarity_o,
    output wire [MASK_WIDTH-1:0] mask_o
);
  wire [31:0] header = word_i[WORD_WIDTH-1-:32];
  wire is_time = header[31:28] == 4'h8;
  wire [MASK_WIDTH-1:0] pixels = MASK_WIDTH == 1 ? {MASK_WIDTH{1'b1}} : word_i[MASK_WIDTH-1:0];
  wire defined, negative, tick;
  wire [MASK_WIDTH-1:0] mask;

  hapqc_time_unwrapper #(.WIDTH(28), .OUTPUT_WIDTH(34)) u_time (
      .clk_i(clk_i), .rst_i(rst_i), .enable_i(enable_i), .update_i(valid_i && is_time), .restart_i(valid_i && last_i),
      .ticks_i(header[27:0]), .defined_o(defined), .negative_o(negative), .ticks_o(time_o[39:6]));
  hapqc_shift_register #(.WIDTH(30 + MASK_WIDTH), .STAGE_COUNT(2)) u_fields (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i),
      .data_i({is_time, header[28], is_time ? 6'd0 : header[27:22], header[21:0],
               header[31:29] == 0 ? pixels : {MASK_WIDTH{1'b0}}}),
      .data_o({tick, polarity_o, time_o[5:0], x_o[10:0], y_o[10:0], mask}));
  assign {x_o[11], y_o[11]} = 2'b00;
  assign tick_o = tick && !negative;
  assign mask_o = defined && !negative ? mask : {MASK_WIDTH{1'b0}};

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (MASK_WIDTH != 1 && MASK_WIDTH != 32 || WORD_WIDTH != (MASK_WIDTH == 1 ? 32 : 64)) begin : g_invalid_size
      error_MASK_WIDTH_must_be_1_or_32_and_WORD_WIDTH_must_equal_its_default u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
