`default_nettype none
// Packs vectors into entries of ENTRY_WIDTH bits, with a latency of 3 cycles. A vector contributes a chunk of 2^chunk_i
// bits: its first elements, at 2^size_i bits each. flush_i ends an entry early, which then has limit_o + 1 bus words.
module hapqc_packer #(
    parameter integer BUS_WIDTH = 32,
    parameter integer ENTRY_WIDTH = 64,  // a power of two, at least BUS_WIDTH
    parameter integer ELEMENT_COUNT = 4,
    parameter integer ELEMENT_WIDTH = 8,
    parameter integer INDEX_WIDTH = ENTRY_WIDTH > BUS_WIDTH ? $clog2(ENTRY_WIDTH / BUS_WIDTH) : 1  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire [2:0] size_i,
    input  wire [3:0] chunk_i,
    input  wire valid_i,
    input  wire flush_i,
    input  wire [ELEMENT_COUNT*ELEMENT_WIDTH-1:0] elements_i,
    output reg  push_o,
    output reg  [ENTRY_WIDTH-1:0] entry_o,
    output reg  [INDEX_WIDTH-1:0] limit_o
);
  localparam integer OFFSET_WIDTH = $clog2(ENTRY_WIDTH);
  localparam integer SIZE_COUNT = $clog2(ELEMENT_WIDTH) + 1;

  reg [OFFSET_WIDTH-1:0] within_chunk_q, offset_q;  // the offset bits that vary within a chunk
  reg [ENTRY_WIDTH-1:0] chunk_q, copies_q, enables_q;
  reg [INDEX_WIDTH-1:0] limit_q;
  reg valid_q, flush_q, is_complete_q;
  wire [OFFSET_WIDTH-1:0] last_offset = offset_q | within_chunk_q;
  wire [OFFSET_WIDTH:0] last_word = {1'b0, last_offset} >> $clog2(BUS_WIDTH);
  wire unused = ^{last_word, size_i};

  genvar size, index, level;
  generate
    for (size = 0; size < SIZE_COUNT; size = size + 1) begin : g_size
      localparam integer WIDTH = 1 << size < ELEMENT_WIDTH ? 1 << size : ELEMENT_WIDTH;
      localparam integer COUNT = ENTRY_WIDTH >> size < ELEMENT_COUNT ? ENTRY_WIDTH >> size : ELEMENT_COUNT;
      wire [(COUNT<<size)-1:0] elements;
      wire [ENTRY_WIDTH-1:0] chunk;
      for (index = 0; index < COUNT; index = index + 1) begin : g_element
        assign elements[(index<<size)+:1<<size] = {{(1 << size) - WIDTH{1'b0}}, elements_i[index*ELEMENT_WIDTH+:WIDTH]};
      end
      if (size == 0) begin : g_bits
        assign chunk = {{ENTRY_WIDTH - COUNT{1'b0}}, elements};
      end else if (COUNT << size == ENTRY_WIDTH) begin : g_full
        assign chunk = size_i == size ? elements : g_size[size-1].chunk;
      end else begin : g_partial
        localparam integer USED_WIDTH = COUNT << size;
        assign chunk = {{ENTRY_WIDTH - USED_WIDTH{1'b0}}, size_i == size ? elements : g_size[size-1].chunk[0+:USED_WIDTH]};
        wire unused_zeros = ^g_size[size-1].chunk;
      end
    end

    // Each level doubles the copies of the chunk, and the enables that select one of them.
    for (level = 0; level <= OFFSET_WIDTH; level = level + 1) begin : g_level
      wire [(1<<level)-1:0] copies, enables;
      if (level == 0) begin : g_first
        assign copies = chunk_q[0];
        assign enables = valid_q;
      end else begin : g_next
        localparam integer HALF = 1 << level - 1;
        wire is_within = within_chunk_q[level-1], is_upper = offset_q[level-1];
        assign copies = {is_within ? chunk_q[HALF+:HALF] : g_level[level-1].copies, g_level[level-1].copies};
        assign enables[0+:HALF] = is_within || !is_upper ? g_level[level-1].enables : 0;
        assign enables[HALF+:HALF] = is_within || is_upper ? g_level[level-1].enables : 0;
      end
    end
  endgenerate

  always @(posedge clk_i) begin
    within_chunk_q <= ~({OFFSET_WIDTH{1'b1}} << chunk_i);
    {valid_q, flush_q} <= {valid_i, flush_i};
    chunk_q <= g_size[SIZE_COUNT-1].chunk;

    if (valid_q) offset_q <= flush_q ? 0 : last_offset + 1'b1;
    copies_q <= g_level[OFFSET_WIDTH].copies;
    enables_q <= g_level[OFFSET_WIDTH].enables;
    is_complete_q <= valid_q && (flush_q || &last_offset);
    limit_q <= last_word[INDEX_WIDTH-1:0];

    entry_o <= entry_o & ~enables_q | copies_q & enables_q;
    push_o <= is_complete_q;
    limit_o <= limit_q;
    if (rst_i) begin
      {valid_q, is_complete_q, push_o, offset_q} <= 0;
      enables_q <= 0;
      entry_o <= 0;
    end
  end
endmodule
`default_nettype wire
