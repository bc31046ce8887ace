// SPDX-License-Identifier: MIT OR GPL-2.0-only
// From the times of rp_cm_params to InfiniBand's encodings.
#pragma once

#include "core/util/report.h"
#include "core/util/sized.h"
#include "os/provider.h"

namespace rp::cma {

inline rp_status encode_retry(rp_loop* loop, const rp_cm_params& params, os_retry& retry)
{
    constexpr uint64_t ack_unit_ns = 4096;
    constexpr uint8_t longest_timeout = 21; // illumos's CM refuses more
    constexpr uint8_t longest_pause = 0, pause_codes = 32;
    if (params.ack_timeout_ns > ack_unit_ns << longest_timeout || params.max_attempts > 8 ||
        params.rnr_pause_ns > os_rnr_pause_ns(longest_pause))
        return fail(loop, RP_E_INVALID,
                    "ack_timeout_ns goes up to 8.5 s, max_attempts to 8, and rnr_pause_ns to 655 ms");
    retry = {.attempts = static_cast<uint8_t>(params.max_attempts), .rnr_pause = 1};
    if (params.ack_timeout_ns != 0)
        retry.ack_timeout = 1; // since 0 would mean never
    while (ack_unit_ns << retry.ack_timeout < params.ack_timeout_ns)
        ++retry.ack_timeout;
    // The stacks' own default makes a sender wait 655 ms for each receive that was late.
    while (os_rnr_pause_ns(retry.rnr_pause) < or_default(params.rnr_pause_ns, 640'000))
        retry.rnr_pause = (retry.rnr_pause + 1) % pause_codes;
    return RP_OK;
}

} // namespace rp::cma
