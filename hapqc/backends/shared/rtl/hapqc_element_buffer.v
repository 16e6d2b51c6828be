`default_nettype none
// Ring buffer of bit-packed elements, filled sequentially with bus words. It outputs the ELEMENT_COUNT elements of
// 2^size_i bits at the bit address address_i, with a latency of 4 cycles. Of those, only the chunk that address_i is
// aligned to is defined, up to CHUNK_WIDTH bits.
module hapqc_element_buffer #(
    parameter integer BUS_WIDTH = 32,
    parameter integer CHUNK_WIDTH = 64,  // a power of two, at least BUS_WIDTH
    parameter integer ADDRESS_WIDTH = 10,
    parameter [87:0] STYLE = "distributed",  // see hapqc_ram
    parameter integer ELEMENT_COUNT = 4,
    parameter integer ELEMENT_WIDTH = 8  // a wider element is truncated
) (
    input  wire clk_i,
    input  wire restart_i,
    input  wire write_i,
    input  wire [BUS_WIDTH-1:0] word_i,
    input  wire [ADDRESS_WIDTH-1:0] address_i,
    input  wire [2:0] size_i,
    output reg  [ELEMENT_COUNT*ELEMENT_WIDTH-1:0] elements_o
);
  localparam integer OFFSET_WIDTH = $clog2(CHUNK_WIDTH);
  localparam integer ROW_WIDTH = ADDRESS_WIDTH - OFFSET_WIDTH;
  localparam integer EARLY_LEVEL = OFFSET_WIDTH - 2;  // levels from this one up precede the first register
  localparam integer SIZE_COUNT = $clog2(ELEMENT_WIDTH) + 1;

  wire [CHUNK_WIDTH-1:0] row;
  hapqc_wide_ram #(.BUS_WIDTH(BUS_WIDTH), .BANK_WIDTH(CHUNK_WIDTH), .ROW_WIDTH(ROW_WIDTH), .STYLE(STYLE)) u_ram (
      .clk_i(clk_i), .restart_i(restart_i), .first_row_i({ROW_WIDTH{1'b0}}), .write_i(write_i), .word_i(word_i),
      .rows_i(address_i[OFFSET_WIDTH+:ROW_WIDTH]), .data_o(row));

  // The chunk is aligned, so level n of the shifter moves only 2^n bits.
  reg [OFFSET_WIDTH-1:0] early_offset_q;
  reg [EARLY_LEVEL-1:0] late_offset_q;
  reg [CHUNK_WIDTH-1:0] early_q, chunk_q;
  genvar level, index, size;
  generate
    for (level = 0; level < OFFSET_WIDTH; level = level + 1) begin : g_level
      localparam integer HALF = 1 << level;
      wire [2*HALF-1:0] source;
      wire [HALF-1:0] selected;
      if (level >= EARLY_LEVEL) begin : g_early
        assign selected = early_offset_q[level] ? source[HALF+:HALF] : source[0+:HALF];
        always @(posedge clk_i) early_q[HALF+:HALF] <= source[HALF+:HALF];
        always @(posedge clk_i) chunk_q[HALF+:HALF] <= early_q[HALF+:HALF];
      end else begin : g_late
        assign selected = late_offset_q[level] ? source[HALF+:HALF] : source[0+:HALF];
        always @(posedge clk_i) chunk_q[HALF+:HALF] <= source[HALF+:HALF];
      end
      if (level == OFFSET_WIDTH - 1) begin : g_from_ram
        assign source = row;
      end else if (level == EARLY_LEVEL - 1) begin : g_from_register
        assign source = early_q[0+:2*HALF];
      end else begin : g_from_level
        assign source = g_level[level+1].selected;
      end
    end

    for (index = 0; index < ELEMENT_COUNT; index = index + 1) begin : g_element
      for (size = 0; size < SIZE_COUNT; size = size + 1) begin : g_size
        localparam integer WIDTH = 1 << size < ELEMENT_WIDTH ? 1 << size : ELEMENT_WIDTH;
        wire [ELEMENT_WIDTH-1:0] element;
        if (size == 0) begin : g_bit
          assign element = {{ELEMENT_WIDTH - 1{1'b0}}, chunk_q[index%CHUNK_WIDTH]};
        end else if (index + 1 << size <= CHUNK_WIDTH) begin : g_inside
          assign element = (size == SIZE_COUNT - 1 ? size_i >= size : size_i == size)
              ? {{ELEMENT_WIDTH - WIDTH{1'b0}}, chunk_q[(index<<size)+:WIDTH]} : g_size[size-1].element;
        end else begin : g_outside
          assign element = g_size[size-1].element;
        end
      end
      always @(posedge clk_i) elements_o[index*ELEMENT_WIDTH+:ELEMENT_WIDTH] <= g_size[SIZE_COUNT-1].element;
    end
  endgenerate

  wire unused_padding = ^{chunk_q, size_i};
  always @(posedge clk_i) begin
    early_offset_q <= address_i[OFFSET_WIDTH-1:0];
    late_offset_q <= early_offset_q[EARLY_LEVEL-1:0];
    early_q[0+:1<<EARLY_LEVEL] <= g_level[EARLY_LEVEL].selected;
    chunk_q[0] <= g_level[0].selected;
  end
endmodule
`default_nettype wire
