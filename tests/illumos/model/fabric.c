// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The model's lock and threads. The threads take due jobs in a random order.
#include "tests/illumos/model/fabric.h"

enum { THREADS = 3 };
#define WATCHDOG_NS (50 * RP_MILLISECOND)

struct fabric fabric;

static struct host_mutex* lock;
static struct host_cond *changed, *work_came;
static struct host_thread* threads[THREADS];
static const struct job* running[THREADS];
static list_t jobs;
static bool stopping;

int fabric_enter(void)
{
    host_lock(lock);
    return 0;
}

void fabric_leave(const int* guard)
{
    host_unlock(lock);
}

void fabric_wait(void)
{
    (void)host_wait(changed, lock, RP_FOREVER);
}

void fabric_changed(void)
{
    host_broadcast(changed);
}

static void maybe_pause(void)
{
    if (host_random() % 32 == 0)
        host_sleep(host_random() % (200 * RP_MICROSECOND));
}

void fabric_dawdle(void)
{
    host_unlock(lock);
    maybe_pause();
    host_lock(lock);
}

void handler_begin(void)
{
    host_unlock(lock);
    maybe_pause();
    *host_context() = HOST_HANDLER;
}

void handler_end(void)
{
    *host_context() = HOST_THREAD;
    maybe_pause();
    host_lock(lock);
}

void job_schedule(struct job* job, uint64_t delay_ns)
{
    const uint64_t due_ns = host_now_ns() + delay_ns;
    if (!list_link_active(&job->link))
        list_insert_tail(&jobs, job);
    else if (job->due_ns <= due_ns)
        return;
    job->due_ns = due_ns;
    host_signal(work_came);
}

void job_cancel(struct job* job)
{
    if (list_link_active(&job->link))
        list_remove(&jobs, job);
}

bool job_is_running(const struct job* job)
{
    for (int index = 0; index < THREADS; ++index) {
        if (running[index] == job)
            return true;
    }
    return false;
}

static struct job* pick(uint64_t now_ns, uint64_t* next_ns)
{
    struct job* picked = NULL;
    uint32_t candidates = 0;
    FOR_EACH(struct job, job, &jobs)
    {
        if (job_is_running(job))
            continue;
        if (job->due_ns > now_ns)
            *next_ns = job->due_ns < *next_ns ? job->due_ns : *next_ns;
        else if (host_random() % ++candidates == 0)
            picked = job;
    }
    return picked;
}

static void serve(void* argument)
{
    const struct job** slot = argument;
    FABRIC_LOCKED;
    while (!stopping) {
        const uint64_t now_ns = host_now_ns();
        uint64_t next_ns = now_ns + WATCHDOG_NS;
        struct job* job = pick(now_ns, &next_ns);
        if (job == NULL) {
            if (!host_wait(work_came, lock, next_ns))
                cq_check_rearms();
            continue;
        }
        list_remove(&jobs, job);
        if (!list_is_empty(&jobs))
            host_signal(work_came);
        *slot = job;
        job->run(job->owner);
        *slot = NULL;
        fabric_changed();
    }
}

ibt_status_t refuse(enum model_rule rule, const char* detail, ibt_status_t status)
{
    host_breach(rule, detail);
    return status;
}

void* object_create(ibt_hca_hdl_t hca, size_t bytes)
{
    if (!hca->open)
        host_breach(RULE_bad_argument, "the HCA is not open");
    ++hca->objects;
    host_count(HOST_IBTF, 1);
    return host_alloc(bytes);
}

void object_retire(ibt_hca_hdl_t hca)
{
    --hca->objects;
    host_count(HOST_IBTF, -1);
}

void model_start(uint32_t seed)
{
    host_reset(seed);
    bzero(&fabric, sizeof fabric);
    fabric.rearm_limit_ns = 20 * RP_SECOND;
    fabric.time_wait_ns = RP_MILLISECOND;
    LIST_OF(&jobs, struct job);
    LIST_OF(&fabric.cqs, struct ibtl_cq_s);
    LIST_OF(&fabric.srqs, struct ibtl_srq_s);
    LIST_OF(&fabric.channels, struct ibtl_channel_s);
    LIST_OF(&fabric.services, struct ibcm_svc_info_s);
    model_saturate_cpu(false);
    cm_start();
    sidr_start();
    datagram_start();
    ddi_start();
    lock = host_mutex_create();
    changed = host_cond_create();
    work_came = host_cond_create();
    stopping = false;
    for (int index = 0; index < THREADS; ++index)
        threads[index] = host_thread_start(serve, (void*)&running[index]);
}

static bool is_busy(void)
{
    for (int index = 0; index < THREADS; ++index) {
        if (running[index] != NULL)
            return true;
    }
    return !list_is_empty(&jobs);
}

void model_audit(void)
{
    FABRIC_LOCKED;
    while (is_busy())
        (void)host_wait(changed, lock, host_now_ns() + WATCHDOG_NS);
    cm_audit(NULL);
    host_audit();
}

void model_stop(void)
{
    model_audit();
    host_lock(lock);
    stopping = true;
    host_broadcast(work_came);
    host_unlock(lock);
    for (int index = 0; index < THREADS; ++index)
        host_thread_join(threads[index]);
    host_cond_destroy(work_came);
    host_cond_destroy(changed);
    host_mutex_destroy(lock);
}

void model_hold_lookups(bool hold)
{
    FABRIC_LOCKED;
    fabric.hold_lookups = hold;
    fabric_changed();
}

void model_lose_requests(bool lose)
{
    FABRIC_LOCKED;
    fabric.lose_requests = lose;
}

void model_set_rearm_limit(uint64_t limit_ns)
{
    FABRIC_LOCKED;
    fabric.rearm_limit_ns = limit_ns;
}

void model_read_wire(struct model_wire* wire)
{
    FABRIC_LOCKED;
    *wire = fabric.wire;
}
