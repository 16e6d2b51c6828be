`default_nettype none
// The write channels of the AXI4 master, for two clients. A client requests a burst only when it holds all its words.
// is_written_o is high while every accepted burst has had its response.
module hapqc_axi_writer #(
    parameter integer BUS_WIDTH = 32,
    parameter integer ADDRESS_WIDTH = 20
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire [31:0] memory_base_i,
    input  wire [1:0] write_valid_i,
    output reg  [1:0] write_ready_o,
    input  wire [2*ADDRESS_WIDTH-1:0] write_address_i,
    input  wire [7:0] write_limit_i,
    input  wire [1:0] beat_valid_i,
    output wire [1:0] beat_ready_o,
    input  wire [2*BUS_WIDTH-1:0] beat_i,
    output wire is_written_o,
    output reg  write_error_o,

    output reg  [31:0] m_axi_awaddr_o,
    output reg  [7:0] m_axi_awlen_o,
    output reg  m_axi_awvalid_o,
    input  wire m_axi_awready_i,
    output wire [BUS_WIDTH-1:0] m_axi_wdata_o,
    output wire m_axi_wlast_o,
    output wire m_axi_wvalid_o,
    input  wire m_axi_wready_i,
    input  wire [1:0] m_axi_bresp_i,
    input  wire m_axi_bvalid_i
);
  // One burst waits in the `next` registers while the words of the previous one are sent.
  reg has_next_q, next_client_q, is_sending_q, client_q, is_last_q;
  reg [3:0] remaining_q;
  reg [5:0] burst_count_q;
  wire slice_ready;
  wire is_granted = write_ready_o != 0;
  wire sends = is_sending_q && beat_valid_i[client_q] && slice_ready;
  assign beat_ready_o = {client_q, !client_q} & {2{is_sending_q && slice_ready}};
  assign is_written_o = burst_count_q == 0;

  always @(posedge clk_i) begin
    if (!is_sending_q || (sends && is_last_q)) begin
      is_sending_q <= has_next_q;
      has_next_q <= 1'b0;
      client_q <= next_client_q;
      remaining_q <= m_axi_awlen_o[3:0];
      is_last_q <= m_axi_awlen_o[3:0] == 0;
    end else if (sends) begin
      remaining_q <= remaining_q - 1'b1;
      is_last_q <= remaining_q == 1;
    end

    write_ready_o <= 0;
    if (m_axi_awready_i) m_axi_awvalid_o <= 1'b0;
    if (is_granted) begin
      {m_axi_awvalid_o, has_next_q} <= 2'b11;
      next_client_q <= write_ready_o[1];
      m_axi_awaddr_o <= memory_base_i
          + ({{32 - ADDRESS_WIDTH{1'b0}}, write_address_i[write_ready_o[1]*ADDRESS_WIDTH+:ADDRESS_WIDTH]}
             << $clog2(BUS_WIDTH / 8));
      m_axi_awlen_o <= {4'd0, write_limit_i[write_ready_o[1]*4+:4]};
    end else if (!m_axi_awvalid_o && !has_next_q && !burst_count_q[5]) write_ready_o <= write_valid_i & -write_valid_i;

    if (is_granted != m_axi_bvalid_i) burst_count_q <= burst_count_q + {{5{m_axi_bvalid_i}}, 1'b1};
    if (m_axi_bvalid_i && m_axi_bresp_i != 0) write_error_o <= 1'b1;
    if (rst_i) {has_next_q, is_sending_q, write_ready_o, m_axi_awvalid_o, burst_count_q, write_error_o} <= 0;
  end

  hapqc_skid_buffer #(.WIDTH(BUS_WIDTH + 1)) u_slice (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(is_sending_q && beat_valid_i[client_q]), .in_ready_o(slice_ready),
      .in_data_i({is_last_q, client_q ? beat_i[BUS_WIDTH+:BUS_WIDTH] : beat_i[0+:BUS_WIDTH]}),
      .out_valid_o(m_axi_wvalid_o), .out_ready_i(m_axi_wready_i), .out_data_o({m_axi_wlast_o, m_axi_wdata_o}));
endmodule
`default_nettype wire
