// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/poller.h"

#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace rp::shm {

uint64_t now_ns()
{
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * RP_SECOND + now.tv_nsec;
}

uint64_t random_number()
{
    uint64_t number = 0;
    while (getrandom(&number, sizeof number, 0) < 0 && errno == EINTR)
        continue;
    return number;
}

int Watch::start(Descriptor descriptor)
{
    stop();
    epoll_event event{.events = EPOLLIN, .data = {.ptr = this}};
    if (epoll_ctl(poller_.descriptor(), EPOLL_CTL_ADD, descriptor.get(), &event) != 0)
        return errno;
    descriptor_ = std::move(descriptor);
    return 0;
}

Descriptor Watch::stop()
{
    if (descriptor_)
        epoll_ctl(poller_.descriptor(), EPOLL_CTL_DEL, fd(), nullptr);
    for (epoll_event& event : poller_.batch_) {
        if (event.data.ptr == this)
            event.data.ptr = nullptr;
    }
    return std::move(descriptor_);
}

void Alarm::start(uint64_t delay_ns)
{
    stop();
    deadline_ns_ = deadline_after(now_ns(), delay_ns);
    poller_.alarms_.insert(*this);
    poller_.set_timer(deadline_ns_);
}

void Alarm::stop()
{
    if (is_running())
        erase(poller_.alarms_, *this);
}

int Poller::open()
{
    SHM_TRY(epoll_.open([] { return epoll_create1(EPOLL_CLOEXEC); }));
    Descriptor timer;
    SHM_TRY(timer.open([] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }));
    return timer_.start(std::move(timer));
}

void Poller::dispatch()
{
    const int count = epoll_wait(descriptor(), batch_storage_, max_events, 0);
    batch_ = {batch_storage_, static_cast<size_t>(std::max(count, 0))};
    for (const epoll_event& event : batch_) {
        if (const auto* watch = static_cast<Watch*>(event.data.ptr))
            watch->on_ready_(watch->context_);
    }
    batch_ = {};
}

// A later deadline leaves the timer as it is.
void Poller::set_timer(uint64_t deadline_ns)
{
    if (deadline_ns >= timer_ns_)
        return;
    timer_ns_ = deadline_ns;
    const itimerspec when{
        .it_value = {static_cast<time_t>(deadline_ns / RP_SECOND), static_cast<long>(deadline_ns % RP_SECOND)}};
    timerfd_settime(timer_.fd(), TFD_TIMER_ABSTIME, &when, nullptr);
}

void Poller::ring_alarms()
{
    uint64_t expiries = 0;
    [[maybe_unused]] const ssize_t got = read(timer_.fd(), &expiries, sizeof expiries);
    timer_ns_ = RP_FOREVER;
    for (const uint64_t now = now_ns(); !alarms_.empty() && alarms_.begin()->deadline_ns_ <= now;) {
        Alarm& alarm = *alarms_.begin();
        alarm.stop();
        alarm.ring_(alarm.context_);
    }
    if (!alarms_.empty())
        set_timer(alarms_.begin()->deadline_ns_);
}

} // namespace rp::shm
