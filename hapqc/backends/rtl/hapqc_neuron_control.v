`default_nettype none
// The handshake and state memory of a neuron pipeline of LATENCY stages. Each word is updated once per WORD_COUNT
// words, STEP_COUNT times per sample; a FIFO holds its state in between. state_o belongs to the input word, unless
// first_o is high, and next_state_i to the output word.
module hapqc_neuron_control #(
    parameter integer WIDTH = 8,
    parameter integer WORD_COUNT = 4,
    parameter integer STEP_COUNT = 3,
    parameter [0:0] IS_STATEFUL = 1'b0,  // the state persists between samples
    parameter [87:0] STYLE = "distributed",  // see hapqc_ram
    parameter integer LATENCY = 5
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire enable_o,
    output wire first_o,
    output wire [WIDTH-1:0] state_o,
    input  wire [WIDTH-1:0] next_state_i
);
  wire last, state_valid, store, unused_ready;
  wire valid = in_valid_i && (first_o || state_valid);
  wire handshake = valid && enable_o;
  assign in_ready_o = enable_o && (first_o || state_valid);

  hapqc_iteration_counter #(
      .WORD_COUNT(WORD_COUNT), .ITERATION_COUNT(STEP_COUNT), .IS_STATEFUL(IS_STATEFUL)
  ) u_iterations (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(handshake), .first_o(first_o), .last_o(last));
  hapqc_pipeline_control #(.STAGE_COUNT(LATENCY)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(valid), .enable_o(enable_o),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));
  hapqc_shift_register #(.STAGE_COUNT(LATENCY)) u_store (
      .clk_i(clk_i), .clear_i(rst_i), .enable_i(enable_o), .data_i(valid && !last), .data_o(store));
  // At most WORD_COUNT states exist, so the FIFO cannot overflow.
  hapqc_fifo #(.WIDTH(WIDTH), .DEPTH(WORD_COUNT), .HAS_SPARE_WORD(LATENCY == 0), .STYLE(STYLE)) u_state (
      .clk_i(clk_i), .rst_i(rst_i),
      .in_valid_i(store && enable_o), .in_ready_o(unused_ready), .in_data_i(next_state_i),
      .out_valid_o(state_valid), .out_ready_i(handshake && !first_o), .out_data_o(state_o));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1 || WORD_COUNT < 1 || STEP_COUNT < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
