// Formal properties of the stream cells. The inputs of each top module are unconstrained, except by the assumptions.

// The handshake rule: a valid word stays valid and unchanged until it is accepted.
module handshake_rule #(
    parameter WIDTH = 1,
    parameter IS_ASSUMED = 0
) (
    input wire clk, reset, valid, ready,
    input wire [WIDTH-1:0] data
);
  reg stalled = 0;
  reg [WIDTH-1:0] previous;
  always @(posedge clk) {stalled, previous} <= {!reset && valid && !ready, data};
  wire holds = reset || !stalled || valid && data == previous;
  always @* if (IS_ASSUMED) assume (holds); else assert (holds);
endmodule

// The output is the input's sequence of elements, with INPUT_COUNT and OUTPUT_COUNT elements per word.
// `track` selects any one input element. It must leave after exactly the elements that preceded it, which excludes
// loss, repetition and reordering. An element counts as offered while it is valid, since a cell may emit it before it
// accepts the word.
module stream_scoreboard #(
    parameter WIDTH = 2,
    parameter INPUT_COUNT = 1,
    parameter OUTPUT_COUNT = 1,
    parameter CAPACITY = 2,  // elements
    parameter MAX_LATENCY = 4
) (
    input wire clk, reset, in_valid, in_ready, out_valid, out_ready,
    input wire [INPUT_COUNT*WIDTH-1:0] in_data,
    input wire [OUTPUT_COUNT*WIDTH-1:0] out_data
);
  localparam COUNT_WIDTH = $clog2(CAPACITY + INPUT_COUNT + 1) + 1;
  (* anyseq *) wire track;
  (* anyconst *) wire [$clog2(INPUT_COUNT):0] input_index;
  reg initialised = 0, was_offered, was_tracking;
  reg [COUNT_WIDTH-1:0] previous_count, previous_distance;
  reg [WIDTH-1:0] previous_element;
  reg [$clog2(MAX_LATENCY + 2)-1:0] wait_cycles;

  wire is_new = in_valid && !was_offered;
  wire pop = out_valid && out_ready;
  wire starts = is_new && track && !was_tracking;
  wire is_tracking = was_tracking || starts;
  wire [COUNT_WIDTH-1:0] count = previous_count + (is_new ? INPUT_COUNT : 0);
  wire [COUNT_WIDTH-1:0] distance = starts ? previous_count + input_index : previous_distance;
  wire [WIDTH-1:0] element = starts ? in_data >> input_index * WIDTH : previous_element;
  wire [WIDTH-1:0] output_element = out_data >> distance * WIDTH;
  wire is_at_output = is_tracking && distance < OUTPUT_COUNT;
  // The cell owes an output word or, if it has too few elements for one, an input handshake.
  wire is_waiting = count >= OUTPUT_COUNT ? !out_valid : in_valid && !in_ready;

  always @(posedge clk) begin
    initialised <= 1;
    was_offered <= !reset && in_valid && !in_ready;
    was_tracking <= !reset && is_tracking && !(pop && is_at_output);
    previous_count <= reset ? 0 : count - (pop ? OUTPUT_COUNT : 0);
    previous_distance <= distance - (pop ? OUTPUT_COUNT : 0);
    previous_element <= element;
    wait_cycles <= !reset && is_waiting ? wait_cycles + 1 : 0;
  end

  handshake_rule #(INPUT_COUNT * WIDTH, 1) input_rule (clk, reset, in_valid, in_ready, in_data);
  handshake_rule #(OUTPUT_COUNT * WIDTH, 0) output_rule (clk, reset, out_valid, out_ready, out_data);
  always @* begin
    assume (initialised || reset);
    assume (input_index < INPUT_COUNT);
    if (!reset) begin
      assert (count <= CAPACITY + INPUT_COUNT);
      assert (!out_valid || count >= OUTPUT_COUNT);
      assert (!out_valid || !is_at_output || output_element == element);
      assert (wait_cycles <= MAX_LATENCY);
    end
  end
endmodule

