`default_nettype none
// RAM that is filled sequentially with bus words, and read in BANK_COUNT banks with an address each.
// A row holds all banks, and takes a whole number of words. After restart_i, the next word begins row first_row_i.
// The read latency is 1 cycle, and a word is readable 2 cycles after write_i.
module hapqc_wide_ram #(
    parameter integer BUS_WIDTH = 32,
    parameter integer BANK_COUNT = 1,
    parameter integer BANK_WIDTH = 64,  // with several banks, a multiple or a divisor of BUS_WIDTH
    parameter integer ROW_WIDTH = 4,  // of an address
    parameter [87:0] STYLE = "distributed"  // see hapqc_ram
) (
    input  wire clk_i,
    input  wire restart_i,
    input  wire [ROW_WIDTH-1:0] first_row_i,
    input  wire write_i,
    input  wire [BUS_WIDTH-1:0] word_i,
    input  wire [BANK_COUNT*ROW_WIDTH-1:0] rows_i,
    output wire [BANK_COUNT*BANK_WIDTH-1:0] data_o
);
  localparam integer WIDTH = BANK_COUNT * BANK_WIDTH;
  localparam integer COLUMN_COUNT = (WIDTH + BUS_WIDTH - 1) / BUS_WIDTH;
  localparam integer SLICE_WIDTH = BANK_WIDTH < BUS_WIDTH ? BANK_WIDTH : BUS_WIDTH;

  reg [COLUMN_COUNT-1:0] column_q, write_columns_q;  // one-hot
  reg [ROW_WIDTH-1:0] row_q, write_row_q;
  reg [BUS_WIDTH-1:0] word_q;
  wire unused_padding = ^word_q;
  always @(posedge clk_i) begin
    if (restart_i) begin
      column_q <= 1;
      row_q <= first_row_i;
    end else if (write_i) begin
      column_q <= column_q << 1 | column_q >> COLUMN_COUNT - 1;
      if (column_q[COLUMN_COUNT-1]) row_q <= row_q + 1'b1;
    end
    write_columns_q <= write_i ? column_q : 0;
    write_row_q <= row_q;
    word_q <= word_i;
  end

  genvar offset;
  generate
    for (offset = 0; offset < WIDTH; offset = offset + SLICE_WIDTH) begin : g_slice
      localparam integer USED_WIDTH = WIDTH - offset < SLICE_WIDTH ? WIDTH - offset : SLICE_WIDTH;
      hapqc_ram #(.WIDTH(USED_WIDTH), .DEPTH(1 << ROW_WIDTH), .STYLE(STYLE)) u_ram (
          .clk_i(clk_i), .write_i(write_columns_q[offset/BUS_WIDTH]), .write_address_i(write_row_q),
          .write_data_i(word_q[offset%BUS_WIDTH+:USED_WIDTH]),
          .read_i(1'b1), .address_i(rows_i[offset/BANK_WIDTH*ROW_WIDTH+:ROW_WIDTH]),
          .data_o(data_o[offset+:USED_WIDTH]));
    end
  endgenerate
endmodule
`default_nettype wire
