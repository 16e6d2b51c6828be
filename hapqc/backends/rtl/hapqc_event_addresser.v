`default_nettype none
// Computes the position of an event in a sample, as the sum of three table entries: for its column, for its row, and
// for its frame and polarity. The tables hold the crop's origin, the scale and the layout of the stream.
module hapqc_event_addresser #(
    parameter integer X_WIDTH = 4,
    parameter integer Y_WIDTH = 4,
    parameter integer FRAME_WIDTH = 2,
    parameter integer POSITION_WIDTH = 8,
    parameter COLUMN_FILE = "",
    parameter ROW_FILE = "",
    parameter FRAME_FILE = "",
    parameter [39:0] COLUMN_STYLE = "logic",  // see hapqc_rom
    parameter [39:0] ROW_STYLE = "logic",
    parameter [39:0] FRAME_STYLE = "logic"
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire in_close_i,
    input  wire [X_WIDTH-1:0] in_x_i,
    input  wire [Y_WIDTH-1:0] in_y_i,
    input  wire [FRAME_WIDTH-1:0] in_frame_i,
    input  wire in_polarity_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire out_close_o,
    output reg  [POSITION_WIDTH-1:0] out_position_o
);
  wire [POSITION_WIDTH-1:0] column_offset, row_offset, frame_offset;
  reg [POSITION_WIDTH-1:0] column_offset_q, row_offset_q, frame_offset_q;

  hapqc_rom #(.WIDTH(POSITION_WIDTH), .DEPTH(1 << X_WIDTH), .FILE(COLUMN_FILE), .STYLE(COLUMN_STYLE)) u_columns (
      .clk_i(clk_i), .read_i(in_ready_o), .address_i(in_x_i), .data_o(column_offset));
  hapqc_rom #(.WIDTH(POSITION_WIDTH), .DEPTH(1 << Y_WIDTH), .FILE(ROW_FILE), .STYLE(ROW_STYLE)) u_rows (
      .clk_i(clk_i), .read_i(in_ready_o), .address_i(in_y_i), .data_o(row_offset));
  hapqc_rom #(.WIDTH(POSITION_WIDTH), .DEPTH(2 << FRAME_WIDTH), .FILE(FRAME_FILE), .STYLE(FRAME_STYLE)) u_frames (
      .clk_i(clk_i), .read_i(in_ready_o), .address_i({in_frame_i, in_polarity_i}), .data_o(frame_offset));
  always @(posedge clk_i)
    if (in_ready_o) begin
      {column_offset_q, row_offset_q, frame_offset_q} <= {column_offset, row_offset, frame_offset};
      out_position_o <= column_offset_q + row_offset_q + frame_offset_q;
    end
  hapqc_shift_register #(.STAGE_COUNT(3)) u_close (
      .clk_i(clk_i), .clear_i(1'b0), .enable_i(in_ready_o), .data_i(in_close_i), .data_o(out_close_o));
  hapqc_pipeline_control #(.STAGE_COUNT(3)) u_control (
      .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i), .enable_o(in_ready_o),
      .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (X_WIDTH < 1 || Y_WIDTH < 1 || FRAME_WIDTH < 1 || POSITION_WIDTH < 1) begin : g_invalid_size
      error_widths_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
