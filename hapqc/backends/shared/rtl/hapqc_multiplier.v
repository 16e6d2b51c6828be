`default_nettype none
// The low WIDTH bits of the signed product of a_i and b_i, after CYCLE_COUNT cycles. That must be at least 2, and in
// LUTs at least $clog2(B_WIDTH).
module hapqc_multiplier #(
    parameter integer A_WIDTH = 8,
    parameter integer B_WIDTH = 4,  // even
    parameter integer WIDTH = 12,
    parameter integer USES_DSP = 0,
    parameter integer CYCLE_COUNT = 2
) (
    input  wire clk_i,
    input  wire signed [A_WIDTH-1:0] a_i,
    input  wire signed [B_WIDTH-1:0] b_i,
    output wire [WIDTH-1:0] product_o
);
  localparam integer LEVEL_COUNT = $clog2(B_WIDTH);
  localparam integer FULL_WIDTH = A_WIDTH + (USES_DSP != 0 ? B_WIDTH : 1 << LEVEL_COUNT);
  localparam integer USED_WIDTH = FULL_WIDTH < WIDTH ? FULL_WIDTH : WIDTH;

  wire [FULL_WIDTH-1:0] product;
  wire [USED_WIDTH-1:0] delayed;
  wire unused_upper_bits = ^product;
  genvar node;
  generate
    if (USES_DSP != 0) begin : g_dsp
      reg signed [A_WIDTH-1:0] a_q;
      reg signed [B_WIDTH-1:0] b_q;
      reg signed [FULL_WIDTH-1:0] product_q;
      always @(posedge clk_i) begin
        {a_q, b_q} <= {a_i, b_i};
        product_q <= a_q * b_q;
      end
      assign product = product_q;
    end else begin : g_lut
      // A binary heap. Each node holds the product of a_i and SPAN bits of b_i, from bit FIRST.
      for (node = 1; node < 1 << LEVEL_COUNT; node = node + 1) begin : g_node
        localparam integer SPAN = 2 << LEVEL_COUNT - $clog2(node + 1);
        localparam integer FIRST = node * SPAN - (1 << LEVEL_COUNT);
        wire [A_WIDTH+SPAN-1:0] sum;
        if (FIRST >= B_WIDTH) begin : g_zero
          assign sum = 0;
        end else if (SPAN == 2) begin : g_pair
          wire [A_WIDTH+1:0] a = {{2{a_i[A_WIDTH-1]}}, a_i};
          wire [A_WIDTH+1:0] low = b_i[FIRST] ? a : 0, high = b_i[FIRST+1] ? a << 1 : 0;
          reg [A_WIDTH+1:0] sum_q;
          always @(posedge clk_i) sum_q <= FIRST + 2 == B_WIDTH ? low - high : low + high;
          assign sum = sum_q;
        end else begin : g_adder
          localparam integer HALF = SPAN / 2;
          wire [A_WIDTH+HALF-1:0] low = g_node[2*node].sum;
          reg [A_WIDTH+SPAN-1:0] sum_q;
          always @(posedge clk_i)
            sum_q <= {g_node[2*node+1].sum + {{HALF{low[A_WIDTH+HALF-1]}}, low[HALF+:A_WIDTH]}, low[0+:HALF]};
          assign sum = sum_q;
        end
        wire unused_zero = ^sum;
      end
      assign product = g_node[1].sum;
    end
  endgenerate

  hapqc_latency #(.WIDTH(USED_WIDTH), .CYCLE_COUNT(CYCLE_COUNT - (USES_DSP != 0 ? 2 : LEVEL_COUNT))) u_latency (
      .clk_i(clk_i), .data_i(product[USED_WIDTH-1:0]), .data_o(delayed));
  assign product_o = {{WIDTH - USED_WIDTH{delayed[USED_WIDTH-1]}}, delayed};
endmodule
`default_nettype wire
