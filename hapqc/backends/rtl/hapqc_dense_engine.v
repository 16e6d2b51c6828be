`default_nettype none
// Multiplies BANK_COUNT inputs by LANE_COUNT weights each per cycle, with one gated addition per input bit. The rate is
// independent of the data.
// A window has WORD_COUNT words and is repeated PASS_COUNT times, once per set of LANE_COUNT output channels. A signed
// input is converted to offset binary, which adds a constant to each sum.
// With WEIGHTS_PER_DSP > 0, DSP blocks compute the products.
module hapqc_dense_engine #(
    parameter integer LANE_COUNT = 4,
    parameter integer BANK_COUNT = 2,
    parameter integer INPUT_WIDTH = 3,
    parameter [0:0] IS_SIGNED = 1'b0,
    parameter integer WORD_COUNT = 3,
    parameter integer PASS_COUNT = 2,
    parameter [159:0] PHASES = 0,  // see hapqc_word_counter
    parameter integer WEIGHT_WIDTH = 4,
    parameter integer ACCUMULATOR_WIDTH = 10,
    parameter [LANE_COUNT*ACCUMULATOR_WIDTH-1:0] INITIAL_VALUES = 0,  // see hapqc_accumulator
    parameter PLAN = 0,  // see hapqc_accumulator; unused with DSP blocks
    parameter integer RETIME = 0,  // see hapqc_accumulator
    parameter integer UNIT_COUNT = 2,
    parameter integer WEIGHTS_PER_DSP = 0,  // see hapqc_dsp_multiplier
    parameter integer ADDRESS_WIDTH = WORD_COUNT * PASS_COUNT > 1 ? $clog2(WORD_COUNT * PASS_COUNT) : 1  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [BANK_COUNT*INPUT_WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [UNIT_COUNT*ACCUMULATOR_WIDTH-1:0] out_data_o,
    output wire weights_read_o,
    output wire [ADDRESS_WIDTH-1:0] weights_address_o,
    input  wire [BANK_COUNT*LANE_COUNT*WEIGHT_WIDTH-1:0] weights_data_i
);
  wire enable, last;
  hapqc_terminal_counter #(.COUNT(WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(in_valid_i && enable), .last_o(last));
  hapqc_word_counter #(.COUNT(WORD_COUNT * PASS_COUNT), .PHASES(PHASES)) u_address (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(in_valid_i && enable), .value_o(weights_address_o));
  assign in_ready_o = enable;
  assign weights_read_o = enable;

  localparam [INPUT_WIDTH-1:0] SIGN_MASK = ~({INPUT_WIDTH{1'b1}} >> IS_SIGNED);
  reg valid_q, last_q;
  reg [BANK_COUNT*INPUT_WIDTH-1:0] inputs_q;
  always @(posedge clk_i) begin
    if (rst_i) {valid_q, last_q} <= 2'b00;
    else if (enable) {valid_q, last_q} <= {in_valid_i, in_valid_i && last};
    if (rst_i || (enable && !in_valid_i)) inputs_q <= 0;
    else if (enable) inputs_q <= in_data_i ^ {BANK_COUNT{SIGN_MASK}};
  end

  genvar gate;
  generate
    if (WEIGHTS_PER_DSP == 0) begin : g_adders
      wire [INPUT_WIDTH*BANK_COUNT-1:0] gates;
      for (gate = 0; gate < INPUT_WIDTH * BANK_COUNT; gate = gate + 1) begin : g_gate
        assign gates[gate] = inputs_q[gate%BANK_COUNT*INPUT_WIDTH+gate/BANK_COUNT];
      end
      wire [BANK_COUNT-1:0] unused_clear;
      wire unused = valid_q;
      hapqc_accumulator #(
          .LANE_COUNT(LANE_COUNT), .BANK_COUNT(BANK_COUNT), .PLANE_COUNT(INPUT_WIDTH), .WEIGHT_WIDTH(WEIGHT_WIDTH),
          .ACCUMULATOR_WIDTH(ACCUMULATOR_WIDTH), .UNIT_COUNT(UNIT_COUNT), .INITIAL_VALUES(INITIAL_VALUES), .PLAN(PLAN),
          .RETIME(RETIME)
      ) u_accumulator (
          .clk_i(clk_i), .rst_i(rst_i), .enable_o(enable), .last_i(last_q), .gates_i(gates),
          .weights_clear_o(unused_clear), .weights_i(weights_data_i),
          .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));
    end else begin : g_multipliers
      // An extra lane sums the inputs, which gives the multiple of the weight offset in each sum.
      localparam integer PRODUCT_WIDTH = WEIGHT_WIDTH + INPUT_WIDTH;
      wire products_valid, products_last;
      wire sums_valid, sums_ready;
      wire [LANE_COUNT*ACCUMULATOR_WIDTH-1:0] sums;
      wire [ACCUMULATOR_WIDTH-WEIGHT_WIDTH:0] count;
      wire [BANK_COUNT*(LANE_COUNT+1)*PRODUCT_WIDTH-1:0] products;
      wire [ACCUMULATOR_WIDTH-1:0] inputs_sum;
      wire [ACCUMULATOR_WIDTH-PRODUCT_WIDTH:0] unused_count;
      wire unused = &{inputs_sum, PLAN[0]};
      hapqc_dsp_multiplier #(
          .LANE_COUNT(LANE_COUNT), .BANK_COUNT(BANK_COUNT), .INPUT_WIDTH(INPUT_WIDTH), .WEIGHT_WIDTH(WEIGHT_WIDTH),
          .WEIGHTS_PER_DSP(WEIGHTS_PER_DSP)
      ) u_multiplier (
          .clk_i(clk_i), .enable_i(enable), .inputs_i(inputs_q), .weights_i(weights_data_i), .products_o(products));
      hapqc_shift_register #(.WIDTH(2)) u_flags (
          .clk_i(clk_i), .clear_i(rst_i), .enable_i(enable), .data_i({valid_q, last_q}),
          .data_o({products_valid, products_last}));
      hapqc_accumulator_array #(
          .LANE_COUNT(LANE_COUNT + 1), .BANK_COUNT(BANK_COUNT), .WEIGHT_WIDTH(PRODUCT_WIDTH),
          .ACCUMULATOR_WIDTH(ACCUMULATOR_WIDTH), .INITIAL_VALUES({{ACCUMULATOR_WIDTH{1'b0}}, INITIAL_VALUES})
      ) u_accumulators (
          .clk_i(clk_i), .rst_i(rst_i), .enable_o(enable), .valid_i(products_valid), .last_i(products_last),
          .gates_i({BANK_COUNT{1'b1}}), .weights_i(products),
          .out_valid_o(sums_valid), .out_ready_i(sums_ready), .sums_o({inputs_sum, sums}), .count_o(unused_count));
      assign count = inputs_sum[ACCUMULATOR_WIDTH-WEIGHT_WIDTH:0];
      hapqc_output_serialiser #(
          .LANE_COUNT(LANE_COUNT), .UNIT_COUNT(UNIT_COUNT), .WEIGHT_WIDTH(WEIGHT_WIDTH),
          .ACCUMULATOR_WIDTH(ACCUMULATOR_WIDTH)
      ) u_serialiser (
          .clk_i(clk_i), .rst_i(rst_i),
          .in_valid_i(sums_valid), .in_ready_o(sums_ready), .sums_i(sums), .counts_i(count),
          .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (LANE_COUNT < 1 || BANK_COUNT < 1 || INPUT_WIDTH < 1 || WORD_COUNT < 1 || PASS_COUNT < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
    if (WEIGHTS_PER_DSP < 0) begin : g_invalid_weights_per_dsp
      error_WEIGHTS_PER_DSP_must_be_at_least_0 u_error ();
    end
    if (WEIGHTS_PER_DSP > 0 && ACCUMULATOR_WIDTH < WEIGHT_WIDTH + INPUT_WIDTH) begin : g_invalid_accumulator_width
      error_ACCUMULATOR_WIDTH_must_be_at_least_WEIGHT_WIDTH_plus_INPUT_WIDTH u_error ();
    end
    if (ADDRESS_WIDTH != (WORD_COUNT * PASS_COUNT > 1 ? $clog2(WORD_COUNT * PASS_COUNT) : 1))
    begin : g_invalid_address_width
      error_ADDRESS_WIDTH_must_equal_its_default u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
