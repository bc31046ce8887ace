// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/gate.h"

#include "linux/run/arena.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>

namespace rp::run {
namespace {

constexpr uint64_t visitor_patience_ns = 20 * RP_MICROSECOND;
constexpr uint64_t owner_spin_ns = 20 * RP_MICROSECOND;
constexpr uint64_t owner_patience_ns = 2 * RP_MILLISECOND;

void doze()
{
    constexpr timespec pause{.tv_nsec = 20 * RP_MICROSECOND};
    nanosleep(&pause, nullptr);
}

// A thread inside the call is running, or waits for a page. When in doubt, it may be.
bool may_be_copying(const Seat& seat)
{
    if (!seat.is_planned)
        return false;
    char text[128] = {};
    std::snprintf(text, sizeof text, "/proc/%d/task/%d/stat", seat.pid.load(), seat.thread);
    const int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return tgkill(seat.pid, seat.thread, 0) == 0 || errno != ESRCH;
    const ssize_t got = read(fd, text, sizeof text - 3);
    close(fd);
    // The state follows the thread's name, which is in brackets.
    const auto* end_of_name = got > 0 ? static_cast<const char*>(memrchr(text, ')', got)) : nullptr;
    return end_of_name == nullptr || end_of_name[2] == 'R' || end_of_name[2] == 'D';
}

Cursor end_epoch(std::atomic<Cursor>& cursor)
{
    for (Cursor seen = cursor.load();;) {
        const Cursor next{seen.index, std::max(seen.epoch + 1, 1U)};
        if (cursor.compare_exchange_weak(seen, next))
            return next;
    }
}

} // namespace

void Plan::add(uint64_t address, size_t bytes)
{
    if (bytes != 0)
        steps[count++] = {pointer_to(address), bytes};
}

void Gate::close()
{
    if (word_.fetch_or(owner_bit) == 0)
        return;
    const uint64_t start_ns = shm::now_ns();
    while (const uint32_t ticket = word_.load() & ~owner_bit) {
        const uint64_t waited_ns = shm::now_ns() - start_ns;
        if (waited_ns > owner_patience_ns && evict(ticket))
            return;
        if (waited_ns > owner_spin_ns)
            doze();
    }
}

bool Gate::evict(uint32_t ticket)
{
    Seat& seat = seats_[(ticket - 1) % std::size(seats_)];
    uint32_t expected = owner_bit | ticket;
    if (may_be_copying(seat) || !word_.compare_exchange_strong(expected, owner_bit))
        return false;
    // Either its commit sees that it has lost the gate, or we see its plan.
    if (!seat.is_planned)
        return true;
    // Backwards, in case it has just gone on: the kernel reads forwards, and so gets a first part.
    Plan& plan = seat.plan;
    for (size_t step = std::size(plan.steps); step-- != 0;)
        __atomic_store_n(&plan.steps[step].iov_len, 0, __ATOMIC_SEQ_CST);
    while (may_be_copying(seat))
        doze();
    if (plan.consumer == nullptr)
        return true;
    const bool is_taken = end_epoch(*plan.consumer).index == plan.consumed;
    const Cursor producer = end_epoch(*plan.producer);
    if (is_taken)
        plan.producer->store({plan.produced, producer.epoch});
    return true;
}

Seat* Gate::take_seat(pid_t pid)
{
    for (Seat& seat : seats_) {
        if (pid_t holder = 0; seat.pid.compare_exchange_strong(holder, pid))
            return &seat;
    }
    // Those of the dead, unless the owner may yet have to look at one.
    for (Seat& seat : seats_) {
        pid_t holder = seat.pid;
        if (holder != 0 && kill(holder, 0) != 0 && errno == ESRCH && word_ == 0 &&
            seat.pid.compare_exchange_strong(holder, pid)) {
            seat.is_planned = false;
            return &seat;
        }
    }
    return nullptr;
}

bool Gate::enter(Seat& seat, pid_t thread)
{
    seat.thread = thread;
    const auto try_once = [&] {
        uint32_t expected = 0;
        return word_.compare_exchange_strong(expected, ticket_of(seat));
    };
    if (try_once())
        return true;
    for (const uint64_t start_ns = shm::now_ns(); shm::now_ns() - start_ns < visitor_patience_ns;) {
        if (word_.load(std::memory_order_relaxed) == 0 && try_once())
            return true;
    }
    return false;
}

bool Gate::commit(Seat& seat)
{
    seat.is_planned = true;
    return (word_.load() & ~owner_bit) == ticket_of(seat);
}

void Gate::leave(Seat& seat)
{
    seat.is_planned.store(false, std::memory_order_release);
    uint32_t seen = ticket_of(seat);
    while (!word_.compare_exchange_weak(seen, seen & owner_bit) && (seen & ~owner_bit) == ticket_of(seat))
        continue;
}

} // namespace rp::run
