// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the processes of one run have done and found. The command makes a zeroed memfd of this size (see map_report in
// settings.h). Each process maps that and adds to it as it goes, so nothing is lost when one is killed.
// The programs can write it, so the reader trusts no count and no terminator.
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>

namespace rp::run {

// Requests count at their requester, when they succeed.
enum class Counter : uint8_t {
    processes, // that have opened the device
    queue_pairs,
    registrations,
    connections, // ends that rdma_cm has established
    sends,
    writes,
    reads,
    atomics,
    bytes,
    direct_requests, // that their requester carried out in the peer's memory
    failed_requests, // and receives, but for those that were flushed
    injected_faults,
    findings,
};
constexpr const char* counter_names[] = {
    "processes", "queue_pairs", "registrations",   "connections",     "sends",           "writes",  "reads",
    "atomics",   "bytes",       "direct_requests", "failed_requests", "injected_faults", "findings"};

struct Finding {
    std::atomic<uint32_t> is_complete;
    uint32_t pid;
    uint32_t qp_number; // or 0
    char cause[36];     // a word for programs, such as "deregistered_key"
    char text[464];     // the line on stderr, without its prefix
};

struct Report {
    std::atomic<uint64_t> counters[std::size(counter_names)];
    Finding findings[1000]; // the first ones; Counter::findings gives out the places
};

// In the library, under its lock.
// False if there is a report, and it is out of reach.
bool open_report();
void count(Counter counter, uint64_t amount = 1);
// Also writes the line to `findings_descriptor`, which is stderr but in a fuzzer.
inline int findings_descriptor = 2;
[[gnu::format(printf, 3, 4)]] void report_finding(const char* cause, uint32_t qp_number, const char* format, ...);
// Only the line, for what a correct program may also meet. `topic` is a literal, and has one line in a process.
[[gnu::format(printf, 2, 3)]] void remark(const char* topic, const char* format, ...);

} // namespace rp::run
