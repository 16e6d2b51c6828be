`default_nettype none
// Reads the channels of each cell of a YOLOX head from MAP_COUNT streams, one value per cycle, and decodes each:
//   sum = (value * factor >>> SHIFT) + offset
// Channels 0 and 1, the centre, are the sum. Channels 2 and 3, the size, look it up in the first half of TABLE_FILE
// (exp), and the scores in the second half (sigmoid); the index is clamped to 0..2047.
// CELL_FILE has {level, y offset, x offset} per cell, and CHANNEL_FILE {map, factor, offset} per {level, channel}.
module hapqc_cell_decoder #(
    parameter integer MAP_COUNT = 2,
    parameter integer VALUE_WIDTH = 8,  // signed
    parameter integer CELL_COUNT = 4,
    parameter integer CHANNEL_COUNT = 7,
    parameter integer LEVEL_WIDTH = 1,
    parameter integer FACTOR_WIDTH = 10,
    parameter integer SHIFT = 8,
    parameter integer OFFSET_WIDTH = 11,
    parameter integer SUM_WIDTH = 14,  // signed
    parameter CELL_FILE = "",
    parameter CHANNEL_FILE = "",
    parameter TABLE_FILE = "",
    parameter [39:0] CELL_STYLE = "logic",  // see hapqc_rom
    parameter [39:0] CHANNEL_STYLE = "logic"
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire [MAP_COUNT-1:0] in_valid_i,
    output wire [MAP_COUNT-1:0] in_ready_o,
    input  wire [MAP_COUNT*VALUE_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [SUM_WIDTH-1:0] out_sum_o,
    output wire [15:0] out_entry_o
);
  localparam integer MAP_WIDTH = MAP_COUNT > 1 ? $clog2(MAP_COUNT) : 1;
  localparam integer CELL_WIDTH = CELL_COUNT > 1 ? $clog2(CELL_COUNT) : 1;
  localparam integer CHANNEL_WIDTH = $clog2(CHANNEL_COUNT);
  localparam integer STEP_WIDTH = MAP_WIDTH + FACTOR_WIDTH + OFFSET_WIDTH;
  localparam integer PRODUCT_WIDTH = VALUE_WIDTH + FACTOR_WIDTH;

  // The sequencer runs ahead of the data, and emits one step per value.
  wire advance, last_channel, unused_last_cell, next_valid, next_ready;
  wire [CHANNEL_WIDTH-1:0] channel;
  wire [CELL_WIDTH-1:0] cell_index;
  wire [LEVEL_WIDTH+2*OFFSET_WIDTH-1:0] cell_word;
  wire [STEP_WIDTH-1:0] channel_word;
  reg [CHANNEL_WIDTH-1:0] channel1_q, channel2_q;
  reg [LEVEL_WIDTH+2*OFFSET_WIDTH-1:0] cell_word_q;
  reg [OFFSET_WIDTH-1:0] centre_offset_q;
  reg is_centre_q, is_score_q;
  hapqc_counter #(.COUNT(CHANNEL_COUNT)) u_channel (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(advance), .value_o(channel), .last_o(last_channel));
  hapqc_counter #(.COUNT(CELL_COUNT)) u_cell (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(advance && last_channel), .value_o(cell_index),
      .last_o(unused_last_cell));
  hapqc_rom #(.WIDTH(LEVEL_WIDTH + 2 * OFFSET_WIDTH), .DEPTH(CELL_COUNT), .FILE(CELL_FILE), .STYLE(CELL_STYLE)) u_cells (
      .clk_i(clk_i), .read_i(advance), .address_i(cell_index), .data_o(cell_word));
  hapqc_rom #(
      .WIDTH(STEP_WIDTH), .DEPTH(1 << LEVEL_WIDTH + CHANNEL_WIDTH), .FILE(CHANNEL_FILE), .STYLE(CHANNEL_STYLE)
  ) u_channels (
      .clk_i(clk_i), .read_i(advance), .address_i({cell_word_q[2*OFFSET_WIDTH+:LEVEL_WIDTH], channel2_q}),
      .data_o(channel_word));
  always @(posedge clk_i)
    if (advance) begin
      {channel2_q, channel1_q, cell_word_q} <= {channel1_q, channel, cell_word};
      centre_offset_q <= channel2_q[0] ? cell_word_q[OFFSET_WIDTH+:OFFSET_WIDTH] : cell_word_q[0+:OFFSET_WIDTH];
      {is_centre_q, is_score_q} <= {channel2_q < 2, channel2_q >= 4};
    end
  hapqc_pipeline_control #(.STAGE_COUNT(3)) u_sequencer_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(1'b1), .enable_o(advance),
      .out_valid_o(next_valid), .out_ready_i(next_ready));

  wire enable, step_valid, is_score;
  wire [MAP_WIDTH-1:0] map;
  wire [FACTOR_WIDTH-1:0] factor;
  wire [OFFSET_WIDTH-1:0] offset;
  wire [MAP_COUNT-1:0] map_select = {{MAP_COUNT - 1{1'b0}}, step_valid} << map;
  wire has_value = |(in_valid_i & map_select);
  assign in_ready_o = map_select & {MAP_COUNT{enable}};
  hapqc_skid_buffer #(.WIDTH(STEP_WIDTH + 1)) u_step (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(next_valid), .in_ready_o(next_ready),
      .in_data_i({is_score_q, channel_word[STEP_WIDTH-1:OFFSET_WIDTH],
                  is_centre_q ? centre_offset_q : channel_word[OFFSET_WIDTH-1:0]}),
      .out_valid_o(step_valid), .out_ready_i(has_value && enable), .out_data_o({is_score, map, factor, offset}));

  reg [VALUE_WIDTH-1:0] value_q;
  reg [FACTOR_WIDTH-1:0] factor_q;
  reg [SUM_WIDTH-1:0] sum_q, indexed_sum_q, entry_sum_q;
  reg sum_is_score_q;
  reg [11:0] index_q;
  wire [PRODUCT_WIDTH-1:0] product;
  wire [OFFSET_WIDTH-1:0] product_offset;
  wire product_is_score, entry_valid, entry_ready;
  wire [15:0] entry;
  wire [PRODUCT_WIDTH+SUM_WIDTH-1:0] extended = {{SUM_WIDTH{product[PRODUCT_WIDTH-1]}}, product} >> SHIFT;
  wire unused_extension = |extended[PRODUCT_WIDTH+SUM_WIDTH-1:SUM_WIDTH];
  hapqc_multiplier_chain #(.VALUE_WIDTH(VALUE_WIDTH), .FACTOR_WIDTH(FACTOR_WIDTH)) u_multiplier (
      .clk_i(clk_i), .enable_i(enable), .value_i(value_q), .factor_i(factor_q), .product_o(product));
  hapqc_shift_register #(.WIDTH(OFFSET_WIDTH + 1), .STAGE_COUNT(FACTOR_WIDTH + 1)) u_offset (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i({is_score, offset}),
      .data_o({product_is_score, product_offset}));
  always @(posedge clk_i)
    if (enable) begin
      {value_q, factor_q} <= {in_data_i[map*VALUE_WIDTH+:VALUE_WIDTH], factor};
      sum_q <= extended[SUM_WIDTH-1:0] + {{SUM_WIDTH - OFFSET_WIDTH{1'b0}}, product_offset};
      sum_is_score_q <= product_is_score;
      index_q <= {sum_is_score_q, sum_q[SUM_WIDTH-1] ? 11'd0 : sum_q[10:0] | {11{|sum_q[SUM_WIDTH-2:11]}}};
      {entry_sum_q, indexed_sum_q} <= {indexed_sum_q, sum_q};
    end
  hapqc_rom #(.WIDTH(16), .DEPTH(4096), .FILE(TABLE_FILE), .STYLE("block")) u_table (
      .clk_i(clk_i), .read_i(enable), .address_i(index_q), .data_o(entry));
  hapqc_pipeline_control #(.STAGE_COUNT(FACTOR_WIDTH + 4)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(has_value), .enable_o(enable),
      .out_valid_o(entry_valid), .out_ready_i(entry_ready));
  hapqc_skid_buffer #(.WIDTH(SUM_WIDTH + 16)) u_output (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(entry_valid), .in_ready_o(entry_ready), .in_data_i({entry_sum_q, entry}),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o({out_sum_o, out_entry_o}));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (CHANNEL_COUNT < 6) begin : g_invalid_channel_count
      error_CHANNEL_COUNT_must_be_at_least_6 u_error ();
    end
    if (SUM_WIDTH < 13 || SUM_WIDTH <= OFFSET_WIDTH || SHIFT > PRODUCT_WIDTH) begin : g_invalid_width
      error_SUM_WIDTH_must_exceed_12_and_OFFSET_WIDTH_and_SHIFT_must_fit_the_product u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
