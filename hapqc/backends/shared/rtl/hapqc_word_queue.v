`default_nettype none
// A hapqc_credit_fifo of 64 entries that outputs the first limit_i + 1 words of each entry. last_o marks the last
// word of an entry that was pushed with last_i.
module hapqc_word_queue #(
    parameter integer WORD_WIDTH = 8,
    parameter integer WORD_COUNT = 2,
    parameter integer INDEX_WIDTH = WORD_COUNT > 1 ? $clog2(WORD_COUNT) : 1  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire push_i,
    input  wire [WORD_COUNT*WORD_WIDTH-1:0] words_i,
    input  wire [INDEX_WIDTH-1:0] limit_i,
    input  wire last_i,
    output wire has_space_o,
    output wire is_empty_o,
    output wire valid_o,
    input  wire ready_i,
    output wire [WORD_WIDTH-1:0] word_o,
    output wire last_o
);
  wire [WORD_COUNT*WORD_WIDTH-1:0] words;
  wire [INDEX_WIDTH-1:0] limit;
  wire is_last_entry;
  reg [INDEX_WIDTH-1:0] index_q;
  wire is_last_word = WORD_COUNT == 1 || index_q == limit;
  assign word_o = WORD_COUNT == 1 ? words[0+:WORD_WIDTH] : words[index_q*WORD_WIDTH+:WORD_WIDTH];
  assign last_o = is_last_entry && is_last_word;

  always @(posedge clk_i)
    if (rst_i) index_q <= 0;
    else if (valid_o && ready_i) index_q <= is_last_word ? 0 : index_q + 1'b1;

  hapqc_credit_fifo #(.WIDTH(WORD_COUNT * WORD_WIDTH + INDEX_WIDTH + 1), .DEPTH(64), .THRESHOLD(26)) u_fifo (
      .clk_i(clk_i), .rst_i(rst_i), .push_i(push_i), .data_i({last_i, limit_i, words_i}),
      .has_space_o(has_space_o), .is_empty_o(is_empty_o),
      .valid_o(valid_o), .ready_i(ready_i && is_last_word), .data_o({is_last_entry, limit, words}));
endmodule
`default_nettype wire
