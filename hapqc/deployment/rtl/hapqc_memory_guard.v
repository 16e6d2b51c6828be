`default_nettype none
// Lets an AXI4 master be reset alone: while block_i is high, it starts no burst, and idle_o rises once the earlier
// ones are complete. The master must keep accepting read data and write responses.
module hapqc_memory_guard #(
    parameter integer REQUEST_WIDTH = 47,  // all payload signals of an address channel
    parameter integer COUNT_WIDTH = 8  // of the bursts in flight
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire block_i,
    output wire idle_o,
    // Bit or element 0 is the read address channel, and 1 the write address channel.
    input  wire [1:0] in_valid_i,
    output wire [1:0] in_ready_o,
    input  wire [2*REQUEST_WIDTH-1:0] in_request_i,
    output wire [1:0] out_valid_o,
    input  wire [1:0] out_ready_i,
    output wire [2*REQUEST_WIDTH-1:0] out_request_o,
    input  wire [1:0] burst_done_i,  // the handshake of the last read beat, or of a write response
    input  wire in_wvalid_i,
    output wire in_wready_o,
    input  wire wlast_i,
    output wire out_wvalid_o,
    input  wire out_wready_i
);
  // Counters 0 and 1 hold each channel's unfinished bursts, and 2 the write bursts whose data has not passed.
  wire [1:0] started = in_valid_i & in_ready_o;
  wire [2:0] increments = {started[1], started};
  wire [2:0] decrements = {out_wvalid_o && out_wready_i && wlast_i, burst_done_i};
  wire [2:0] is_zero;

  genvar index;
  generate
    for (index = 0; index < 2; index = index + 1) begin : g_channel
      wire ready, valid;
      assign out_valid_o[index] = valid && !rst_i;
      assign in_ready_o[index] = ready && !block_i;
      hapqc_skid_buffer #(.WIDTH(REQUEST_WIDTH)) u_skid (
          .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i[index] && !block_i), .in_ready_o(ready),
          .in_data_i(in_request_i[index*REQUEST_WIDTH+:REQUEST_WIDTH]), .out_valid_o(valid),
          .out_ready_i(out_ready_i[index]), .out_data_o(out_request_o[index*REQUEST_WIDTH+:REQUEST_WIDTH]));
    end
    for (index = 0; index < 3; index = index + 1) begin : g_counter
      reg [COUNT_WIDTH-1:0] count_q;
      reg is_zero_q;
      always @(posedge clk_i)
        if (rst_i) {count_q, is_zero_q} <= 1;
        else if (increments[index] != decrements[index]) begin
          count_q <= count_q + {{COUNT_WIDTH - 1{decrements[index]}}, 1'b1};
          is_zero_q <= decrements[index] && count_q == 1;
        end
      assign is_zero[index] = is_zero_q;
    end
  endgenerate
  assign idle_o = &is_zero;
  assign out_wvalid_o = in_wvalid_i && !is_zero[2] && !rst_i;
  assign in_wready_o = out_wready_i && !is_zero[2];

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (COUNT_WIDTH < 2) begin : g_invalid_count_width
      error_COUNT_WIDTH_must_be_at_least_2 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
