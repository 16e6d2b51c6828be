`default_nettype none
// The read channels of the AXI4 master. Client n uses ID n, and a lower n has priority. Each client has at most 8
// bursts in flight, and must have space for every word that it requests.
module hapqc_axi_reader #(
    parameter integer BUS_WIDTH = 32,
    parameter integer ADDRESS_WIDTH = 20
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire [31:0] memory_base_i,
    input  wire [2:0] read_valid_i,
    output reg  [2:0] read_ready_o,
    input  wire [3*ADDRESS_WIDTH-1:0] read_address_i,
    input  wire [11:0] read_limit_i,
    output reg  [2:0] word_valid_o,
    output reg  [BUS_WIDTH-1:0] word_o,
    output reg  read_error_o,

    output reg  [1:0] m_axi_arid_o,
    output reg  [31:0] m_axi_araddr_o,
    output reg  [7:0] m_axi_arlen_o,
    output reg  m_axi_arvalid_o,
    input  wire m_axi_arready_i,
    input  wire [1:0] m_axi_rid_i,
    input  wire [BUS_WIDTH-1:0] m_axi_rdata_i,
    input  wire [1:0] m_axi_rresp_i,
    input  wire m_axi_rlast_i,
    input  wire m_axi_rvalid_i
);
  wire [2:0] requests;
  wire [1:0] client = read_ready_o[2:1];
  reg is_last_q;

  genvar index;
  generate
    for (index = 0; index < 3; index = index + 1) begin : g_client
      reg [3:0] burst_count_q;
      wire completes = word_valid_o[index] && is_last_q;
      always @(posedge clk_i)
        if (rst_i) burst_count_q <= 0;
        else if (read_ready_o[index] != completes) burst_count_q <= burst_count_q + {{3{completes}}, 1'b1};
      assign requests[index] = read_valid_i[index] && !burst_count_q[3];
    end
  endgenerate

  always @(posedge clk_i) begin
    read_ready_o <= 0;
    if (read_ready_o != 0) begin
      m_axi_arvalid_o <= 1'b1;
      m_axi_arid_o <= client;
      m_axi_araddr_o <= memory_base_i
          + ({{32 - ADDRESS_WIDTH{1'b0}}, read_address_i[client*ADDRESS_WIDTH+:ADDRESS_WIDTH]} << $clog2(BUS_WIDTH / 8));
      m_axi_arlen_o <= {4'd0, read_limit_i[client*4+:4]};
    end else if (!m_axi_arvalid_o || m_axi_arready_i) begin
      m_axi_arvalid_o <= 1'b0;
      read_ready_o <= requests & -requests;
    end
    word_valid_o <= m_axi_rvalid_i ? 3'd1 << m_axi_rid_i : 3'd0;
    word_o <= m_axi_rdata_i;
    is_last_q <= m_axi_rlast_i;
    if (m_axi_rvalid_i && m_axi_rresp_i != 0) read_error_o <= 1'b1;
    if (rst_i) {read_ready_o, m_axi_arvalid_o, word_valid_o, read_error_o} <= 0;
  end
endmodule
`default_nettype wire
