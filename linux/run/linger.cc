// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/linger.h"

#include "linux/run/lock.h"

namespace rp::run {
namespace {

// Long enough for an answer that does take a progress thread, which is how an exchange begins.
constexpr uint64_t max_stay_ns = 100 * RP_MICROSECOND;
constexpr uint32_t max_penalty = 1024;
constexpr uint32_t max_polled_links = 32;

} // namespace

void Linger::begin(shm::Node& node, bool is_invited)
{
    if (to_pass_ != 0 && !is_invited) {
        --to_pass_;
        return;
    }
    is_on_ = true;
    has_arrival_ = false;
    to_pass_ = 0;
    node.wake(max_polled_links);
}

void Linger::stay(shm::Node& node)
{
    node.flush();
    const uint64_t end_ns = shm::now_ns() + max_stay_ns;
    while (!has_arrival_ && !Locked::is_awaited() && shm::now_ns() < end_ns)
        node.poll();
    if (has_arrival_)
        penalty_ /= 2;
    else if (!Locked::is_awaited())
        to_pass_ = penalty_ = std::min(4 * penalty_ + 1, max_penalty);
    is_on_ = false;
    node.hand_over();
}

} // namespace rp::run
