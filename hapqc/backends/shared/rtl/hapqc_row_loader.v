`default_nettype none
// Reads the rows of a tensor for the activation buffer. A row is load_words_i words from each plane.
// It requests the rows up to load_capacity_i - 1 past first_row_i, which is signed, and counts those that have arrived.
module hapqc_row_loader #(
    parameter integer ADDRESS_WIDTH = 20,
    parameter integer COUNT_WIDTH = 12
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire [ADDRESS_WIDTH-1:0] load_address_i,
    input  wire [ADDRESS_WIDTH-1:0] load_words_i,
    input  wire [2*ADDRESS_WIDTH-1:0] load_deltas_i,  // plane, row
    input  wire [COUNT_WIDTH-1:0] load_plane_limit_i,
    input  wire [COUNT_WIDTH-1:0] load_rows_i,
    input  wire [ADDRESS_WIDTH-1:0] load_row_limit_i,  // the words of a row, less one
    input  wire [COUNT_WIDTH-1:0] load_capacity_i,
    input  wire [COUNT_WIDTH-1:0] first_row_i,
    output reg  [COUNT_WIDTH-1:0] loaded_rows_o,

    output wire read_valid_o,
    input  wire read_ready_i,
    output wire [ADDRESS_WIDTH-1:0] read_address_o,
    output wire [3:0] read_limit_o,
    input  wire word_valid_i
);
  reg is_active_q, valid_q, is_row_complete_q;
  reg [COUNT_WIDTH-1:0] row_q, end_row_q;
  wire splitter_ready;
  wire advance = valid_q && splitter_ready;
  wire [1:0] plane_wraps, word_wraps;
  wire [ADDRESS_WIDTH-1:0] address;

  hapqc_loop_nest #(.LEVEL_COUNT(1), .WIDTH(COUNT_WIDTH)) u_planes (
      .clk_i(clk_i), .start_i(start_i), .advance_i(advance), .limits_i(load_plane_limit_i), .wraps_o(plane_wraps));
  hapqc_loop_address #(.LEVEL_COUNT(2), .WIDTH(ADDRESS_WIDTH)) u_address (
      .clk_i(clk_i), .start_i(start_i), .advance_i(advance), .wraps_i({1'b0, plane_wraps}),
      .first_i(load_address_i), .deltas_i(load_deltas_i), .address_o(address));
  hapqc_burst_splitter #(.ADDRESS_WIDTH(ADDRESS_WIDTH)) u_splitter (
      .clk_i(clk_i), .rst_i(rst_i), .valid_i(valid_q), .ready_o(splitter_ready),
      .address_i(address), .word_count_i(load_words_i), .burst_valid_o(read_valid_o), .burst_ready_i(read_ready_i),
      .burst_address_o(read_address_o), .burst_limit_o(read_limit_o));
  hapqc_loop_nest #(.LEVEL_COUNT(1), .WIDTH(ADDRESS_WIDTH)) u_words (
      .clk_i(clk_i), .start_i(start_i), .advance_i(word_valid_i), .limits_i(load_row_limit_i), .wraps_o(word_wraps));

  always @(posedge clk_i) begin
    end_row_q <= start_i ? 0 : first_row_i + load_capacity_i;
    if (row_q == load_rows_i) is_active_q <= 1'b0;
    valid_q <= is_active_q && !advance && row_q != load_rows_i && $signed(row_q) < $signed(end_row_q);
    if (advance && plane_wraps[1]) row_q <= row_q + 1'b1;
    is_row_complete_q <= word_valid_i && &word_wraps;
    if (is_row_complete_q) loaded_rows_o <= loaded_rows_o + 1'b1;
    if (start_i) begin
      is_active_q <= 1'b1;
      {row_q, loaded_rows_o} <= 0;
    end
    if (rst_i) {is_active_q, valid_q} <= 0;
  end
endmodule
`default_nettype wire
