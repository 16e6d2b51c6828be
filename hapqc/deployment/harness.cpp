// Clocks a system whose host link is a pair of byte streams, on behalf of the parent process. It opens no socket.
// A request on stdin is two 32-bit counts, of bytes and of cycles, then the bytes. After sending them, the clock runs
// for that many cycles, or until the system has sent something and paused. The reply on stdout has the same form.
#include <cstdint>
#include <cstdio>
#include <memory>
#include <unistd.h>
#include <vector>

#include "Vtestbench.h"
#include "verilated.h"

constexpr uint32_t PAUSE_CYCLES = 24, MAX_STALL_CYCLES = 1 << 20;

int main(int argc, char** argv) {
    // Messages of the Verilog go to stderr, so that they cannot corrupt a reply.
    std::FILE* replies = fdopen(dup(STDOUT_FILENO), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    const auto context = std::make_unique<VerilatedContext>();
    context->randReset(2);  // so that a missing reset shows
    context->randSeed(1);
    context->commandArgs(argc, argv);
    const auto bench = std::make_unique<Vtestbench>(context.get());
    uint32_t counts[2];
    while (std::fread(counts, sizeof counts, 1, stdin)) {
        std::vector<uint8_t> request(counts[0]), reply;
        if (std::fread(request.data(), 1, request.size(), stdin) != request.size()) return 1;
        uint32_t sent_count = 0, cycle_count = 0, idle_count = 0;
        while (sent_count < request.size() || idle_count < (reply.empty() ? counts[1] : PAUSE_CYCLES)) {
            const bool is_sending = sent_count < request.size();
            if (is_sending && idle_count > MAX_STALL_CYCLES) return 1;
            bench->link_sink_valid = is_sending;
            bench->link_sink_data = is_sending ? request[sent_count] : 0;
            bench->link_source_ready = 1;
            bench->sys_clk = 0;
            bench->eval();
            const bool has_sent = is_sending && bench->link_sink_ready;
            if (bench->link_source_valid) reply.push_back(bench->link_source_data);
            idle_count = has_sent || bench->link_source_valid ? 0 : idle_count + 1;
            sent_count += has_sent;
            cycle_count++;
            bench->sys_clk = 1;
            bench->eval();
        }
        const uint32_t reply_counts[2] = {static_cast<uint32_t>(reply.size()), cycle_count};
        std::fwrite(reply_counts, sizeof reply_counts, 1, replies);
        std::fwrite(reply.data(), 1, reply.size(), replies);
        std::fflush(replies);
    }
}
