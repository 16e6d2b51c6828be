`default_nettype none
// Expands each word of INPUT_COUNT counts into MAX_INPUT_VALUE words of spikes, so that a count of n produces n spikes.
// word_index_o is the index of the input word, modulo WORD_COUNT * PASS_COUNT.
module hapqc_unary_encoder #(
    parameter integer INPUT_COUNT = 8,
    parameter integer MAX_INPUT_VALUE = 3,
    parameter integer WORD_COUNT = 3,
    parameter integer PASS_COUNT = 2,
    parameter [159:0] PHASES = 0,  // see hapqc_word_counter
    parameter integer INPUT_WIDTH = $clog2(MAX_INPUT_VALUE + 1),  // derived
    parameter integer WORD_INDEX_WIDTH = WORD_COUNT * PASS_COUNT > 1 ? $clog2(WORD_COUNT * PASS_COUNT) : 1  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [INPUT_COUNT*INPUT_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [INPUT_COUNT-1:0] spikes_o,
    output wire [WORD_INDEX_WIDTH-1:0] word_index_o,
    output wire last_o  // the last word of a window
);
  localparam integer PLANE_INDEX_WIDTH = MAX_INPUT_VALUE > 1 ? $clog2(MAX_INPUT_VALUE) : 1;

  wire last_plane, last_word;
  wire [PLANE_INDEX_WIDTH-1:0] plane;
  wire handshake = in_valid_i && in_ready_o;
  hapqc_counter #(.COUNT(MAX_INPUT_VALUE)) u_plane (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(in_valid_i && out_ready_i), .value_o(plane), .last_o(last_plane));
  hapqc_terminal_counter #(.COUNT(WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .last_o(last_word));
  hapqc_word_counter #(.COUNT(WORD_COUNT * PASS_COUNT), .PHASES(PHASES)) u_word_index (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .value_o(word_index_o));

  // Written as logic, since a comparison operator would be mapped to a carry chain for every input.
  function is_greater(input [INPUT_WIDTH-1:0] count, input [INPUT_WIDTH-1:0] threshold);
    integer i;
    begin
      is_greater = 1'b0;
      for (i = 0; i < INPUT_WIDTH; i = i + 1) if (count[i] != threshold[i]) is_greater = count[i];
    end
  endfunction

  genvar n;
  generate
    if (MAX_INPUT_VALUE == 1) begin : g_spikes
      wire unused = &plane;
      assign spikes_o = in_data_i;
    end else begin : g_counts
      for (n = 0; n < INPUT_COUNT; n = n + 1) begin : g_input
        assign spikes_o[n] =
            is_greater(in_data_i[n*INPUT_WIDTH+:INPUT_WIDTH], {{INPUT_WIDTH - PLANE_INDEX_WIDTH{1'b0}}, plane});
      end
    end
  endgenerate
  assign in_ready_o = out_ready_i && last_plane;
  assign out_valid_o = in_valid_i;
  assign last_o = last_plane && last_word;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (INPUT_COUNT < 1 || MAX_INPUT_VALUE < 1 || WORD_COUNT < 1 || PASS_COUNT < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
    if (INPUT_WIDTH != $clog2(MAX_INPUT_VALUE + 1)) begin : g_invalid_input_width
      error_INPUT_WIDTH_must_equal_its_default u_error ();
    end
    if (WORD_INDEX_WIDTH != (WORD_COUNT * PASS_COUNT > 1 ? $clog2(WORD_COUNT * PASS_COUNT) : 1))
    begin : g_invalid_word_index_width
      error_WORD_INDEX_WIDTH_must_equal_its_default u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
