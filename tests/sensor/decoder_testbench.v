// Decodes and expands the words in +input, each {last, 64 bits}, as format number +format, and writes each event to
// +output as {time, x, y, polarity}. +stall stalls both ends at random.
module testbench (input wire clk);
  reg [8*1024-1:0] path;
  integer input_file, output_file, format, scan_count, cycle = 0, idle = 0;
  reg has_stalls, valid = 0, ready = 0;
  reg [64:0] word, next_word;
  wire [3:0] word_ready;
  wire reset = cycle < 2;

  initial begin
    scan_count = $value$plusargs("format=%d", format) + $value$plusargs("input=%s", path);
    input_file = $fopen(path, "r");
    scan_count = $value$plusargs("output=%s", path);
    output_file = $fopen(path, "w");
    has_stalls = $test$plusargs("stall");
  end

  always @(posedge clk) begin
    cycle <= cycle + 1;
    idle <= valid ? 0 : idle + 1;
    ready <= !has_stalls || $random % 3 != 0;
    if (!reset && (!valid || word_ready[format])) begin
      scan_count = 0;
      if (input_file != 0 && (!has_stalls || $random % 3 != 0)) scan_count = $fscanf(input_file, "%h", next_word);
      {valid, word} <= {scan_count == 1, next_word};
    end
    if (idle == 500) begin
      $display("%0d", cycle - 500);
      $finish;
    end
  end

  genvar index;
  for (index = 0; index < 4; index = index + 1) begin : g_format
    localparam [39:0] FORMAT = index == 0 ? "evt2" : index == 1 ? "evt21" : index == 2 ? "evt3" : "aer";
    localparam MASK_WIDTH = index == 1 ? 32 : index == 2 ? 12 : 1, WIDTH = index == 3 ? 14 : 12;
    wire vector_valid, vector_ready, event_valid, is_event;
    wire [MASK_WIDTH-1:0] mask;
    wire [WIDTH-1:0] vector_x, vector_y, x, y;
    wire [40:0] vector_fields, fields;
    hapqc_event_decoder #(.FORMAT(FORMAT)) u_decoder (
        .clk_i(clk), .rst_i(reset), .in_valid_i(valid && format == index), .in_ready_o(word_ready[index]),
        .in_last_i(word[64]), .in_data_i(word), .out_valid_o(vector_valid), .out_ready_i(vector_ready), .out_last_o(),
        .out_tick_o(), .out_time_o(vector_fields[40:1]), .out_x_o(vector_x), .out_y_o(vector_y),
        .out_polarity_o(vector_fields[0]), .out_mask_o(mask));
    hapqc_vector_expander #(.WIDTH(WIDTH + 41), .MASK_WIDTH(MASK_WIDTH), .COORDINATE_WIDTH(WIDTH)) u_expander (
        .clk_i(clk), .rst_i(reset), .in_valid_i(vector_valid), .in_ready_o(vector_ready), .in_last_i(1'b0),
        .in_mask_i(mask), .in_x_i(vector_x), .in_data_i({vector_y, vector_fields}), .out_valid_o(event_valid),
        .out_ready_i(ready), .out_last_o(), .out_event_o(is_event), .out_x_o(x), .out_data_o({y, fields}));
    always @(posedge clk)
      if (!reset && event_valid && ready && is_event)
        $fdisplay(output_file, "%h", {24'd0, fields[40:1], 16'd0 + x, 16'd0 + y, 8'd0 + fields[0]});
  end
endmodule
