`default_nettype none
// Collects the decoded channels of each cell, and emits a BOX record if objectness times the best class score reaches
// MIN_SCORE. A SAMPLE record follows the last cell, and a sample word with sample_done_i becomes an END record.
// A cell takes one cycle per channel and one more; if its objectness reaches MIN_SCORE, up to 14 more.
module hapqc_box_assembler #(
    parameter integer CELL_COUNT = 4,
    parameter integer CLASS_COUNT = 2,
    parameter integer SUM_WIDTH = 14,
    parameter integer MIN_SCORE = 19661  // in units of 2 ** -16
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [SUM_WIDTH-1:0] in_sum_i,  // signed; read for the centre
    input  wire [15:0] in_entry_i,  // a size, or a probability of 12 bits
    input  wire sample_valid_i,
    output wire sample_ready_o,
    input  wire sample_done_i,
    input  wire [40:0] sample_data_i,
    output wire tvalid_o,
    input  wire tready_i,
    output wire [127:0] tdata_o,
    output wire tlast_o
);
  localparam integer CLASS_WIDTH = CLASS_COUNT > 1 ? $clog2(CLASS_COUNT) : 1;
  localparam [2:0] COLLECT = 0, CHECK = 1, MULTIPLY = 2, COMPARE = 3, EMIT_BOX = 4, LOAD_MARKER = 5, EMIT_MARKER = 6;

  reg [2:0] state_q;
  reg [5:0] field_q;  // one-hot: centre x, centre y, width, height, objectness, classes
  reg valid_q, was_last_cell_q;
  reg [1:0] record_type_q;
  reg [23:0] x_q, y_q;
  reg [15:0] width_q, height_q;
  reg [11:0] objectness_q, best_score_q;
  reg [23:0] product_q;
  reg [CLASS_WIDTH-1:0] best_class_q;
  wire last_class, last_cell, last_bit;
  wire [CLASS_WIDTH-1:0] class_index;
  wire [(CELL_COUNT > 1 ? $clog2(CELL_COUNT) : 1)-1:0] unused_cell;
  wire [3:0] unused_bit;

  assign in_ready_o = state_q == COLLECT;
  assign sample_ready_o = state_q == LOAD_MARKER;
  wire handshake = in_valid_i && in_ready_o;
  wire has_class = handshake && field_q[5];
  wire has_cell = has_class && last_class;
  wire [23:0] centre = {{24 - SUM_WIDTH{in_sum_i[SUM_WIDTH-1]}}, in_sum_i};
  wire [12:0] partial_sum = {1'b0, product_q[23:12]} + (product_q[0] ? {1'b0, best_score_q} : 13'd0);
  wire is_candidate = {1'b0, objectness_q, 4'hf} >= MIN_SCORE[16:0];
  wire is_box = {1'b0, product_q[23:8]} >= MIN_SCORE[16:0];
  wire [2:0] after_cell = was_last_cell_q ? LOAD_MARKER : COLLECT;

  hapqc_counter #(.COUNT(CLASS_COUNT)) u_class (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(has_class), .value_o(class_index), .last_o(last_class));
  hapqc_counter #(.COUNT(CELL_COUNT)) u_cell (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(has_cell), .value_o(unused_cell), .last_o(last_cell));
  hapqc_counter #(.COUNT(12)) u_bit (
      .clk_i(clk_i), .rst_i(rst_i), .increment_i(state_q == MULTIPLY), .value_o(unused_bit), .last_o(last_bit));

  always @(posedge clk_i) begin
    case (state_q)
      // An END record overwrites the fields, so it is emitted only between cells.
      COLLECT: if (has_cell) state_q <= CHECK;
               else if (field_q[0] && !in_valid_i && sample_valid_i && sample_done_i) state_q <= LOAD_MARKER;
      CHECK: state_q <= is_candidate ? MULTIPLY : after_cell;
      MULTIPLY: if (last_bit) state_q <= COMPARE;
      COMPARE: {valid_q, state_q} <= {is_box, is_box ? EMIT_BOX : after_cell};
      EMIT_BOX: if (tready_i) {valid_q, state_q} <= {1'b0, after_cell};
      LOAD_MARKER: if (sample_valid_i) {valid_q, state_q} <= {1'b1, EMIT_MARKER};
      default: if (tready_i) {valid_q, state_q} <= {1'b0, sample_valid_i && sample_done_i ? LOAD_MARKER : COLLECT};
    endcase
    if (rst_i) {valid_q, state_q} <= {1'b0, COLLECT};

    if (rst_i || has_cell) field_q <= 6'd1;
    else if (handshake && !field_q[5]) field_q <= field_q << 1;
    if (has_cell) was_last_cell_q <= last_cell;
    if (in_ready_o) begin
      record_type_q <= 2'd0;
      if (field_q[0]) x_q <= centre;
      if (field_q[1]) y_q <= centre;
      if (field_q[2]) width_q <= in_entry_i;
      if (field_q[3]) height_q <= in_entry_i;
      if (field_q[4]) {objectness_q, best_score_q, best_class_q} <= {in_entry_i[11:0], 12'd0, {CLASS_WIDTH{1'b0}}};
      if (has_class && in_entry_i[11:0] > best_score_q) {best_score_q, best_class_q} <= {in_entry_i[11:0], class_index};
    end
    if (state_q == CHECK) product_q <= {12'd0, objectness_q};
    if (state_q == MULTIPLY) product_q <= {partial_sum, product_q[11:1]};
    if (sample_ready_o) begin
      record_type_q <= {sample_done_i, !sample_done_i};
      {y_q, x_q} <= sample_done_i ? 48'd0 : {7'd0, sample_data_i};
      {width_q, height_q, product_q, best_class_q} <= 0;
    end
  end

  assign tvalid_o = valid_q && !rst_i;
  assign tlast_o = |record_type_q;
  assign tdata_o = {record_type_q, {14 - CLASS_WIDTH{1'b0}}, best_class_q, product_q[23:8],
                    8'd0, height_q, 8'd0, width_q, y_q, x_q};

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (SUM_WIDTH > 24 || CLASS_WIDTH > 14) begin : g_invalid_width
      error_SUM_WIDTH_and_CLASS_COUNT_must_fit_a_record u_error ();
    end
    if (MIN_SCORE < 16 || MIN_SCORE > 65536) begin : g_invalid_score
      error_MIN_SCORE_must_be_from_16_to_65536 u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
