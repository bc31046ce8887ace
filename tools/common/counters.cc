// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/counters.h"
#include "tools/common/command.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace rp::cli {

Record counters_of(const std::vector<rp_loop*>& loops)
{
    Record counters;
    for (uint32_t index = 0; rp_counter_name(index) != nullptr; ++index) {
        uint64_t sum = 0;
        for (const rp_loop* loop : loops)
            sum += rp_counter_value(loop, index);
        counters.emplace_back(rp_counter_name(index), sum);
    }
    return counters;
}

void ignore_counters_signal()
{
    std::signal(SIGUSR1, SIG_IGN);
}

CountersOnSignal::CountersOnSignal(const Arguments& arguments, std::vector<rp_loop*> loops)
    : arguments_{arguments}, loops_{std::move(loops)}
{
    static std::atomic<CountersOnSignal*> current;
    current = this;
    rp_callback* print_task = [](void* self) { static_cast<CountersOnSignal*>(self)->print(); };
    rp_task_init(&task_, print_task, this);

    struct sigaction action = {};
    action.sa_handler = [](int) { rp_loop_post(current.load()->loops_.front(), &current.load()->task_); };
    action.sa_flags = SA_RESTART;
    sigaction(SIGUSR1, &action, nullptr);
    std::signal(SIGPIPE, SIG_IGN); // whoever read the first line may be long gone
}

CountersOnSignal::~CountersOnSignal()
{
    ignore_counters_signal();
    rp_task_cancel(loops_.front(), &task_);
}

// Failing to print is no reason to stop serving.
void CountersOnSignal::print() const
try {
    if (is_full(STDOUT_FILENO))
        return log_line("rdmaport: cannot print the counters, since stdout is full");
    const Record counters = counters_of(loops_);
    std::string text = "counters:";
    for (const auto& [name, value] : counters) {
        if (const uint64_t count = std::get<uint64_t>(value.held); count != 0)
            text += " " + name + "=" + std::to_string(count);
    }
    report(arguments_, text, {{"counters", counters}});
} catch (const Failure& failure) {
    log_line("rdmaport: " + failure.message);
} catch (const std::bad_alloc&) {
    std::fputs("rdmaport: no memory to print the counters\n", stderr);
}

} // namespace rp::cli
