// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What contract_config asks of the system, in a process. A signal stands for an interrupt.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <pthread.h>
#include <sched.h>
#include <thread>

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

// glibc's std::signal asks for SA_RESTART, which is the harder case.
inline void run_among_signals(void (*run)(void*), void* context)
{
    const auto before = std::signal(SIGUSR2, [](int) {});
    std::atomic<bool> is_done{false};
    std::thread sender{[&, target = pthread_self()] {
        for (; !is_done; std::this_thread::sleep_for(std::chrono::milliseconds{2}))
            pthread_kill(target, SIGUSR2);
    }};
    run(context);
    is_done = true;
    sender.join();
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
