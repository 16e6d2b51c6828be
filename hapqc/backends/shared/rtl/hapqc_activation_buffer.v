`default_nettype none
// The rows that the windows need, in one copy per pixel. It outputs the elements at each address of
// hapqc_window_walker, or pad_value_i in the padding, 5 cycles later. Only the first copy serves ops other than
// convolutions, whose elements can be wider.
module hapqc_activation_buffer #(
    parameter integer BUS_WIDTH = 32,
    parameter integer BUFFER_CHUNK_WIDTH = 64,
    parameter integer BUFFER_ADDRESS_WIDTH = 14,
    parameter [87:0] BUFFER_STYLE = "block",
    parameter integer PIXEL_COUNT = 2,
    parameter integer SLOT_COUNT = 8,
    parameter integer INPUT_WIDTH = 8,  // of a convolution
    parameter integer UNIT_COUNT = 4,  // at most SLOT_COUNT
    parameter integer ELEMENT_WIDTH = 12  // at least INPUT_WIDTH
) (
    input  wire clk_i,
    input  wire start_i,
    input  wire word_valid_i,
    input  wire [BUS_WIDTH-1:0] word_i,
    input  wire [2:0] input_size_i,
    input  wire [ELEMENT_WIDTH-1:0] pad_value_i,
    input  wire [PIXEL_COUNT*BUFFER_ADDRESS_WIDTH-1:0] addresses_i,
    input  wire [PIXEL_COUNT-1:0] is_padding_i,
    output reg  [PIXEL_COUNT*SLOT_COUNT*INPUT_WIDTH-1:0] inputs_o,
    output reg  [UNIT_COUNT*ELEMENT_WIDTH-1:0] elements_o
);
  wire [PIXEL_COUNT-1:0] is_padding;
  hapqc_latency #(.WIDTH(PIXEL_COUNT), .CYCLE_COUNT(3)) u_padding (.clk_i(clk_i), .data_i(is_padding_i), .data_o(is_padding));

  genvar pixel, slot;
  generate
    for (pixel = 0; pixel < PIXEL_COUNT; pixel = pixel + 1) begin : g_pixel
      localparam integer WIDTH = pixel == 0 ? ELEMENT_WIDTH : INPUT_WIDTH;
      wire [SLOT_COUNT*WIDTH-1:0] elements;
      wire unused_upper_bits = ^elements;
      hapqc_element_buffer #(
          .BUS_WIDTH(BUS_WIDTH), .CHUNK_WIDTH(BUFFER_CHUNK_WIDTH), .ADDRESS_WIDTH(BUFFER_ADDRESS_WIDTH),
          .STYLE(BUFFER_STYLE), .ELEMENT_COUNT(SLOT_COUNT), .ELEMENT_WIDTH(WIDTH)
      ) u_buffer (
          .clk_i(clk_i), .restart_i(start_i), .write_i(word_valid_i), .word_i(word_i),
          .address_i(addresses_i[pixel*BUFFER_ADDRESS_WIDTH+:BUFFER_ADDRESS_WIDTH]), .size_i(input_size_i),
          .elements_o(elements));
      for (slot = 0; slot < SLOT_COUNT; slot = slot + 1) begin : g_slot
        always @(posedge clk_i)
          inputs_o[(pixel*SLOT_COUNT+slot)*INPUT_WIDTH+:INPUT_WIDTH] <=
              is_padding[pixel] ? pad_value_i[INPUT_WIDTH-1:0] : elements[slot*WIDTH+:INPUT_WIDTH];
      end
    end
  endgenerate

  always @(posedge clk_i)
    elements_o <= is_padding[0] ? {UNIT_COUNT{pad_value_i}} : g_pixel[0].elements[0+:UNIT_COUNT*ELEMENT_WIDTH];
endmodule
`default_nettype wire
