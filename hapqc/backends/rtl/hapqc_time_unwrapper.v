`default_nettype none
// Extends a wrapping counter of WIDTH bits to OUTPUT_WIDTH bits, with a latency of 2 enabled cycles. A decrease by more
// than half the period is a wrap, and an increase by more than 255/256 of it undoes one.
module hapqc_time_unwrapper #(
    parameter integer WIDTH = 12,
    parameter integer OUTPUT_WIDTH = 28
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire enable_i,
    input  wire update_i,  // ticks_i is a new value of the counter
    input  wire restart_i,  // the next update begins a new recording
    input  wire [WIDTH-1:0] ticks_i,
    output wire defined_o,  // the recording has had an update
    output wire negative_o,
    output wire [OUTPUT_WIDTH-1:0] ticks_o
);
  localparam integer EPOCH_WIDTH = OUTPUT_WIDTH - WIDTH + 8;  // the extra bits keep the sign when ticks_o wraps

  reg has_previous_q, has_step_q;
  reg [1:0] defined_q;
  reg [WIDTH-1:0] previous_q, ticks_q;
  reg [WIDTH:0] step_q;
  reg [EPOCH_WIDTH-1:0] epoch_q;
  reg is_first_q;
  wire wraps = has_step_q && step_q[WIDTH-:2] == 2'b10;
  wire unwraps = has_step_q && step_q[WIDTH-:9] == 9'h0ff && |step_q[WIDTH-9:0];

  always @(posedge clk_i) begin
    if (rst_i) has_previous_q <= 1'b0;
    else if (enable_i) has_previous_q <= (has_previous_q || update_i) && !restart_i;
    if (enable_i) begin
      if (update_i) previous_q <= ticks_i;
      step_q <= {1'b0, ticks_i} - {1'b0, previous_q};
      has_step_q <= update_i && has_previous_q;
      is_first_q <= !has_previous_q;
      defined_q <= {defined_q[0], has_previous_q || update_i};
      ticks_q <= previous_q;
      if (is_first_q) epoch_q <= 0;
      else if (wraps || unwraps) epoch_q <= epoch_q + {{EPOCH_WIDTH - 1{!step_q[WIDTH]}}, 1'b1};
    end
  end
  assign defined_o = defined_q[1];
  assign negative_o = epoch_q[EPOCH_WIDTH-1];
  assign ticks_o = {epoch_q[OUTPUT_WIDTH-WIDTH-1:0], ticks_q};

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 9 || OUTPUT_WIDTH <= WIDTH) begin : g_invalid_size
      error_WIDTH_must_be_at_least_9_and_below_OUTPUT_WIDTH u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
