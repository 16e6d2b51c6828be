`default_nettype none
// UNIT_COUNT units, each a hapqc_affine_unit and then either a neuron, or a clip and an optional table.
// A row of parameters holds, in its first bank, those of the affine units and the output port's fields, and in its
// second those of the neurons. The vector loop selects the row. vector_i and operands_i follow issue_i by 4 cycles.
module hapqc_vector_units #(
    parameter integer BUS_WIDTH = 32,
    parameter integer UNIT_COUNT = 4,
    parameter integer SUM_WIDTH = 16,
    parameter integer STREAM_WIDTH = 16,
    parameter integer OPERAND_WIDTH = 8,
    parameter integer GAIN_WIDTH = 8,
    parameter integer OPERAND_GAIN_WIDTH = 8,
    parameter integer TOTAL_WIDTH = 24,
    parameter integer SHIFT_WIDTH = 5,
    parameter integer RESULT_WIDTH = 12,  // at least POTENTIAL_WIDTH, TABLE_ROW_WIDTH and TABLE_WIDTH
    parameter integer UNITS_USE_DSP = 0,
    parameter integer MULTIPLY_CYCLES = 3,
    parameter integer PARAMETER_BANK_WIDTH = 256,
    parameter integer PARAMETER_ROW_WIDTH = 4,
    parameter [87:0] PARAMETER_STYLE = "distributed",
    parameter integer PORT_FIELD_WIDTH = 4,
    parameter integer TABLE_ROW_WIDTH = 4,  // 0 without a table
    parameter integer TABLE_WIDTH = 8,
    parameter [87:0] TABLE_STYLE = "distributed",
    parameter integer HAS_NEURONS = 1,
    parameter integer POTENTIAL_WIDTH = 12,
    parameter integer CURRENT_WIDTH = 0,
    parameter integer LEAK_SHIFT = 2,
    parameter integer LEAK_WIDTH = 4,
    parameter integer LEAK_CYCLES = 2,
    parameter integer HAS_COUNTS = 0,
    parameter integer STATE_ROW_WIDTH = 4,
    parameter [87:0] STATE_STYLE = "distributed",
    parameter integer STATE_WIDTH = POTENTIAL_WIDTH + 1 + CURRENT_WIDTH  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire half_i,
    input  wire [3:0] segment_restart_i,
    input  wire [3:0] segment_write_i,
    input  wire [BUS_WIDTH-1:0] word_i,

    input  wire has_second_operand_i,
    input  wire signed [RESULT_WIDTH-1:0] min_result_i,  // for a neuron, the offset of its result
    input  wire signed [RESULT_WIDTH-1:0] max_result_i,  // for a neuron, the largest membrane
    input  wire uses_table_i,
    input  wire is_neuron_i,
    input  wire loads_state_i,
    input  wire [1:0] fire_mode_i,
    input  wire [2:0] reset_mode_i,
    input  wire emits_membrane_i,
    input  wire [POTENTIAL_WIDTH-1:0] max_current_i,
    input  wire [POTENTIAL_WIDTH-1:0] max_amount_i,
    input  wire [5:0] count_shift_i,

    input  wire issue_i,
    input  wire [2:1] vector_wraps_i,
    input  wire is_first_step_i,
    input  wire is_last_step_i,
    input  wire is_last_pixel_i,
    input  wire [UNIT_COUNT*SUM_WIDTH-1:0] vector_i,
    input  wire [UNIT_COUNT*STREAM_WIDTH-1:0] operands_i,

    output wire is_computing_o,
    output reg  result_valid_o,
    output reg  result_ends_line_o,
    output wire result_is_last_pixel_o,  // these two do not apply to a neuron
    output wire [PORT_FIELD_WIDTH-1:0] port_fields_o,
    output reg  [UNIT_COUNT*RESULT_WIDTH-1:0] results_o,
    output wire state_valid_o,  // after the last step
    output wire state_ends_line_o,
    output wire [UNIT_COUNT*STATE_WIDTH-1:0] states_o
);
  localparam integer AFFINE_WIDTH = GAIN_WIDTH + OPERAND_GAIN_WIDTH + TOTAL_WIDTH + SHIFT_WIDTH;
  localparam integer NEURON_WIDTH =
      4 * POTENTIAL_WIDTH + 1 + LEAK_WIDTH + (CURRENT_WIDTH > 0 ? CURRENT_WIDTH + LEAK_WIDTH : 0);
  localparam integer SYNAPSE_CYCLES = CURRENT_WIDTH > 0 ? 2 : 0;
  // The stages, in cycles after issue_i. A neuron's inputs and the clip's are at AFFINE_STAGE.
  localparam integer AFFINE_STAGE = 4 + MULTIPLY_CYCLES + 3;
  localparam integer NEURON_STAGE = AFFINE_STAGE + SYNAPSE_CYCLES + 6;
  localparam integer STATE_STAGE = NEURON_STAGE + LEAK_CYCLES;

  reg [STATE_STAGE:1] valid_q, ends_pixel_q, ends_line_q, is_last_step_q, is_first_step_q;
  reg [PARAMETER_ROW_WIDTH-1:0] affine_row_q, neuron_row_q;
  reg [STATE_ROW_WIDTH-1:0] read_row_q, write_row_q;
  wire [2*PARAMETER_BANK_WIDTH-1:0] row;
  reg  [2*PARAMETER_BANK_WIDTH-1:0] row_q;
  wire unused = ^{segment_restart_i, segment_write_i, ends_pixel_q, is_first_step_q, operands_i, row_q};
  assign is_computing_o = valid_q != 0;
  assign state_valid_o = valid_q[STATE_STAGE] && is_last_step_q[STATE_STAGE];
  assign state_ends_line_o = ends_line_q[STATE_STAGE];

  hapqc_wide_ram #(
      .BUS_WIDTH(BUS_WIDTH), .BANK_COUNT(2), .BANK_WIDTH(PARAMETER_BANK_WIDTH), .ROW_WIDTH(PARAMETER_ROW_WIDTH + 1),
      .STYLE(PARAMETER_STYLE)
  ) u_parameters (
      .clk_i(clk_i), .restart_i(segment_restart_i[0]), .first_row_i({!half_i, {PARAMETER_ROW_WIDTH{1'b0}}}),
      .write_i(segment_write_i[0]), .word_i(word_i), .rows_i({half_i, neuron_row_q, half_i, affine_row_q}), .data_o(row));
  hapqc_latency #(.WIDTH(PORT_FIELD_WIDTH), .CYCLE_COUNT(AFFINE_STAGE - 1)) u_port_fields (
      .clk_i(clk_i), .data_i(row_q[UNIT_COUNT*AFFINE_WIDTH+:PORT_FIELD_WIDTH]), .data_o(port_fields_o));
  hapqc_latency #(.CYCLE_COUNT(AFFINE_STAGE + 3)) u_last_pixel (
      .clk_i(clk_i), .data_i(is_last_pixel_i), .data_o(result_is_last_pixel_o));

  localparam integer READ_STAGE = AFFINE_STAGE - 2;  // of the neurons' parameters and state
  always @(posedge clk_i) begin
    valid_q <= rst_i ? 0 : {valid_q[STATE_STAGE-1:1], issue_i};
    ends_pixel_q <= {ends_pixel_q[STATE_STAGE-1:1], vector_wraps_i[1]};
    ends_line_q <= {ends_line_q[STATE_STAGE-1:1], vector_wraps_i[2]};
    is_last_step_q <= {is_last_step_q[STATE_STAGE-1:1], is_last_step_i};
    is_first_step_q <= {is_first_step_q[STATE_STAGE-1:1], is_first_step_i};
    row_q <= row;
    if (start_i || valid_q[2]) affine_row_q <= start_i || ends_pixel_q[2] ? 0 : affine_row_q + 1'b1;
    if (start_i || valid_q[READ_STAGE]) begin
      neuron_row_q <= start_i || ends_pixel_q[READ_STAGE] ? 0 : neuron_row_q + 1'b1;
      read_row_q <= start_i || ends_line_q[READ_STAGE] ? 0 : read_row_q + 1'b1;
    end
    if (start_i || valid_q[STATE_STAGE]) write_row_q <= start_i || ends_line_q[STATE_STAGE] ? 0 : write_row_q + 1'b1;
    result_valid_o <= !rst_i && (is_neuron_i ? valid_q[NEURON_STAGE] : valid_q[AFFINE_STAGE+2]);
    result_ends_line_o <= is_neuron_i ? ends_line_q[NEURON_STAGE] : ends_line_q[AFFINE_STAGE+2];
  end

  wire [UNIT_COUNT*STATE_WIDTH-1:0] kept_states;
  genvar unit;
  generate
    if (HAS_NEURONS != 0) begin : g_states
      hapqc_ram #(.WIDTH(UNIT_COUNT * STATE_WIDTH), .DEPTH(1 << STATE_ROW_WIDTH), .STYLE(STATE_STYLE)) u_ram (
          .clk_i(clk_i), .write_i(valid_q[STATE_STAGE]), .write_address_i(write_row_q), .write_data_i(states_o),
          .read_i(1'b1), .address_i(read_row_q), .data_o(kept_states));
    end else begin : g_no_states
      assign {kept_states, states_o} = 0;
      wire unused_modes = ^{kept_states, read_row_q, write_row_q, loads_state_i, fire_mode_i, reset_mode_i, emits_membrane_i,
                            max_current_i, max_amount_i, count_shift_i};
    end

    for (unit = 0; unit < UNIT_COUNT; unit = unit + 1) begin : g_unit
      wire signed [RESULT_WIDTH-1:0] result;
      wire [RESULT_WIDTH-1:0] entry, neuron_result;
      reg [RESULT_WIDTH-1:0] clipped_q, delayed_q;
      hapqc_affine_unit #(
          .SUM_WIDTH(SUM_WIDTH), .OPERAND_WIDTH(OPERAND_WIDTH), .GAIN_WIDTH(GAIN_WIDTH),
          .OPERAND_GAIN_WIDTH(OPERAND_GAIN_WIDTH), .TOTAL_WIDTH(TOTAL_WIDTH), .SHIFT_WIDTH(SHIFT_WIDTH),
          .RESULT_WIDTH(RESULT_WIDTH), .UNITS_USE_DSP(UNITS_USE_DSP), .MULTIPLY_CYCLES(MULTIPLY_CYCLES)
      ) u_affine (
          .clk_i(clk_i), .source_i(vector_i[unit*SUM_WIDTH+:SUM_WIDTH]),
          .operand_i(has_second_operand_i ? operands_i[unit*STREAM_WIDTH+:OPERAND_WIDTH] : {OPERAND_WIDTH{1'b0}}),
          .parameters_i(row_q[unit*AFFINE_WIDTH+:AFFINE_WIDTH]), .result_o(result));
      always @(posedge clk_i) begin
        clipped_q <= result > max_result_i ? max_result_i : result < min_result_i ? min_result_i : result;
        delayed_q <= clipped_q;
        results_o[unit*RESULT_WIDTH+:RESULT_WIDTH] <=
            HAS_NEURONS != 0 && is_neuron_i ? neuron_result : TABLE_ROW_WIDTH > 0 && uses_table_i ? entry : delayed_q;
      end

      if (TABLE_ROW_WIDTH > 0) begin : g_table
        wire [TABLE_WIDTH-1:0] word;
        hapqc_wide_ram #(.BUS_WIDTH(BUS_WIDTH), .BANK_WIDTH(TABLE_WIDTH), .ROW_WIDTH(TABLE_ROW_WIDTH + 1), .STYLE(TABLE_STYLE)) u_ram (
            .clk_i(clk_i), .restart_i(segment_restart_i[1]), .first_row_i({!half_i, {TABLE_ROW_WIDTH{1'b0}}}),
            .write_i(segment_write_i[1]), .word_i(word_i), .rows_i({half_i, clipped_q[TABLE_ROW_WIDTH-1:0]}), .data_o(word));
        assign entry = {{RESULT_WIDTH - TABLE_WIDTH{1'b0}}, word};
      end else begin : g_no_table
        assign entry = 0;
        wire unused_table = ^{TABLE_WIDTH, TABLE_STYLE};
      end

      if (HAS_NEURONS != 0) begin : g_neuron
        wire [STATE_WIDTH-1:0] loaded_state;
        wire [POTENTIAL_WIDTH-1:0] value;
        reg [STATE_WIDTH-1:0] state_q;
        hapqc_latency #(.WIDTH(STATE_WIDTH), .CYCLE_COUNT(AFFINE_STAGE - 5)) u_loaded_state (
            .clk_i(clk_i), .data_i(operands_i[unit*STREAM_WIDTH+:STATE_WIDTH]), .data_o(loaded_state));
        always @(posedge clk_i)
          state_q <= is_first_step_q[AFFINE_STAGE-1] ? loaded_state : kept_states[unit*STATE_WIDTH+:STATE_WIDTH];
        hapqc_shared_neuron #(
            .POTENTIAL_WIDTH(POTENTIAL_WIDTH), .CURRENT_WIDTH(CURRENT_WIDTH), .LEAK_SHIFT(LEAK_SHIFT), .LEAK_WIDTH(LEAK_WIDTH),
            .LEAK_CYCLES(LEAK_CYCLES), .HAS_COUNTS(HAS_COUNTS), .UNITS_USE_DSP(UNITS_USE_DSP)
        ) u_neuron (
            .clk_i(clk_i), .fire_mode_i(fire_mode_i), .reset_mode_i(reset_mode_i), .emits_membrane_i(emits_membrane_i),
            .max_membrane_i(max_result_i[POTENTIAL_WIDTH-1:0]), .max_current_i(max_current_i), .max_amount_i(max_amount_i),
            .count_shift_i(count_shift_i), .result_offset_i(min_result_i[POTENTIAL_WIDTH-1:0]),
            .current_i(result[POTENTIAL_WIDTH-1:0]), .parameters_i(row_q[PARAMETER_BANK_WIDTH+unit*NEURON_WIDTH+:NEURON_WIDTH]),
            .is_initial_i(is_first_step_q[AFFINE_STAGE] && !loads_state_i), .state_i(state_q),
            .result_o(value), .state_o(states_o[unit*STATE_WIDTH+:STATE_WIDTH]));
        assign neuron_result = {{RESULT_WIDTH - POTENTIAL_WIDTH{1'b0}}, value};
      end else begin : g_no_neuron
        assign neuron_result = 0;
        wire unused_neuron = ^{NEURON_WIDTH, LEAK_SHIFT, HAS_COUNTS, STATE_STYLE};
      end
    end
  endgenerate
endmodule
`default_nettype wire
