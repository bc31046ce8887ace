// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/counters.h"
#include "tools/common/command.h"

#include <atomic>
#include <csignal>

namespace rp::cli {

Record counters_of(const rp_loop* loop)
{
    Record counters;
    for (uint32_t index = 0; rp_counter_name(index) != nullptr; ++index)
        counters.emplace_back(rp_counter_name(index), rp_counter_value(loop, index));
    return counters;
}

CountersOnSignal::CountersOnSignal(const Arguments& arguments, rp_loop* loop) : arguments_{arguments}, loop_{loop}
{
    static std::atomic<CountersOnSignal*> current;
    current = this;
    rp_callback* print_task = [](void* self) { static_cast<CountersOnSignal*>(self)->print(); };
    rp_task_init(&task_, print_task, this);

    struct sigaction action = {};
    action.sa_handler = [](int) { rp_loop_post(current.load()->loop_, &current.load()->task_); };
    action.sa_flags = SA_RESTART;
    sigaction(SIGUSR1, &action, nullptr);
    std::signal(SIGPIPE, SIG_IGN); // whoever read the first line may be long gone
}

CountersOnSignal::~CountersOnSignal()
{
    std::signal(SIGUSR1, SIG_IGN);
    rp_task_cancel(loop_, &task_);
}

// Failing to print is no reason to stop serving.
void CountersOnSignal::print() const
try {
    const Record counters = counters_of(loop_);
    std::string text = "counters:";
    for (const auto& [name, value] : counters) {
        if (const uint64_t count = std::get<uint64_t>(value.held); count != 0)
            text += " " + name + "=" + std::to_string(count);
    }
    report(arguments_, text, {{"counters", counters}});
} catch (const Failure& failure) {
    print_diagnostic("rdmaport: " + failure.message);
} catch (const std::bad_alloc&) {
    std::fputs("rdmaport: no memory to print the counters\n", stderr);
}

} // namespace rp::cli
