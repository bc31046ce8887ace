// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop for tests in a process, on software iWARP. Include it last: CppUTest's macros upset other headers.
#pragma once

#include "rdmaport/loop.h"

#include <cstdint>
#include <functional>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include <CppUTest/TestHarness.h>

#define CHECK_STATUS(expected, actual)                                                                                 \
    do {                                                                                                               \
        const rp_status checked_status = (actual);                                                                     \
        STRCMP_EQUAL(rp_status_name(expected), rp_status_name(checked_status));                                        \
    } while (false)
#define CHECK_OK(actual) CHECK_STATUS(RP_OK, actual)

namespace rp::test {

inline rp_addr address(const char* text)
{
    rp_addr addr{};
    CHECK_OK(rp_addr_parse(text, 0, &addr));
    return addr;
}

inline std::vector<uint8_t> random_bytes(size_t count, uint32_t seed)
{
    std::minstd_rand random{seed + 1};
    std::vector<uint8_t> bytes(count);
    for (uint8_t& byte : bytes)
        byte = static_cast<uint8_t>(random() >> 8);
    return bytes;
}

// Call finish() at the end of a test: it fails the test if anything leaked.
class TestLoop {
public:
    explicit TestLoop(uint32_t flags = 0, rp_crc crc = RP_CRC_AUTO)
    {
        const rp_loop_options options{.size = sizeof options, .flags = flags, .provider = "iwarp", .crc = crc};
        CHECK_OK(rp_loop_create(&options, &loop_));
    }
    explicit TestLoop(rp_loop* adopted) : loop_{adopted} {}
    TestLoop(const TestLoop&) = delete;
    TestLoop& operator=(const TestLoop&) = delete;

    operator rp_loop*() const { return loop_; }

    void finish() { CHECK_OK(rp_loop_destroy(loop_)); }

    // The limit only turns a hang into a failure.
    void run_until(const std::function<bool()>& done, uint64_t limit_ns = 60 * RP_SECOND)
    {
        const uint64_t deadline = rp_now_ns(loop_) + limit_ns;
        while (!done()) {
            CHECK_TEXT(rp_now_ns(loop_) < deadline, "the awaited condition never came");
            rp_loop_run(loop_, 5 * RP_MILLISECOND);
        }
    }

    // For showing that something does not happen.
    void run_for(uint64_t duration_ns)
    {
        const uint64_t end = rp_now_ns(loop_) + duration_ns;
        run_until([&] { return rp_now_ns(loop_) >= end; });
    }

    uint64_t counter(std::string_view name) const
    {
        for (uint32_t index = 0; rp_counter_name(index) != nullptr; ++index) {
            if (name == rp_counter_name(index))
                return rp_counter_value(loop_, index);
        }
        FAIL("no such counter");
        return 0;
    }

private:
    rp_loop* loop_ = nullptr;
};

} // namespace rp::test
