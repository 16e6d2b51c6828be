`default_nettype none
// FIFO for decoded vectors. While drop_i is high, a vector that finds it full is discarded and its events are counted.
// Since that follows the decoder, the time and address of every later event stay correct. The last vector of a
// recording always waits.
module hapqc_event_queue #(
    parameter integer WIDTH = 8,
    parameter integer MASK_WIDTH = 4,
    parameter integer DEPTH = 512
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire drop_i,
    output wire [31:0] lost_count_o,  // saturates
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire in_last_i,
    input  wire in_tick_i,
    input  wire [MASK_WIDTH-1:0] in_mask_i,
    input  wire [WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire out_last_o,
    output wire out_tick_o,
    output wire [MASK_WIDTH-1:0] out_mask_o,
    output wire [WIDTH-1:0] out_data_o
);
  localparam integer COUNT_WIDTH = $clog2(MASK_WIDTH + 1);

  function [COUNT_WIDTH-1:0] count_events(input [MASK_WIDTH-1:0] mask);
    integer index;
    begin
      count_events = 0;
      for (index = 0; index < MASK_WIDTH; index = index + 1)
        count_events = count_events + {{COUNT_WIDTH - 1{1'b0}}, mask[index]};
    end
  endfunction

  wire fifo_ready;
  wire may_drop = drop_i && !in_last_i;
  assign in_ready_o = fifo_ready || may_drop;
  hapqc_fifo #(.WIDTH(WIDTH + MASK_WIDTH + 2), .DEPTH(DEPTH), .STYLE("block")) u_fifo (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(in_valid_i && (in_last_i || in_tick_i || |in_mask_i)), .in_ready_o(fifo_ready),
      .in_data_i({in_last_i, in_tick_i, in_mask_i, in_data_i}),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i),
      .out_data_o({out_last_o, out_tick_o, out_mask_o, out_data_o}));

  reg dropped_q;
  reg [MASK_WIDTH-1:0] mask_q;
  reg [COUNT_WIDTH-1:0] increment_q;
  reg [32:0] total_q;
  reg [31:0] lost_count_q;
  always @(posedge clk_i) begin
    mask_q <= in_mask_i;
    dropped_q <= !rst_i && in_valid_i && may_drop && !fifo_ready;
    increment_q <= rst_i || !dropped_q ? {COUNT_WIDTH{1'b0}} : count_events(mask_q);
    if (rst_i) total_q <= 0;
    else if (!total_q[32]) total_q <= total_q + {{33 - COUNT_WIDTH{1'b0}}, increment_q};
    lost_count_q <= total_q[32] ? {32{1'b1}} : total_q[31:0];
  end
  assign lost_count_o = lost_count_q;

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1 || MASK_WIDTH < 1 || DEPTH < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
