// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the suites share: the shape of a table, and the checks.
#pragma once

#include "core/text/text.h"
#include "core/util/objects.h"
#include "tests/contract/contract.h"

namespace rp::contract {

struct Case {
    const char* name;
    void (*run)(const contract_config& config, contract_result& result);
};

using Table = std::span<const Case>;

extern const Table lock_cases, service_cases, loop_cases, work_cases, entry_cases, thread_cases;
extern const Table connection_cases, teardown_cases, message_cases, memory_cases, fault_cases, datagram_cases;
extern const Table key_cases, atomic_cases, list_cases, option_cases, traffic_cases;

struct Place {
    const char* file = __builtin_FILE();
    uint32_t line = __builtin_LINE();
};

// Keeps the first failure or skip. The checks return whether they held.
class Verdict {
public:
    bool open() const { return result_.verdict == CONTRACT_PASSED; }
    const contract_result& result() const { return result_; }

    void skip(const char* reason);
    void fail(Place place, const char* what, const char* detail = "");
    bool check(bool holds, const char* what, Place place = {});
    bool check_equal(uint64_t expected, uint64_t actual, const char* what, Place place = {});
    bool check_status(rp_status expected, rp_status actual, const char* what, Place place = {});

private:
    contract_result result_{};
};

// A background loop on the configured provider; null once `result` says why not.
rp_loop* open_loop(const contract_config& config, contract_result& result);
// Fails a case that left something behind.
void close_loop(rp_loop* loop, contract_result& result);
// A failure outranks a skip, and a skip a pass. Among equals the first stays.
void merge(contract_result& result, const contract_result& later);
void fail_setup(contract_result& result, const char* what, rp_status status);

} // namespace rp::contract

// `t` is the case's fixture, which is a Verdict. A failed check does not return from the case.
#define EXPECT(condition) t.check((condition), #condition)
#define EXPECT_EQUAL(expected, actual) t.check_equal((expected), (actual), #actual)
#define EXPECT_STATUS(expected, actual) t.check_status((expected), (actual), #actual)
#define EXPECT_OK(actual) EXPECT_STATUS(RP_OK, actual)
