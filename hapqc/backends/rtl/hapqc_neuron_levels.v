`default_nettype none
// Rounds the signed value_i to the nearest of 2^INDEX_WIDTH ascending LEVELS by binary search; a tie goes to the
// lower. The latency is INDEX_WIDTH + 2 enabled cycles with IS_PIPELINED, and otherwise 0.
module hapqc_neuron_levels #(
    parameter integer INPUT_WIDTH = 8,
    parameter integer LEVEL_WIDTH = 4,  // signed
    parameter integer INDEX_WIDTH = 1,
    parameter [(LEVEL_WIDTH<<INDEX_WIDTH)-1:0] LEVELS = 0,
    parameter integer IS_PIPELINED = 1
) (
    input  wire clk_i,
    input  wire enable_i,
    input  wire [INPUT_WIDTH-1:0] value_i,
    output wire [LEVEL_WIDTH-1:0] level_o
);
  localparam integer LEVEL_COUNT = 1 << INDEX_WIDTH;
  localparam [INPUT_WIDTH-1:0] MAX_VALUE = {{INPUT_WIDTH - LEVEL_WIDTH + 1{1'b0}}, {LEVEL_WIDTH - 1{1'b1}}};

  // A value above boundaries[n] is nearer to level n than to level n - 1.
  wire [LEVEL_WIDTH-1:0] levels[0:LEVEL_COUNT-1];
  wire [LEVEL_WIDTH-1:0] boundaries[0:LEVEL_COUNT-1];
  wire [LEVEL_WIDTH-1:0] clamped;
  hapqc_clamp #(
      .INPUT_WIDTH(INPUT_WIDTH), .OUTPUT_WIDTH(LEVEL_WIDTH), .MIN_VALUE(~MAX_VALUE), .MAX_VALUE(MAX_VALUE)
  ) u_clamp (
      .value_i(value_i), .value_o(clamped));

  genvar n;
  generate
    for (n = 0; n < LEVEL_COUNT; n = n + 1) begin : g_level
      localparam [LEVEL_WIDTH-1:0] UPPER = LEVELS[n*LEVEL_WIDTH+:LEVEL_WIDTH];
      localparam [LEVEL_WIDTH-1:0] LOWER = LEVELS[(n>0?n-1 : 0)*LEVEL_WIDTH+:LEVEL_WIDTH];
      localparam [LEVEL_WIDTH:0] SUM = {UPPER[LEVEL_WIDTH-1], UPPER} + {LOWER[LEVEL_WIDTH-1], LOWER};
      assign levels[n] = UPPER;
      assign boundaries[n] = SUM[LEVEL_WIDTH:1];
    end
    for (n = 0; n <= INDEX_WIDTH; n = n + 1) begin : g_stage
      wire [LEVEL_WIDTH-1:0] value;
      wire [INDEX_WIDTH-1:0] index;
      wire [LEVEL_WIDTH+INDEX_WIDTH-1:0] next;
      if (n == 0) begin : g_start
        assign next = {clamped, {INDEX_WIDTH{1'b0}}};
      end else begin : g_compare
        localparam [INDEX_WIDTH-1:0] MASK = 1 << (INDEX_WIDTH - n);
        wire [INDEX_WIDTH-1:0] candidate = g_stage[n-1].index | MASK;
        wire is_above = $signed(g_stage[n-1].value) > $signed(boundaries[candidate]);
        assign next = {g_stage[n-1].value, is_above ? candidate : g_stage[n-1].index};
      end
      hapqc_shift_register #(.WIDTH(LEVEL_WIDTH + INDEX_WIDTH), .STAGE_COUNT(IS_PIPELINED)) u_stage (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i), .data_i(next), .data_o({value, index}));
    end
  endgenerate

  wire unused = &g_stage[INDEX_WIDTH].value;
  hapqc_shift_register #(.WIDTH(LEVEL_WIDTH), .STAGE_COUNT(IS_PIPELINED)) u_level (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable_i), .data_i(levels[g_stage[INDEX_WIDTH].index]),
      .data_o(level_o));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (LEVEL_WIDTH < 2 || INDEX_WIDTH < 1) begin : g_invalid_size
      error_LEVEL_WIDTH_must_be_at_least_2_and_INDEX_WIDTH_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
