`default_nettype none
// Converts each word of a sensor into one vector, at one word per cycle. Bit n of out_mask_o is an event at column
// out_x_o + n. With out_tick_o, the word only states that time has reached out_time_o. in_last_i ends a recording, and
// clears the decoder's state.
module hapqc_event_decoder #(
    parameter [39:0] FORMAT = "evt2",  // or "evt21", "evt3" or "aer"
    parameter integer WORD_WIDTH = FORMAT == "evt3" ? 16 : FORMAT == "evt2" ? 32 : 64,  // derived
    parameter integer MASK_WIDTH = FORMAT == "evt3" ? 12 : FORMAT == "evt21" ? 32 : 1,  // derived
    parameter integer COORDINATE_WIDTH = FORMAT == "aer" ? 14 : 12  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire in_last_i,
    input  wire [WORD_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire out_last_o,
    output wire out_tick_o,
    output wire [39:0] out_time_o,  // in microseconds, modulo 2 ** 40
    output wire [COORDINATE_WIDTH-1:0] out_x_o,
    output wire [COORDINATE_WIDTH-1:0] out_y_o,
    output wire out_polarity_o,
    output wire [MASK_WIDTH-1:0] out_mask_o
);
  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i), .enable_o(in_ready_o),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));
  hapqc_shift_register #(.STAGE_COUNT(2)) u_last (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(in_ready_o), .data_i(in_last_i), .data_o(out_last_o));

  generate
    if (FORMAT == "evt2" || FORMAT == "evt21") begin : g_evt2
      hapqc_evt2_decoder #(.MASK_WIDTH(MASK_WIDTH)) u_decoder (
          .clk_i(clk_i), .rst_i(rst_i), .enable_i(in_ready_o), .valid_i(in_valid_i), .last_i(in_last_i),
          .word_i(in_data_i), .tick_o(out_tick_o), .time_o(out_time_o), .x_o(out_x_o), .y_o(out_y_o),
          .polarity_o(out_polarity_o), .mask_o(out_mask_o));
    end else if (FORMAT == "evt3") begin : g_evt3
      hapqc_evt3_decoder u_decoder (
          .clk_i(clk_i), .rst_i(rst_i), .enable_i(in_ready_o), .valid_i(in_valid_i), .last_i(in_last_i),
          .word_i(in_data_i), .tick_o(out_tick_o), .time_o(out_time_o), .x_o(out_x_o), .y_o(out_y_o),
          .polarity_o(out_polarity_o), .mask_o(out_mask_o));
    end else if (FORMAT == "aer") begin : g_aer
      hapqc_aer_decoder u_decoder (
          .clk_i(clk_i), .rst_i(rst_i), .enable_i(in_ready_o), .valid_i(in_valid_i), .last_i(in_last_i),
          .word_i(in_data_i), .tick_o(out_tick_o), .time_o(out_time_o), .x_o(out_x_o), .y_o(out_y_o),
          .polarity_o(out_polarity_o), .mask_o(out_mask_o));
    end else begin : g_invalid_format  // an undefined module stops elaboration
      error_FORMAT_must_be_evt2_or_evt21_or_evt3_or_aer u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
