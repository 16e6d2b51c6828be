`default_nettype none
// LANE_COUNT neurons with any of: adaptation, a delayed or cleared synapse, a refractory period, membrane levels.
// It is scheduled as hapqc_neuron is, but stores every state unleaked. Per lane, from the lowest bits: the membrane,
// the synaptic current, the adaptation, the spikes and the refractory counter, each only if it is used.
// A signal's suffix names the stage that it enters.
module hapqc_neuron_general #(
    parameter integer LANE_COUNT = 2,
    parameter integer INPUT_WIDTH = 8,  // signed
    parameter integer WORD_COUNT = 4,
    parameter integer STEP_COUNT = 3,
    parameter [0:0] IS_STATEFUL = 1'b0,
    parameter [0:0] EMIT_MEMBRANE = 1'b0,
    parameter [87:0] STYLE = "distributed",  // see hapqc_ram
    parameter integer MEMBRANE_WIDTH = 6,
    parameter integer ARITHMETIC_WIDTH = 12,  // holds every signed intermediate value on the membrane's scale
    parameter [39:0] FIRE_MODE = "ge",  // or "gt", "count", "none"
    parameter [135:0] RESET_MODE = "subtract_next",  // or "subtract", "value", "none", "zero_next"
    parameter [0:0] HAS_V_MIN = 1'b0,
    parameter integer COUNT_SHIFT = 0,  // see hapqc_neuron_unit for the count
    parameter integer COUNT_WIDTH = 1,
    parameter [COUNT_WIDTH-1:0] MAX_COUNT = 1,
    parameter [0:0] ROUNDS_TO_NEAREST = 1'b0,
    parameter [0:0] HAS_COUNT_LIMIT = 1'b0,
    parameter integer TERM_COUNT = 1,  // of every multiplier, at least COUNT_WIDTH; see hapqc_leak_multiplier
    parameter [8*TERM_COUNT-1:0] LEAK_POSITIONS = 0,
    parameter [TERM_COUNT-1:0] LEAK_NEGATIVE = 0,
    parameter integer LEAK_SHIFT = 1,
    parameter integer CURRENT_WIDTH = 0,  // of the synapse; 0 for none
    parameter [8*TERM_COUNT-1:0] SYNAPSE_POSITIONS = 0,
    parameter [TERM_COUNT-1:0] SYNAPSE_NEGATIVE = 0,
    parameter integer SYNAPSE_SHIFT = 0,
    parameter [0:0] DELAYS_INPUT = 1'b0,  // the membrane takes the synapse's previous value
    parameter [0:0] RESETS_SYNAPSE = 1'b0,  // the step after a spike zeroes the synapse
    parameter [79:0] ADAPTS = "current",  // or "threshold", "comparison", "none"
    parameter integer ADAPTATION_WIDTH = 8,  // MEMBRANE_WIDTH plus its extra fraction bits
    parameter integer ADAPTATION_SUM_WIDTH = 11,
    parameter [8*TERM_COUNT-1:0] ADAPTATION_POSITIONS = 0,
    parameter [TERM_COUNT-1:0] ADAPTATION_NEGATIVE = 0,
    parameter integer ADAPTATION_SHIFT = 0,
    parameter [8*TERM_COUNT-1:0] COUPLING_POSITIONS = 0,
    parameter [TERM_COUNT-1:0] COUPLING_NEGATIVE = 0,
    parameter integer COUPLING_SHIFT = 0,
    parameter integer REFRACTORY_STEP_COUNT = 0,
    parameter [0:0] HOLDS_MEMBRANE = 1'b0,  // during the refractory steps
    parameter integer LEVEL_INDEX_WIDTH = 0,  // see hapqc_neuron_levels; 0 for none
    parameter [(MEMBRANE_WIDTH<<LEVEL_INDEX_WIDTH)-1:0] LEVELS = 0,
    parameter integer IS_PIPELINED = 1,
    parameter integer LATENCY =  // derived
        IS_PIPELINED * (9 + $clog2(TERM_COUNT) + (LEVEL_INDEX_WIDTH > 0 ? LEVEL_INDEX_WIDTH + 2 : 0)),
    parameter integer OUTPUT_WIDTH = EMIT_MEMBRANE ? MEMBRANE_WIDTH : COUNT_WIDTH  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [LANE_COUNT*INPUT_WIDTH-1:0] in_data_i,
    input  wire [LANE_COUNT*MEMBRANE_WIDTH-1:0] v_init_i,
    input  wire [LANE_COUNT*MEMBRANE_WIDTH-1:0] offset_i,
    input  wire [LANE_COUNT*MEMBRANE_WIDTH-1:0] threshold_i,
    input  wire [LANE_COUNT*MEMBRANE_WIDTH-1:0] v_reset_i,
    input  wire [LANE_COUNT*MEMBRANE_WIDTH-1:0] v_min_i,
    input  wire [LANE_COUNT*TERM_COUNT-1:0] leak_i,
    input  wire [LANE_COUNT*TERM_COUNT-1:0] synapse_leak_i,
    input  wire [LANE_COUNT*TERM_COUNT-1:0] adaptation_leak_i,
    input  wire [LANE_COUNT*TERM_COUNT-1:0] coupling_i,
    input  wire [LANE_COUNT*ADAPTATION_WIDTH-1:0] adaptation_init_i,
    input  wire [LANE_COUNT*ADAPTATION_WIDTH-1:0] adaptation_jump_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [LANE_COUNT*OUTPUT_WIDTH-1:0] out_data_o,
    output reg  saturated_o  // a state or count of the previous cycle's output was clamped
);
  localparam [0:0] IS_ADAPTIVE = ADAPTS != "none";
  localparam [0:0] STORES_SPIKES = IS_ADAPTIVE || RESET_MODE == "subtract_next" || RESET_MODE == "zero_next";
  localparam integer REFRACTORY_WIDTH = $clog2(REFRACTORY_STEP_COUNT + 1);
  localparam integer ADAPTATION_OFFSET = MEMBRANE_WIDTH + CURRENT_WIDTH;
  localparam integer SPIKES_OFFSET = ADAPTATION_OFFSET + (IS_ADAPTIVE ? ADAPTATION_WIDTH : 0);
  localparam integer REFRACTORY_OFFSET = SPIKES_OFFSET + (STORES_SPIKES ? COUNT_WIDTH : 0);
  localparam integer STORED_WIDTH = REFRACTORY_OFFSET + REFRACTORY_WIDTH;
  // The cycles from the operand registers to each stage.
  localparam integer SUM_STAGE = IS_PIPELINED * (1 + $clog2(TERM_COUNT));
  localparam integer CHARGE_STAGE = SUM_STAGE + 2 * IS_PIPELINED;
  localparam integer INHIBIT_STAGE = CHARGE_STAGE + IS_PIPELINED;
  localparam integer OUTPUT_STAGE = LATENCY - IS_PIPELINED;
  localparam integer STORE_STAGE = OUTPUT_STAGE - IS_PIPELINED;
  localparam integer RESET_STAGE = STORE_STAGE - IS_PIPELINED;
  localparam integer FIRE_STAGE = RESET_STAGE - IS_PIPELINED;
  localparam [ARITHMETIC_WIDTH-1:0] MAX_MEMBRANE =
      {{ARITHMETIC_WIDTH - MEMBRANE_WIDTH + 1{1'b0}}, {MEMBRANE_WIDTH - 1{1'b1}}};

  function signed [ARITHMETIC_WIDTH-1:0] extend_sign(input [MEMBRANE_WIDTH-1:0] value);
    extend_sign = {{ARITHMETIC_WIDTH - MEMBRANE_WIDTH{value[MEMBRANE_WIDTH-1]}}, value};
  endfunction

  // Returns spikes * threshold.
  function [ARITHMETIC_WIDTH-1:0] compute_decrement(input [COUNT_WIDTH-1:0] spikes,
                                                    input [ARITHMETIC_WIDTH-1:0] threshold);
    compute_decrement = FIRE_MODE == "count" ? {{ARITHMETIC_WIDTH - COUNT_WIDTH{1'b0}}, spikes} << COUNT_SHIFT
        : spikes[0] ? threshold : {ARITHMETIC_WIDTH{1'b0}};
  endfunction

  // Returns the POSITIONS of a multiplier whose digits are a binary number.
  function [8*TERM_COUNT-1:0] list_binary_positions(input integer count);
    integer n;
    for (n = 0; n < count; n = n + 1) list_binary_positions[8*n+:8] = n[7:0];
  endfunction

  wire first, enable;
  wire [LANE_COUNT*STORED_WIDTH-1:0] states, next_states;
  wire [LANE_COUNT-1:0] saturated;
  always @(posedge clk_i) saturated_o <= !rst_i && out_valid_o && |saturated;
  hapqc_neuron_control #(
      .WIDTH(LANE_COUNT * STORED_WIDTH), .WORD_COUNT(WORD_COUNT), .STEP_COUNT(STEP_COUNT), .IS_STATEFUL(IS_STATEFUL),
      .STYLE(STYLE), .LATENCY(LATENCY)
  ) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i), .in_ready_o(in_ready_o), .out_valid_o(out_valid_o),
      .out_ready_i(out_ready_i), .enable_o(enable), .first_o(first), .state_o(states), .next_state_i(next_states));

  genvar lane;
  generate
    for (lane = 0; lane < LANE_COUNT; lane = lane + 1) begin : g_lane
      wire [STORED_WIDTH-1:0] initial_state, state, next_state;
      wire [INPUT_WIDTH-1:0] x, x_sum;
      wire [MEMBRANE_WIDTH-1:0] offset, threshold, v_reset, v_min;
      wire [TERM_COUNT-1:0] leak, synapse_leak, adaptation_leak, coupling;
      wire [ADAPTATION_WIDTH-1:0] jump;
      wire [ADAPTATION_WIDTH-1:0] adaptation_init = adaptation_init_i[lane*ADAPTATION_WIDTH+:ADAPTATION_WIDTH];
      assign initial_state[0+:MEMBRANE_WIDTH] = v_init_i[lane*MEMBRANE_WIDTH+:MEMBRANE_WIDTH];
      assign next_states[lane*STORED_WIDTH+:STORED_WIDTH] = next_state;
      hapqc_shift_register #(
          .WIDTH(STORED_WIDTH + INPUT_WIDTH + 4 * MEMBRANE_WIDTH + 4 * TERM_COUNT + ADAPTATION_WIDTH),
          .STAGE_COUNT(IS_PIPELINED)
      ) u_operands (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i({first ? initial_state : states[lane*STORED_WIDTH+:STORED_WIDTH],
              in_data_i[lane*INPUT_WIDTH+:INPUT_WIDTH], offset_i[lane*MEMBRANE_WIDTH+:MEMBRANE_WIDTH],
              threshold_i[lane*MEMBRANE_WIDTH+:MEMBRANE_WIDTH], v_reset_i[lane*MEMBRANE_WIDTH+:MEMBRANE_WIDTH],
              v_min_i[lane*MEMBRANE_WIDTH+:MEMBRANE_WIDTH], leak_i[lane*TERM_COUNT+:TERM_COUNT],
              synapse_leak_i[lane*TERM_COUNT+:TERM_COUNT], adaptation_leak_i[lane*TERM_COUNT+:TERM_COUNT],
              coupling_i[lane*TERM_COUNT+:TERM_COUNT], adaptation_jump_i[lane*ADAPTATION_WIDTH+:ADAPTATION_WIDTH]}),
          .data_o({state, x, offset, threshold, v_reset, v_min, leak, synapse_leak, adaptation_leak, coupling, jump}));
      wire [MEMBRANE_WIDTH-1:0] v = state[0+:MEMBRANE_WIDTH];

      wire [COUNT_WIDTH-1:0] previous_spikes, spikes_output;
      if (STORES_SPIKES) begin : g_spikes
        assign initial_state[SPIKES_OFFSET+:COUNT_WIDTH] = 0;
        assign previous_spikes = state[SPIKES_OFFSET+:COUNT_WIDTH];
        assign next_state[SPIKES_OFFSET+:COUNT_WIDTH] = spikes_output;
      end else begin : g_no_spikes
        assign previous_spikes = 0;
      end

      // Leak the membrane.
      wire [MEMBRANE_WIDTH+LEAK_SHIFT-1:0] product_sum;
      wire [MEMBRANE_WIDTH-1:0] v_sum, offset_sum, threshold_charge;
      wire [ARITHMETIC_WIDTH-1:0] leaked_charge;
      wire [COUNT_WIDTH-1:0] previous_spikes_charge;
      hapqc_leak_multiplier #(
          .INPUT_WIDTH(MEMBRANE_WIDTH), .PRODUCT_WIDTH(MEMBRANE_WIDTH + LEAK_SHIFT), .TERM_COUNT(TERM_COUNT),
          .POSITIONS(LEAK_POSITIONS), .NEGATIVE(LEAK_NEGATIVE), .IS_PIPELINED(IS_PIPELINED)
      ) u_leak (
          .clk_i(clk_i), .enable_i(enable), .value_i(v), .digits_i(leak), .product_o(product_sum));
      hapqc_shift_register #(.WIDTH(2 * MEMBRANE_WIDTH + INPUT_WIDTH), .STAGE_COUNT(SUM_STAGE)) u_sum_operands (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i({v, offset, x}),
          .data_o({v_sum, offset_sum, x_sum}));
      wire [ARITHMETIC_WIDTH-1:0] input_sum = {{ARITHMETIC_WIDTH - INPUT_WIDTH{x_sum[INPUT_WIDTH-1]}}, x_sum};
      wire [ARITHMETIC_WIDTH-1:0] leaked_sum = extend_sign(v_sum - product_sum[LEAK_SHIFT+:MEMBRANE_WIDTH])
          + (CURRENT_WIDTH > 0 ? extend_sign(offset_sum) : input_sum);  // without a synapse, x includes the offset
      hapqc_shift_register #(.WIDTH(ARITHMETIC_WIDTH), .STAGE_COUNT(2 * IS_PIPELINED)) u_leaked (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i(leaked_sum), .data_o(leaked_charge));
      hapqc_shift_register #(.WIDTH(MEMBRANE_WIDTH + COUNT_WIDTH), .STAGE_COUNT(CHARGE_STAGE)) u_charge_operands (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i({threshold, previous_spikes}),
          .data_o({threshold_charge, previous_spikes_charge}));

      wire [ARITHMETIC_WIDTH-1:0] current_charge;
      wire synapse_saturated_charge;
      if (CURRENT_WIDTH > 0) begin : g_synapse
        wire [CURRENT_WIDTH-1:0] previous_charge, next_charge;
        wire [CURRENT_WIDTH-1:0] selected_charge = DELAYS_INPUT ? previous_charge : next_charge;
        assign initial_state[MEMBRANE_WIDTH+:CURRENT_WIDTH] = 0;
        assign current_charge = {{ARITHMETIC_WIDTH - CURRENT_WIDTH{selected_charge[CURRENT_WIDTH-1]}}, selected_charge};
        hapqc_neuron_filter #(
            .WIDTH(CURRENT_WIDTH), .SUM_WIDTH(ARITHMETIC_WIDTH), .TERM_COUNT(TERM_COUNT), .POSITIONS(SYNAPSE_POSITIONS),
            .NEGATIVE(SYNAPSE_NEGATIVE), .SHIFT(SYNAPSE_SHIFT), .IS_PIPELINED(IS_PIPELINED)
        ) u_filter (
            .clk_i(clk_i), .enable_i(enable), .state_i(state[MEMBRANE_WIDTH+:CURRENT_WIDTH]), .digits_i(synapse_leak),
            .drive_i(input_sum), .next_o(next_charge), .saturated_o(synapse_saturated_charge));
        hapqc_shift_register #(.WIDTH(CURRENT_WIDTH), .STAGE_COUNT(CHARGE_STAGE)) u_previous (
            .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i(state[MEMBRANE_WIDTH+:CURRENT_WIDTH]),
            .data_o(previous_charge));
        hapqc_shift_register #(.WIDTH(CURRENT_WIDTH), .STAGE_COUNT(OUTPUT_STAGE - CHARGE_STAGE)) u_next (
            .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
            .data_i(RESETS_SYNAPSE && |previous_spikes_charge ? {CURRENT_WIDTH{1'b0}} : next_charge),
            .data_o(next_state[MEMBRANE_WIDTH+:CURRENT_WIDTH]));
      end else begin : g_no_synapse
        wire unused = &synapse_leak;
        assign {current_charge, synapse_saturated_charge} = 0;
      end

      wire [ARITHMETIC_WIDTH-1:0] adaptation_charge;
      wire adaptation_saturated_charge;
      if (IS_ADAPTIVE) begin : g_adaptation
        wire [ADAPTATION_SUM_WIDTH+COUPLING_SHIFT-1:0] coupled_sum;
        wire [ADAPTATION_SUM_WIDTH-1:0] jump_sum;
        wire [ADAPTATION_WIDTH-1:0] next_charge;
        wire unused = &coupled_sum;
        assign initial_state[ADAPTATION_OFFSET+:ADAPTATION_WIDTH] = adaptation_init;
        assign adaptation_charge = extend_sign(next_charge[ADAPTATION_WIDTH-1-:MEMBRANE_WIDTH]);
        hapqc_leak_multiplier #(
            .INPUT_WIDTH(MEMBRANE_WIDTH), .PRODUCT_WIDTH(ADAPTATION_SUM_WIDTH + COUPLING_SHIFT),
            .TERM_COUNT(TERM_COUNT), .POSITIONS(COUPLING_POSITIONS), .NEGATIVE(COUPLING_NEGATIVE),
            .IS_PIPELINED(IS_PIPELINED)
        ) u_coupling (
            .clk_i(clk_i), .enable_i(enable), .value_i(v), .digits_i(coupling), .product_o(coupled_sum));
        hapqc_leak_multiplier #(
            .INPUT_WIDTH(ADAPTATION_WIDTH), .PRODUCT_WIDTH(ADAPTATION_SUM_WIDTH), .TERM_COUNT(TERM_COUNT),
            .POSITIONS(list_binary_positions(TERM_COUNT)), .NEGATIVE(0), .IS_PIPELINED(IS_PIPELINED)
        ) u_jump (
            .clk_i(clk_i), .enable_i(enable), .value_i(jump),
            .digits_i({{TERM_COUNT - COUNT_WIDTH{1'b0}}, previous_spikes}), .product_o(jump_sum));
        hapqc_neuron_filter #(
            .WIDTH(ADAPTATION_WIDTH), .SUM_WIDTH(ADAPTATION_SUM_WIDTH), .TERM_COUNT(TERM_COUNT),
            .POSITIONS(ADAPTATION_POSITIONS), .NEGATIVE(ADAPTATION_NEGATIVE), .SHIFT(ADAPTATION_SHIFT),
            .IS_PIPELINED(IS_PIPELINED)
        ) u_filter (
            .clk_i(clk_i), .enable_i(enable), .state_i(state[ADAPTATION_OFFSET+:ADAPTATION_WIDTH]),
            .digits_i(adaptation_leak), .drive_i(coupled_sum[COUPLING_SHIFT+:ADAPTATION_SUM_WIDTH] + jump_sum),
            .next_o(next_charge), .saturated_o(adaptation_saturated_charge));
        hapqc_shift_register #(.WIDTH(ADAPTATION_WIDTH), .STAGE_COUNT(OUTPUT_STAGE - CHARGE_STAGE)) u_next (
            .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i(next_charge),
            .data_o(next_state[ADAPTATION_OFFSET+:ADAPTATION_WIDTH]));
      end else begin : g_no_adaptation
        wire unused = &{adaptation_init, adaptation_leak, coupling, jump};
        assign {adaptation_charge, adaptation_saturated_charge} = 0;
      end

      // Charge the membrane, and adapt the threshold.
      wire [ARITHMETIC_WIDTH-1:0] adapted_charge = extend_sign(threshold_charge)
          + (ADAPTS == "current" ? {ARITHMETIC_WIDTH{1'b0}} : adaptation_charge);
      wire [ARITHMETIC_WIDTH-1:0] membrane_inhibit, compared_inhibit, subtracted_inhibit;
      wire [COUNT_WIDTH-1:0] previous_spikes_inhibit;
      hapqc_shift_register #(.WIDTH(3 * ARITHMETIC_WIDTH + COUNT_WIDTH), .STAGE_COUNT(IS_PIPELINED)) u_charge (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i({leaked_charge + current_charge - (ADAPTS == "current" ? adaptation_charge : {ARITHMETIC_WIDTH{1'b0}}),
              adapted_charge, ADAPTS == "threshold" ? adapted_charge : extend_sign(threshold_charge),
              previous_spikes_charge}),
          .data_o({membrane_inhibit, compared_inhibit, subtracted_inhibit, previous_spikes_inhibit}));

      // Apply the reset for the previous step's spikes, and round to a level.
      wire [ARITHMETIC_WIDTH-1:0] membrane_round, subtracted_fire;
      wire signed [ARITHMETIC_WIDTH-1:0] membrane_fire, compared_fire;
      hapqc_shift_register #(.WIDTH(ARITHMETIC_WIDTH), .STAGE_COUNT(IS_PIPELINED)) u_inhibited (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i(RESET_MODE == "subtract_next" ? membrane_inhibit - compute_decrement(previous_spikes_inhibit, subtracted_inhibit)
              : RESET_MODE == "zero_next" && |previous_spikes_inhibit ? {ARITHMETIC_WIDTH{1'b0}} : membrane_inhibit),
          .data_o(membrane_round));
      hapqc_shift_register #(.WIDTH(2 * ARITHMETIC_WIDTH), .STAGE_COUNT(FIRE_STAGE - INHIBIT_STAGE)) u_fire_operands (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i({compared_inhibit, subtracted_inhibit}),
          .data_o({compared_fire, subtracted_fire}));
      if (LEVEL_INDEX_WIDTH > 0) begin : g_levels
        wire [MEMBRANE_WIDTH-1:0] level_fire;
        assign membrane_fire = extend_sign(level_fire);
        hapqc_neuron_levels #(
            .INPUT_WIDTH(ARITHMETIC_WIDTH), .LEVEL_WIDTH(MEMBRANE_WIDTH), .INDEX_WIDTH(LEVEL_INDEX_WIDTH),
            .LEVELS(LEVELS), .IS_PIPELINED(IS_PIPELINED)
        ) u_levels (
            .clk_i(clk_i), .enable_i(enable), .value_i(membrane_round), .level_o(level_fire));
      end else begin : g_no_levels
        assign membrane_fire = membrane_round;
      end

      wire is_refractory_fire;
      if (REFRACTORY_STEP_COUNT > 0) begin : g_refractory
        wire [REFRACTORY_WIDTH-1:0] count_fire, count_output;
        assign initial_state[REFRACTORY_OFFSET+:REFRACTORY_WIDTH] = 0;
        assign is_refractory_fire = |count_fire;
        assign next_state[REFRACTORY_OFFSET+:REFRACTORY_WIDTH] =
            |spikes_output ? REFRACTORY_STEP_COUNT[REFRACTORY_WIDTH-1:0] : count_output;
        hapqc_shift_register #(.WIDTH(REFRACTORY_WIDTH), .STAGE_COUNT(FIRE_STAGE)) u_count (
            .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i(state[REFRACTORY_OFFSET+:REFRACTORY_WIDTH]),
            .data_o(count_fire));
        hapqc_shift_register #(.WIDTH(REFRACTORY_WIDTH), .STAGE_COUNT(OUTPUT_STAGE - FIRE_STAGE)) u_next (
            .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
            .data_i(is_refractory_fire ? count_fire - 1'b1 : count_fire), .data_o(count_output));
      end else begin : g_no_refractory
        assign is_refractory_fire = 1'b0;
      end

      // Fire.
      wire [COUNT_WIDTH-1:0] count_fire, spikes_reset;
      wire [ARITHMETIC_WIDTH-1:0] membrane_reset, subtracted_reset;
      wire overflow_fire, overflow_reset, is_refractory_reset;
      hapqc_neuron_count #(
          .INPUT_WIDTH(ARITHMETIC_WIDTH), .SHIFT(COUNT_SHIFT), .ROUNDS_TO_NEAREST(ROUNDS_TO_NEAREST),
          .COUNT_WIDTH(COUNT_WIDTH), .MAX_COUNT(MAX_COUNT)
      ) u_count (
          .membrane_i(membrane_fire), .count_o(count_fire), .overflow_o(overflow_fire));
      wire reached_fire = FIRE_MODE == "ge" ? membrane_fire >= compared_fire : FIRE_MODE == "gt" && membrane_fire > compared_fire;
      wire [COUNT_WIDTH-1:0] spikes_fire = is_refractory_fire ? {COUNT_WIDTH{1'b0}}
          : FIRE_MODE == "count" ? count_fire : {{COUNT_WIDTH - 1{1'b0}}, reached_fire};
      hapqc_shift_register #(.WIDTH(2 * ARITHMETIC_WIDTH + COUNT_WIDTH + 2), .STAGE_COUNT(IS_PIPELINED)) u_fired (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i({membrane_fire, subtracted_fire, spikes_fire, is_refractory_fire,
              FIRE_MODE == "count" && !HAS_COUNT_LIMIT && overflow_fire && !is_refractory_fire}),
          .data_o({membrane_reset, subtracted_reset, spikes_reset, is_refractory_reset, overflow_reset}));

      // Reset.
      wire [MEMBRANE_WIDTH-1:0] v_reset_reset, v_held_store, v_min_store, clamped_store;
      wire signed [ARITHMETIC_WIDTH-1:0] v_store;
      wire [COUNT_WIDTH-1:0] spikes_store;
      wire is_held_store, overflow_store, saturated_store;
      hapqc_shift_register #(.WIDTH(MEMBRANE_WIDTH), .STAGE_COUNT(RESET_STAGE)) u_v_reset (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i(v_reset), .data_o(v_reset_reset));
      hapqc_shift_register #(.WIDTH(ARITHMETIC_WIDTH + COUNT_WIDTH + 2), .STAGE_COUNT(IS_PIPELINED)) u_stored (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i({RESET_MODE == "subtract" ? membrane_reset - compute_decrement(spikes_reset, subtracted_reset)
              : RESET_MODE == "value" && |spikes_reset ? extend_sign(v_reset_reset) : membrane_reset,
              spikes_reset, HOLDS_MEMBRANE && is_refractory_reset, overflow_reset}),
          .data_o({v_store, spikes_store, is_held_store, overflow_store}));

      // Apply v_min, saturate, and hold the membrane.
      hapqc_shift_register #(.WIDTH(2 * MEMBRANE_WIDTH), .STAGE_COUNT(STORE_STAGE)) u_store_operands (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable), .data_i({v, v_min}), .data_o({v_held_store, v_min_store}));
      hapqc_shift_register #(.STAGE_COUNT(STORE_STAGE - CHARGE_STAGE)) u_saturated (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i(synapse_saturated_charge || adaptation_saturated_charge), .data_o(saturated_store));
      hapqc_clamp #(
          .INPUT_WIDTH(ARITHMETIC_WIDTH), .OUTPUT_WIDTH(MEMBRANE_WIDTH), .MIN_VALUE(~MAX_MEMBRANE),
          .MAX_VALUE(MAX_MEMBRANE)
      ) u_clamp (
          .value_i(v_store), .value_o(clamped_store));
      wire is_floored_store = HAS_V_MIN && v_store < extend_sign(v_min_store);
      wire is_clamped_store = !is_held_store && !is_floored_store && extend_sign(clamped_store) != v_store;
      hapqc_shift_register #(.WIDTH(MEMBRANE_WIDTH + COUNT_WIDTH + 1), .STAGE_COUNT(IS_PIPELINED)) u_output (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i({is_held_store ? v_held_store : is_floored_store ? v_min_store : clamped_store, spikes_store,
              is_clamped_store || overflow_store || saturated_store}),
          .data_o({next_state[0+:MEMBRANE_WIDTH], spikes_output, saturated[lane]}));

      wire [MEMBRANE_WIDTH+COUNT_WIDTH-1:0] results = {next_state[0+:MEMBRANE_WIDTH], spikes_output};
      wire unused_bits = &{results, product_sum};
      assign out_data_o[lane*OUTPUT_WIDTH+:OUTPUT_WIDTH] = results[(EMIT_MEMBRANE ? COUNT_WIDTH : 0)+:OUTPUT_WIDTH];
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (LANE_COUNT < 1 || INPUT_WIDTH < 1 || TERM_COUNT < COUNT_WIDTH) begin : g_invalid_size
      error_sizes_must_be_positive_and_TERM_COUNT_at_least_COUNT_WIDTH u_error ();
    end
    if (ARITHMETIC_WIDTH < INPUT_WIDTH || ARITHMETIC_WIDTH <= MEMBRANE_WIDTH) begin : g_invalid_arithmetic_width
      error_ARITHMETIC_WIDTH_must_hold_the_input_and_exceed_MEMBRANE_WIDTH u_error ();
    end
    if (FIRE_MODE != "ge" && FIRE_MODE != "gt" && FIRE_MODE != "count" && FIRE_MODE != "none")
    begin : g_invalid_fire_mode
      error_FIRE_MODE_must_be_ge_or_gt_or_count_or_none u_error ();
    end
    if (RESET_MODE != "subtract_next" && RESET_MODE != "subtract" && RESET_MODE != "value" && RESET_MODE != "none"
        && RESET_MODE != "zero_next") begin : g_invalid_reset_mode
      error_RESET_MODE_is_unknown u_error ();
    end
    if (ADAPTS != "none" && ADAPTS != "current" && ADAPTS != "threshold" && ADAPTS != "comparison")
    begin : g_invalid_adapts
      error_ADAPTS_is_unknown u_error ();
    end
    if (LATENCY != IS_PIPELINED * (9 + $clog2(TERM_COUNT) + (LEVEL_INDEX_WIDTH > 0 ? LEVEL_INDEX_WIDTH + 2 : 0)))
    begin : g_invalid_latency
      error_LATENCY_must_equal_its_default u_error ();
    end
    if (OUTPUT_WIDTH != (EMIT_MEMBRANE ? MEMBRANE_WIDTH : COUNT_WIDTH)) begin : g_invalid_output_width
      error_OUTPUT_WIDTH_must_equal_its_default u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
