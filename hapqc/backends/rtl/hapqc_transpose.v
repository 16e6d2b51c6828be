`default_nettype none
// Transposes consecutive matrices of ROW_COUNT x COLUMN_COUNT vectors, each of BEAT_COUNT words.
// It is double-buffered, and sustains one word per cycle.
module hapqc_transpose #(
    parameter integer WIDTH = 4,
    parameter integer ROW_COUNT = 4,  // of the input; at least 2
    parameter integer COLUMN_COUNT = 3,  // at least 2
    parameter integer BEAT_COUNT = 2,
    parameter [87:0] STYLE = "distributed"  // see hapqc_ram
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output reg  [WIDTH-1:0] out_data_o
);
  localparam integer WORD_COUNT = ROW_COUNT * COLUMN_COUNT * BEAT_COUNT;
  localparam integer OFFSET_WIDTH = $clog2(WORD_COUNT);
  localparam integer ROW_INCREMENT = (COLUMN_COUNT - 1) * BEAT_COUNT + 1;
  localparam integer COLUMN_INCREMENT = 1 - (ROW_COUNT - 1) * COLUMN_COUNT * BEAT_COUNT;

  // Completed matrices modulo 4. Bit 0 selects the buffer.
  reg [1:0] written_q, read_q;
  reg [OFFSET_WIDTH-1:0] read_offset_q;
  wire [OFFSET_WIDTH-1:0] write_offset;
  wire [WIDTH-1:0] word;
  wire enable, last_word, last_beat, last_row, last_column;
  wire readable = written_q != read_q;
  wire write = in_valid_i && in_ready_o;
  wire read = readable && enable;
  wire column_done = read && last_beat && last_row;
  assign in_ready_o = (written_q ^ read_q) != 2'b10;

  hapqc_counter #(.COUNT(WORD_COUNT)) u_word (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(write), .value_o(write_offset), .last_o(last_word));
  hapqc_terminal_counter #(.COUNT(BEAT_COUNT)) u_beat (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(read), .last_o(last_beat));
  hapqc_terminal_counter #(.COUNT(ROW_COUNT)) u_row (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(read && last_beat), .last_o(last_row));
  hapqc_terminal_counter #(.COUNT(COLUMN_COUNT)) u_column (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(column_done), .last_o(last_column));

  wire [OFFSET_WIDTH-1:0] increment = !last_beat ? 1
                                    : !last_row ? ROW_INCREMENT[OFFSET_WIDTH-1:0] : COLUMN_INCREMENT[OFFSET_WIDTH-1:0];
  always @(posedge clk_i) begin
    if (rst_i) {written_q, read_q} <= 4'd0;
    else begin
      if (write && last_word) written_q <= written_q + 1'b1;
      if (column_done && last_column) read_q <= read_q + 1'b1;
    end
    if (rst_i || (column_done && last_column)) read_offset_q <= {OFFSET_WIDTH{1'b0}};
    else if (read) read_offset_q <= read_offset_q + increment;
    if (enable) out_data_o <= word;
  end

  hapqc_ram #(.WIDTH(WIDTH), .DEPTH(2 * WORD_COUNT), .STYLE(STYLE)) u_ram (
      .clk_i(clk_i), .write_i(write), .write_address_i({write_offset, written_q[0]}), .write_data_i(in_data_i),
      .read_i(enable), .address_i({read_offset_q, read_q[0]}), .data_o(word));
  hapqc_pipeline_control #(.STAGE_COUNT(2)) u_pipeline (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(readable), .enable_o(enable),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (ROW_COUNT < 2 || COLUMN_COUNT < 2) begin : g_invalid_size
      error_ROW_COUNT_and_COLUMN_COUNT_must_be_at_least_2 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
