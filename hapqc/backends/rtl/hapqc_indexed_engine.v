`default_nettype none
// Multiplies by sparse weights, of which only those that are not zero are stored. The rate is independent of the data.
// An input word has BANK_COUNT groups of GROUP_SIZE inputs, and takes SLOT_COUNT cycles. In each of them, every lane
// reads one entry per bank, {index, weight}, and adds that weight times the input at that index in the bank's group.
// A window has WORD_COUNT words and is repeated PASS_COUNT times, once per set of LANE_COUNT output channels. A signed
// input is converted to offset binary, which adds a constant to each sum.
module hapqc_indexed_engine #(
    parameter integer LANE_COUNT = 4,
    parameter integer BANK_COUNT = 2,
    parameter integer GROUP_SIZE = 5,
    parameter integer SLOT_COUNT = 1,
    parameter integer INPUT_WIDTH = 2,
    parameter [0:0] IS_SIGNED = 1'b0,
    parameter integer WORD_COUNT = 3,
    parameter integer PASS_COUNT = 2,
    parameter integer WEIGHT_WIDTH = 4,  // two's complement
    parameter integer ACCUMULATOR_WIDTH = 10,
    parameter [LANE_COUNT*ACCUMULATOR_WIDTH-1:0] INITIAL_VALUES = 0,  // see hapqc_accumulator
    parameter integer RETIME = 0,  // see hapqc_accumulator
    parameter integer UNIT_COUNT = 2,
    parameter integer INDEX_WIDTH = GROUP_SIZE > 1 ? $clog2(GROUP_SIZE) : 1,  // derived
    parameter integer ADDRESS_WIDTH =  // derived
        SLOT_COUNT * WORD_COUNT * PASS_COUNT > 1 ? $clog2(SLOT_COUNT * WORD_COUNT * PASS_COUNT) : 1
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [BANK_COUNT*GROUP_SIZE*INPUT_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [UNIT_COUNT*ACCUMULATOR_WIDTH-1:0] out_data_o,
    output wire weights_read_o,
    output wire [ADDRESS_WIDTH-1:0] weights_address_o,
    input  wire [BANK_COUNT*LANE_COUNT*(INDEX_WIDTH+WEIGHT_WIDTH)-1:0] weights_data_i
);
  localparam integer ENTRY_WIDTH = INDEX_WIDTH + WEIGHT_WIDTH;
  localparam integer TERM_COUNT = BANK_COUNT * INPUT_WIDTH;  // per lane: one for each input bit
  localparam integer PRODUCT_WIDTH = WEIGHT_WIDTH + INPUT_WIDTH - 1;
  localparam integer TERM_WIDTH = PRODUCT_WIDTH < ACCUMULATOR_WIDTH ? PRODUCT_WIDTH : ACCUMULATOR_WIDTH;
  localparam [TERM_WIDTH-1:0] ZERO_TERM = ~({TERM_WIDTH{1'b1}} >> 1);  // in offset binary

  wire enable, last_slot, last_word, unused_last, valid, last;
  wire issue = in_valid_i && enable;
  hapqc_terminal_counter #(.COUNT(SLOT_COUNT)) u_slot (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(issue), .last_o(last_slot));
  hapqc_terminal_counter #(.COUNT(WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(issue && last_slot), .last_o(last_word));
  hapqc_counter #(.COUNT(SLOT_COUNT * WORD_COUNT * PASS_COUNT)) u_address (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(issue), .value_o(weights_address_o), .last_o(unused_last));
  hapqc_shift_register #(.WIDTH(2), .STAGE_COUNT(2)) u_flags (
      .clk_i(clk_i), .clear_i(rst_i), .enable_i(enable), .data_i({in_valid_i, in_valid_i && last_slot && last_word}),
      .data_o({valid, last}));
  assign in_ready_o = enable && last_slot;
  assign weights_read_o = enable;

  wire [TERM_COUNT*LANE_COUNT*TERM_WIDTH-1:0] terms;
  genvar bank, plane, element, lane;
  generate
    for (bank = 0; bank < BANK_COUNT; bank = bank + 1) begin : g_bank
      for (plane = 0; plane < INPUT_WIDTH; plane = plane + 1) begin : g_plane
        wire [GROUP_SIZE-1:0] bits;
        reg [GROUP_SIZE-1:0] bits_q;
        for (element = 0; element < GROUP_SIZE; element = element + 1) begin : g_element
          assign bits[element] = in_data_i[(bank*GROUP_SIZE+element)*INPUT_WIDTH+plane];
        end
        always @(posedge clk_i) if (enable) bits_q <= IS_SIGNED && plane == INPUT_WIDTH - 1 ? ~bits : bits;
      end

      for (lane = 0; lane < LANE_COUNT; lane = lane + 1) begin : g_lane
        wire [INDEX_WIDTH-1:0] index;
        wire [WEIGHT_WIDTH-1:0] weight;
        reg [WEIGHT_WIDTH-1:0] weight_q;
        assign {index, weight} = weights_data_i[(bank*LANE_COUNT+lane)*ENTRY_WIDTH+:ENTRY_WIDTH];
        always @(posedge clk_i) if (enable) weight_q <= weight;
        wire [TERM_WIDTH-1:0] extended = {{TERM_WIDTH - WEIGHT_WIDTH{weight_q[WEIGHT_WIDTH-1]}}, weight_q};

        for (plane = 0; plane < INPUT_WIDTH; plane = plane + 1) begin : g_term
          reg gate_q;
          always @(posedge clk_i) if (enable) gate_q <= g_plane[plane].bits_q[index];
          assign terms[((plane*BANK_COUNT+bank)*LANE_COUNT+lane)*TERM_WIDTH+:TERM_WIDTH] =
              gate_q ? (extended << plane) ^ ZERO_TERM : ZERO_TERM;
        end
      end
    end
  endgenerate

  wire [TERM_COUNT-1:0] unused_clear;
  hapqc_accumulator #(
      .LANE_COUNT(LANE_COUNT), .BANK_COUNT(TERM_COUNT), .WEIGHT_WIDTH(TERM_WIDTH),
      .ACCUMULATOR_WIDTH(ACCUMULATOR_WIDTH), .UNIT_COUNT(UNIT_COUNT), .INITIAL_VALUES(INITIAL_VALUES), .RETIME(RETIME)
  ) u_accumulator (
      .clk_i(clk_i), .rst_i(rst_i), .enable_o(enable), .last_i(last), .gates_i({TERM_COUNT{valid}}),
      .weights_clear_o(unused_clear), .weights_i(terms),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (LANE_COUNT < 1 || BANK_COUNT < 1 || INPUT_WIDTH < 1 || WORD_COUNT < 1 || PASS_COUNT < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
    if (SLOT_COUNT < 1 || SLOT_COUNT > GROUP_SIZE) begin : g_invalid_slot_count
      error_SLOT_COUNT_must_be_from_1_to_GROUP_SIZE u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
