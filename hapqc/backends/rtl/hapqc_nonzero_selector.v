`default_nettype none
// Outputs the non-zero chunks of each input word, one per cycle, lowest index first.
// An all-zero word produces one all-zero chunk. last_o marks the last chunk of a word that had last_i.
module hapqc_nonzero_selector #(
    parameter integer CHUNK_COUNT = 4,  // at least 2
    parameter integer CHUNK_WIDTH = 4,
    parameter integer TAG_WIDTH = 1,  // bits that accompany each word
    parameter integer INDEX_WIDTH = $clog2(CHUNK_COUNT)  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [CHUNK_COUNT*CHUNK_WIDTH-1:0] in_data_i,
    input  wire [CHUNK_COUNT-1:0] nonzero_i,  // for each chunk of in_data_i
    input  wire [TAG_WIDTH-1:0] tag_i,
    input  wire last_i,
    output reg  out_valid_o,
    input  wire out_ready_i,
    output wire [CHUNK_WIDTH-1:0] out_data_o,
    output reg  [INDEX_WIDTH-1:0] index_o,
    output reg  [TAG_WIDTH-1:0] tag_o,
    output wire last_o
);
  // A sum of products, since synthesis would turn a priority multiplexer of constants into a reset of index_o.
  function [INDEX_WIDTH-1:0] find_lowest_index(input [CHUNK_COUNT-1:0] mask);
    integer index;
    begin
      find_lowest_index = {INDEX_WIDTH{1'b0}};
      for (index = 1; index < CHUNK_COUNT; index = index + 1)
        find_lowest_index = find_lowest_index
            | index[INDEX_WIDTH-1:0] & {INDEX_WIDTH{mask[index] && !(|(mask << CHUNK_COUNT - index))}};
    end
  endfunction

  reg [CHUNK_COUNT-1:1] remaining_q;  // the non-zero chunks above index_o
  reg has_remaining_q, last_q;  // both only with out_valid_o
  wire [CHUNK_COUNT-1:1] remaining;
  wire enable = !out_valid_o || out_ready_i;
  wire [CHUNK_COUNT-1:0] candidates = has_remaining_q ? {remaining_q, 1'b0} : nonzero_i;
  assign in_ready_o = !out_valid_o || (out_ready_i && !has_remaining_q);
  assign last_o = last_q && !has_remaining_q;

  always @(posedge clk_i) begin
    if (rst_i) {out_valid_o, has_remaining_q, last_q} <= 3'b000;
    else begin
      if (in_ready_o) {out_valid_o, last_q} <= {in_valid_i, in_valid_i && last_i};
      if (enable) has_remaining_q <= (has_remaining_q || in_valid_i) && |remaining;
    end
    if (in_ready_o) tag_o <= tag_i;
    if (enable) {index_o, remaining_q} <= {find_lowest_index(candidates), remaining};
  end

  genvar chunk;
  generate
    for (chunk = 1; chunk < CHUNK_COUNT; chunk = chunk + 1) begin : g_remaining
      assign remaining[chunk] = candidates[chunk] && |candidates[chunk-1:0];
    end
    if (CHUNK_WIDTH == 1) begin : g_bit
      reg data_q;
      always @(posedge clk_i) if (in_ready_o) data_q <= |in_data_i;
      assign out_data_o = data_q;
    end else begin : g_word
      reg [CHUNK_COUNT*CHUNK_WIDTH-1:0] data_q;
      wire [CHUNK_WIDTH-1:0] chunks[0:CHUNK_COUNT-1];
      always @(posedge clk_i) if (in_ready_o) data_q <= in_data_i;
      for (chunk = 0; chunk < CHUNK_COUNT; chunk = chunk + 1) begin : g_chunk
        assign chunks[chunk] = data_q[chunk*CHUNK_WIDTH+:CHUNK_WIDTH];
      end
      assign out_data_o = chunks[index_o];
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (CHUNK_COUNT < 2) begin : g_invalid_chunk_count
      error_CHUNK_COUNT_must_be_at_least_2 u_error ();
    end
    if (CHUNK_WIDTH < 1 || TAG_WIDTH < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
