`default_nettype none
// Packs vectors and writes them as line_limit_i + 1 transfers of word_count_i words, stride_i words apart.
// is_done_o is high once the AXI writer has accepted the last burst.
module hapqc_tensor_writer #(
    parameter integer BUS_WIDTH = 32,
    parameter integer ADDRESS_WIDTH = 20,
    parameter integer COUNT_WIDTH = 12,
    parameter integer ENTRY_WIDTH = 64,
    parameter integer UNIT_COUNT = 4,
    parameter integer ELEMENT_WIDTH = 8
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire [ADDRESS_WIDTH-1:0] address_i,
    input  wire [ADDRESS_WIDTH-1:0] word_count_i,
    input  wire [ADDRESS_WIDTH-1:0] stride_i,
    input  wire [COUNT_WIDTH-1:0] line_limit_i,
    input  wire [2:0] size_i,  // see hapqc_packer
    input  wire [3:0] chunk_i,
    input  wire valid_i,
    input  wire flush_i,
    input  wire [UNIT_COUNT*ELEMENT_WIDTH-1:0] elements_i,
    output wire has_space_o,
    output wire is_done_o,

    output reg  write_valid_o,
    input  wire write_ready_i,
    output wire [ADDRESS_WIDTH-1:0] write_address_o,
    output wire [3:0] write_limit_o,
    output reg  follows_block_o,  // the previous burst had 16 words of the same transfer
    output wire beat_valid_o,
    input  wire beat_ready_i,
    output wire [BUS_WIDTH-1:0] beat_o
);
  localparam integer WORD_COUNT = ENTRY_WIDTH / BUS_WIDTH;
  localparam integer INDEX_WIDTH = WORD_COUNT > 1 ? $clog2(WORD_COUNT) : 1;
  localparam integer LEVEL_WIDTH = INDEX_WIDTH + 7;

  wire push, unused_empty, unused_last;
  wire [ENTRY_WIDTH-1:0] entry;
  wire [INDEX_WIDTH-1:0] limit;
  hapqc_packer #(
      .BUS_WIDTH(BUS_WIDTH), .ENTRY_WIDTH(ENTRY_WIDTH), .ELEMENT_COUNT(UNIT_COUNT), .ELEMENT_WIDTH(ELEMENT_WIDTH)
  ) u_packer (
      .clk_i(clk_i), .rst_i(rst_i), .size_i(size_i), .chunk_i(chunk_i), .valid_i(valid_i), .flush_i(flush_i),
      .elements_i(elements_i), .push_o(push), .entry_o(entry), .limit_o(limit));
  hapqc_word_queue #(.WORD_WIDTH(BUS_WIDTH), .WORD_COUNT(WORD_COUNT)) u_queue (
      .clk_i(clk_i), .rst_i(rst_i), .push_i(push), .words_i(entry), .limit_i(limit), .last_i(1'b0),
      .has_space_o(has_space_o), .is_empty_o(unused_empty),
      .valid_o(beat_valid_o), .ready_i(beat_ready_i), .word_o(beat_o), .last_o(unused_last));

  reg has_lines_q;
  reg [ADDRESS_WIDTH-1:0] line_address_q;
  wire splitter_ready, burst_valid;
  wire [1:0] wraps;
  wire advance = has_lines_q && splitter_ready && wraps[0];
  assign is_done_o = !has_lines_q && splitter_ready;
  hapqc_loop_nest #(.LEVEL_COUNT(1), .WIDTH(COUNT_WIDTH)) u_lines (
      .clk_i(clk_i), .start_i(start_i), .advance_i(advance), .limits_i(line_limit_i), .wraps_o(wraps));
  hapqc_burst_splitter #(.ADDRESS_WIDTH(ADDRESS_WIDTH)) u_splitter (
      .clk_i(clk_i), .rst_i(rst_i), .valid_i(has_lines_q), .ready_o(splitter_ready),
      .address_i(line_address_q), .word_count_i(word_count_i), .burst_valid_o(burst_valid),
      .burst_ready_i(write_ready_i), .burst_address_o(write_address_o), .burst_limit_o(write_limit_o));

  reg [LEVEL_WIDTH-1:0] level_q;  // the queued words that no burst covers yet
  wire [LEVEL_WIDTH-1:0] burst_limit = {{LEVEL_WIDTH - 4{1'b0}}, write_limit_o};
  wire [LEVEL_WIDTH-1:0] pushed_count = push ? {7'd0, limit} + 1'b1 : 0;
  always @(posedge clk_i) begin
    if (start_i || advance) begin
      has_lines_q <= start_i || !wraps[1];
      line_address_q <= start_i ? address_i : line_address_q + stride_i;
    end
    if (advance || write_ready_i) follows_block_o <= write_ready_i && &write_limit_o;
    level_q <= level_q + pushed_count + (write_ready_i ? ~burst_limit : 0);
    write_valid_o <= burst_valid && !write_ready_i && level_q > burst_limit;
    if (rst_i) {has_lines_q, level_q, write_valid_o} <= 0;
  end
endmodule
`default_nettype wire
