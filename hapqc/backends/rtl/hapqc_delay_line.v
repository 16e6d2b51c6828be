`default_nettype none
// Outputs each element at TAP_COUNT earlier time steps. Output lane n * TAP_COUNT + k is input lane n, DELAYS[16k+:16]
// steps of WORD_COUNT words earlier, or zero before the first step of the sample.
module hapqc_delay_line #(
    parameter integer LANE_COUNT = 2,
    parameter integer ELEMENT_WIDTH = 1,
    parameter integer WORD_COUNT = 4,
    parameter integer STEP_COUNT = 3,
    parameter [0:0] IS_STATEFUL = 1'b0,  // consecutive samples continue one sequence
    parameter integer TAP_COUNT = 2,
    parameter [16*TAP_COUNT-1:0] DELAYS = {16'd2, 16'd0},
    parameter integer MAX_DELAY = 2,  // the greatest of DELAYS
    parameter [87:0] STYLE = "distributed"  // see hapqc_ram
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [LANE_COUNT*ELEMENT_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [LANE_COUNT*TAP_COUNT*ELEMENT_WIDTH-1:0] out_data_o
);
  localparam integer WIDTH = LANE_COUNT * ELEMENT_WIDTH;
  localparam integer HISTORY_WIDTH = MAX_DELAY * WIDTH;
  localparam [HISTORY_WIDTH-1:0] EMPTY_HISTORY = 0;

  wire first, last, history_valid, result_ready, unused_ready;
  wire [HISTORY_WIDTH-1:0] history;
  wire [HISTORY_WIDTH+WIDTH-1:0] window = {first ? EMPTY_HISTORY : history, in_data_i};  // the oldest step is highest
  wire [TAP_COUNT*WIDTH-1:0] taps;
  wire handshake = in_valid_i && in_ready_o;
  assign in_ready_o = (first || history_valid) && result_ready;

  hapqc_iteration_counter #(.WORD_COUNT(WORD_COUNT), .ITERATION_COUNT(STEP_COUNT), .IS_STATEFUL(IS_STATEFUL)) u_steps (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .first_o(first), .last_o(last));

  genvar lane, tap;
  generate
    for (tap = 0; tap < TAP_COUNT; tap = tap + 1) begin : g_tap
      localparam integer DELAY = {16'd0, DELAYS[16*tap+:16]};
      for (lane = 0; lane < LANE_COUNT; lane = lane + 1) begin : g_lane
        assign taps[(lane*TAP_COUNT+tap)*ELEMENT_WIDTH+:ELEMENT_WIDTH] =
            window[DELAY*WIDTH+lane*ELEMENT_WIDTH+:ELEMENT_WIDTH];
      end
      if (DELAY > MAX_DELAY) begin : g_invalid_delay
        error_DELAYS_must_not_exceed_MAX_DELAY u_error ();
      end
    end
  endgenerate

  // At most WORD_COUNT histories exist, so the FIFO cannot overflow.
  hapqc_fifo #(.WIDTH(HISTORY_WIDTH), .DEPTH(WORD_COUNT), .STYLE(STYLE)) u_history (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(handshake && !last), .in_ready_o(unused_ready), .in_data_i(window[HISTORY_WIDTH-1:0]),
      .out_valid_o(history_valid), .out_ready_i(handshake && !first), .out_data_o(history));
  hapqc_register_slice #(.WIDTH(TAP_COUNT * WIDTH)) u_result (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(handshake), .in_ready_o(result_ready), .in_data_i(taps),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1 || WORD_COUNT < 1 || STEP_COUNT < 1 || TAP_COUNT < 1 || MAX_DELAY < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
