// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/contract/bench.h"

namespace rp::contract {

void Bench::run(void (*body)(Bench&), uint32_t threads, const contract_config& config, contract_result& result)
{
    rp_loop* loop = open_loop(config, result);
    if (loop == nullptr)
        return;
    if (Bench* bench = create<Bench>(loop)) {
        bench->config = &config;
        bench->loop = loop;
        bench->deadline_ns_ = rp_clock_ns() + config.patience_ns;
        if (bench->set_up(threads))
            body(*bench);
        bench->tear_down();
        result = bench->result();
        destroy(loop, bench);
    } else {
        fail_setup(result, "the fixture", RP_E_NO_MEMORY);
    }
    close_loop(loop, result);
}

bool Bench::set_up(uint32_t threads)
{
    mutex = rp_mutex_create();
    cond = rp_cond_create();
    check(mutex != nullptr && cond != nullptr, "a mutex and a condition can be made");
    for (uint32_t thread = 0; thread < threads && open(); ++thread)
        check_status(RP_OK, rp_workqueue_create(loop, &queues[thread]), "rp_workqueue_create");
    return open();
}

void Bench::tear_down()
{
    for (rp_workqueue* queue : queues) {
        if (queue != nullptr)
            check_status(RP_OK, rp_workqueue_destroy(queue), "rp_workqueue_destroy");
    }
    if (cond != nullptr)
        rp_cond_destroy(cond);
    if (mutex != nullptr)
        rp_mutex_destroy(mutex);
}

void Bench::join()
{
    for (rp_workqueue* queue : queues) {
        if (queue != nullptr)
            check_status(RP_OK, rp_workqueue_flush(queue), "rp_workqueue_flush");
    }
}

void Bench::raise(uint32_t& count)
{
    rp_mutex_lock(mutex);
    ++count;
    rp_cond_broadcast(cond);
    rp_mutex_unlock(mutex);
}

uint32_t Bench::read(const uint32_t& count)
{
    rp_mutex_lock(mutex);
    const uint32_t value = count;
    rp_mutex_unlock(mutex);
    return value;
}

void Bench::wait_for(const uint32_t& count, uint32_t value, Place place)
{
    rp_mutex_lock(mutex);
    rp_status woken = RP_OK;
    while (count < value && woken == RP_OK)
        woken = rp_cond_wait(cond, mutex, deadline_ns_);
    // A lost wake-up shows as a timeout with the count reached.
    check_status(RP_OK, woken, "the wait", place);
    rp_mutex_unlock(mutex);
}

uint64_t Bench::counter(const rp_loop* loop, const char* name)
{
    uint32_t index = 0;
    while (rp_counter_name(index) != nullptr && !same_text(rp_counter_name(index), name))
        ++index;
    return rp_counter_value(loop, index);
}

void Bench::sleep(uint64_t duration_ns)
{
    const uint64_t end_ns = rp_clock_ns() + duration_ns;
    rp_mutex_lock(mutex);
    while (rp_clock_ns() < end_ns)
        rp_cond_wait(cond, mutex, end_ns);
    rp_mutex_unlock(mutex);
}

} // namespace rp::contract