// Any cell with one input and one output stream. The macro CELL is its module name with its parameters.
module cell_properties #(
    parameter WIDTH = 2,
    parameter INPUT_COUNT = 1,
    parameter OUTPUT_COUNT = 1,
    parameter CAPACITY = 2
) (
    input wire clk, reset, in_valid, out_ready,
    input wire [INPUT_COUNT*WIDTH-1:0] in_data
);
  wire in_ready, out_valid;
  wire [OUTPUT_COUNT*WIDTH-1:0] out_data;
  `CELL dut (
      .clk_i(clk), .rst_i(reset), .in_valid_i(in_valid), .in_ready_o(in_ready), .in_data_i(in_data),
      .out_valid_o(out_valid), .out_ready_i(out_ready), .out_data_o(out_data));
  stream_scoreboard #(WIDTH, INPUT_COUNT, OUTPUT_COUNT, CAPACITY) scoreboard (
      clk, reset, in_valid, in_ready, out_valid, out_ready, in_data, out_data);
endmodule

// Every consumer of a fork receives the whole input, and the input is accepted once all of them have the word.
module fork_properties (
    input wire clk, reset, in_valid,
    input wire [1:0] data,
    input wire [2:0] out_ready
);
  wire in_ready;
  wire [2:0] out_valid;
  `CELL dut (
      .clk_i(clk), .rst_i(reset), .in_valid_i(in_valid), .in_ready_o(in_ready), .out_valid_o(out_valid),
      .out_ready_i(out_ready));
  for (genvar index = 0; index < 3; index = index + 1) begin : g_output
    reg has_word;
    wire pop = out_valid[index] && out_ready[index];
    always @(posedge clk) has_word <= !reset && in_valid && !in_ready && (has_word || pop);
    always @* if (!reset) assert (out_valid[index] == (in_valid && !has_word));
    wire is_served = has_word || pop;
    handshake_rule #(2, 0) output_rule (clk, reset, out_valid[index], out_ready[index], data);
  end
  handshake_rule #(2, 1) input_rule (clk, reset, in_valid, in_ready, data);
  reg initialised = 0;
  always @(posedge clk) initialised <= 1;
  always @* begin
    assume (initialised || reset);
    if (!reset && in_valid)
      assert (in_ready == (g_output[0].is_served && g_output[1].is_served && g_output[2].is_served));
  end
endmodule

// A padder passes every input word, and appends zeros so that each packet ends after a multiple of 3 words.
module padder_properties (
    input wire clk, reset, in_valid, in_last, out_ready,
    input wire [1:0] in_data
);
  wire in_ready, out_valid, out_last, padding;
  wire [1:0] out_data;
  `CELL dut (
      .clk_i(clk), .rst_i(reset), .in_valid_i(in_valid), .in_ready_o(in_ready), .in_data_i(in_data),
      .in_last_i(in_last), .out_valid_o(out_valid), .out_ready_i(out_ready), .out_data_o(out_data),
      .out_last_o(out_last), .padding_o(padding));
  reg [1:0] index, missing_count;
  always @(posedge clk)
    if (reset) {index, missing_count} <= 0;
    else if (out_valid && out_ready) begin
      index <= index == 2 ? 0 : index + 1;
      missing_count <= missing_count ? missing_count - 1 : in_last ? 2 - index : 0;
    end
  handshake_rule #(3, 1) input_rule (clk, reset, in_valid, in_ready, {in_last, in_data});
  handshake_rule #(3, 0) output_rule (clk, reset, out_valid, out_ready, {out_last, out_data});
  reg initialised = 0;
  always @(posedge clk) initialised <= 1;
  always @* begin
    assume (initialised || reset);
    if (!reset) begin
      assert (padding == (missing_count != 0));
      if (padding) assert ({in_ready, out_valid, out_data, out_last} == {4'b0100, missing_count == 1});
      else assert ({in_ready, out_valid, out_data, out_last} == {out_ready, in_valid, in_data, in_last && index == 2});
    end
  end
endmodule
