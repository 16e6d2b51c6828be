`default_nettype none
// The index of an engine's input word among the COUNT that have their own weights.
// With PHASES = 0, it counts modulo COUNT. Otherwise the indices are divided among PHASE_COUNT_Y x PHASE_COUNT_X sets of
// weights, and the window at (row, column) uses set (row % PHASE_COUNT_Y, column % PHASE_COUNT_X).
module hapqc_word_counter #(
    parameter integer COUNT = 12,
    // {ROW_COUNT, COLUMN_COUNT, STEP_COUNT, PHASE_COUNT_Y, PHASE_COUNT_X}; a pixel has STEP_COUNT consecutive windows
    parameter [159:0] PHASES = 0,
    parameter integer WIDTH = COUNT > 1 ? $clog2(COUNT) : 1  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire increment_i,
    output wire [WIDTH-1:0] value_o
);
  localparam integer PHASE_COUNT_X = PHASES[0+:32], PHASE_COUNT_Y = PHASES[32+:32], STEP_COUNT = PHASES[64+:32];
  localparam integer COLUMN_COUNT = PHASES[96+:32], ROW_COUNT = PHASES[128+:32];

  // Returns the first index of the set that the one-hot `row_phase` and `column_phase` select.
  function [WIDTH-1:0] compute_first_index(input [31:0] row_phase, input [31:0] column_phase);
    integer phase, index;
    begin
      compute_first_index = 0;
      index = 0;
      for (phase = 0; phase < PHASE_COUNT_Y * PHASE_COUNT_X; phase = phase + 1) begin
        compute_first_index = compute_first_index
            | index[WIDTH-1:0] & {WIDTH{row_phase[phase/PHASE_COUNT_X] && column_phase[phase%PHASE_COUNT_X]}};
        index = index + COUNT / (PHASE_COUNT_Y * PHASE_COUNT_X);
      end
    end
  endfunction

  function [31:0] advance_phase(input [31:0] phase, input integer count);
    advance_phase = phase << 1 | {31'd0, phase[count-1]};
  endfunction

  generate
    if (PHASES == 0) begin : g_cyclic
      wire unused_last;
      hapqc_counter #(.COUNT(COUNT)) u_index (
          .clk_i(clk_i), .rst_i(rst_i), .increment_i(increment_i), .value_o(value_o), .last_o(unused_last));
    end else begin : g_polyphase
      wire last_word, last_step, last_column, last_row;
      wire window_done = increment_i && last_word;
      hapqc_terminal_counter #(.COUNT(COUNT / (PHASE_COUNT_Y * PHASE_COUNT_X))) u_word (
          .clk_i(clk_i), .rst_i(rst_i), .increment_i(increment_i), .last_o(last_word));
      hapqc_terminal_counter #(.COUNT(STEP_COUNT)) u_step (
          .clk_i(clk_i), .rst_i(rst_i), .increment_i(window_done), .last_o(last_step));
      hapqc_terminal_counter #(.COUNT(COLUMN_COUNT)) u_column (
          .clk_i(clk_i), .rst_i(rst_i), .increment_i(window_done && last_step), .last_o(last_column));
      hapqc_terminal_counter #(.COUNT(ROW_COUNT)) u_row (
          .clk_i(clk_i), .rst_i(rst_i), .increment_i(window_done && last_step && last_column), .last_o(last_row));

      reg [31:0] row_phase_q, column_phase_q;  // one-hot; the bits past the count are constant
      reg [WIDTH-1:0] value_q;
      wire [31:0] column_phase =
          !last_step ? column_phase_q : last_column ? 1 : advance_phase(column_phase_q, PHASE_COUNT_X);
      wire [31:0] row_phase =
          !(last_step && last_column) ? row_phase_q : last_row ? 1 : advance_phase(row_phase_q, PHASE_COUNT_Y);
      always @(posedge clk_i)
        if (rst_i) {row_phase_q, column_phase_q, value_q} <= {32'd1, 32'd1, {WIDTH{1'b0}}};
        else begin
          if (window_done) row_phase_q <= row_phase & ~(~32'd0 << PHASE_COUNT_Y);
          if (window_done) column_phase_q <= column_phase & ~(~32'd0 << PHASE_COUNT_X);
          if (increment_i) value_q <= last_word ? compute_first_index(row_phase, column_phase) : value_q + 1'b1;
        end
      assign value_o = value_q;
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (PHASE_COUNT_Y > 32 || PHASE_COUNT_X > 32) begin : g_invalid_phase_count
      error_phase_counts_must_be_at_most_32 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
