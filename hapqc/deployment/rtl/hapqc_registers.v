`default_nettype none
// The AXI4-Lite control and status registers. Other addresses read as 0 and ignore writes.
module hapqc_registers #(
    parameter [255:0] DIGEST = 0,
    parameter [5:0] IMPLEMENTED_FLAGS = 6'b111111
) (
    input  wire clk_i,
    input  wire rst_i,
    input  wire awvalid_i,
    output wire awready_o,
    input  wire [11:0] awaddr_i,
    input  wire wvalid_i,
    output wire wready_o,
    input  wire [31:0] wdata_i,
    input  wire [3:0] wstrb_i,
    output reg  bvalid_o,
    input  wire bready_i,
    input  wire arvalid_i,
    output wire arready_o,
    input  wire [11:0] araddr_i,
    output reg  rvalid_o,
    input  wire rready_i,
    output reg  [31:0] rdata_o,
    input  wire [5:0] set_flags_i,
    input  wire [31:0] sample_count_i,
    input  wire [63:0] cycle_count_i,
    input  wire [31:0] lost_event_count_i,
    input  wire is_memory_idle_i,  // a soft reset waits for it
    output reg  reset_requested_o,
    output wire core_reset_o,
    output reg  start_o,
    output reg  drop_on_overflow_o,
    output reg  [31:0] recording_packet_count_o,
    output reg  [31:0] memory_base_o
);
  // Word addresses. The digest occupies 16 to 23, most significant word first.
  localparam [9:0] IDENTITY = 0, CAPABILITIES = 1, CONTROL = 2, FLAGS = 3, SAMPLES = 4, CYCLES_LOW = 5, CYCLES_HIGH = 6;
  localparam [9:0] LOST_EVENTS = 7, RECORDING_PACKETS = 8, MEMORY_BASE = 9;
  localparam [15:0] MAP_VERSION = 1;

  // A write is accepted in the cycle after both its address and its data are valid.
  reg write_q;
  reg [9:0] write_address_q;
  reg [5:0] flags_q;
  reg [31:0] cycles_high_q;
  wire [9:0] read_address = araddr_i[11:2];
  wire read = arvalid_i && arready_o;
  wire writes_control = write_q && write_address_q == CONTROL && wstrb_i[0];
  wire writes_flags = write_q && write_address_q == FLAGS && wstrb_i[0];
  wire unused = &{awaddr_i[1:0], araddr_i[1:0]};
  assign {awready_o, wready_o, arready_o} = {write_q, write_q, !rvalid_o};

  // The reset lasts 8 cycles, so that the core's own registered reset and its status outputs settle within it.
  reg [7:0] reset_q;
  assign core_reset_o = reset_q[7];
  always @(posedge clk_i) reset_q <= rst_i || reset_requested_o && is_memory_idle_i ? 8'hff : reset_q << 1;

  integer index;
  always @(posedge clk_i)
    if (rst_i) begin
      {write_q, bvalid_o, rvalid_o, reset_requested_o, start_o, drop_on_overflow_o, memory_base_o} <= 0;
      recording_packet_count_o <= 1;
    end else begin
      write_q <= awvalid_i && wvalid_i && !write_q && !bvalid_o;
      bvalid_o <= write_q || bvalid_o && !bready_i;
      rvalid_o <= read || rvalid_o && !rready_i;
      reset_requested_o <= writes_control && wdata_i[1] || reset_requested_o && !is_memory_idle_i;
      if (writes_control) {drop_on_overflow_o, start_o} <= {wdata_i[2], wdata_i[0]};
      for (index = 0; index < 4; index = index + 1)
        if (write_q && wstrb_i[index]) begin
          if (write_address_q == RECORDING_PACKETS) recording_packet_count_o[8*index+:8] <= wdata_i[8*index+:8];
          if (write_address_q == MEMORY_BASE) memory_base_o[8*index+:8] <= wdata_i[8*index+:8];
        end
    end

  always @(posedge clk_i) begin
    write_address_q <= awaddr_i[11:2];
    flags_q <= core_reset_o ? 6'b0 : flags_q & ~(writes_flags ? wdata_i[5:0] : 6'b0) | set_flags_i;
    // Reading the low word captures the high word, so that the two belong together.
    if (core_reset_o) cycles_high_q <= 0;
    else if (read && read_address == CYCLES_LOW) cycles_high_q <= cycle_count_i[63:32];
    if (read)
      case (read_address)
        IDENTITY: rdata_o <= "HAPQ";
        CAPABILITIES: rdata_o <= {MAP_VERSION, 10'b0, IMPLEMENTED_FLAGS};
        CONTROL: rdata_o <= {29'b0, drop_on_overflow_o, reset_requested_o || core_reset_o, start_o};
        FLAGS: rdata_o <= {26'b0, flags_q};
        SAMPLES: rdata_o <= sample_count_i;
        CYCLES_LOW: rdata_o <= cycle_count_i[31:0];
        CYCLES_HIGH: rdata_o <= cycles_high_q;
        LOST_EVENTS: rdata_o <= lost_event_count_i;
        RECORDING_PACKETS: rdata_o <= recording_packet_count_o;
        MEMORY_BASE: rdata_o <= memory_base_o;
        default: rdata_o <= read_address[9:3] == 2 ? DIGEST[{~read_address[2:0], 5'b0}+:32] : 32'b0;
      endcase
  end
endmodule
`default_nettype wire
