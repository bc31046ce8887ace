// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Locks, condition variables and the clock, with the illumos idioms that broke in other ports.
#include "tests/contract/bench.h"

namespace rp::contract {
namespace {

void clock_never_goes_back(Bench& t)
{
    uint64_t last_ns = rp_clock_ns();
    uint64_t last_loop_ns = rp_now_ns(t.loop);
    for (int round = 0; round < 1000; ++round) {
        const uint64_t now_ns = rp_clock_ns();
        const uint64_t loop_ns = rp_now_ns(t.loop);
        EXPECT(now_ns >= last_ns && loop_ns >= last_loop_ns);
        last_ns = now_ns;
        last_loop_ns = loop_ns;
    }
    t.sleep(2 * RP_MILLISECOND);
    EXPECT(rp_now_ns(t.loop) - last_loop_ns >= RP_MILLISECOND);
}

void mutex_excludes(Bench& t)
{
    constexpr uint32_t threads = 4, rounds = 500;
    rp_mutex* mutex = rp_mutex_create();
    if (!EXPECT(mutex != nullptr))
        return;
    uint32_t total = 0;
    auto add = [&] {
        for (uint32_t round = 0; round < rounds; ++round) {
            rp_mutex_lock(mutex);
            const uint32_t seen = total;
            if (round % 250 == 0)
                t.sleep(RP_MILLISECOND); // lets the others in, even on one CPU, if the lock does not hold
            total = seen + 1;
            rp_mutex_unlock(mutex);
        }
    };
    for (uint32_t thread = 0; thread < threads; ++thread)
        t.spawn(thread, add);
    t.join();
    EXPECT_EQUAL(threads * rounds, total);
    rp_mutex_destroy(mutex);
}

void try_lock_is_true_when_it_locks(Bench& t)
{
    bool taken = false;
    auto attempt = [&] {
        taken = rp_mutex_try_lock(t.mutex);
        if (taken)
            rp_mutex_unlock(t.mutex);
    };
    if (!EXPECT(rp_mutex_try_lock(t.mutex)))
        return;
    t.spawn(0, attempt);
    t.join();
    rp_mutex_unlock(t.mutex);
    EXPECT(!taken);
    t.spawn(0, attempt);
    t.join();
    EXPECT(taken);
}

// The allocator's poison or a sanitizer shows an unlock that touches the mutex after letting go of it.
void last_user_destroys_the_mutex(Bench& t)
{
    constexpr uint32_t threads = 4;
    for (int round = 0; round < 50 && t.open(); ++round) {
        rp_mutex* mutex = rp_mutex_create();
        if (!EXPECT(mutex != nullptr))
            return;
        uint32_t users = threads, started = 0, destroyed = 0;
        auto release = [&] {
            t.raise(started);
            rp_mutex_lock(mutex);
            const bool last = --users == 0;
            rp_mutex_unlock(mutex);
            if (last) {
                rp_mutex_destroy(mutex);
                t.raise(destroyed);
            }
        };
        rp_mutex_lock(mutex);
        for (uint32_t thread = 0; thread < threads; ++thread)
            t.spawn(thread, release);
        t.wait_for(started, threads);
        rp_mutex_unlock(mutex);
        t.join();
        EXPECT_EQUAL(1, destroyed);
    }
}

// Returns the first result that is not a spurious wake-up, of which there may be only a few.
rp_status wait_unsignalled(Bench& t, uint64_t deadline_ns)
{
    rp_status status = RP_OK;
    rp_mutex_lock(t.mutex);
    for (int wakes = 0; wakes < 100 && status == RP_OK; ++wakes)
        status = rp_cond_wait(t.cond, t.mutex, deadline_ns);
    rp_mutex_unlock(t.mutex);
    return status;
}

void past_deadline_times_out(Bench& t)
{
    EXPECT_STATUS(RP_E_TIMEOUT, wait_unsignalled(t, 0));
    EXPECT_STATUS(RP_E_TIMEOUT, wait_unsignalled(t, 1));
    EXPECT_STATUS(RP_E_TIMEOUT, wait_unsignalled(t, rp_clock_ns()));
}

void timeout_is_never_early(Bench& t)
{
    for (const uint64_t delay_ns : {250 * RP_MICROSECOND, 7 * RP_MILLISECOND, RP_SECOND}) {
        const uint64_t deadline_ns = rp_clock_ns() + delay_ns;
        EXPECT_STATUS(RP_E_TIMEOUT, wait_unsignalled(t, deadline_ns));
        EXPECT(rp_clock_ns() >= deadline_ns);
    }
    EXPECT(rp_clock_ns() < t.deadline_ns());
}

// The far deadlines overflow a careless conversion to ticks or to a signed time.
void signal_ends_the_wait(Bench& t)
{
    for (const uint64_t deadline_ns : {t.deadline_ns(), uint64_t{1} << 63, UINT64_MAX - 1, uint64_t{RP_FOREVER}}) {
        bool signalled = false;
        auto signal = [&] {
            rp_mutex_lock(t.mutex);
            signalled = true;
            rp_cond_signal(t.cond);
            rp_mutex_unlock(t.mutex);
        };
        rp_mutex_lock(t.mutex);
        t.spawn(0, signal);
        rp_status woken = RP_OK;
        while (!signalled && woken == RP_OK)
            woken = rp_cond_wait(t.cond, t.mutex, deadline_ns);
        rp_mutex_unlock(t.mutex);
        t.join();
        EXPECT_OK(woken);
    }
}

void each_signal_wakes_a_waiter(Bench& t)
{
    constexpr uint32_t threads = 4;
    rp_cond* ready = rp_cond_create();
    if (!EXPECT(ready != nullptr))
        return;
    uint32_t waiting = 0, tickets = 0;
    auto take = [&] {
        rp_mutex_lock(t.mutex);
        ++waiting;
        rp_cond_signal(t.cond);
        while (tickets == 0 && EXPECT_OK(rp_cond_wait(ready, t.mutex, t.deadline_ns()))) {
        }
        --tickets;
        rp_mutex_unlock(t.mutex);
    };
    for (uint32_t thread = 0; thread < threads; ++thread)
        t.spawn(thread, take);
    t.wait_for(waiting, threads);
    rp_mutex_lock(t.mutex);
    for (; tickets < threads; ++tickets)
        rp_cond_signal(ready);
    rp_mutex_unlock(t.mutex);
    t.join();
    rp_cond_destroy(ready);
}

void destroy_follows_broadcast(Bench& t)
{
    for (int round = 0; round < 30 && t.open(); ++round) {
        rp_cond* doomed = rp_cond_create();
        if (!EXPECT(doomed != nullptr))
            return;
        uint32_t waiting = 0;
        bool released = false;
        auto wait = [&] {
            rp_mutex_lock(t.mutex);
            ++waiting;
            rp_cond_signal(t.cond);
            while (!released && EXPECT_OK(rp_cond_wait(doomed, t.mutex, t.deadline_ns()))) {
            }
            rp_mutex_unlock(t.mutex);
        };
        for (uint32_t thread = 0; thread < Bench::max_threads; ++thread)
            t.spawn(thread, wait);
        t.wait_for(waiting, Bench::max_threads);

        const bool under_mutex = round % 2 == 0;
        rp_mutex_lock(t.mutex);
        released = true;
        rp_cond_broadcast(doomed);
        if (under_mutex)
            rp_cond_destroy(doomed);
        rp_mutex_unlock(t.mutex);
        if (!under_mutex)
            rp_cond_destroy(doomed);
        t.join();
    }
}

// Two classes, so that lockdep sees a nesting that it must accept.
void embedded_locks_nest(Bench& t)
{
    struct Owner {
        rp_mutex outer, inner;
        rp_cond cond;
    };
    Owner* owner = create<Owner>(t.loop);
    if (!EXPECT(owner != nullptr))
        return;
    rp_mutex &outer = owner->outer, &inner = owner->inner;
    rp_cond& cond = owner->cond;
    rp_mutex_init(&outer, "contract_outer");
    rp_mutex_init(&inner, "contract_inner");
    rp_cond_init(&cond);
    bool done = false;
    auto finish = [&] {
        rp_mutex_lock(&inner);
        EXPECT(!rp_mutex_try_lock(&outer));
        done = true;
        rp_cond_signal(&cond);
        rp_mutex_unlock(&inner);
    };
    rp_mutex_lock(&outer);
    rp_mutex_lock(&inner);
    t.spawn(0, finish);
    while (!done && EXPECT_OK(rp_cond_wait_interruptible(&cond, &inner, t.deadline_ns()))) {
    }
    rp_mutex_unlock(&inner);
    rp_mutex_unlock(&outer);
    t.join();
    rp_mutex_fini(&inner);
    rp_mutex_fini(&outer);
    destroy(t.loop, owner);
}

void wait_among_signals(void* context)
{
    Bench& t = *static_cast<Bench*>(context);
    const uint64_t deadline_ns = rp_clock_ns() + 20 * RP_MILLISECOND;
    rp_mutex_lock(t.mutex);
    while (rp_clock_ns() < deadline_ns)
        EXPECT(rp_cond_wait(t.cond, t.mutex, deadline_ns) != RP_E_INTERRUPTED);
    EXPECT_STATUS(RP_E_INTERRUPTED, rp_cond_wait_interruptible(t.cond, t.mutex, t.deadline_ns()));
    EXPECT_STATUS(RP_E_INTERRUPTED, rp_cond_wait_interruptible(t.cond, t.mutex, RP_FOREVER));
    rp_mutex_unlock(t.mutex);
}

void signal_ends_only_an_interruptible_wait(Bench& t)
{
    if (t.config->signal == nullptr)
        return t.skip("this system's runner has no signal to offer");
    t.config->signal(wait_among_signals, &t);
}

void interruptible_wait_times_out(Bench& t)
{
    const uint64_t deadline_ns = rp_clock_ns() + 7 * RP_MILLISECOND;
    rp_status status = RP_OK;
    rp_mutex_lock(t.mutex);
    for (int wakes = 0; wakes < 100 && status == RP_OK; ++wakes)
        status = rp_cond_wait_interruptible(t.cond, t.mutex, deadline_ns);
    rp_mutex_unlock(t.mutex);
    EXPECT_STATUS(RP_E_TIMEOUT, status);
    EXPECT(rp_clock_ns() >= deadline_ns);
}

void readers_share_and_a_writer_excludes(Bench& t)
{
    rp_rwlock lock;
    rp_rwlock_init(&lock, "contract_rwlock");
    uint32_t readers = 0, writers = 0;
    auto read = [&] {
        rp_read_lock(&lock);
        t.raise(readers);
        rp_read_unlock(&lock);
    };
    auto write = [&] {
        rp_write_lock(&lock);
        t.raise(writers);
        rp_write_unlock(&lock);
    };

    rp_read_lock(&lock);
    t.spawn(0, read);
    t.wait_for(readers, 1);
    t.spawn(1, write);
    t.sleep(20 * RP_MILLISECOND);
    EXPECT_EQUAL(0, t.read(writers));
    rp_read_unlock(&lock);
    t.join();

    rp_write_lock(&lock);
    t.spawn(0, read);
    t.spawn(1, write);
    t.sleep(20 * RP_MILLISECOND);
    EXPECT_EQUAL(2, t.read(readers) + t.read(writers));
    rp_write_unlock(&lock);
    t.join();
    EXPECT_EQUAL(4, readers + writers);
    rp_rwlock_fini(&lock);
}

struct Spinning {
    void add()
    {
        rp_spin_lock(&outer);
        rp_spin_lock(&inner);
        const uint64_t seen = total;
        rp_spin_unlock(&inner);
        total = seen + 1;
        rp_spin_unlock(&outer);
    }

