`default_nettype none
// The weight memory and PIXEL_COUNT x LANE_COUNT accumulators, each of which adds BANK_COUNT products per cycle.
// The pixels share the weights. The sums of up to 16 windows wait in RAM, and leave in vectors of UNIT_COUNT lanes:
// vector_limit_i + 1 per pixel, for x_limit_i + 1 pixels per line.
module hapqc_mac_array #(
    parameter integer BUS_WIDTH = 32,
    parameter integer COUNT_WIDTH = 12,
    parameter integer PIXEL_COUNT = 2,
    parameter integer BANK_COUNT = 2,
    parameter integer LANE_COUNT = 8,
    parameter integer UNIT_COUNT = 4,
    parameter integer DIGIT_WIDTH = 2,
    parameter integer HAS_BACKGROUND = 1,  // values are signed
    parameter integer HAS_DIGITS = 1,  // an input can have several digits
    parameter integer WEIGHT_WIDTH = 4,
    parameter integer WEIGHTS_PER_DSP = 0,  // 0 multiplies in LUTs
    parameter integer SUM_WIDTH = 16,
    parameter integer WEIGHT_BANK_WIDTH = 32,  // LANE_COUNT weights, and padding
    parameter integer WEIGHT_ROW_WIDTH = 8,
    parameter [87:0] WEIGHT_STYLE = "block",
    parameter integer VALUE_WIDTH = DIGIT_WIDTH + HAS_BACKGROUND  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire restart_i,
    input  wire [WEIGHT_ROW_WIDTH-1:0] first_row_i,
    input  wire write_i,
    input  wire [BUS_WIDTH-1:0] word_i,

    input  wire [BANK_COUNT*WEIGHT_ROW_WIDTH-1:0] rows_i,  // these five are from hapqc_event_scheduler
    input  wire [BANK_COUNT*PIXEL_COUNT*VALUE_WIDTH-1:0] values_i,
    input  wire clears_sums_i,
    input  wire shifts_sums_i,
    input  wire stores_sums_i,
    output reg  frees_sums_o,

    input  wire [4*COUNT_WIDTH-1:0] vector_limits_i,  // vector, x, and two more
    input  wire has_source_space_i,
    output reg  sums_valid_o,
    output reg  [UNIT_COUNT*SUM_WIDTH-1:0] sums_o
);
  localparam integer LEVEL_COUNT = $clog2(BANK_COUNT);
  localparam integer GROUP_SIZE = WEIGHTS_PER_DSP > 0 ? WEIGHTS_PER_DSP : 1;
  localparam integer VECTOR_COUNT = LANE_COUNT / UNIT_COUNT;
  localparam integer INDEX_WIDTH = $clog2(PIXEL_COUNT * VECTOR_COUNT + 1);

  wire [BANK_COUNT*WEIGHT_BANK_WIDTH-1:0] weights;
  wire unused = ^{weights, vector_limits_i};
  hapqc_wide_ram #(
      .BUS_WIDTH(BUS_WIDTH), .BANK_COUNT(BANK_COUNT), .BANK_WIDTH(WEIGHT_BANK_WIDTH), .ROW_WIDTH(WEIGHT_ROW_WIDTH),
      .STYLE(WEIGHT_STYLE)
  ) u_weights (
      .clk_i(clk_i), .restart_i(restart_i), .first_row_i(first_row_i), .write_i(write_i), .word_i(word_i),
      .rows_i(rows_i), .data_o(weights));

  // From values_i, the weights take 2 cycles, their register 1, the products 1, and the tree LEVEL_COUNT.
  wire clears, shifts, stores;
  hapqc_shift_register #(.WIDTH(3), .STAGE_COUNT(4 + LEVEL_COUNT)) u_flags (
      .clk_i(clk_i), .clear_i(rst_i), .enable_i(1'b1), .data_i({clears_sums_i, shifts_sums_i, stores_sums_i}),
      .data_o({clears, shifts, stores}));

  reg [4:0] write_window_q, read_window_q;
  reg [INDEX_WIDTH-1:0] index_q, pixel_index_q, selected_q;
  reg has_read_q, is_first_q;
  wire [2:0] wraps;
  wire reads = write_window_q != read_window_q && has_source_space_i;
  wire is_last_pixel = pixel_index_q == PIXEL_COUNT[INDEX_WIDTH-1:0] * VECTOR_COUNT[INDEX_WIDTH-1:0] - VECTOR_COUNT[INDEX_WIDTH-1:0];
  wire ends_window = wraps[2] || (wraps[1] && is_last_pixel);
  wire [INDEX_WIDTH-1:0] next_pixel_index = ends_window ? 0 : pixel_index_q + VECTOR_COUNT[INDEX_WIDTH-1:0];
  hapqc_loop_nest #(.LEVEL_COUNT(2), .WIDTH(COUNT_WIDTH)) u_loops (
      .clk_i(clk_i), .start_i(start_i), .advance_i(reads && wraps[0]), .limits_i(vector_limits_i[0+:2*COUNT_WIDTH]),
      .wraps_o(wraps));
  always @(posedge clk_i) begin
    if (stores) write_window_q <= write_window_q + 1'b1;
    if (reads) begin
      index_q <= wraps[1] ? next_pixel_index : index_q + 1'b1;
      if (wraps[1]) pixel_index_q <= next_pixel_index;
      if (ends_window) read_window_q <= read_window_q + 1'b1;
      is_first_q <= ends_window;
    end
    selected_q <= index_q;
    {has_read_q, sums_valid_o, frees_sums_o} <= {reads, has_read_q, reads && ends_window};
    if (rst_i) {write_window_q, read_window_q, index_q, pixel_index_q, has_read_q, sums_valid_o, frees_sums_o, is_first_q} <= 1;
  end

  reg [BANK_COUNT*PIXEL_COUNT*VALUE_WIDTH-1:0] first_values_q, second_values_q, values_q;
  always @(posedge clk_i) begin
    first_values_q <= WEIGHTS_PER_DSP > 0 ? values_i : ~values_i;
    second_values_q <= first_values_q;
    values_q <= second_values_q;
  end

  genvar bank, column, node, unit;
  generate
    for (column = 0; column * GROUP_SIZE < LANE_COUNT; column = column + 1) begin : g_column
      localparam integer FIRST = column * GROUP_SIZE;
      localparam integer SIZE = LANE_COUNT - FIRST < GROUP_SIZE ? LANE_COUNT - FIRST : GROUP_SIZE;
      wire [BANK_COUNT*SIZE*WEIGHT_WIDTH-1:0] column_weights;
      wire [PIXEL_COUNT*SIZE*SUM_WIDTH-1:0] sums;
      for (bank = 0; bank < BANK_COUNT; bank = bank + 1) begin : g_bank
        assign column_weights[bank*SIZE*WEIGHT_WIDTH+:SIZE*WEIGHT_WIDTH] =
            weights[bank*WEIGHT_BANK_WIDTH+FIRST*WEIGHT_WIDTH+:SIZE*WEIGHT_WIDTH];
      end
      hapqc_mac_column #(
          .PIXEL_COUNT(PIXEL_COUNT), .BANK_COUNT(BANK_COUNT), .LANE_COUNT(SIZE), .DIGIT_WIDTH(DIGIT_WIDTH),
          .HAS_BACKGROUND(HAS_BACKGROUND), .HAS_DIGITS(HAS_DIGITS), .WEIGHT_WIDTH(WEIGHT_WIDTH),
          .USES_DSP(WEIGHTS_PER_DSP), .SUM_WIDTH(SUM_WIDTH)
      ) u_column (
          .clk_i(clk_i), .weights_i(column_weights), .values_i(values_q), .clears_i(clears), .shifts_i(shifts),
          .stores_i(stores), .write_window_i(write_window_q[3:0]), .read_i(is_first_q),
          .read_window_i(read_window_q[3:0]), .sums_o(sums));
    end

    for (unit = 0; unit < UNIT_COUNT; unit = unit + 1) begin : g_unit
      localparam integer COUNT = PIXEL_COUNT * VECTOR_COUNT;
      for (node = 1; node < 2 * COUNT; node = node + 1) begin : g_node
        wire [SUM_WIDTH-1:0] sum;
        if (node >= COUNT) begin : g_leaf
          localparam integer PIXEL = (node - COUNT) / VECTOR_COUNT, LANE = (node - COUNT) % VECTOR_COUNT * UNIT_COUNT + unit;
          localparam integer FIRST = LANE - LANE % GROUP_SIZE;
          localparam integer SIZE = LANE_COUNT - FIRST < GROUP_SIZE ? LANE_COUNT - FIRST : GROUP_SIZE;
          assign sum = g_column[LANE/GROUP_SIZE].sums[(PIXEL*SIZE+LANE-FIRST)*SUM_WIDTH+:SUM_WIDTH];
        end else begin : g_multiplexer
          assign sum = selected_q[$clog2(COUNT)-$clog2(node+1)] ? g_node[2*node+1].sum : g_node[2*node].sum;
        end
      end
      always @(posedge clk_i) sums_o[unit*SUM_WIDTH+:SUM_WIDTH] <= g_node[1].sum;
    end
  endgenerate
  wire unused_index = selected_q[INDEX_WIDTH-1];
endmodule
`default_nettype wire
