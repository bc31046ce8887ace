// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Conditions, and the locks that live on the heap.
//
// A condition is a list of sleepers, which the caller's mutex guards. Each sleeps on something of its own, and one that
// was woken never touches the condition again. So the condition can be freed at once, on every system.
#include "core/util/containers.h"
#include "os/os.h"

#include <new>

namespace rp {
namespace {

struct Sleeper : LightHook {
    void* handle = nullptr;
    bool is_woken = false;
};

using Sleepers = LightList<Sleeper>;
static_assert(sizeof(Sleepers) <= sizeof(rp_cond));

Sleepers& sleepers_of(rp_cond* cond)
{
    return *reinterpret_cast<Sleepers*>(cond);
}

rp_status wait_on(rp_cond* cond, rp_mutex* mutex, uint64_t deadline_ns, bool is_interruptible)
{
    if (cond == nullptr || mutex == nullptr)
        return RP_E_INVALID;
    Sleeper sleeper;
    sleepers_of(cond).push_back(sleeper);
    const bool has_signal = os_sleep(&sleeper.handle, mutex, deadline_ns, is_interruptible);
    if (sleeper.is_woken)
        return RP_OK;
    sleepers_of(cond).erase(Sleepers::s_iterator_to(sleeper));
    if (has_signal)
        return RP_E_INTERRUPTED;
    return rp_clock_ns() >= deadline_ns ? RP_E_TIMEOUT : RP_OK;
}

} // namespace
} // namespace rp

void rp_cond_init(rp_cond* cond)
{
    new (cond) rp::Sleepers;
}

void rp_cond_signal(rp_cond* cond)
{
    rp::Sleepers& sleepers = rp::sleepers_of(cond);
    if (sleepers.empty())
        return;
    rp::Sleeper& first = sleepers.front();
    sleepers.pop_front();
    first.is_woken = true;
    os_wake(first.handle);
}

void rp_cond_broadcast(rp_cond* cond)
{
    while (!rp::sleepers_of(cond).empty())
        rp_cond_signal(cond);
}

rp_status rp_cond_wait(rp_cond* cond, rp_mutex* mutex, uint64_t deadline_ns)
{
    return rp::wait_on(cond, mutex, deadline_ns, false);
}

rp_status rp_cond_wait_interruptible(rp_cond* cond, rp_mutex* mutex, uint64_t deadline_ns)
{
    return rp::wait_on(cond, mutex, deadline_ns, true);
}

rp_cond* rp_cond_create()
{
    auto* cond = static_cast<rp_cond*>(os_heap_alloc(sizeof(rp_cond)));
    if (cond != nullptr)
        rp_cond_init(cond);
    return cond;
}

void rp_cond_destroy(rp_cond* cond)
{
    if (cond != nullptr)
        os_heap_free(cond, sizeof *cond);
}

rp_mutex* rp_mutex_create()
{
    auto* mutex = static_cast<rp_mutex*>(os_heap_alloc(sizeof(rp_mutex)));
    if (mutex != nullptr)
        rp_mutex_init(mutex, nullptr);
    return mutex;
}

void rp_mutex_destroy(rp_mutex* mutex)
{
    if (mutex == nullptr)
        return;
    rp_mutex_fini(mutex);
    os_heap_free(mutex, sizeof *mutex);
}
