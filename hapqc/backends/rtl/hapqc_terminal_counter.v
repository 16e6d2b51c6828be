`default_nettype none
// hapqc_counter without value_o: last_o is registered, and high before every COUNT-th increment.
// The count is one-hot or an LFSR, which takes fewer LUTs than a binary number.
module hapqc_terminal_counter #(
    parameter integer COUNT = 7
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire increment_i,
    output wire last_o
);
  generate
    if (COUNT <= 1) begin : g_constant
      wire unused = &{clk_i, rst_i, increment_i};
      assign last_o = 1'b1;
    end else if (COUNT <= 6) begin : g_one_hot
      reg [COUNT-1:0] count_q;
      always @(posedge clk_i)
        if (rst_i) count_q <= 1;
        else if (increment_i) count_q <= {count_q[COUNT-2:0], last_o};
      assign last_o = count_q[COUNT-1];
    end else begin : g_lfsr
      localparam integer WIDTH = COUNT < 65536 ? $clog2(COUNT + 1) : 31;
      wire [WIDTH-1:0] unused_value;
      wire before_last;
      reg last_q;
      hapqc_lfsr #(.WIDTH(WIDTH), .MATCH_STEP(COUNT - 2)) u_count (
          .clk_i(clk_i), .clear_i(rst_i || (increment_i && last_q)), .step_i(increment_i),
          .value_o(unused_value), .match_o(before_last));
      always @(posedge clk_i)
        if (rst_i) last_q <= 1'b0;
        else if (increment_i) last_q <= before_last;
      assign last_o = last_q;
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (COUNT < 1) begin : g_invalid_size
      error_COUNT_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
