`default_nettype none
// Converts the width of a stream of packets, lowest bits first. A packet's last wide word is padded with zeros.
module hapqc_packet_resizer #(
    parameter integer INPUT_WIDTH = 8,
    parameter integer OUTPUT_WIDTH = 32
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [INPUT_WIDTH-1:0] in_data_i,
    input  wire in_last_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire [OUTPUT_WIDTH-1:0] out_data_o,
    output wire out_last_o
);
  localparam integer NARROW_WIDTH = INPUT_WIDTH < OUTPUT_WIDTH ? INPUT_WIDTH : OUTPUT_WIDTH;
  localparam integer RATIO = (INPUT_WIDTH + OUTPUT_WIDTH) / NARROW_WIDTH - 1;

  genvar index;
  generate
    if (RATIO == 1) begin : g_wire
      wire unused = &{clk_i, rst_i};
      assign {out_valid_o, in_ready_o, out_data_o, out_last_o} = {in_valid_i, out_ready_i, in_data_i, in_last_i};
    end else if (INPUT_WIDTH < OUTPUT_WIDTH) begin : g_upsize
      wire valid, ready, unused_padding;
      wire [NARROW_WIDTH:0] word;  // last is the top bit of each narrow word
      wire [RATIO*(NARROW_WIDTH+1)-1:0] words;
      wire unused = &words;
      hapqc_packet_padder #(.WIDTH(NARROW_WIDTH), .WORD_COUNT(RATIO)) u_padder (
          .clk_i(clk_i), .rst_i(rst_i),
          .in_valid_i(in_valid_i), .in_ready_o(in_ready_o), .in_data_i(in_data_i), .in_last_i(in_last_i),
          .out_valid_o(valid), .out_ready_i(ready), .out_data_o(word[NARROW_WIDTH-1:0]),
          .out_last_o(word[NARROW_WIDTH]), .padding_o(unused_padding));
      hapqc_upsizer #(.WIDTH(NARROW_WIDTH + 1), .BEAT_COUNT(RATIO)) u_upsizer (
          .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(valid), .in_ready_o(ready), .in_data_i(word),
          .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o(words));
      for (index = 0; index < RATIO; index = index + 1) begin : g_word
        assign out_data_o[index*NARROW_WIDTH+:NARROW_WIDTH] = words[index*(NARROW_WIDTH+1)+:NARROW_WIDTH];
      end
      assign out_last_o = words[RATIO*(NARROW_WIDTH+1)-1];
    end else begin : g_downsize
      wire [RATIO*(NARROW_WIDTH+1)-1:0] words;
      for (index = 0; index < RATIO; index = index + 1) begin : g_word
        assign words[index*(NARROW_WIDTH+1)+:NARROW_WIDTH+1] =
            {in_last_i && index == RATIO - 1, in_data_i[index*NARROW_WIDTH+:NARROW_WIDTH]};
      end
      hapqc_downsizer #(.WIDTH(NARROW_WIDTH + 1), .BEAT_COUNT(RATIO)) u_downsizer (
          .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i), .in_ready_o(in_ready_o), .in_data_i(words),
          .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o({out_last_o, out_data_o}));
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (INPUT_WIDTH % NARROW_WIDTH != 0 || OUTPUT_WIDTH % NARROW_WIDTH != 0) begin : g_invalid_ratio
      error_one_width_must_divide_the_other u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
