`default_nettype none
// Counts the samples that all OUTPUT_COUNT outputs have completed, and the cycles from the first input word to the
// end of the latest of them.
module hapqc_sample_counter #(
    parameter integer OUTPUT_COUNT = 2
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire input_handshake_i,
    input  wire [OUTPUT_COUNT-1:0] sample_end_i,
    output reg  [31:0] sample_count_o,
    output reg  [63:0] cycle_count_o
);
  reg [OUTPUT_COUNT-1:0] sample_end_q;
  reg has_started_q;
  reg [63:0] elapsed_q;
  wire [OUTPUT_COUNT-1:0] is_ahead;

  genvar index;
  generate
    for (index = 0; index < OUTPUT_COUNT; index = index + 1) begin : g_output
      reg [31:0] count_q;
      always @(posedge clk_i)
        if (rst_i) count_q <= 0;
        else if (sample_end_q[index]) count_q <= count_q + 1'b1;
      assign is_ahead[index] = count_q != sample_count_o;
    end
  endgenerate

  always @(posedge clk_i)
    if (rst_i) {sample_end_q, has_started_q, elapsed_q, sample_count_o, cycle_count_o} <= 0;
    else begin
      sample_end_q <= sample_end_i;
      has_started_q <= has_started_q || input_handshake_i;
      if (has_started_q) elapsed_q <= elapsed_q + 1'b1;
      if (&is_ahead) {sample_count_o, cycle_count_o} <= {sample_count_o + 1'b1, elapsed_q};
    end

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (OUTPUT_COUNT < 1) begin : g_invalid_size
      error_OUTPUT_COUNT_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
