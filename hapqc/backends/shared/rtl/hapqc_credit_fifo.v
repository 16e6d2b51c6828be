`default_nettype none
// FIFO behind a pipeline that cannot stall. has_space_o is low once it holds THRESHOLD words, and the pipeline may
// hold the other DEPTH - THRESHOLD - 2. is_empty_o covers a word from the cycle after its push.
module hapqc_credit_fifo #(
    parameter integer WIDTH = 8,
    parameter integer DEPTH = 32,
    parameter integer THRESHOLD = 16
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire push_i,
    input  wire [WIDTH-1:0] data_i,
    output reg  has_space_o,
    output wire is_empty_o,
    output wire valid_o,
    input  wire ready_i,
    output wire [WIDTH-1:0] data_o
);
  localparam integer LEVEL_WIDTH = $clog2(DEPTH) + 1;

  reg [LEVEL_WIDTH-1:0] level_q;
  reg has_popped_q;
  wire unused_ready;
  assign is_empty_o = level_q == 0;
  always @(posedge clk_i) begin
    has_popped_q <= !rst_i && valid_o && ready_i;
    if (rst_i) level_q <= 0;
    else if (push_i != has_popped_q) level_q <= level_q + {{LEVEL_WIDTH - 1{has_popped_q}}, 1'b1};
    has_space_o <= level_q < THRESHOLD[LEVEL_WIDTH-1:0];
  end

  hapqc_fifo #(.WIDTH(WIDTH), .DEPTH(DEPTH)) u_fifo (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(push_i), .in_ready_o(unused_ready), .in_data_i(data_i),
      .out_valid_o(valid_o), .out_ready_i(ready_i), .out_data_o(data_o));
endmodule
`default_nettype wire
