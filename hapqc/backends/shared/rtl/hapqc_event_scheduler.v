`default_nettype none
// Turns the words of hapqc_activation_buffer into events. A word's window entry holds a mask of the slots that have
// weights, and their background digits. An event is a slot whose digit differs from the background in any pixel, and its
// value is the difference. Slot n belongs to bank n % BANK_COUNT. The banks finish each digit together.
// rows_o follows an issue by 2 cycles; values_o and the other outputs follow it by 1.
module hapqc_event_scheduler #(
    parameter integer BUS_WIDTH = 32,
    parameter integer COUNT_WIDTH = 12,
    parameter integer PIXEL_COUNT = 2,
    parameter integer BANK_COUNT = 2,
    parameter integer SLOT_COUNT = 8,
    parameter integer INPUT_WIDTH = 8,  // a multiple of DIGIT_WIDTH
    parameter integer DIGIT_WIDTH = 2,
    parameter integer HAS_BACKGROUND = 1,
    parameter integer WEIGHT_ROW_WIDTH = 8,
    parameter integer ENTRY_ROW_WIDTH = 4,
    parameter [87:0] ENTRY_STYLE = "distributed",
    parameter integer VALUE_WIDTH = DIGIT_WIDTH + HAS_BACKGROUND  // derived
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire start_i,
    input  wire half_i,
    input  wire restart_i,
    input  wire write_i,
    input  wire [BUS_WIDTH-1:0] word_i,
    input  wire is_conv_i,
    input  wire [5*COUNT_WIDTH-1:0] tap_limits_i,
    input  wire [WEIGHT_ROW_WIDTH-1:0] weight_row_i,
    input  wire [WEIGHT_ROW_WIDTH-1:0] weight_row_step_i,

    input  wire tap_valid_i,
    input  wire [5:0] tap_wraps_i,
    input  wire [PIXEL_COUNT-1:0] is_present_i,
    input  wire [PIXEL_COUNT*SLOT_COUNT*INPUT_WIDTH-1:0] inputs_i,  // 5 cycles after tap_valid_i
    output reg  has_event_space_o,

    input  wire frees_sums_i,
    output wire [BANK_COUNT*WEIGHT_ROW_WIDTH-1:0] rows_o,
    output wire [BANK_COUNT*PIXEL_COUNT*VALUE_WIDTH-1:0] values_o,
    output reg  clears_sums_o,
    output reg  shifts_sums_o,
    output reg  stores_sums_o  // in the cycle after the last event of a window
);
  localparam integer BANK_SLOT_COUNT = SLOT_COUNT / BANK_COUNT;
  localparam integer DIGIT_INDEX_WIDTH = INPUT_WIDTH > DIGIT_WIDTH ? $clog2(INPUT_WIDTH / DIGIT_WIDTH) : 1;
  localparam integer ENTRY_WIDTH = SLOT_COUNT * (1 + HAS_BACKGROUND * DIGIT_WIDTH);

  wire entry_valid, entry_ends_digit, entry_ends_window;
  wire [PIXEL_COUNT-1:0] is_present;
  wire unused = ^{tap_wraps_i, tap_limits_i};
  hapqc_shift_register #(.WIDTH(3), .STAGE_COUNT(3)) u_flags (
      .clk_i(clk_i), .clear_i(rst_i), .enable_i(1'b1), .data_i({tap_valid_i && is_conv_i, tap_wraps_i[5:4]}),
      .data_o({entry_valid, entry_ends_window, entry_ends_digit}));
  hapqc_latency #(.WIDTH(PIXEL_COUNT), .CYCLE_COUNT(5)) u_present (.clk_i(clk_i), .data_i(is_present_i), .data_o(is_present));

  reg [ENTRY_ROW_WIDTH-1:0] entry_row_q;
  reg [ENTRY_WIDTH-1:0] entry_q;
  wire [ENTRY_WIDTH-1:0] entry;
  hapqc_wide_ram #(.BUS_WIDTH(BUS_WIDTH), .BANK_WIDTH(ENTRY_WIDTH), .ROW_WIDTH(ENTRY_ROW_WIDTH + 1), .STYLE(ENTRY_STYLE)) u_entries (
      .clk_i(clk_i), .restart_i(restart_i), .first_row_i({!half_i, {ENTRY_ROW_WIDTH{1'b0}}}), .write_i(write_i),
      .word_i(word_i), .rows_i({half_i, entry_row_q}), .data_o(entry));

  // Bit n of these is aligned with inputs_i at n = 1, and with the banks' inputs at n = 2.
  reg [2:0] valid_q, ends_digit_q, ends_window_q;
  reg [DIGIT_INDEX_WIDTH-1:0] digit_q;
  reg [WEIGHT_ROW_WIDTH-1:0] row_q;
  always @(posedge clk_i) begin
    if (start_i || entry_valid) entry_row_q <= start_i || entry_ends_window ? 0 : entry_row_q + 1'b1;
    entry_q <= entry;
    valid_q <= rst_i ? 3'd0 : {valid_q[1:0], entry_valid};
    ends_digit_q <= {ends_digit_q[1:0], entry_ends_digit};
    ends_window_q <= {ends_window_q[1:0], entry_ends_window};
    if (start_i || (valid_q[1] && ends_digit_q[1]))
      digit_q <= start_i || ends_window_q[1] ? tap_limits_i[4*COUNT_WIDTH+:DIGIT_INDEX_WIDTH] : digit_q - 1'b1;
    if (start_i || valid_q[2]) row_q <= start_i || ends_digit_q[2] ? weight_row_i : row_q + weight_row_step_i;
  end

  wire [BANK_COUNT-1:0] has_space, is_at_barrier, ends_window, issue;
  reg has_credit_q;
  wire releases = &is_at_barrier && has_credit_q;
  wire unused_copies = ^ends_window;

  genvar bank, slot, pixel;
  generate
    for (bank = 0; bank < BANK_COUNT; bank = bank + 1) begin : g_bank
      reg [BANK_SLOT_COUNT-1:0] mask_q;
      reg [BANK_SLOT_COUNT*PIXEL_COUNT*VALUE_WIDTH-1:0] values_q;
      for (slot = 0; slot < BANK_SLOT_COUNT; slot = slot + 1) begin : g_slot
        localparam integer INDEX = slot * BANK_COUNT + bank;
        wire [DIGIT_WIDTH-1:0] background;
        wire [PIXEL_COUNT-1:0] differs;
        if (HAS_BACKGROUND != 0) begin : g_background
          assign background = entry_q[SLOT_COUNT+INDEX*DIGIT_WIDTH+:DIGIT_WIDTH];
        end else begin : g_zero
          assign background = 0;
        end
        for (pixel = 0; pixel < PIXEL_COUNT; pixel = pixel + 1) begin : g_pixel
          wire [INPUT_WIDTH-1:0] element = inputs_i[(pixel*SLOT_COUNT+INDEX)*INPUT_WIDTH+:INPUT_WIDTH];
          wire [DIGIT_WIDTH-1:0] digit =
              INPUT_WIDTH == DIGIT_WIDTH ? element[0+:DIGIT_WIDTH] : element[digit_q*DIGIT_WIDTH+:DIGIT_WIDTH];
          wire is_used = entry_q[INDEX] && is_present[pixel];
          assign differs[pixel] = is_used && digit != background;
          always @(posedge clk_i)
            values_q[(slot*PIXEL_COUNT+pixel)*VALUE_WIDTH+:VALUE_WIDTH] <=
                is_used ? {{HAS_BACKGROUND{1'b0}}, digit} - {{HAS_BACKGROUND{1'b0}}, background} : 0;
        end
        always @(posedge clk_i) mask_q[slot] <= differs != 0;
      end

      hapqc_event_bank #(
          .SLOT_COUNT(BANK_SLOT_COUNT), .VALUES_WIDTH(PIXEL_COUNT * VALUE_WIDTH), .ROW_WIDTH(WEIGHT_ROW_WIDTH)
      ) u_bank (
          .clk_i(clk_i), .rst_i(rst_i), .valid_i(valid_q[2]), .mask_i(mask_q), .values_i(values_q), .row_i(row_q),
          .ends_digit_i(ends_digit_q[2]), .ends_window_i(ends_window_q[2]), .has_space_o(has_space[bank]),
          .is_at_barrier_o(is_at_barrier[bank]), .ends_window_o(ends_window[bank]), .release_i(releases),
          .issue_o(issue[bank]), .idle_row_i(weight_row_i), .row_o(rows_o[bank*WEIGHT_ROW_WIDTH+:WEIGHT_ROW_WIDTH]),
          .values_o(values_o[bank*PIXEL_COUNT*VALUE_WIDTH+:PIXEL_COUNT*VALUE_WIDTH]));
    end
  endgenerate

  // The array stores the sums of 16 windows. The count is 2 cycles old when it permits a release.
  reg [4:0] window_count_q;
  reg has_issued_q, has_ended_digit_q, has_ended_window_q;
  always @(posedge clk_i) begin
    has_event_space_o <= &has_space;
    has_issued_q <= issue != 0;
    has_ended_digit_q <= releases;
    has_ended_window_q <= releases && ends_window[0];
    shifts_sums_o <= has_ended_digit_q;
    stores_sums_o <= has_ended_window_q;
    if (has_issued_q) clears_sums_o <= has_ended_window_q;
    if (has_ended_window_q != frees_sums_i) window_count_q <= window_count_q + {{4{frees_sums_i}}, 1'b1};
    has_credit_q <= window_count_q < 13;
    if (rst_i) {window_count_q, has_issued_q, has_ended_window_q, stores_sums_o, clears_sums_o} <= 1;
  end
endmodule
`default_nettype wire
