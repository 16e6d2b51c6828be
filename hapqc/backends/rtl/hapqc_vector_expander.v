`default_nettype none
// Emits the events of a vector, lowest column first, at one per cycle. A vector without events takes one cycle, with
// out_event_o low. out_last_o is high for the final output of a vector that has in_last_i.
module hapqc_vector_expander #(
    parameter integer WIDTH = 8,
    parameter integer MASK_WIDTH = 12,
    parameter integer COORDINATE_WIDTH = 12
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire in_last_i,
    input  wire [MASK_WIDTH-1:0] in_mask_i,
    input  wire [COORDINATE_WIDTH-1:0] in_x_i,
    input  wire [WIDTH-1:0] in_data_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire out_last_o,
    output wire out_event_o,
    output wire [COORDINATE_WIDTH-1:0] out_x_o,
    output wire [WIDTH-1:0] out_data_o
);
  function has_two_bits(input [MASK_WIDTH-1:0] mask);
    integer index;
    reg has_one_bit;
    begin
      {has_one_bit, has_two_bits} = 2'b00;
      for (index = 0; index < MASK_WIDTH; index = index + 1)
        {has_one_bit, has_two_bits} = {has_one_bit || mask[index], has_two_bits || has_one_bit && mask[index]};
    end
  endfunction

  function [COORDINATE_WIDTH-1:0] encode_one_hot(input [MASK_WIDTH-1:0] mask);
    integer index;
    begin
      encode_one_hot = 0;
      for (index = 0; index < MASK_WIDTH; index = index + 1)
        encode_one_hot = encode_one_hot | {COORDINATE_WIDTH{mask[index]}} & index[COORDINATE_WIDTH-1:0];
    end
  endfunction

  generate
    if (MASK_WIDTH == 1) begin : g_single
      wire unused = &{clk_i, rst_i};
      assign {out_valid_o, in_ready_o, out_last_o} = {in_valid_i, out_ready_i, in_last_i};
      assign {out_event_o, out_x_o, out_data_o} = {in_mask_i, in_x_i, in_data_i};
    end else begin : g_vector
      reg valid_q, last_q;
      reg [MASK_WIDTH-1:0] remaining_q, lowest_q;
      reg [COORDINATE_WIDTH-1:0] x_q, lowest_x_q, event_x_q;
      reg [WIDTH-1:0] data_q;
      reg event_q;
      wire enable;
      wire [MASK_WIDTH-1:0] decremented = remaining_q - 1'b1;
      wire is_final = !has_two_bits(remaining_q);
      assign in_ready_o = enable && is_final;

      always @(posedge clk_i) begin
        if (rst_i) valid_q <= 1'b0;
        else if (in_ready_o) valid_q <= in_valid_i;
        if (rst_i || in_ready_o && !in_valid_i) remaining_q <= 0;
        else if (enable) remaining_q <= is_final ? in_mask_i : remaining_q & decremented;
        if (in_ready_o) {last_q, x_q, data_q} <= {in_last_i, in_x_i, in_data_i};
        if (enable) begin
          {lowest_q, lowest_x_q} <= {remaining_q & ~decremented, x_q};
          {event_q, event_x_q} <= {|lowest_q, lowest_x_q + encode_one_hot(lowest_q)};
        end
      end
      hapqc_pipeline_control #(.STAGE_COUNT(2)) u_control (
          .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(valid_q), .enable_o(enable),
          .out_valid_o(out_valid_o), .out_ready_i(out_ready_i));
      hapqc_shift_register #(.WIDTH(WIDTH + 1), .STAGE_COUNT(2)) u_data (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(enable),
          .data_i({last_q && is_final, data_q}), .data_o({out_last_o, out_data_o}));
      assign {out_event_o, out_x_o} = {event_q, event_x_q};
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (WIDTH < 1 || MASK_WIDTH < 1 || COORDINATE_WIDTH < 1) begin : g_invalid_size
      error_widths_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
