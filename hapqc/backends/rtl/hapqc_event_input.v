`default_nettype none
// Converts a sensor's words to samples of event counts: decode, queue, expand vectors, crop, assign frames, compute
// positions, count. The submodules describe the parameters that they share with this one.
module hapqc_event_input #(
    parameter [39:0] FORMAT = "evt2",
    parameter integer QUEUE_DEPTH = 512,
    parameter integer SENSOR_WIDTH = 16,  // this and the next five are in pixels
    parameter integer SENSOR_HEIGHT = 16,
    parameter integer CROP_LEFT = 0,
    parameter integer CROP_TOP = 0,
    parameter integer CROP_WIDTH = 16,
    parameter integer CROP_HEIGHT = 16,
    parameter [39:0] WINDOW = 1000,
    parameter integer FRAME_COUNT = 3,
    parameter COLUMN_FILE = "",
    parameter ROW_FILE = "",
    parameter FRAME_FILE = "",
    parameter [39:0] COLUMN_STYLE = "logic",
    parameter [39:0] ROW_STYLE = "logic",
    parameter [39:0] FRAME_STYLE = "logic",
    parameter integer LANE_COUNT = 2,  // of the output
    parameter integer COUNT_WIDTH = 4,
    parameter integer MAX_COUNT = 15,
    parameter integer BEAT_COUNT = 1,  // output words per RAM word
    parameter integer DEPTH = 12,
    parameter [87:0] STYLE = "block",
    parameter integer WORD_WIDTH = FORMAT == "evt3" ? 16 : FORMAT == "evt2" ? 32 : 64  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire drop_i,
    output wire [31:0] lost_count_o,
    output wire saturated_o,
    output reg  out_of_range_o,  // sticky: an event was outside the sensor
    output wire late_o,
    input  wire tvalid_i,
    output wire tready_o,
    input  wire tlast_i,
    input  wire [WORD_WIDTH-1:0] tdata_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [LANE_COUNT*COUNT_WIDTH-1:0] out_data_o,
    output wire sample_valid_o,
    input  wire sample_ready_i,
    output wire sample_done_o,
    output wire sample_empty_o,
    output wire [39:0] sample_end_o
);
  localparam integer MASK_WIDTH = FORMAT == "evt3" ? 12 : FORMAT == "evt21" ? 32 : 1;
  localparam integer COORDINATE_WIDTH = FORMAT == "aer" ? 14 : 12;
  localparam integer X_WIDTH = SENSOR_WIDTH > 1 ? $clog2(SENSOR_WIDTH) : 1;
  localparam integer Y_WIDTH = SENSOR_HEIGHT > 1 ? $clog2(SENSOR_HEIGHT) : 1;
  localparam integer PIXEL_WIDTH = X_WIDTH + Y_WIDTH + 1;
  localparam integer FRAME_WIDTH = FRAME_COUNT > 1 ? $clog2(FRAME_COUNT) : 1;
  localparam integer RAM_LANE_COUNT = LANE_COUNT * BEAT_COUNT;
  localparam integer LANE_WIDTH = RAM_LANE_COUNT > 1 ? $clog2(RAM_LANE_COUNT) : 1;
  localparam integer ADDRESS_WIDTH = DEPTH > 1 ? $clog2(DEPTH) : 1;

  function is_below(input [COORDINATE_WIDTH-1:0] coordinate, input integer limit);
    is_below = $signed({{32 - COORDINATE_WIDTH{1'b0}}, coordinate}) < limit;
  endfunction

  wire input_ready, word_valid, word_ready, word_last;
  wire [WORD_WIDTH-1:0] word;
  assign tready_o = input_ready && !rst_i;
  hapqc_skid_buffer #(.WIDTH(WORD_WIDTH + 1)) u_input (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(tvalid_i), .in_ready_o(input_ready), .in_data_i({tlast_i, tdata_i}),
      .out_valid_o(word_valid), .out_ready_i(word_ready), .out_data_o({word_last, word}));

  wire decoded_valid, decoded_ready, decoded_last, decoded_tick, decoded_polarity;
  wire [39:0] decoded_time;
  wire [COORDINATE_WIDTH-1:0] decoded_x, decoded_y;
  wire [MASK_WIDTH-1:0] decoded_mask;
  hapqc_event_decoder #(.FORMAT(FORMAT)) u_decoder (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(word_valid), .in_ready_o(word_ready), .in_last_i(word_last), .in_data_i(word),
      .out_valid_o(decoded_valid), .out_ready_i(decoded_ready), .out_last_o(decoded_last), .out_tick_o(decoded_tick),
      .out_time_o(decoded_time), .out_x_o(decoded_x), .out_y_o(decoded_y), .out_polarity_o(decoded_polarity),
      .out_mask_o(decoded_mask));

  wire vector_valid, vector_ready, vector_last, vector_tick;
  wire [MASK_WIDTH-1:0] vector_mask;
  wire [COORDINATE_WIDTH-1:0] vector_x;
  wire [COORDINATE_WIDTH+40:0] vector_fields;
  hapqc_event_queue #(.WIDTH(2 * COORDINATE_WIDTH + 41), .MASK_WIDTH(MASK_WIDTH), .DEPTH(QUEUE_DEPTH)) u_queue (
      .clk_i(clk_i), .rst_i(rst_i), .drop_i(drop_i), .lost_count_o(lost_count_o),
      .in_valid_i(decoded_valid), .in_ready_o(decoded_ready), .in_last_i(decoded_last), .in_tick_i(decoded_tick),
      .in_mask_i(decoded_mask), .in_data_i({decoded_x, decoded_y, decoded_polarity, decoded_time}),
      .out_valid_o(vector_valid), .out_ready_i(vector_ready), .out_last_o(vector_last), .out_tick_o(vector_tick),
      .out_mask_o(vector_mask), .out_data_o({vector_x, vector_fields}));

  wire event_valid, event_ready, event_last, event_tick, is_event, polarity;
  wire [39:0] event_time;
  wire [COORDINATE_WIDTH-1:0] x, y;
  hapqc_vector_expander #(
      .WIDTH(COORDINATE_WIDTH + 42), .MASK_WIDTH(MASK_WIDTH), .COORDINATE_WIDTH(COORDINATE_WIDTH)
  ) u_expander (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(vector_valid), .in_ready_o(vector_ready), .in_last_i(vector_last),
      .in_mask_i(vector_mask), .in_x_i(vector_x), .in_data_i({vector_tick, vector_fields}),
      .out_valid_o(event_valid), .out_ready_i(event_ready), .out_last_o(event_last), .out_event_o(is_event),
      .out_x_o(x), .out_data_o({event_tick, y, polarity, event_time}));

  wire is_in_sensor = is_below(x, SENSOR_WIDTH) && is_below(y, SENSOR_HEIGHT);
  wire is_in_crop = !is_below(x, CROP_LEFT) && is_below(x, CROP_LEFT + CROP_WIDTH)
      && !is_below(y, CROP_TOP) && is_below(y, CROP_TOP + CROP_HEIGHT);
  always @(posedge clk_i) out_of_range_o <= !rst_i && (out_of_range_o || event_valid && is_event && !is_in_sensor);
  wire cropped_valid, cropped_ready, cropped_last, cropped_tick, cropped_event;
  wire [39:0] cropped_time;
  wire [PIXEL_WIDTH-1:0] cropped_pixel;
  hapqc_skid_buffer #(.WIDTH(PIXEL_WIDTH + 43)) u_cropped (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(event_valid), .in_ready_o(event_ready),
      .in_data_i({event_last, event_tick, is_event && is_in_crop, event_time, x[X_WIDTH-1:0], y[Y_WIDTH-1:0], polarity}),
      .out_valid_o(cropped_valid), .out_ready_i(cropped_ready),
      .out_data_o({cropped_last, cropped_tick, cropped_event, cropped_time, cropped_pixel}));

  wire timed_valid, timed_ready, timed_close, framed_valid, framed_ready, framed_close;
  wire [FRAME_WIDTH-1:0] timed_frame, frame;
  wire [PIXEL_WIDTH-1:0] timed_pixel, pixel;
  hapqc_frame_timer #(.WIDTH(PIXEL_WIDTH), .WINDOW(WINDOW), .FRAME_COUNT(FRAME_COUNT)) u_timer (
      .clk_i(clk_i), .rst_i(rst_i), .late_o(late_o),
      .in_valid_i(cropped_valid), .in_ready_o(cropped_ready), .in_last_i(cropped_last), .in_tick_i(cropped_tick),
      .in_event_i(cropped_event), .in_time_i(cropped_time), .in_data_i(cropped_pixel),
      .out_valid_o(timed_valid), .out_ready_i(timed_ready), .out_close_o(timed_close), .out_frame_o(timed_frame),
      .out_data_o(timed_pixel),
      .sample_valid_o(sample_valid_o), .sample_ready_i(sample_ready_i), .sample_done_o(sample_done_o),
      .sample_empty_o(sample_empty_o), .sample_end_o(sample_end_o));
  hapqc_skid_buffer #(.WIDTH(PIXEL_WIDTH + FRAME_WIDTH + 1)) u_framed (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(timed_valid), .in_ready_o(timed_ready), .in_data_i({timed_close, timed_frame, timed_pixel}),
      .out_valid_o(framed_valid), .out_ready_i(framed_ready), .out_data_o({framed_close, frame, pixel}));

  wire position_valid, position_ready, position_close;
  wire [ADDRESS_WIDTH+LANE_WIDTH-1:0] position;
  hapqc_event_addresser #(
      .X_WIDTH(X_WIDTH), .Y_WIDTH(Y_WIDTH), .FRAME_WIDTH(FRAME_WIDTH), .POSITION_WIDTH(ADDRESS_WIDTH + LANE_WIDTH),
      .COLUMN_FILE(COLUMN_FILE), .ROW_FILE(ROW_FILE), .FRAME_FILE(FRAME_FILE),
      .COLUMN_STYLE(COLUMN_STYLE), .ROW_STYLE(ROW_STYLE), .FRAME_STYLE(FRAME_STYLE)
  ) u_addresser (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(framed_valid), .in_ready_o(framed_ready), .in_close_i(framed_close),
      .in_x_i(pixel[Y_WIDTH+1+:X_WIDTH]), .in_y_i(pixel[1+:Y_WIDTH]), .in_frame_i(frame), .in_polarity_i(pixel[0]),
      .out_valid_o(position_valid), .out_ready_i(position_ready), .out_close_o(position_close),
      .out_position_o(position));

  wire counts_valid, counts_ready;
  wire [RAM_LANE_COUNT*COUNT_WIDTH-1:0] counts;
  hapqc_frame_buffer #(
      .LANE_COUNT(RAM_LANE_COUNT), .COUNT_WIDTH(COUNT_WIDTH), .MAX_COUNT(MAX_COUNT), .DEPTH(DEPTH), .STYLE(STYLE)
  ) u_frames (
      .clk_i(clk_i), .rst_i(rst_i), .saturated_o(saturated_o),
      .in_valid_i(position_valid), .in_ready_o(position_ready), .in_close_i(position_close),
      .in_address_i(position[LANE_WIDTH+:ADDRESS_WIDTH]), .in_lane_i(position[0+:LANE_WIDTH]),
      .out_valid_o(counts_valid), .out_ready_i(counts_ready), .out_data_o(counts));
  hapqc_downsizer #(.WIDTH(LANE_COUNT * COUNT_WIDTH), .BEAT_COUNT(BEAT_COUNT)) u_output (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(counts_valid), .in_ready_o(counts_ready), .in_data_i(counts),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (CROP_LEFT + CROP_WIDTH > SENSOR_WIDTH || CROP_TOP + CROP_HEIGHT > SENSOR_HEIGHT) begin : g_invalid_size
      error_the_crop_must_lie_within_the_sensor u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