    rp_spinlock outer, inner;
    volatile uint64_t total;
};

// An interrupt that came while its own CPU held the lock would never get it.
void spin_lock_excludes_interrupts(Bench& t)
{
    if (t.config->interrupt == nullptr)
        return t.skip("this system's runner has no interrupt to offer");
    constexpr uint32_t threads = 3, rounds = 2000, interrupts = 5;
    auto* shared = create<Spinning>(t.loop);
    if (!EXPECT(shared != nullptr))
        return;
    rp_spinlock_init(&shared->outer, "contract_spin_outer");
    rp_spinlock_init(&shared->inner, "contract_spin_inner");
    auto add = [&] {
        for (uint32_t round = 0; round < rounds; ++round)
            shared->add();
    };
    for (uint32_t thread = 0; thread < threads; ++thread)
        t.spawn(thread, add);
    for (uint32_t round = 0; round < interrupts; ++round)
        t.config->interrupt([](void* context) { static_cast<Spinning*>(context)->add(); }, shared);
    t.join();
    EXPECT_EQUAL(threads * rounds + interrupts, shared->total);
    rp_spinlock_fini(&shared->inner);
    rp_spinlock_fini(&shared->outer);
    destroy(t.loop, shared);
}

constexpr Case os_locks_table[] = {
    {"os/clock_never_goes_back", on_bench<clock_never_goes_back>},
    {"os/mutex_excludes", on_bench<mutex_excludes, 4>},
    {"os/try_lock_is_true_when_it_locks", on_bench<try_lock_is_true_when_it_locks, 1>},
    {"os/last_user_destroys_the_mutex", on_bench<last_user_destroys_the_mutex, 4>},
    {"os/past_deadline_times_out", on_bench<past_deadline_times_out>},
    {"os/timeout_is_never_early", on_bench<timeout_is_never_early>},
    {"os/signal_ends_the_wait", on_bench<signal_ends_the_wait, 1>},
    {"os/each_signal_wakes_a_waiter", on_bench<each_signal_wakes_a_waiter, 4>},
    {"os/destroy_follows_broadcast", on_bench<destroy_follows_broadcast, Bench::max_threads>},
    {"os/embedded_locks_nest", on_bench<embedded_locks_nest, 1>},
    {"os/signal_ends_only_an_interruptible_wait", on_bench<signal_ends_only_an_interruptible_wait>},
    {"os/interruptible_wait_times_out", on_bench<interruptible_wait_times_out>},
    {"os/readers_share_and_a_writer_excludes", on_bench<readers_share_and_a_writer_excludes, 2>},
    {"os/spin_lock_excludes_interrupts", on_bench<spin_lock_excludes_interrupts, 3>},
};

} // namespace

constinit const Table lock_cases{os_locks_table};

} // namespace rp::contract
