`default_nettype none
// hapqc_accumulator for 6-input LUTs: a compressor tree, ternary accumulators and a shift-register drain.
// Bit n of a lane's weight is bit n * LANE_COUNT + lane of its bank's row.
//
// PLAN comes from compressor_tree.py. Its 16-bit fields are, lowest first: the latency of the tree, TERNARY_START
// and TERNARY_STOP of hapqc_accumulator_lanes, and NETLIST of hapqc_compressor_tree.
module hapqc_ternary_accumulator #(
    parameter integer LANE_COUNT = 4,
    parameter integer BANK_COUNT = 1,
    parameter integer PLANE_COUNT = 1,
    parameter integer WEIGHT_WIDTH = 1,
    parameter integer ACCUMULATOR_WIDTH = 10,
    parameter integer UNIT_COUNT = 2,
    parameter [LANE_COUNT*ACCUMULATOR_WIDTH-1:0] INITIAL_VALUES = 0,
    parameter [0:0] HAS_GATED_MEMORIES = 1'b0,
    parameter [0:0] IS_FULL_RATE = 1'b0,
    parameter PLAN = 160'h0001_0002_0000_0000_0000_0000_0000_0001_0000_0000
) (
    input  wire clk_i,
    input  wire rst_i,
    output wire enable_o,
    input  wire last_i,
    input  wire [PLANE_COUNT*BANK_COUNT-1:0] gates_i,
    output wire [BANK_COUNT-1:0] weights_clear_o,
    input  wire [BANK_COUNT*LANE_COUNT*WEIGHT_WIDTH-1:0] weights_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [UNIT_COUNT*ACCUMULATOR_WIDTH-1:0] out_data_o
);
  localparam integer TREE_LATENCY = {16'd0, PLAN[0+:16]};
  localparam integer TERNARY_START = {16'd0, PLAN[16+:16]}, TERNARY_STOP = {16'd0, PLAN[32+:16]};
  localparam integer TERM_COUNT = PLANE_COUNT * BANK_COUNT, ROW_WIDTH = LANE_COUNT * WEIGHT_WIDTH;
  localparam integer BEAT_COUNT = (LANE_COUNT + UNIT_COUNT - 1) / UNIT_COUNT;
  localparam integer BEAT_WIDTH = UNIT_COUNT * ACCUMULATOR_WIDTH;
  localparam [ROW_WIDTH-1:0] ZERO_WEIGHTS = ~({ROW_WIDTH{1'b1}} >> LANE_COUNT);

  wire [TERM_COUNT*ROW_WIDTH-1:0] terms;
  wire [TERM_COUNT-1:0] clears = {TERM_COUNT{enable_o}} & ~gates_i;
  assign weights_clear_o = clears[BANK_COUNT-1:0];

  genvar n;
  generate
    if (HAS_GATED_MEMORIES) begin : g_gated_memories
      assign terms = weights_i;
    end else begin : g_gating_registers
      for (n = 0; n < TERM_COUNT; n = n + 1) begin : g_term
        hapqc_gating_register #(.WIDTH(ROW_WIDTH), .CLEAR_VALUE(ZERO_WEIGHTS)) u_term (
            .clk_i(clk_i), .clear_i(clears[n]), .enable_i(enable_o),
            .data_i(weights_i[n%BANK_COUNT*ROW_WIDTH+:ROW_WIDTH]), .data_o(terms[n*ROW_WIDTH+:ROW_WIDTH]));
      end
    end
  endgenerate

  wire [3*TERNARY_STOP*LANE_COUNT-1:0] operands;
  hapqc_compressor_tree #(
      .LANE_COUNT(LANE_COUNT), .INPUT_COUNT(TERM_COUNT * WEIGHT_WIDTH), .OUTPUT_COUNT(3 * TERNARY_STOP),
      .NETLIST(PLAN >> 48)
  ) u_tree (
      .clk_i(clk_i), .enable_i(enable_o), .bits_i(terms), .bits_o(operands));

  // The reset ends a window whose sums are discarded, which initialises the accumulators.
  reg [TREE_LATENCY+1:0] last_q;
  reg is_initialised_q, is_draining_q;
  wire restart = last_q[TREE_LATENCY+1];
  wire last_beat, beat_ready;
  wire shift = is_draining_q && !last_beat;
  wire can_load = !is_draining_q || ((BEAT_COUNT > 1 || IS_FULL_RATE) && last_beat && beat_ready);
  wire load = restart && can_load;
  assign enable_o = !restart || can_load;

  always @(posedge clk_i)
    if (rst_i) begin
      last_q <= 1;
      {is_initialised_q, is_draining_q} <= 2'b00;
    end else begin
      if (enable_o) last_q <= {last_q[TREE_LATENCY:0], last_i};
      if (load) {is_initialised_q, is_draining_q} <= {1'b1, is_initialised_q};
      else if (last_beat && beat_ready) is_draining_q <= 1'b0;
    end

  hapqc_terminal_counter #(.COUNT(BEAT_COUNT)) u_beat (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(is_draining_q && beat_ready), .last_o(last_beat));

  wire [BEAT_WIDTH-1:0] beat;
  hapqc_accumulator_lanes #(
      .LANE_COUNT(LANE_COUNT), .UNIT_COUNT(UNIT_COUNT), .WIDTH(ACCUMULATOR_WIDTH), .TERNARY_START(TERNARY_START),
      .TERNARY_STOP(TERNARY_STOP), .INITIAL_VALUES(INITIAL_VALUES)
  ) u_lanes (
      .clk_i(clk_i), .enable_i(enable_o), .restart_i(restart), .operands_i(operands),
      .results_enable_i(shift ? beat_ready : load), .shift_i(shift), .results_o(beat));

  // The skid buffer keeps out_ready_i away from the enables of the lanes. With one beat, only
  // IS_FULL_RATE connects them.
  generate
    if (BEAT_COUNT > 1) begin : g_skid
      hapqc_skid_buffer #(.WIDTH(BEAT_WIDTH)) u_skid (
          .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(is_draining_q), .in_ready_o(beat_ready), .in_data_i(beat),
          .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));
    end else begin : g_direct
      assign {out_valid_o, beat_ready, out_data_o} = {is_draining_q, out_ready_i, beat};
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (HAS_GATED_MEMORIES && PLANE_COUNT != 1) begin : g_invalid_plane_count
      error_HAS_GATED_MEMORIES_requires_a_PLANE_COUNT_of_1 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
