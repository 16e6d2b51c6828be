`default_nettype none
// Queues one bank's part of each word, and issues one of its non-zero slots per cycle: the weight row, and the value
// for each pixel. The last event of a digit waits at the barrier until release_i. An idle bank issues zeros.
// row_o follows the issue by 2 cycles, and values_o by 1.
(* keep_hierarchy *)
module hapqc_event_bank #(
    parameter integer SLOT_COUNT = 4,
    parameter integer VALUES_WIDTH = 8,  // of one slot, for all pixels
    parameter integer ROW_WIDTH = 8
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire valid_i,
    input  wire [SLOT_COUNT-1:0] mask_i,
    input  wire [SLOT_COUNT*VALUES_WIDTH-1:0] values_i,
    input  wire [ROW_WIDTH-1:0] row_i,  // of slot 0
    input  wire ends_digit_i,
    input  wire ends_window_i,
    output wire has_space_o,

    output wire is_at_barrier_o,
    output reg  ends_window_o,
    input  wire release_i,
    output wire issue_o,
    input  wire [ROW_WIDTH-1:0] idle_row_i,  // any row that has been loaded
    output reg  [ROW_WIDTH-1:0] row_o,
    output reg  [VALUES_WIDTH-1:0] values_o
);
  localparam integer INDEX_WIDTH = SLOT_COUNT > 1 ? $clog2(SLOT_COUNT) : 1;

  function has_at_most_one(input [SLOT_COUNT-1:0] mask);
    integer slot;
    reg has_one;
    begin
      {has_at_most_one, has_one} = 2'b10;
      for (slot = 0; slot < SLOT_COUNT; slot = slot + 1) begin
        has_at_most_one = has_at_most_one && !(has_one && mask[slot]);
        has_one = has_one || mask[slot];
      end
    end
  endfunction

  reg valid_q, is_single_q, ends_digit_q, is_at_barrier_q;
  reg [SLOT_COUNT-1:0] mask_q, remaining;
  reg [SLOT_COUNT*VALUES_WIDTH-1:0] values_q;
  reg [ROW_WIDTH-1:0] row_q, issued_row_q;
  reg [INDEX_WIDTH-1:0] index, index_q;
  wire next_valid, next_ends_digit, next_ends_window, unused_empty;
  wire [SLOT_COUNT-1:0] next_mask;
  wire [SLOT_COUNT*VALUES_WIDTH-1:0] next_values;
  wire [ROW_WIDTH-1:0] next_row;
  wire load = is_at_barrier_q ? release_i : !valid_q || is_single_q;
  assign issue_o = is_at_barrier_q ? release_i : valid_q;
  assign is_at_barrier_o = is_at_barrier_q;

  hapqc_credit_fifo #(.WIDTH(SLOT_COUNT * (VALUES_WIDTH + 1) + ROW_WIDTH + 2), .DEPTH(32), .THRESHOLD(19)) u_fifo (
      .clk_i(clk_i), .rst_i(rst_i), .push_i(valid_i && (ends_digit_i || mask_i != 0)),
      .data_i({ends_window_i, ends_digit_i, row_i, mask_i, values_i}),
      .has_space_o(has_space_o), .is_empty_o(unused_empty), .valid_o(next_valid), .ready_i(load),
      .data_o({next_ends_window, next_ends_digit, next_row, next_mask, next_values}));

  integer slot;
  reg has_lower;
  always @* begin
    {index, has_lower} = 0;
    for (slot = 0; slot < SLOT_COUNT; slot = slot + 1) begin
      if (mask_q[slot] && !has_lower) index = index | slot[INDEX_WIDTH-1:0];
      remaining[slot] = mask_q[slot] && has_lower;
      has_lower = has_lower || mask_q[slot];
    end
  end

  always @(posedge clk_i) begin
    if (load) begin
      {valid_q, mask_q, row_q} <= {next_valid, next_mask, next_row};
      {ends_digit_q, ends_window_o} <= {next_ends_digit, next_ends_window};
      values_q <= next_values;
      is_single_q <= has_at_most_one(next_mask);
      is_at_barrier_q <= next_valid && next_ends_digit && has_at_most_one(next_mask);
    end else if (!is_at_barrier_q) begin
      mask_q <= remaining;
      is_single_q <= has_at_most_one(remaining);
      is_at_barrier_q <= ends_digit_q && has_at_most_one(remaining);
    end
    if (rst_i) {valid_q, is_at_barrier_q} <= 0;

    values_o <= issue_o ? values_q[index*VALUES_WIDTH+:VALUES_WIDTH] : 0;
    index_q <= valid_q ? index : 0;
    issued_row_q <= valid_q ? row_q : idle_row_i;
    row_o <= issued_row_q + {{ROW_WIDTH - INDEX_WIDTH{1'b0}}, index_q};
  end
endmodule
`default_nettype wire
