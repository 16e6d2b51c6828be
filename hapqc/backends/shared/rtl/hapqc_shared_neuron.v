`default_nettype none
// One step of a neuron whose modes are set at run time. result_o takes 6 cycles and state_o 6 + LEAK_CYCLES, each 2 more
// with a synapse. The state is {decayed current, flag, base}, where base is the next potential without its input:
// the membrane after leak, offset and any delayed subtraction. The flag is the spike that a delayed reset needs.
(* keep_hierarchy *)
module hapqc_shared_neuron #(
    parameter integer POTENTIAL_WIDTH = 12,
    parameter integer CURRENT_WIDTH = 0,  // POTENTIAL_WIDTH with a synapse, else 0
    parameter integer LEAK_SHIFT = 2,
    parameter integer LEAK_WIDTH = 4,  // even, and at least LEAK_SHIFT + 2
    parameter integer LEAK_CYCLES = 2,
    parameter integer HAS_COUNTS = 0,
    parameter integer UNITS_USE_DSP = 0,
    parameter integer STATE_WIDTH = POTENTIAL_WIDTH + 1 + CURRENT_WIDTH,  // derived
    parameter integer NEURON_WIDTH = 4 * POTENTIAL_WIDTH + 1 + LEAK_WIDTH + (CURRENT_WIDTH > 0 ? CURRENT_WIDTH + LEAK_WIDTH : 0)  // derived
) (
    input  wire clk_i,
    input  wire [1:0] fire_mode_i,
    input  wire [2:0] reset_mode_i,
    input  wire emits_membrane_i,
    input  wire signed [POTENTIAL_WIDTH-1:0] max_membrane_i,
    input  wire signed [POTENTIAL_WIDTH-1:0] max_current_i,
    input  wire signed [POTENTIAL_WIDTH-1:0] max_amount_i,  // the largest count times the threshold
    input  wire [5:0] count_shift_i,
    input  wire [POTENTIAL_WIDTH-1:0] result_offset_i,

    input  wire [POTENTIAL_WIDTH-1:0] current_i,
    input  wire [NEURON_WIDTH-1:0] parameters_i,
    input  wire is_initial_i,  // the state comes from parameters_i
    input  wire [STATE_WIDTH-1:0] state_i,
    output reg  [POTENTIAL_WIDTH-1:0] result_o,
    output wire [STATE_WIDTH-1:0] state_o
);
  localparam integer WIDTH = POTENTIAL_WIDTH;
  localparam integer USES_DSP = LEAK_WIDTH > 4 ? UNITS_USE_DSP : 0;
  localparam integer SYNAPSE_CYCLES = CURRENT_WIDTH > 0 ? 2 : 0;
  localparam [1:0] FIRE_GT = 1, FIRE_COUNT = 2, FIRE_NONE = 3;
  localparam [2:0] SUBTRACT_NEXT = 0, SUBTRACT = 1, VALUE = 2, SUBTRACT_SNNTORCH = 4, ZERO_NEXT = 5;

  // Stage n is n cycles after the synapse.
  wire signed [WIDTH-1:0] threshold_1, v_reset_3, v_min_4, base_0, current_0, offset_4;
  wire [LEAK_WIDTH-1:0] leak_5;
  wire flag_0;
  hapqc_latency #(.WIDTH(WIDTH + 1), .CYCLE_COUNT(SYNAPSE_CYCLES)) u_state (
      .clk_i(clk_i), .data_i(is_initial_i ? parameters_i[0+:WIDTH+1] : state_i[0+:WIDTH+1]), .data_o({flag_0, base_0}));
  hapqc_latency #(.WIDTH(WIDTH), .CYCLE_COUNT(SYNAPSE_CYCLES + 1)) u_threshold (
      .clk_i(clk_i), .data_i(parameters_i[WIDTH+1+:WIDTH]), .data_o(threshold_1));
  hapqc_latency #(.WIDTH(WIDTH), .CYCLE_COUNT(SYNAPSE_CYCLES + 3)) u_v_reset (
      .clk_i(clk_i), .data_i(parameters_i[2*WIDTH+1+:WIDTH]), .data_o(v_reset_3));
  hapqc_latency #(.WIDTH(WIDTH), .CYCLE_COUNT(SYNAPSE_CYCLES + 4)) u_v_min (
      .clk_i(clk_i), .data_i(parameters_i[3*WIDTH+1+:WIDTH]), .data_o(v_min_4));
  hapqc_latency #(.WIDTH(LEAK_WIDTH), .CYCLE_COUNT(SYNAPSE_CYCLES + 5)) u_leak (
      .clk_i(clk_i), .data_i(parameters_i[4*WIDTH+1+:LEAK_WIDTH]), .data_o(leak_5));

  generate
    if (CURRENT_WIDTH > 0) begin : g_synapse
      reg signed [WIDTH-1:0] sum_q, current_q, decayed_q;
      wire [WIDTH-1:0] current;
      wire [LEAK_WIDTH-1:0] leak;
      wire [WIDTH+LEAK_SHIFT-1:0] loss;
      wire unused_fraction = ^loss;
      always @(posedge clk_i) begin
        sum_q <= current_i + (is_initial_i ? 0 : state_i[WIDTH+1+:WIDTH]);
        current_q <= sum_q > max_current_i ? max_current_i : sum_q < ~max_current_i ? ~max_current_i : sum_q;
        decayed_q <= current - loss[LEAK_SHIFT+:WIDTH];
      end
      assign current_0 = current_q;
      hapqc_latency #(.WIDTH(WIDTH), .CYCLE_COUNT(6)) u_offset (
          .clk_i(clk_i), .data_i(parameters_i[4*WIDTH+1+LEAK_WIDTH+:WIDTH]), .data_o(offset_4));
      hapqc_latency #(.WIDTH(LEAK_WIDTH), .CYCLE_COUNT(2)) u_synapse_leak (
          .clk_i(clk_i), .data_i(parameters_i[5*WIDTH+1+LEAK_WIDTH+:LEAK_WIDTH]), .data_o(leak));
      hapqc_multiplier #(
          .A_WIDTH(WIDTH), .B_WIDTH(LEAK_WIDTH), .WIDTH(WIDTH + LEAK_SHIFT), .USES_DSP(USES_DSP), .CYCLE_COUNT(LEAK_CYCLES)
      ) u_loss (.clk_i(clk_i), .a_i(current_q), .b_i(leak), .product_o(loss));
      hapqc_latency #(.WIDTH(WIDTH), .CYCLE_COUNT(LEAK_CYCLES)) u_current (.clk_i(clk_i), .data_i(current_q), .data_o(current));
      hapqc_latency #(.WIDTH(WIDTH), .CYCLE_COUNT(5)) u_decayed (
          .clk_i(clk_i), .data_i(decayed_q), .data_o(state_o[WIDTH+1+:WIDTH]));
    end else begin : g_direct
      wire unused = ^max_current_i;
      assign current_0 = current_i;
      assign offset_4 = 0;  // the bias includes it
    end
  endgenerate

  reg signed [WIDTH-1:0] u_1, u_2, u_3, threshold_2, threshold_3, threshold_4, threshold_5, multiple_2, amount_3;
  reg signed [WIDTH-1:0] amount_4, v_4, v_5, spikes_5, addend_5, base_6, base_7, threshold_6, base_q;
  reg flag_1, flag_2, fired_2, fired_3, fired_4, fired_5, flag_6, flag_7, flag_q;
  wire signed [WIDTH-1:0] base;
  wire [WIDTH+LEAK_SHIFT-1:0] loss;
  wire flag;
  wire is_strict = fire_mode_i == FIRE_GT, fires = fire_mode_i != FIRE_NONE;
  wire counts = HAS_COUNTS != 0 && fire_mode_i == FIRE_COUNT;
  wire is_snntorch = reset_mode_i == SUBTRACT_SNNTORCH;
  wire unused_fraction = ^loss;
  assign state_o[0+:WIDTH+1] = {flag_q, base_q};

  hapqc_multiplier #(
      .A_WIDTH(WIDTH), .B_WIDTH(LEAK_WIDTH), .WIDTH(WIDTH + LEAK_SHIFT), .USES_DSP(USES_DSP), .CYCLE_COUNT(LEAK_CYCLES)
  ) u_loss (.clk_i(clk_i), .a_i(v_5), .b_i(leak_5), .product_o(loss));
  hapqc_latency #(.WIDTH(WIDTH + 1), .CYCLE_COUNT(LEAK_CYCLES - 2)) u_base (
      .clk_i(clk_i), .data_i({flag_7, base_7}), .data_o({flag, base}));

  always @(posedge clk_i) begin
    u_1 <= flag_0 && reset_mode_i == ZERO_NEXT ? 0 : base_0 + current_0;
    flag_1 <= flag_0 && is_snntorch;

    {u_2, threshold_2, flag_2} <= {u_1, threshold_1, flag_1};
    fired_2 <= fires && $signed({u_1, 1'b0}) >= $signed({threshold_1, is_strict});
    multiple_2 <= u_1 & -threshold_1;  // to fire counts, the threshold is a power of two

    {threshold_3, fired_3} <= {threshold_2, fired_2};
    u_3 <= u_2 + (flag_2 ? threshold_2 : 0);
    amount_3 <= !fired_2 ? 0 : !counts ? threshold_2 : multiple_2 > max_amount_i ? max_amount_i : multiple_2;

    {threshold_4, fired_4, amount_4} <= {threshold_3, fired_3, amount_3};
    v_4 <= fired_3 && reset_mode_i == VALUE ? v_reset_3 : u_3 - (reset_mode_i == SUBTRACT || is_snntorch ? amount_3 : 0);

    {threshold_5, fired_5} <= {threshold_4, fired_4};
    v_5 <= v_4 > max_membrane_i ? max_membrane_i : v_4 < v_min_4 ? v_min_4 : v_4;
    spikes_5 <= counts ? amount_4 >> count_shift_i : {{WIDTH - 1{1'b0}}, fired_4};
    addend_5 <= offset_4 - (reset_mode_i == SUBTRACT_NEXT ? amount_4 : 0);

    result_o <= (emits_membrane_i ? v_5 : spikes_5) + result_offset_i;
    threshold_6 <= threshold_5;
    base_6 <= v_5 + addend_5;
    flag_6 <= is_snntorch ? fires && $signed({v_5, 1'b0}) >= $signed({threshold_5, is_strict}) : fired_5;

    flag_7 <= flag_6;
    base_7 <= base_6 - (flag_6 && is_snntorch ? threshold_6 : 0);

    flag_q <= flag;
    base_q <= base - loss[LEAK_SHIFT+:WIDTH];
  end
endmodule
`default_nettype wire
