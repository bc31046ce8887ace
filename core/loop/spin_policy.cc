// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/loop/spin_policy.h"

#include <algorithm>

namespace rp {

namespace {

constexpr uint64_t quick_succession_ns = 300'000;
constexpr uint32_t streak_to_spin = 4;

constexpr uint64_t short_spin_ns = 50'000;
constexpr uint64_t sleep_cost_ns = 20'000;
constexpr uint64_t max_credit_ns = 3 * SpinPolicy::max_spin_ns; // less than a time slice

constexpr uint64_t min_rest_ns = 1'000'000, max_rest_ns = 256'000'000;
constexpr uint64_t probation_ns = 50'000'000;

} // namespace

uint64_t SpinPolicy::begin_wait(uint64_t now_ns)
{
    streak_ = now_ns - began_ns_ <= quick_succession_ns ? std::min(streak_ + 1, streak_to_spin) : 0;
    began_ns_ = now_ns;
    return streak_ == streak_to_spin && now_ns >= resumes_ns_ ? max_spin_ns : 0;
}

// A longer spin pays too if it beats sleeping. That tells a peer that is slow to wake from one that sends on a beat.
void SpinPolicy::end_spin(uint64_t now_ns, bool found_work)
{
    const uint64_t spin_ns = now_ns - began_ns_;
    if (!found_work)
        streak_ = 0;
    else if (spin_ns == 0) // the work was there already, so no sleep was saved
        return;
    if (found_work && spin_ns <= std::max(short_spin_ns, usual_sleep_ns_ * 3 / 4))
        credit_ns_ = std::min(credit_ns_ + sleep_cost_ns, max_credit_ns);
    else if (spin_ns < credit_ns_)
        credit_ns_ -= spin_ns;
    else
        rest(now_ns);
}

void SpinPolicy::end_sleep(uint64_t now_ns)
{
    if (const uint64_t sleep_ns = now_ns - began_ns_; sleep_ns <= quick_succession_ns)
        usual_sleep_ns_ = (usual_sleep_ns_ + sleep_ns) / 2;
}

void SpinPolicy::rest(uint64_t now_ns)
{
    rest_ns_ = now_ns - resumes_ns_ < probation_ns ? std::clamp(2 * rest_ns_, min_rest_ns, max_rest_ns) : min_rest_ns;
    resumes_ns_ = now_ns + rest_ns_;
    credit_ns_ = max_spin_ns;
}

} // namespace rp
