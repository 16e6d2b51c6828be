`default_nettype none
// Assigns events to frames of WINDOW microseconds from the first event, and closes a sample after FRAME_COUNT frames.
// Each event or tick takes one cycle, and each frame one more. An event from before the open frame joins that frame.
// in_last_i closes the open sample, emits a sample word with sample_done_o, and clears the time origin.
module hapqc_frame_timer #(
    parameter integer WIDTH = 8,
    parameter [39:0] WINDOW = 1000,
    parameter integer FRAME_COUNT = 3,
    parameter integer FRAME_WIDTH = FRAME_COUNT > 1 ? $clog2(FRAME_COUNT) : 1  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    output wire late_o,  // sticky: an event was from before the open frame
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire in_last_i,
    input  wire in_tick_i,
    input  wire in_event_i,
    input  wire [39:0] in_time_i,
    input  wire [WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire out_close_o,  // the word is no event, and closes the sample
    output wire [FRAME_WIDTH-1:0] out_frame_o,
    output wire [WIDTH-1:0] out_data_o,
    output wire sample_valid_o,
    input  wire sample_ready_i,
    output wire sample_done_o,  // the word is no sample, and ends the recording
    output wire sample_empty_o,
    output wire [39:0] sample_end_o
);
  // The flags of the held word are low once it has no work left.
  reg event_q, timed_q, last_q;
  reg [WIDTH-1:0] data_q;
  reg started_q, empty_q, late_q;
  reg [39:0] frame_end_q, excess_q;  // excess_q is the held word's time minus frame_end_q
  reg sample_valid_q, sample_done_q, sample_empty_q;
  reg [39:0] sample_end_q;
  wire last_frame;

  wire start = event_q && !started_q;
  wire is_beyond = timed_q && started_q && !excess_q[39];
  wire flush = last_q && !event_q && !is_beyond;
  wire needs_advance = is_beyond || flush && started_q;
  wire may_advance = !last_frame || !sample_valid_q;
  wire advance = needs_advance && may_advance && out_ready_i;
  wire close = advance && last_frame;
  wire done = flush && !started_q && !sample_valid_q;
  wire has_event = event_q && started_q && !is_beyond;
  wire is_held = start || is_beyond || last_q;
  assign in_ready_o = !is_held && out_ready_i;

  wire [39:0] excess = (is_beyond ? excess_q : in_time_i) - (is_beyond ? WINDOW : frame_end_q);
  wire [39:0] unused_lateness;
  wire is_late;
  assign {is_late, unused_lateness} = {1'b1, excess_q} + {1'b0, WINDOW};

  always @(posedge clk_i) begin
    if (rst_i) {event_q, timed_q, last_q} <= 3'b000;
    else if (in_ready_o) {event_q, timed_q, last_q} <= {3{in_valid_i}} & {in_event_i, in_event_i || in_tick_i, in_last_i};
    else begin
      if (has_event && out_ready_i) event_q <= 1'b0;
      if (done) last_q <= 1'b0;
    end
    if (in_ready_o) data_q <= in_data_i;
    if (start) excess_q <= {40{1'b1}};
    else if (in_ready_o || is_beyond && advance) excess_q <= excess;
    // Until the first event frame_end_q is 0, so excess_q is that event's time.
    if (rst_i || done) frame_end_q <= 0;
    else if (start || advance) frame_end_q <= (started_q ? frame_end_q : excess_q) + WINDOW;
    started_q <= !rst_i && (start || started_q && !(close && flush));
    empty_q <= rst_i || close || empty_q && !has_event;
    late_q <= !rst_i && (late_q || has_event && is_late);

    sample_valid_q <= !rst_i && (close || done || sample_valid_q && !sample_ready_i);
    if (!sample_valid_q) {sample_done_q, sample_empty_q, sample_end_q} <= {done, empty_q, frame_end_q};
  end
  hapqc_counter #(.COUNT(FRAME_COUNT)) u_frame (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(advance), .value_o(out_frame_o), .last_o(last_frame));

  assign out_valid_o = has_event || needs_advance && last_frame && !sample_valid_q;
  assign {out_close_o, out_data_o, late_o} = {!has_event, data_q, late_q};
  assign {sample_valid_o, sample_done_o} = {sample_valid_q, sample_done_q};
  assign {sample_empty_o, sample_end_o} = {sample_empty_q, sample_end_q};

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WINDOW == 0 || FRAME_COUNT < 1) begin : g_invalid_size
      error_WINDOW_and_FRAME_COUNT_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
