`default_nettype none
// Counts events, one per cycle, into one of two banks of DEPTH words of LANE_COUNT counts. A word with in_close_i
// switches banks; the closed bank is then output in address order, and cleared. After reset, clearing both banks takes
// DEPTH cycles.
module hapqc_frame_buffer #(
    parameter integer LANE_COUNT = 2,
    parameter integer COUNT_WIDTH = 4,
    parameter integer MAX_COUNT = 15,
    parameter integer DEPTH = 12,
    parameter [87:0] STYLE = "block",  // see hapqc_ram
    parameter integer ADDRESS_WIDTH = DEPTH > 1 ? $clog2(DEPTH) : 1,  // derived
    parameter integer LANE_WIDTH = LANE_COUNT > 1 ? $clog2(LANE_COUNT) : 1  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    output reg  saturated_o,  // sticky: an event found its count at MAX_COUNT
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire in_close_i,
    input  wire [ADDRESS_WIDTH-1:0] in_address_i,
    input  wire [LANE_WIDTH-1:0] in_lane_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [LANE_COUNT*COUNT_WIDTH-1:0] out_data_o
);
  localparam integer WIDTH = LANE_COUNT * COUNT_WIDTH;

  // A bank is open while it may take events, and complete once the last of them is written.
  reg [1:0] open_q, complete_q;
  reg fill_bank_q, drain_bank_q, initialising_q;
  wire handshake = in_valid_i && in_ready_o;
  assign in_ready_o = open_q[fill_bank_q];

  // The counting pipeline never stalls. Its stages are: 0 read, 1 select, 2 increment, 3 write.
  reg [3:0] event_q, close_q, bank_q;
  reg [ADDRESS_WIDTH-1:0] address0_q, address1_q, address2_q, address3_q;
  reg [LANE_WIDTH-1:0] lane0_q, lane1_q;
  reg [LANE_COUNT-1:0] lane_select_q;
  reg [WIDTH-1:0] old_word_q, new_word_q, written_word_q;
  reg [3:1] hits_q;  // bit n: the event of stage 1 has the address of the event n cycles before it
  reg forward_q;
  wire [2*WIDTH-1:0] bank_words;
  wire [WIDTH-1:0] old_word = forward_q ? new_word_q : old_word_q;
  wire [WIDTH-1:0] new_word;
  wire [LANE_COUNT-1:0] at_limit;

  genvar index;
  generate
    for (index = 0; index < LANE_COUNT; index = index + 1) begin : g_lane
      wire [COUNT_WIDTH-1:0] count = old_word[index*COUNT_WIDTH+:COUNT_WIDTH];
      assign at_limit[index] = count == MAX_COUNT[COUNT_WIDTH-1:0];
      assign new_word[index*COUNT_WIDTH+:COUNT_WIDTH] = lane_select_q[index] && !at_limit[index] ? count + 1'b1 : count;
    end
  endgenerate

  always @(posedge clk_i) begin
    event_q <= rst_i ? 4'd0 : {event_q[2:0], handshake && !in_close_i};
    close_q <= rst_i ? 4'd0 : {close_q[2:0], handshake && in_close_i};
    bank_q <= {bank_q[2:0], fill_bank_q};
    {address3_q, address2_q, address1_q, address0_q} <= {address2_q, address1_q, address0_q, in_address_i};
    {lane1_q, lane0_q} <= {lane0_q, in_lane_i};
    lane_select_q <= {{LANE_COUNT - 1{1'b0}}, 1'b1} << lane1_q;
    hits_q <= event_q[3:1] & {{bank_q[3], address3_q} == {bank_q[0], address0_q},
                              {bank_q[2], address2_q} == {bank_q[0], address0_q},
                              {bank_q[1], address1_q} == {bank_q[0], address0_q}};
    forward_q <= hits_q[1];
    old_word_q <= hits_q[2] ? new_word_q : hits_q[3] ? written_word_q
        : bank_q[1] ? bank_words[WIDTH+:WIDTH] : bank_words[0+:WIDTH];
    {written_word_q, new_word_q} <= {new_word_q, new_word};
    saturated_o <= !rst_i && (saturated_o || event_q[2] && |(lane_select_q & at_limit));
  end

  // A word is cleared one cycle after it is read. Its bank reopens when its last word has left the RAM's register.
  wire enable, last_address, word_valid, word_ready;
  wire [ADDRESS_WIDTH-1:0] drain_address;
  reg [ADDRESS_WIDTH-1:0] clear_address_q;
  reg [1:0] clear_q;
  reg word_bank_q, word_last_q;
  reg [WIDTH-1:0] word_q;
  wire read = complete_q[drain_bank_q] && enable;
  wire [1:0] drained = {drain_bank_q, !drain_bank_q} & {2{read && last_address}};
  wire [1:0] released = {word_bank_q, !word_bank_q} & {2{word_last_q && enable}};
  wire [1:0] closed = {fill_bank_q, !fill_bank_q} & {2{handshake && in_close_i}};

  always @(posedge clk_i) begin
    initialising_q <= rst_i || initialising_q && !last_address;
    open_q <= rst_i ? 2'b00 : open_q & ~closed | released | {2{&clear_q && !initialising_q}};
    complete_q <= rst_i ? 2'b00 : complete_q & ~drained | {bank_q[3], !bank_q[3]} & {2{close_q[3]}};
    fill_bank_q <= !rst_i && fill_bank_q != |closed;
    drain_bank_q <= !rst_i && drain_bank_q != |drained;
    clear_q <= {2{initialising_q}} | {drain_bank_q, !drain_bank_q} & {2{read}};
    clear_address_q <= drain_address;
    if (rst_i) word_last_q <= 1'b0;
    else if (enable) word_last_q <= read && last_address;
    if (enable) begin
      word_bank_q <= drain_bank_q;
      word_q <= word_bank_q ? bank_words[WIDTH+:WIDTH] : bank_words[0+:WIDTH];
    end
  end
  hapqc_counter #(.COUNT(DEPTH)) u_drain_address (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(read || initialising_q), .value_o(drain_address), .last_o(last_address));
  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(complete_q[drain_bank_q]), .enable_o(enable),
      .out_valid_o(word_valid), .out_ready_i(word_ready));
  hapqc_skid_buffer #(.WIDTH(WIDTH)) u_output (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(word_valid), .in_ready_o(word_ready), .in_data_i(word_q),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(out_data_o));

  generate
    for (index = 0; index < 2; index = index + 1) begin : g_bank
      hapqc_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .STYLE(STYLE)) u_ram (
          .clk_i(clk_i), .write_i(clear_q[index] || event_q[3] && bank_q[3] == index[0]),
          .write_address_i(clear_q[index] ? clear_address_q : address3_q),
          .write_data_i(clear_q[index] ? {WIDTH{1'b0}} : new_word_q),
          .read_i(complete_q[index] ? enable && drain_bank_q == index[0] : event_q[0] && bank_q[0] == index[0]),
          .address_i(complete_q[index] ? drain_address : address0_q), .data_o(bank_words[index*WIDTH+:WIDTH]));
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (MAX_COUNT < 1 || MAX_COUNT >> COUNT_WIDTH != 0) begin : g_invalid_count
      error_MAX_COUNT_must_be_positive_and_fit_COUNT_WIDTH u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
