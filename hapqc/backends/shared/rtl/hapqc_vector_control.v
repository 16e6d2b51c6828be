`default_nettype none
// Issues the vectors of an instruction to the units, whose pipeline never stalls. The loops, innermost first, are
// vector, x, step and y. A line is one row at one step, and the neurons keep their state on chip from one line to the
// next. If a line is shorter than their latency, is_line_short_i inserts STATE_CYCLES between steps.
module hapqc_vector_control #(
    parameter integer COUNT_WIDTH = 12,
    parameter integer STATE_CYCLES = 12  // at most 31
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire [4*COUNT_WIDTH-1:0] vector_limits_i,
    input  wire is_line_short_i,
    input  wire has_second_operand_i,
    input  wire loads_state_i,
    input  wire has_vector_i,
    input  wire has_operand_i,
    input  wire has_result_space_i,
    output wire issue_o,
    output wire takes_operand_o,
    output wire [2:1] vector_wraps_o,
    output reg  is_first_step_o,
    output wire is_last_step_o,
    output wire is_last_pixel_o,
    output reg  is_issuing_o
);
  reg [4:0] timer_q;
  reg needs_operand_q, is_waiting_q;
  wire [1:0] vector_wraps, x_wraps;
  wire [2:0] line_wraps;
  wire unused_constants = &{vector_wraps[0], x_wraps[0], line_wraps[0]};
  wire ends_line = vector_wraps[1] && x_wraps[1];
  assign issue_o = has_vector_i && has_result_space_i && !is_waiting_q && (has_operand_i || !needs_operand_q);
  assign takes_operand_o = issue_o && needs_operand_q;
  assign vector_wraps_o = {ends_line, vector_wraps[1]};
  assign is_last_step_o = line_wraps[1];
  assign is_last_pixel_o = x_wraps[1] && line_wraps[2];

  hapqc_loop_nest #(.LEVEL_COUNT(1), .WIDTH(COUNT_WIDTH)) u_vectors (
      .clk_i(clk_i), .start_i(start_i), .advance_i(issue_o), .limits_i(vector_limits_i[0+:COUNT_WIDTH]), .wraps_o(vector_wraps));
  hapqc_loop_nest #(.LEVEL_COUNT(1), .WIDTH(COUNT_WIDTH)) u_pixels (
      .clk_i(clk_i), .start_i(start_i), .advance_i(issue_o && vector_wraps[1]),
      .limits_i(vector_limits_i[COUNT_WIDTH+:COUNT_WIDTH]), .wraps_o(x_wraps));
  hapqc_loop_nest #(.LEVEL_COUNT(2), .WIDTH(COUNT_WIDTH)) u_lines (
      .clk_i(clk_i), .start_i(start_i), .advance_i(issue_o && ends_line),
      .limits_i(vector_limits_i[2*COUNT_WIDTH+:2*COUNT_WIDTH]), .wraps_o(line_wraps));

  always @(posedge clk_i) begin
    timer_q <= is_waiting_q ? timer_q - 1'b1 : STATE_CYCLES[4:0];
    if (timer_q == 1) is_waiting_q <= 1'b0;
    if (issue_o && ends_line) begin
      is_waiting_q <= is_line_short_i && !is_last_step_o;
      is_first_step_o <= is_last_step_o;
      needs_operand_q <= has_second_operand_i || (loads_state_i && is_last_step_o);
      is_issuing_o <= !line_wraps[2];
    end
    if (start_i) begin
      {is_first_step_o, is_issuing_o} <= 2'b11;
      needs_operand_q <= has_second_operand_i || loads_state_i;
    end
    if (rst_i) {is_waiting_q, is_issuing_o} <= 0;
  end
endmodule
`default_nettype wire
