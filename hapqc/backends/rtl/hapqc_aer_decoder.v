`default_nettype none
// Decodes timestamped address events: microseconds in bits 31:0, x in 45:32, y in 59:46 and the polarity in 60. A word
// with bit 63 set carries only a time. See hapqc_event_decoder for the ports.
module hapqc_aer_decoder (
    input  wire clk_i,
    input  wire rst_i,
    input  wire enable_i,
    input  wire valid_i,
    input  wire last_i,
    input  wire [63:0] word_i,
    output wire tick_o,
    output wire [39:0] time_o,
    output wire [13:0] x_o,
    output wire [13:0] y_o,
    output wire polarity_o,
    output wire mask_o
);
  wire unused_defined, unused_negative;
  wire unused_reserved = |word_i[62:61];
  hapqc_time_unwrapper #(.WIDTH(32), .OUTPUT_WIDTH(40)) u_time (
      .clk_i(clk_i), .rst_i(rst_i), .enable_i(enable_i), .update_i(valid_i), .restart_i(valid_i && last_i),
      .ticks_i(word_i[31:0]), .defined_o(unused_defined), .negative_o(unused_negative), .ticks_o(time_o));
  hapqc_shift_register #(.WIDTH(30), .STAGE_COUNT(2)) u_fields (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i),
      .data_i({word_i[63], word_i[60:32]}), .data_o({tick_o, polarity_o, y_o, x_o}));
  assign mask_o = !tick_o;
endmodule
`default_nettype wire
