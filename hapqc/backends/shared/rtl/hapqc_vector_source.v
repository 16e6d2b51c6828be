`default_nettype none
// Selects the vectors that the units process: the array's sums, the sum or maximum of each window, or an input port.
// They wait in a queue, and vector_o follows issue_i by 4 cycles.
module hapqc_vector_source #(
    parameter integer UNIT_COUNT = 4,
    parameter integer SUM_WIDTH = 16,
    parameter integer ELEMENT_WIDTH = 12  // below SUM_WIDTH
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire walks_i,
    input  wire is_conv_i,
    input  wire reduces_i,  // over the tap loops up to the kernel row; otherwise each word is a vector
    input  wire takes_maximum_i,
    input  wire sums_valid_i,
    input  wire [UNIT_COUNT*SUM_WIDTH-1:0] sums_i,
    input  wire tap_valid_i,
    input  wire [5:0] tap_wraps_i,
    input  wire [UNIT_COUNT*ELEMENT_WIDTH-1:0] elements_i,  // 5 cycles after tap_valid_i
    input  wire port_valid_i,
    input  wire [UNIT_COUNT*ELEMENT_WIDTH-1:0] port_elements_i,
    output reg  has_source_space_o,
    output reg  has_vector_o,
    input  wire issue_i,
    output wire [UNIT_COUNT*SUM_WIDTH-1:0] vector_o
);
  wire element_valid, ends_window, reads;
  wire unused = ^tap_wraps_i;
  hapqc_shift_register #(.WIDTH(2), .STAGE_COUNT(5)) u_flags (
      .clk_i(clk_i), .clear_i(rst_i), .enable_i(1'b1), .data_i({tap_valid_i && !is_conv_i, tap_wraps_i[4] || !reduces_i}),
      .data_o({element_valid, ends_window}));
  hapqc_shift_register #(.STAGE_COUNT(3)) u_reads (
      .clk_i(clk_i), .clear_i(rst_i), .enable_i(1'b1), .data_i(issue_i), .data_o(reads));

  reg is_first_q, is_reduced_q, push_q;
  reg [4:0] head_q, tail_q, level_q;
  always @(posedge clk_i) begin
    if (start_i || element_valid) is_first_q <= start_i || ends_window;
    is_reduced_q <= element_valid && ends_window;
    push_q <= sums_valid_i || is_reduced_q || port_valid_i;
    if (push_q) tail_q <= tail_q + 1'b1;
    if (reads) head_q <= head_q + 1'b1;
    if (push_q != issue_i) level_q <= level_q + {{4{issue_i}}, 1'b1};
    has_vector_o <= push_q || level_q > 1 || (level_q == 1 && !issue_i);
    has_source_space_o <= level_q < 16;
    if (rst_i) {is_reduced_q, push_q, head_q, tail_q, level_q, has_vector_o} <= 0;
  end

  genvar unit;
  generate
    for (unit = 0; unit < UNIT_COUNT; unit = unit + 1) begin : g_unit
      wire [ELEMENT_WIDTH-1:0] element = elements_i[unit*ELEMENT_WIDTH+:ELEMENT_WIDTH];
      wire [SUM_WIDTH-1:0] extended = {{SUM_WIDTH - ELEMENT_WIDTH{1'b0}}, element};
      reg [SUM_WIDTH-1:0] reduced_q, selected_q;
      always @(posedge clk_i) begin
        if (element_valid && (is_first_q || !takes_maximum_i || element > reduced_q[ELEMENT_WIDTH-1:0]))
          reduced_q <= extended + (is_first_q || takes_maximum_i ? 0 : reduced_q);
        selected_q <= is_conv_i ? sums_i[unit*SUM_WIDTH+:SUM_WIDTH] : walks_i ? reduced_q
            : {{SUM_WIDTH - ELEMENT_WIDTH{1'b0}}, port_elements_i[unit*ELEMENT_WIDTH+:ELEMENT_WIDTH]};
      end
      hapqc_ram #(.WIDTH(SUM_WIDTH), .DEPTH(32)) u_queue (
          .clk_i(clk_i), .write_i(push_q), .write_address_i(tail_q), .write_data_i(selected_q),
          .read_i(1'b1), .address_i(head_q), .data_o(vector_o[unit*SUM_WIDTH+:SUM_WIDTH]));
    end
  endgenerate
endmodule
`default_nettype wire
