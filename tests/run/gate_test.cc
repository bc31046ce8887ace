// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A visitor is stopped or killed after each of its steps, and the owner then takes the gate.
#include "linux/run/gate.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <CppUTest/TestHarness.h>

using namespace rp::run;

namespace {

struct Shared {
    Gate gate;
    std::atomic<Cursor> consumer, producer;
    uint8_t message;
};

enum Step { entered, committed, copied, taken, shown, steps };

// As Visitor::visit does. The memory is shared, so it can be its own host. Returns whether the message was delivered.
bool visit_with_pause(Shared& shared, int pause_after)
{
    const auto reach = [&](Step step) {
        if (step == pause_after)
            raise(SIGSTOP);
    };
    Seat& seat = *shared.gate.take_seat(getpid());
    if (!shared.gate.enter(seat, gettid()))
        _exit(2);
    Cursor consumer = shared.consumer, producer = shared.producer;
    reach(entered);
    seat.plan = {.consumer = &shared.consumer, .producer = &shared.producer, .consumed = 1, .produced = 1};
    seat.plan.add(reinterpret_cast<uintptr_t>(&shared.message), 1);
    bool is_done = shared.gate.commit(seat);
    reach(committed);
    uint8_t message = 'v';
    const iovec local{&message, 1};
    is_done = is_done && process_vm_writev(getpid(), &local, 1, seat.plan.steps, seat.plan.count, 0) == 1;
    reach(copied);
    is_done = is_done && shared.consumer.compare_exchange_strong(consumer, {1, consumer.epoch});
    reach(taken);
    if (is_done)
        shared.producer.compare_exchange_strong(producer, {1, producer.epoch});
    reach(shown);
    shared.gate.leave(seat);
    return is_done;
}

} // namespace

TEST_GROUP(gate){};

TEST(gate, a_message_is_delivered_whole_or_not_at_all_and_an_evicted_visitor_changes_nothing)
{
    uint8_t byte = 0;
    if (const iovec probe{&byte, 1}; process_vm_writev(getpid(), &probe, 1, &probe, 1, 0) != 1) {
        UT_PRINT("skipped: this system refuses process_vm_writev");
        return;
    }
    for (int round = 0; round < 2 * steps; ++round) {
        const int step = round / 2;
        const bool is_killed = round % 2 != 0;
        auto& shared = *static_cast<Shared*>(
            mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
        shared.consumer = shared.producer = {.epoch = 1};
        const pid_t child = fork();
        if (child == 0)
            _exit(visit_with_pause(shared, step) ? 1 : 0);
        int status = 0;
        CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        if (is_killed)
            CHECK(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);

        shared.gate.close();
        const uint32_t delivered = step >= taken ? 1 : 0;
        LONGS_EQUAL(delivered, shared.consumer.load().index);
        LONGS_EQUAL(delivered, shared.producer.load().index);
        // The owner goes on, until its rings have come round to where the visitor saw them.
        shared.message = 'o';
        for (std::atomic<Cursor>* cursor : {&shared.consumer, &shared.producer})
            *cursor = {0, cursor->load().epoch};
        shared.gate.open();

        if (!is_killed) {
            CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
            LONGS_EQUAL(delivered, WEXITSTATUS(status));
        }
        CHECK(shared.message == 'o' && shared.consumer.load().index == 0 && shared.producer.load().index == 0);
        CHECK(shared.gate.enter(*shared.gate.take_seat(getpid()), gettid()));
        munmap(&shared, sizeof shared);
    }
}
