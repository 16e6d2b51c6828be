`default_nettype none
// Fetches each instruction and its constants while the previous one runs, then starts it.
// The constants are four segments: parameters, table, window entries and weights. segment_restart_o and
// segment_write_o have a bit for each. The first three go to the half of their RAM that half_o does not select.
module hapqc_sequencer #(
    parameter integer BUS_WIDTH = 32,
    parameter integer ADDRESS_WIDTH = 20,
    parameter integer INSTRUCTION_WORDS = 4
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire has_input_i,  // the first fetch waits for it

    output wire read_valid_o,
    input  wire read_ready_i,
    output wire [ADDRESS_WIDTH-1:0] read_address_o,
    output wire [3:0] read_limit_o,
    input  wire word_valid_i,
    input  wire [BUS_WIDTH-1:0] word_i,

    output reg  [INSTRUCTION_WORDS*BUS_WIDTH-1:0] fetched_o,
    input  wire [ADDRESS_WIDTH-1:0] next_address_i,  // these four are fields of fetched_o
    input  wire [4*ADDRESS_WIDTH-1:0] segment_addresses_i,
    input  wire [4*ADDRESS_WIDTH-1:0] segment_word_counts_i,
    input  wire overwrites_weights_i,  // those of the previous instruction, which must therefore finish first
    output wire [3:0] segment_restart_o,
    output wire [3:0] segment_write_o,

    output reg  [INSTRUCTION_WORDS*BUS_WIDTH-1:0] instruction_o,
    input  wire ends_sample_i,  // a field of instruction_o
    output reg  half_o,
    output reg  is_first_sample_o,
    output wire start_o,  // 2 cycles after instruction_o changes
    input  wire is_idle_i,  // must be low from the cycle after start_o until the instruction is complete
    output reg  finish_o
);
  localparam [2:0] WAIT = 0, SELECT = 1, REQUEST = 2, RECEIVE = 3, LAUNCH = 4;

  reg [2:0] state_q, start_q;
  reg [4:0] segment_q;  // one-hot; bit 0 is the instruction
  reg [ADDRESS_WIDTH-1:0] address_q, remaining_q;
  reg is_running_q;
  wire splitter_ready;
  wire launches = state_q == LAUNCH && !is_running_q;
  wire is_blocked = segment_q[4] && overwrites_weights_i && is_running_q;
  assign segment_restart_o = state_q == REQUEST ? segment_q[4:1] : 4'd0;
  assign segment_write_o = word_valid_i ? segment_q[4:1] : 4'd0;
  assign start_o = start_q[2];

  hapqc_burst_splitter #(.ADDRESS_WIDTH(ADDRESS_WIDTH)) u_splitter (
      .clk_i(clk_i), .rst_i(rst_i), .valid_i(state_q == REQUEST), .ready_o(splitter_ready),
      .address_i(address_q), .word_count_i(remaining_q), .burst_valid_o(read_valid_o), .burst_ready_i(read_ready_i),
      .burst_address_o(read_address_o), .burst_limit_o(read_limit_o));

  integer index;
  always @(posedge clk_i) begin
    case (state_q)
      WAIT: if (has_input_i) state_q <= SELECT;
      SELECT: begin
        remaining_q <= INSTRUCTION_WORDS[ADDRESS_WIDTH-1:0];
        for (index = 0; index < 4; index = index + 1)
          if (segment_q[index+1]) begin
            address_q <= segment_addresses_i[index*ADDRESS_WIDTH+:ADDRESS_WIDTH];
            remaining_q <= segment_word_counts_i[index*ADDRESS_WIDTH+:ADDRESS_WIDTH];
          end
        if (!is_blocked) state_q <= REQUEST;
      end
      REQUEST: if (splitter_ready) state_q <= RECEIVE;
      RECEIVE:
      if (word_valid_i) remaining_q <= remaining_q - 1'b1;
      else if (remaining_q == 0) begin
        segment_q <= {segment_q[3:0], segment_q[4]};
        state_q <= segment_q[4] ? LAUNCH : SELECT;
      end
      default:
      if (launches) begin
        address_q <= next_address_i;
        half_o <= !half_o;
        is_running_q <= 1'b1;
        state_q <= SELECT;
      end
    endcase
    if (word_valid_i && segment_q[0]) fetched_o <= {word_i, fetched_o[INSTRUCTION_WORDS*BUS_WIDTH-1:BUS_WIDTH]};
    if (launches) instruction_o <= fetched_o;
    start_q <= {start_q[1:0], launches};
    finish_o <= is_running_q && start_q == 0 && is_idle_i && !finish_o;
    if (finish_o) is_running_q <= 1'b0;
    if (finish_o && ends_sample_i) is_first_sample_o <= 1'b0;
    if (rst_i) begin
      state_q <= WAIT;
      segment_q <= 1;
      is_first_sample_o <= 1'b1;
      {address_q, start_q, is_running_q, half_o, finish_o} <= 0;
    end
  end
endmodule
`default_nettype wire
