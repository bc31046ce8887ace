// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Whether a loop spins before it sleeps. It knows only the times that it is told, so a test can play any traffic.
//
// A loop spins once several waits in a row have begun in quick succession, so sparse traffic never makes it. Each spin
// is then judged: one that pays earns the cost of a sleep, and any other is charged the time that it took. When the
// account is empty the loop rests from spinning, and for twice as long if it has only just resumed.
//
// That also covers a CPU that is wanted. A peer on the same CPU cannot answer during a spin, so the spin is in vain.
// With more runnable threads than CPUs a spin is soon preempted, and the time slice that it loses empties the account.
#pragma once

#include <cstdint>

namespace rp {

class SpinPolicy {
public:
    // Long enough for a peer that is asleep to wake and answer, or neither end would ever start.
    static constexpr uint64_t max_spin_ns = 200'000;

    // How long to spin, or 0 to sleep.
    uint64_t begin_wait(uint64_t now_ns);
    void end_spin(uint64_t now_ns, bool found_work);
    void end_sleep(uint64_t now_ns);

private:
    void rest(uint64_t now_ns);

    uint64_t began_ns_ = 0;       // the latest wait
    uint64_t usual_sleep_ns_ = 0; // a moving mean of the short ones
    uint64_t credit_ns_ = max_spin_ns;
    uint64_t rest_ns_ = 0;
    uint64_t resumes_ns_ = 0;
    uint32_t streak_ = 0; // of waits in quick succession
};

} // namespace rp
