// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Locks, condition variables and task queues.
#include "illumos/os/illumos.h"
#include "tests/illumos/model/host.h"

// A kcondvar_t has two bytes, so it holds an index into this table. Index 0 is a destroyed one.
enum { MAX_CONDITIONS = 4096, MAX_TASKQ_THREADS = 16 };
static struct host_cond* conditions[MAX_CONDITIONS];
static uint32_t pauses;

static struct host_mutex* mutex_of(kmutex_t* mutex)
{
    struct host_mutex* host = *(struct host_mutex**)mutex;
    if (host == NULL)
        host_abort("a mutex was used before mutex_init or after mutex_destroy");
    return host;
}

static bool check_held(kmutex_t* mutex, const char* call)
{
    const bool held = host_holds(mutex_of(mutex));
    if (!held)
        host_breach(RULE_lock_not_held, call);
    return held;
}

void mutex_init(kmutex_t* mutex, char* name, kmutex_type_t type, void* cookie)
{
    *(struct host_mutex**)mutex = host_mutex_create();
    host_count(HOST_LOCK, 1);
}

void mutex_destroy(kmutex_t* mutex)
{
    host_mutex_destroy(mutex_of(mutex));
    *(struct host_mutex**)mutex = NULL;
    host_count(HOST_LOCK, -1);
}

void mutex_enter(kmutex_t* mutex)
{
    host_lock(mutex_of(mutex));
}

int mutex_tryenter(kmutex_t* mutex)
{
    return host_try_lock(mutex_of(mutex));
}

void mutex_exit(kmutex_t* mutex)
{
    if (check_held(mutex, "mutex_exit"))
        host_unlock(mutex_of(mutex));
}

static struct host_cond* condition_of(kcondvar_t* cv)
{
    const uint16_t index = *(uint16_t*)cv;
    if (index == 0)
        host_abort("a condition variable was used before cv_init or after cv_destroy");
    return __atomic_load_n(&conditions[index], __ATOMIC_RELAXED);
}

