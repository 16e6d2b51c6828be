`default_nettype none
// Converts words of unsigned elements to events, one per cycle, through a tree of hapqc_nonzero_selector.
// An event is an element's index and an addend of 1 .. 2^DIGIT_WIDTH; digit_o is the addend modulo 2^DIGIT_WIDTH.
// An all-zero word produces one event with hit_o low. With a queue, it produces none unless it has last_i.
module hapqc_event_encoder #(
    parameter integer ELEMENT_COUNT = 18,
    parameter integer MAX_INPUT_VALUE = 15,
    parameter integer DIGIT_WIDTH = 2,  // at most $clog2(MAX_INPUT_VALUE)
    parameter integer TAG_WIDTH = 1,  // bits that accompany each word
    parameter [0:0] HAS_QUEUE = 1'b0,  // a FIFO of input words, so that neighbouring encoders may drift apart
    parameter integer INPUT_WIDTH = $clog2(MAX_INPUT_VALUE + 1),  // derived
    parameter integer EVENT_WIDTH = TAG_WIDTH + $clog2(ELEMENT_COUNT)  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire in_valid_i,
    output wire in_ready_o,
    input  wire [ELEMENT_COUNT*INPUT_WIDTH-1:0] in_data_i,
    input  wire [TAG_WIDTH-1:0] tag_i,
    input  wire last_i,
    output wire out_valid_o,
    input  wire out_ready_i,
    output wire hit_o,
    output wire [EVENT_WIDTH-1:0] index_o,  // {tag_i, index of the element}
    output wire [INPUT_WIDTH-1:0] digit_o,
    output wire last_o  // only with out_valid_o
);
  localparam integer INDEX_WIDTH = $clog2(ELEMENT_COUNT);
  // The first level selects among 2 to 8 chunks, and every other level among 4, which takes one LUT per bit.
  localparam integer LEVEL_COUNT = INDEX_WIDTH == 1 ? 1 : INDEX_WIDTH / 2;

  // The number of elements in a word at the output of `level`. Level 0 is the queue.
  function integer count_elements(input integer level);
    if (level > 0) count_elements = 1 << 2 * (LEVEL_COUNT - level);
    else count_elements = ELEMENT_COUNT;
  endfunction

  wire event_valid, event_ready, event_hit, event_last;
  wire [EVENT_WIDTH-1:0] event_index;
  wire [INPUT_WIDTH-1:0] event_digit;

  genvar level, chunk;
  generate
    for (level = 0; level <= LEVEL_COUNT; level = level + 1) begin : g_level
      localparam integer DATA_WIDTH = count_elements(level) * INPUT_WIDTH;
      localparam integer PREFIX_WIDTH = EVENT_WIDTH - $clog2(count_elements(level));
      wire valid, ready, last;
      wire [DATA_WIDTH-1:0] data;
      wire [PREFIX_WIDTH-1:0] prefix;

      // The chunks among which the next level selects. A queue stores their flags, which shortens its read path.
      localparam integer NEXT_WIDTH = count_elements(level < LEVEL_COUNT ? level + 1 : level) * INPUT_WIDTH;
      localparam integer NEXT_COUNT = (DATA_WIDTH - 1) / NEXT_WIDTH + 1;
      wire [DATA_WIDTH-1:0] tested_data;
      wire [NEXT_COUNT-1:0] tested_nonzero, nonzero;
      wire unused_nonzero = &nonzero;
      for (chunk = 0; chunk < NEXT_COUNT; chunk = chunk + 1) begin : g_chunk
        localparam integer STOP = chunk < NEXT_COUNT - 1 ? (chunk + 1) * NEXT_WIDTH : DATA_WIDTH;
        assign tested_nonzero[chunk] = |tested_data[STOP-1:chunk*NEXT_WIDTH];
      end

      if (level > 0) begin : g_selector
        localparam integer PARENT_COUNT = count_elements(level - 1);
        localparam integer CHUNK_COUNT = (PARENT_COUNT - 1) / count_elements(level) + 1;
        localparam integer CHUNK_INDEX_WIDTH = $clog2(CHUNK_COUNT);
        assign tested_data = data;
        assign nonzero = tested_nonzero;
        hapqc_nonzero_selector #(
            .CHUNK_COUNT(CHUNK_COUNT), .CHUNK_WIDTH(DATA_WIDTH), .TAG_WIDTH(PREFIX_WIDTH - CHUNK_INDEX_WIDTH)
        ) u_selector (
            .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(g_level[level-1].valid), .in_ready_o(g_level[level-1].ready),
            .in_data_i({{CHUNK_COUNT * DATA_WIDTH - PARENT_COUNT * INPUT_WIDTH{1'b0}}, g_level[level-1].data}),
            .nonzero_i(g_level[level-1].nonzero), .tag_i(g_level[level-1].prefix), .last_i(g_level[level-1].last),
            .out_valid_o(valid), .out_ready_i(ready), .out_data_o(data), .index_o(prefix[CHUNK_INDEX_WIDTH-1:0]),
            .tag_o(prefix[PREFIX_WIDTH-1:CHUNK_INDEX_WIDTH]), .last_o(last));
      end else if (HAS_QUEUE) begin : g_queue
        assign tested_data = in_data_i;
        hapqc_lfsr_fifo #(.WIDTH(NEXT_COUNT + 1 + TAG_WIDTH + DATA_WIDTH)) u_queue (
            .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(in_valid_i && (last_i || |tested_nonzero)),
            .in_ready_o(in_ready_o), .in_data_i({tested_nonzero, last_i, tag_i, in_data_i}),
            .out_valid_o(valid), .out_ready_i(ready), .out_data_o({nonzero, last, prefix, data}));
      end else begin : g_direct
        assign {valid, last, prefix, data} = {in_valid_i, last_i, tag_i, in_data_i};
        assign in_ready_o = ready;
        assign tested_data = in_data_i;
        assign nonzero = tested_nonzero;
      end
    end

    if (MAX_INPUT_VALUE > 1 << DIGIT_WIDTH) begin : g_split
      hapqc_value_splitter #(
          .VALUE_WIDTH(INPUT_WIDTH), .DIGIT_WIDTH(DIGIT_WIDTH), .TAG_WIDTH(EVENT_WIDTH)
      ) u_splitter (
          .clk_i(clk_i), .rst_i(rst_i),
          .in_valid_i(g_level[LEVEL_COUNT].valid), .in_ready_o(g_level[LEVEL_COUNT].ready),
          .value_i(g_level[LEVEL_COUNT].data), .tag_i(g_level[LEVEL_COUNT].prefix), .last_i(g_level[LEVEL_COUNT].last),
          .out_valid_o(event_valid), .out_ready_i(event_ready), .hit_o(event_hit), .digit_o(event_digit),
          .tag_o(event_index), .last_o(event_last));
    end else begin : g_whole
      // At least one register separates in_valid_i from last_o.
      localparam integer STAGE_COUNT = LEVEL_COUNT == 0 ? 1 : 0;
      wire last;
      wire [INPUT_WIDTH-1:0] value;
      hapqc_pipeline_control #(.STAGE_COUNT(STAGE_COUNT)) u_control (
          .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(g_level[LEVEL_COUNT].valid), .enable_o(g_level[LEVEL_COUNT].ready),
          .out_valid_o(event_valid), .out_ready_i(event_ready));
      hapqc_shift_register #(.WIDTH(1 + EVENT_WIDTH + INPUT_WIDTH), .STAGE_COUNT(STAGE_COUNT)) u_event (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(g_level[LEVEL_COUNT].ready),
          .data_i({g_level[LEVEL_COUNT].last, g_level[LEVEL_COUNT].prefix, g_level[LEVEL_COUNT].data}),
          .data_o({last, event_index, value}));
      assign event_hit = |value;
      assign event_digit = value & ~({INPUT_WIDTH{1'b1}} << DIGIT_WIDTH);
      assign event_last = event_valid && last;
    end

    // Without a queue, in_ready_o would depend on out_ready_i through every level. Events are the narrowest
    // stream, so a skid buffer cuts that path here.
    if (!HAS_QUEUE && LEVEL_COUNT > 0) begin : g_skid
      wire last;
      hapqc_skid_buffer #(.WIDTH(2 + EVENT_WIDTH + INPUT_WIDTH)) u_skid (
          .clk_i(clk_i), .rst_i(rst_i), .in_valid_i(event_valid), .in_ready_o(event_ready),
          .in_data_i({event_last, event_hit, event_index, event_digit}),
          .out_valid_o(out_valid_o), .out_ready_i(out_ready_i), .out_data_o({last, hit_o, index_o, digit_o}));
      assign last_o = out_valid_o && last;
    end else begin : g_direct
      assign {out_valid_o, last_o, hit_o, index_o, digit_o} =
          {event_valid, event_last, event_hit, event_index, event_digit};
      assign event_ready = out_ready_i;
    end
  endgenerate

  // Parameter checks: an undefined module stops elaboration.
  generate
    if (ELEMENT_COUNT < 1 || MAX_INPUT_VALUE < 1 || TAG_WIDTH < 1) begin : g_invalid_size
      error_sizes_must_be_positive u_error ();
    end
  endgenerate
endmodule
`default_nettype wire
