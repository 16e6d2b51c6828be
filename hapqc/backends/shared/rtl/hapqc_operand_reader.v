`default_nettype none
// Streams the second operand of the units, or their neurons' state, from memory. Each take_i consumes a chunk of
// operand_chunk_bits_i, or with ends_line_i operand_line_bits_i, which includes the line's padding. operands_o follows
// it by 4 cycles.
module hapqc_operand_reader #(
    parameter integer BUS_WIDTH = 32,
    parameter integer ADDRESS_WIDTH = 20,
    parameter integer UNIT_COUNT = 4,
    parameter integer STREAM_WIDTH = 16,  // of an element
    parameter integer STREAM_CHUNK_WIDTH = 64,
    parameter integer STREAM_ADDRESS_WIDTH = 12  // in bits
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire is_enabled_i,
    input  wire [ADDRESS_WIDTH-1:0] operand_address_i,
    input  wire [ADDRESS_WIDTH-1:0] operand_words_i,
    input  wire [2:0] operand_size_i,
    input  wire [STREAM_ADDRESS_WIDTH-1:0] operand_chunk_bits_i,
    input  wire [STREAM_ADDRESS_WIDTH-1:0] operand_line_bits_i,
    output wire has_operand_o,
    input  wire take_i,
    input  wire ends_line_i,
    output wire [UNIT_COUNT*STREAM_WIDTH-1:0] operands_o,

    output wire read_valid_o,
    input  wire read_ready_i,
    output wire [ADDRESS_WIDTH-1:0] read_address_o,
    output wire [3:0] read_limit_o,
    input  wire word_valid_i,
    input  wire [BUS_WIDTH-1:0] word_i
);
  localparam integer OFFSET_WIDTH = $clog2(BUS_WIDTH);
  localparam integer WORD_WIDTH = STREAM_ADDRESS_WIDTH - OFFSET_WIDTH;
  localparam integer MAX_RESERVED_WORDS = (1 << WORD_WIDTH) - 16;

  // The positions have an extra bit, so that their differences are unambiguous.
  reg [STREAM_ADDRESS_WIDTH:0] position_q;
  reg [WORD_WIDTH:0] requested_q, reserved_q;
  reg [STREAM_ADDRESS_WIDTH:0] surplus_q;  // the bits that have arrived, less the next chunk; signed
  reg has_space_q, has_requested_q, has_written_q;
  wire burst_valid, unused_ready;
  wire [STREAM_ADDRESS_WIDTH:0] step = {1'b0, ends_line_i ? operand_line_bits_i : operand_chunk_bits_i};
  wire [STREAM_ADDRESS_WIDTH:0] arrived = surplus_q + (has_written_q ? BUS_WIDTH[STREAM_ADDRESS_WIDTH:0] : 0);
  assign has_operand_o = !surplus_q[STREAM_ADDRESS_WIDTH];
  assign read_valid_o = burst_valid && has_space_q;

  hapqc_burst_splitter #(.ADDRESS_WIDTH(ADDRESS_WIDTH)) u_splitter (
      .clk_i(clk_i), .rst_i(rst_i), .valid_i(start_i && is_enabled_i), .ready_o(unused_ready),
      .address_i(operand_address_i), .word_count_i(operand_words_i), .burst_valid_o(burst_valid),
      .burst_ready_i(read_ready_i), .burst_address_o(read_address_o), .burst_limit_o(read_limit_o));
  hapqc_element_buffer #(
      .BUS_WIDTH(BUS_WIDTH), .CHUNK_WIDTH(STREAM_CHUNK_WIDTH), .ADDRESS_WIDTH(STREAM_ADDRESS_WIDTH),
      .ELEMENT_COUNT(UNIT_COUNT), .ELEMENT_WIDTH(STREAM_WIDTH)
  ) u_buffer (
      .clk_i(clk_i), .restart_i(start_i), .write_i(word_valid_i), .word_i(word_i),
      .address_i(position_q[STREAM_ADDRESS_WIDTH-1:0]), .size_i(operand_size_i), .elements_o(operands_o));

  always @(posedge clk_i) begin
    if (take_i) position_q <= position_q + step;
    has_written_q <= word_valid_i;
    surplus_q <= take_i ? arrived - step : arrived;
    if (read_ready_i) requested_q <= requested_q + {{WORD_WIDTH - 3{1'b0}}, read_limit_o} + 1'b1;
    reserved_q <= requested_q - position_q[OFFSET_WIDTH+:WORD_WIDTH+1];
    has_requested_q <= read_ready_i;
    has_space_q <= !read_ready_i && !has_requested_q && reserved_q < MAX_RESERVED_WORDS[WORD_WIDTH:0];
    if (start_i) begin
      {position_q, requested_q, reserved_q} <= 0;
      surplus_q <= -{1'b0, operand_chunk_bits_i};
    end
  end
endmodule
`default_nettype wire