void cv_init(kcondvar_t* cv, char* name, kcv_type_t type, void* argument)
{
    struct host_cond* host = host_cond_create();
    for (int index = 1; index < MAX_CONDITIONS; ++index) {
        struct host_cond* none = NULL;
        if (__atomic_compare_exchange_n(&conditions[index], &none, host, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            *(uint16_t*)cv = (uint16_t)index;
            host_count(HOST_LOCK, 1);
            return;
        }
    }
    host_abort("too many condition variables");
}

void cv_destroy(kcondvar_t* cv)
{
    host_cond_destroy(condition_of(cv));
    __atomic_store_n(&conditions[*(uint16_t*)cv], NULL, __ATOMIC_RELAXED);
    *(uint16_t*)cv = 0;
    host_count(HOST_LOCK, -1);
}

// A loop's thread waits here when it is idle, so only a handler may not.
static bool wait_until(kcondvar_t* cv, kmutex_t* mutex, uint64_t deadline_ns)
{
    if (*host_context() == HOST_HANDLER)
        host_may_sleep("cv_wait");
    return check_held(mutex, "cv_wait") && host_wait(condition_of(cv), mutex_of(mutex), deadline_ns);
}

void cv_wait(kcondvar_t* cv, kmutex_t* mutex)
{
    (void)wait_until(cv, mutex, RP_FOREVER);
}

clock_t cv_timedwait_hires(kcondvar_t* cv, kmutex_t* mutex, hrtime_t duration, hrtime_t resolution, int flags)
{
    if (duration <= 0)
        return -1;
    const bool woken = wait_until(cv, mutex, host_now_ns() + (uint64_t)duration);
    // illumos touches the variable once more when a wake meets the timeout. The model always does.
    (void)condition_of(cv);
    __atomic_fetch_add(&pauses, !woken, __ATOMIC_RELAXED);
    return woken ? 1 : -1;
}

// The model's threads are the kernel's own, which get no signals.
int cv_timedwait_sig_hrtime(kcondvar_t* cv, kmutex_t* mutex, hrtime_t deadline)
{
    return wait_until(cv, mutex, (uint64_t)deadline) ? 1 : -1;
}

uint32_t model_pauses(void)
{
    return __atomic_load_n(&pauses, __ATOMIC_RELAXED);
}

void cv_signal(kcondvar_t* cv)
{
    host_signal(condition_of(cv));
}

void cv_broadcast(kcondvar_t* cv)
{
    host_broadcast(condition_of(cv));
}

struct rwlock {
    kmutex_t lock;
    kcondvar_t changed;
    int readers, waiting_writers;
    bool has_writer;
};

void rw_init(krwlock_t* lock, char* name, krw_type_t type, void* argument)
{
    struct rwlock* state = *(struct rwlock**)lock = host_alloc(sizeof *state);
    mutex_init(&state->lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&state->changed, NULL, CV_DRIVER, NULL);
}

void rw_destroy(krwlock_t* lock)
{
    struct rwlock* state = *(struct rwlock**)lock;
    cv_destroy(&state->changed);
    mutex_destroy(&state->lock);
    host_free(state);
}

void rw_enter(krwlock_t* lock, krw_t kind)
{
    struct rwlock* state = *(struct rwlock**)lock;
    const bool writes = kind == RW_WRITER;
    mutex_enter(&state->lock);
    state->waiting_writers += writes;
    while (state->has_writer || (writes ? state->readers : state->waiting_writers) != 0)
        cv_wait(&state->changed, &state->lock);
    state->waiting_writers -= writes;
    state->has_writer = writes;
    state->readers += !writes;
    mutex_exit(&state->lock);
}

void rw_exit(krwlock_t* lock)
{
    struct rwlock* state = *(struct rwlock**)lock;
    mutex_enter(&state->lock);
    state->readers -= !state->has_writer;
    state->has_writer = false;
    cv_broadcast(&state->changed);
    mutex_exit(&state->lock);
}

#define LOOP_NAME "rdmaport_loop"

struct taskq_entry {
    list_node_t link;
    void (*run)(void*);
    void* argument;
};

// Threads start as tasks need them.
struct ddi_taskq {
    struct host_mutex* lock;
    struct host_cond* changed;
    struct host_thread* threads[MAX_TASKQ_THREADS];
    int thread_count, thread_limit, unfinished;
    list_t tasks;
    bool is_loop, stopping;
    char name[32];
};

static void serve(void* argument)
{
    ddi_taskq_t* taskq = argument;
    *host_context() = taskq->is_loop ? HOST_LOOP : HOST_THREAD;
    host_lock(taskq->lock);
    while (!taskq->stopping) {
        struct taskq_entry* task = list_remove_head(&taskq->tasks);
        if (task == NULL) {
            (void)host_wait(taskq->changed, taskq->lock, RP_FOREVER);
            continue;
        }
        host_unlock(taskq->lock);
        task->run(task->argument);
        host_free(task);
        host_lock(taskq->lock);
        --taskq->unfinished;
        host_broadcast(taskq->changed);
    }
    host_unlock(taskq->lock);
}

ddi_taskq_t* ddi_taskq_create(dev_info_t* device, const char* name, int threads, pri_t priority, uint_t flags)
{
    host_may_sleep(__func__);
    if (host_fails(CALL_ddi_taskq_create))
        return NULL;
    ddi_taskq_t* taskq = host_alloc(sizeof *taskq);
    taskq->lock = host_mutex_create();
    taskq->changed = host_cond_create();
    taskq->thread_limit = threads < MAX_TASKQ_THREADS ? threads : MAX_TASKQ_THREADS;
    taskq->is_loop = strncmp(name, LOOP_NAME, sizeof LOOP_NAME - 1) == 0;
    (void)snprintf(taskq->name, sizeof taskq->name, "%s", name);
    host_claim_name(taskq->name);
    list_create(&taskq->tasks, sizeof(struct taskq_entry), offsetof(struct taskq_entry, link));
    host_count(HOST_TASKQ, 1);
    return taskq;
}

int ddi_taskq_dispatch(ddi_taskq_t* taskq, void (*run)(void*), void* argument, uint_t flags)
{
    if (flags != DDI_NOSLEEP)
        host_may_sleep("ddi_taskq_dispatch(DDI_SLEEP)");
    if (host_fails(CALL_ddi_taskq_dispatch))
        return DDI_FAILURE;
    struct taskq_entry* task = host_alloc(sizeof *task);
    task->run = run;
    task->argument = argument;
    host_lock(taskq->lock);
    list_insert_tail(&taskq->tasks, task);
    if (++taskq->unfinished > taskq->thread_count && taskq->thread_count < taskq->thread_limit)
        taskq->threads[taskq->thread_count++] = host_thread_start(serve, taskq);
    host_broadcast(taskq->changed);
    host_unlock(taskq->lock);
    return DDI_SUCCESS;
}

void ddi_taskq_wait(ddi_taskq_t* taskq)
{
    host_may_sleep(__func__);
    host_lock(taskq->lock);
    while (taskq->unfinished != 0)
        (void)host_wait(taskq->changed, taskq->lock, RP_FOREVER);
    host_unlock(taskq->lock);
}

void ddi_taskq_destroy(ddi_taskq_t* taskq)
{
    ddi_taskq_wait(taskq);
    host_lock(taskq->lock);
    taskq->stopping = true;
    host_broadcast(taskq->changed);
    host_unlock(taskq->lock);
    for (int index = 0; index < taskq->thread_count; ++index)
        host_thread_join(taskq->threads[index]);
    host_cond_destroy(taskq->changed);
    host_mutex_destroy(taskq->lock);
    host_release_name(taskq->name);
    host_free(taskq);
    host_count(HOST_TASKQ, -1);
}
