`default_nettype none
// Decodes EVT 3.0 words. See hapqc_event_decoder for the ports.
module hapqc_evt3_decoder (
    input  wire clk_i,
    input  wire rst_i,
    input  wire enable_i,
    input  wire valid_i,
    input  wire last_i,
    input  wire [15:0] word_i,
    output wire tick_o,
    output wire [39:0] time_o,
    output wire [11:0] x_o,
    output wire [11:0] y_o,
    output wire polarity_o,
    output wire [11:0] mask_o
);
  localparam [3:0] ROW = 0, EXPOSURE_ROW = 1, SINGLE = 2, BASE = 3, VECTOR_12 = 4, VECTOR_8 = 5;
  localparam [3:0] TIME_LOW = 6, TIME_HIGH = 8;

  wire [3:0] word_type = word_i[15:12];
  wire [11:0] payload = word_i[11:0];
  wire handshake = valid_i && enable_i;
  wire is_single = word_type == SINGLE, is_time = word_type == TIME_HIGH;
  wire is_vector = word_type == VECTOR_12 || word_type == VECTOR_8;
  reg has_row_q, has_base_q, has_high_q, base_polarity_q;
  reg [10:0] row_q;
  reg [11:0] base_q, low_q, high_q;

  always @(posedge clk_i) begin
    if (rst_i || handshake && last_i) {has_row_q, has_base_q, has_high_q} <= 3'b000;
    else if (handshake) begin
      if (word_type == ROW || word_type == EXPOSURE_ROW) has_row_q <= word_type == ROW;
      if (word_type == BASE) has_base_q <= 1'b1;
      if (is_time) has_high_q <= 1'b1;
    end
    if (handshake) begin
      if (word_type == ROW) row_q <= payload[10:0];
      // The base stops advancing past column 2047, so that it cannot wrap back into the sensor.
      if (word_type == BASE) {base_polarity_q, base_q} <= {payload[11], 1'b0, payload[10:0]};
      else if (is_vector && !base_q[11]) base_q <= base_q + (word_type == VECTOR_12 ? 12'd12 : 12'd8);
      if (is_time) high_q <= payload;
      // A new TIME_HIGH clears the low bits; a repeated one does not.
      if (word_type == TIME_LOW) low_q <= payload;
      else if (is_time && (!has_high_q || payload != high_q)) low_q <= 0;
    end
  end

  wire [11:0] vector = {word_type == VECTOR_12 ? payload[11:8] : 4'd0, payload[7:0]};
  wire [11:0] pixels = !has_row_q ? 12'd0 : is_vector && has_base_q ? vector : {11'd0, is_single};
  wire defined, negative, tick;
  wire [11:0] mask;
  hapqc_time_unwrapper #(.WIDTH(12), .OUTPUT_WIDTH(28)) u_time (
      .clk_i(clk_i), .rst_i(rst_i), .enable_i(enable_i), .update_i(valid_i && is_time), .restart_i(valid_i && last_i),
      .ticks_i(payload), .defined_o(defined), .negative_o(negative), .ticks_o(time_o[39:12]));
  hapqc_shift_register #(.WIDTH(49), .STAGE_COUNT(2)) u_fields (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i),
      .data_i({is_time, is_time ? 12'd0 : low_q,
               is_single ? {payload[11], 1'b0, payload[10:0]} : {base_polarity_q, base_q}, row_q, pixels}),
      .data_o({tick, time_o[11:0], polarity_o, x_o, y_o[10:0], mask}));
  assign y_o[11] = 1'b0;
  assign tick_o = tick && !negative;
  assign mask_o = defined && !negative ? mask : 12'd0;
endmodule
`default_nettype wire
