// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/env.h"

#include "soft/sim/host.h"

namespace rp::sim {
namespace {

Env& self(os_env* env)
{
    return *static_cast<Env*>(env);
}

constexpr os_env_ops env_ops{
    .alloc = [](os_env* env, size_t bytes, os_memory kind) -> void* {
        Host& host = self(env).host;
        return host.suffers(RP_SIM_FAIL_ALLOCATION) ? nullptr : host.sim.heap.allocate(self(env), bytes, kind);
    },
    .free = [](os_env* env, void* block, size_t bytes,
               os_memory kind) { self(env).host.sim.heap.free(self(env), block, bytes, kind); },
    .now_ns = [](os_env* env) { return self(env).host.sim.now_ns(); },
    .random =
        [](os_env* env, void* bytes, size_t count) {
            for (uint8_t& byte : Bytes{static_cast<uint8_t*>(bytes), count})
                byte = static_cast<uint8_t>(self(env).host.sim.random.next());
        },
    .worker_create =
        [](os_env* env, rp_callback* run, void* context) {
            return &self(env).workers.emplace_back(os_worker{run, context});
        },
    .worker_destroy =
        [](os_env*, os_worker* worker) {
            while (std::exchange(worker->is_kicked, false))
                worker->run(worker->context);
        },
    .worker_kick = [](os_env* env, os_worker* worker) { self(env).kick(*worker); },
    .start =
        [](os_env* env, rp_loop* loop, bool) {
            self(env).loop = loop;
            return RP_OK;
        },
    .stop = [](os_env* env) { self(env).loop = nullptr; },
    .wake = [](os_env* env) { self(env).wake(); },
    .destroy = [](os_env*) {},
    .wait = [](os_env* env, uint64_t deadline_ns) { self(env).wait(deadline_ns); },
    .descriptor =
        [](os_env* env, uint64_t deadline_ns) {
            self(env).turn_by(deadline_ns);
            return -1;
        },
    .log = [](os_env* env, const char* line) { self(env).host.sim.trace(self(env).host.name + " logs: " + line); },
    // The seed also plays a loop that is busy with work of its own.
    .stand_in =
        [](os_env* env, rp_callback* run, void* context) {
            if (self(env).can_run() && self(env).host.sim.random.one_in(2))
                run(context);
        },
};

} // namespace

Env::Env(Host& owner) : os_env{&env_ops}, host{owner}
{
}

rp_status Env::create_loop()
{
    const auto trace = [](void* owner, const char* line) {
        const Host& tracer = *static_cast<Host*>(owner);
        tracer.sim.trace(tracer.name + " " + line);
    };
    rp_loop_options options{.size = sizeof options, .trace_context = &host};
    if (host.sim.is_tracing())
        options.trace = trace;
    const os_provider* const providers[] = {&host.sim.provider, nullptr};
    rp_loop* created = nullptr;
    if (const rp_status status = core_loop_create(this, providers, &options, &created); status != RP_OK)
        return status;
    last_own_allocation = host.sim.heap.allocations();
    // From now on the loop tells us of work that is made between its turns.
    rp_loop_descriptor(loop);
    return RP_OK;
}

void Env::wake()
{
    if (std::exchange(is_woken_, true))
        return;
    host.after(Stage::turn, [this] {
        is_woken_ = false;
        turn();
    });
}

void Env::resume()
{
    if (std::exchange(has_missed_turn_, false))
        wake();
    for (os_worker& worker : workers) {
        if (worker.is_kicked)
            schedule(worker);
    }
}

// A later deadline leaves the alarm as it is, since an early turn is harmless.
void Env::turn_by(uint64_t deadline_ns)
{
    if (deadline_ns <= host.sim.now_ns())
        return wake();
    if (deadline_ns >= alarm_ns_)
        return;
    alarm_ns_ = deadline_ns;
    host.sim.after(deadline_ns - host.sim.now_ns(), [this, deadline_ns] {
        if (alarm_ns_ != deadline_ns)
            return;
        alarm_ns_ = RP_FOREVER;
        turn();
    });
}

bool Env::can_run() const
{
    return !host.is_preempted && !host.is_under(RP_SIM_FREEZE);
}

void Env::turn()
{
    if (loop == nullptr)
        return;
    if (!can_run())
        has_missed_turn_ = true;
    else if (is_awaited_)
        is_due_ = true;
    else
        turn_by(core_loop_turn(loop));
}

void Env::wait(uint64_t deadline_ns)
{
    is_awaited_ = true;
    turn_by(deadline_ns);
    while (!std::exchange(is_due_, false)) {
        if (!host.sim.step(host.sim.stuck_at_ns))
            os_panic("a simulated loop waits for something that will never happen", __FILE__, __LINE__);
    }
    is_awaited_ = false;
}

void Env::kick(os_worker& worker)
{
    if (!std::exchange(worker.is_kicked, true))
        schedule(worker);
}

void Env::schedule(os_worker& worker)
{
    host.after(Stage::worker, [this, &worker] {
        if (worker.is_running || host.is_under(RP_SIM_FREEZE) || !std::exchange(worker.is_kicked, false))
            return;
        worker.is_running = true;
        worker.run(worker.context);
        worker.is_running = false;
        if (worker.is_kicked)
            schedule(worker);
    });
}

} // namespace rp::sim
