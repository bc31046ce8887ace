// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Connects to an rping server again and again, with no pause, and makes one verified exchange each time.
#include "echo/echo.h"

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

unsigned long long nudges(const rp_loop* loop)
{
    uint32_t index = 0;
    while (std::string_view{rp_counter_name(index)} != "first_message_nudges")
        ++index;
    return rp_counter_value(loop, index);
}

} // namespace

int main(int argc, char** argv)
{
    echo_job job{.service = echo_service_find("cm"), .bytes = 64, .timeout_ns = 30 * RP_SECOND};
    const rp_loop_options options{.size = sizeof options, .provider = argc == 4 ? argv[1] : nullptr};
    rp_loop* loop = nullptr;
    if (argc != 4 || rp_addr_parse(argv[2], 0, &job.peer) != RP_OK || rp_loop_create(&options, &loop) != RP_OK) {
        std::fputs("usage: many_connections PROVIDER ADDR:PORT COUNT\n", stderr);
        return 2;
    }
    const long count = std::strtol(argv[3], nullptr, 10);
    long good = 0;
    echo_result result{};
    while (good < count && echo_run(loop, &job, &result) == RP_OK)
        ++good;
    std::printf("%ld of %ld connections, %llu nudges: %s\n", good, count, nudges(loop), rp_status_name(result.status));
    return rp_loop_destroy(loop) == RP_OK && good == count ? 0 : 1;
}
