// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Threads, the one CPU, and periodic handlers.
#include "illumos/os/illumos.h"
#include "tests/illumos/model/host.h"

kmutex_t cpu_lock;
static cpu_t only_cpu;
static uint64_t saturated_since_ns; // 0 while the CPU counts as idle

__attribute__((constructor)) static void create_cpu_lock(void)
{
    *(struct host_mutex**)&cpu_lock = host_mutex_create();
}

struct _kthread* threadp(void)
{
    static __thread struct _kthread self = {.t_cpu = &only_cpu};
    return &self;
}

int servicing_interrupt(void)
{
    return *host_context() == HOST_HANDLER;
}

cpu_t* cpu_get(processorid_t id)
{
    if (!host_holds(*(struct host_mutex**)&cpu_lock))
        host_breach(RULE_lock_not_held, __func__);
    return id == only_cpu.cpu_id ? &only_cpu : NULL;
}

int cpu_is_active(cpu_t* processor)
{
    return processor == &only_cpu;
}

struct cpu* curcpup(void)
{
    return &only_cpu;
}

void model_saturate_cpu(bool saturate)
{
    __atomic_store_n(&saturated_since_ns, saturate ? host_now_ns() : 0, __ATOMIC_RELAXED);
}

void get_cpu_mstate(struct cpu* processor, hrtime_t* times)
{
    const uint64_t since_ns = __atomic_load_n(&saturated_since_ns, __ATOMIC_RELAXED), now_ns = host_now_ns();
    times[CMS_USER] = 0;
    times[CMS_IDLE] = (hrtime_t)(since_ns != 0 ? since_ns : now_ns);
    times[CMS_SYSTEM] = (hrtime_t)now_ns - times[CMS_IDLE];
}

// An audit finds a thread that stayed bound.
void thread_affinity_set(struct _kthread* thread, int id)
{
    if (cpu_get(id) == NULL)
        host_abort("a thread was bound to a CPU that does not exist");
    host_count(HOST_LOCK, 1);
}

void thread_affinity_clear(struct _kthread* thread)
{
    host_count(HOST_LOCK, -1);
}

struct periodic_handler {
    void (*run)(void*);
    void* argument;
    hrtime_t interval_ns;
    struct host_thread* thread;
    bool is_deleted;
};

static void tick(void* argument)
{
    struct periodic_handler* handler = argument;
    *host_context() = HOST_HANDLER;
    while (!__atomic_load_n(&handler->is_deleted, __ATOMIC_RELAXED)) {
        host_sleep(handler->interval_ns);
        handler->run(handler->argument);
    }
}

ddi_periodic_t ddi_periodic_add(void (*run)(void*), void* argument, hrtime_t interval_ns, int level)
{
    struct periodic_handler* handler = host_alloc(sizeof *handler);
    *handler = (struct periodic_handler){run, argument, interval_ns};
    handler->thread = host_thread_start(tick, handler);
    return (ddi_periodic_t)handler;
}

void ddi_periodic_delete(ddi_periodic_t periodic)
{
    struct periodic_handler* handler = (struct periodic_handler*)periodic;
    __atomic_store_n(&handler->is_deleted, true, __ATOMIC_RELAXED);
    host_thread_join(handler->thread);
    host_free(handler);
}
