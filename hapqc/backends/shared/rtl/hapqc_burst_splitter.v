`default_nettype none
// Splits transfers of word_count_i words at the word address address_i into bursts of burst_limit_o + 1 words.
// No burst crosses a multiple of 16 words, and therefore none crosses 4 KiB. A transfer of 0 words has no burst.
module hapqc_burst_splitter #(
    parameter integer ADDRESS_WIDTH = 20
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire valid_i,
    output wire ready_o,  // also high while idle
    input  wire [ADDRESS_WIDTH-1:0] address_i,
    input  wire [ADDRESS_WIDTH-1:0] word_count_i,
    output reg  burst_valid_o,
    input  wire burst_ready_i,
    output reg  [ADDRESS_WIDTH-1:0] burst_address_o,
    output reg  [3:0] burst_limit_o
);
  reg is_busy_q, is_last_q;
  reg [ADDRESS_WIDTH-1:0] limit_q;  // the remaining words, less one
  wire [3:0] boundary_limit = ~burst_address_o[3:0];
  wire is_last = limit_q[ADDRESS_WIDTH-1:4] == 0 && limit_q[3:0] <= boundary_limit;
  assign ready_o = !is_busy_q;

  always @(posedge clk_i) begin
    if (!is_busy_q) begin
      is_busy_q <= valid_i && word_count_i != 0;
      burst_address_o <= address_i;
      limit_q <= word_count_i - 1'b1;
    end else if (!burst_valid_o) begin
      burst_valid_o <= 1'b1;
      is_last_q <= is_last;
      burst_limit_o <= is_last ? limit_q[3:0] : boundary_limit;
      limit_q <= limit_q + {{ADDRESS_WIDTH - 4{1'b1}}, burst_address_o[3:0]};
    end else if (burst_ready_i) begin
      burst_valid_o <= 1'b0;
      is_busy_q <= !is_last_q;
      burst_address_o <= {burst_address_o[ADDRESS_WIDTH-1:4] + 1'b1, 4'd0};
    end
    if (rst_i) {is_busy_q, burst_valid_o} <= 0;
  end
endmodule
`default_nettype wire
