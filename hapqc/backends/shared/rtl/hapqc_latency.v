`default_nettype none
// Delays data_i by CYCLE_COUNT cycles, without enable or reset. It is a wire if CYCLE_COUNT is 0.
module hapqc_latency #(
    parameter integer WIDTH = 1,
    parameter integer CYCLE_COUNT = 1
) (
    input  wire clk_i,
    input  wire [WIDTH-1:0] data_i,
    output wire [WIDTH-1:0] data_o
);
  hapqc_shift_register #(.WIDTH(WIDTH), .STAGE_COUNT(CYCLE_COUNT)) u_stages (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(1'b1), .data_i(data_i), .data_o(data_o));
endmodule
`default_nettype wire
