// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What contract_config asks of the system, in a process. A signal stands for an interrupt.
#pragma once

#include <csignal>
#include <cstdint>
#include <sched.h>

namespace rp::contract {

inline void run_in_signal_handler(void (*run)(void*), void* context)
{
    static void (*volatile pending_run)(void*);
    static void* volatile pending_context;
    pending_run = run;
    pending_context = context;
    const auto before = std::signal(SIGUSR2, [](int) { pending_run(pending_context); });
    std::raise(SIGUSR2);
    std::signal(SIGUSR2, before);
}

#ifdef __linux__
inline uint32_t current_cpu()
{
    return sched_getcpu();
}
#else
constexpr uint32_t (*current_cpu)() = nullptr;
#endif

} // namespace rp::contract
