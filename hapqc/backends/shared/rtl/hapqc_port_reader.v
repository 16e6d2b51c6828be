`default_nettype none
// Accepts the words of one step from the input port that the instruction selects: those of its x and y loops.
module hapqc_port_reader #(
    parameter integer COUNT_WIDTH = 12,
    parameter integer UNIT_COUNT = 4,
    parameter integer ELEMENT_WIDTH = 12
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire walks_i,  // the instruction reads memory instead
    input  wire [4*COUNT_WIDTH-1:0] vector_limits_i,
    input  wire has_source_space_i,
    input  wire input_valid_i,
    output wire input_ready_o,
    input  wire [UNIT_COUNT*ELEMENT_WIDTH-1:0] input_elements_i,
    output reg  port_valid_o,
    output reg  [UNIT_COUNT*ELEMENT_WIDTH-1:0] port_elements_o
);
  reg is_active_q;
  wire [2:0] wraps;
  wire unused = ^{wraps, vector_limits_i};
  wire handshake = input_valid_i && input_ready_o;
  assign input_ready_o = is_active_q && has_source_space_i;

  hapqc_loop_nest #(.LEVEL_COUNT(2), .WIDTH(COUNT_WIDTH)) u_loops (
      .clk_i(clk_i), .start_i(start_i), .advance_i(handshake),
      .limits_i({vector_limits_i[3*COUNT_WIDTH+:COUNT_WIDTH], vector_limits_i[COUNT_WIDTH+:COUNT_WIDTH]}), .wraps_o(wraps));

  always @(posedge clk_i) begin
    if (start_i || handshake) is_active_q <= start_i ? !walks_i : !wraps[2];
    port_valid_o <= handshake;
    port_elements_o <= input_elements_i;
    if (rst_i) {is_active_q, port_valid_o} <= 0;
  end
endmodule
`default_nettype wire
