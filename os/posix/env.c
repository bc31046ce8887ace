// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop's environment in a process.
//
// One epoll set holds the providers' descriptors, an eventfd for wakes and a timerfd for deadlines; illumos has all
// three. Whoever turns the loop first waits on that set and runs the handlers of what is ready (poller.c). That is the
// application, which may instead sleep on the epoll descriptor itself, or a thread of ours, which is on the loop
// except while it sleeps. Workers are threads too (thread.c).
//
// The loop owns its environment, and that owns the three descriptors and the thread. A provider owns what it watches.
#include "os/posix/poller.h"
#include "os/posix/thread.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { RANDOM_STOCK_BYTES = 256 };

struct posix_env {
    struct os_env base;
    struct rp_loop* loop;
    struct posix_poller poller;
    struct posix_watch wake;
    struct posix_watch alarm;
    uint64_t alarm_ns; // RP_FOREVER while the timerfd is not set

    // Keys are drawn for each operation, which a system call each would slow.
    uint8_t random_stock[RANDOM_STOCK_BYTES];
    size_t random_left;

    bool is_background;
    bool has_thread;
    pthread_t thread;
    atomic_bool stopping;

    LIST_ENTRY(posix_env) link;
};

// Every environment of the process, for a fork and for the end of a thread.
static LIST_HEAD(, posix_env) envs = LIST_HEAD_INITIALIZER(envs);
static pthread_mutex_t envs_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t hooks_once = PTHREAD_ONCE_INIT;
static int hooks_error;
static pthread_key_t turner; // set in each thread that has turned a loop

static void lock_envs(void)
{
    pthread_mutex_lock(&envs_mutex);
}

static void unlock_envs(void)
{
    pthread_mutex_unlock(&envs_mutex);
}

static void disown_envs(void)
{
    for (struct posix_env* env = LIST_FIRST(&envs); env != NULL; env = LIST_NEXT(env, link)) {
        env->base.is_inherited = true;
        if (env->loop != NULL)
            core_loop_inherited(env->loop);
    }
    unlock_envs();
}

static void leave_loops(void* unused)
{
    (void)unused;
    lock_envs();
    for (struct posix_env* env = LIST_FIRST(&envs); env != NULL; env = LIST_NEXT(env, link)) {
        if (env->loop != NULL)
            core_loop_thread_ends(env->loop);
    }
    unlock_envs();
}

static void install_hooks(void)
{
    hooks_error = pthread_key_create(&turner, leave_loops);
    if (hooks_error == 0)
        hooks_error = pthread_atfork(lock_envs, unlock_envs, disown_envs);
}

static void set_loop(struct posix_env* env, struct rp_loop* loop)
{
    lock_envs();
    env->loop = loop;
    unlock_envs();
}

static struct posix_env* posix_of(struct os_env* env)
{
    return (struct posix_env*)env;
}

// Pool memory is mapped, so that the pages of buffers that are never used cost nothing.
static void* env_alloc(struct os_env* env, size_t bytes, enum os_memory kind)
{
    (void)env;
    if (kind == OS_MEMORY_GENERAL)
        return calloc(1, bytes);
    void* block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return block != MAP_FAILED ? block : NULL;
}

static void env_free(struct os_env* env, void* block, size_t bytes, enum os_memory kind)
{
    (void)env;
    if (kind == OS_MEMORY_GENERAL)
        free(block);
    else
        munmap(block, bytes);
}

static uint64_t env_now_ns(struct os_env* env)
{
    (void)env;
    return rp_clock_ns();
}

static void env_random(struct os_env* base, void* bytes, size_t count)
{
    struct posix_env* env = posix_of(base);
    for (uint8_t* next = bytes; count != 0; --count) {
        while (env->random_left == 0) {
            const ssize_t got = getrandom(env->random_stock, sizeof env->random_stock, 0);
            if (got < 0 && errno != EINTR)
                os_panic("getrandom failed", __FILE__, __LINE__);
            env->random_left = got > 0 ? (size_t)got : 0;
        }
        *next++ = env->random_stock[--env->random_left];
    }
}

rp_status posix_watch_set(struct rp_loop* loop, struct posix_watch* watch, unsigned interest)
{
    return posix_poller_set(&posix_of(core_loop_env(loop))->poller, watch, interest);
}

// An eventfd and a timerfd both stay readable until their count is read.
static void reset_count(struct posix_watch* watch, unsigned io)
{
    (void)io;
    uint64_t count;
    const ssize_t got = read(watch->fd, &count, sizeof count);
    (void)got;
}

static void on_alarm(struct posix_watch* watch, unsigned io)
{
    struct posix_env* env = (struct posix_env*)((char*)watch - offsetof(struct posix_env, alarm));
    env->alarm_ns = RP_FOREVER;
    reset_count(watch, io);
}

// A later deadline leaves the alarm as it is: one early turn is cheaper than a system call for every timer.
static void set_alarm(struct posix_env* env, uint64_t deadline_ns)
{
    if (deadline_ns >= env->alarm_ns)
        return;
    const struct itimerspec when = {.it_value = {(time_t)(deadline_ns / RP_SECOND), (long)(deadline_ns % RP_SECOND)}};
    if (timerfd_settime(env->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL) != 0)
        os_panic("timerfd_settime failed", __FILE__, __LINE__);
    env->alarm_ns = deadline_ns;
}

static void env_wake(struct os_env* env)
{
    const int interrupted_errno = errno; // may run in a signal handler
    const uint64_t one = 1;
    const bool was_cancelable =
        posix_set_cancelable(false); // the caller may hold a lock, and others count on this wake
    const ssize_t written = write(posix_of(env)->wake.fd, &one, sizeof one);
    (void)written; // it fails only when the count is already huge
    posix_set_cancelable(was_cancelable);
    errno = interrupted_errno;
}

static void env_wait(struct os_env* base, uint64_t deadline_ns)
{
    struct posix_env* env = posix_of(base);
    if (deadline_ns != 0)
        set_alarm(env, deadline_ns);
    if (deadline_ns != 0 && env->is_background)
        posix_poller_sleep(&env->poller, env->loop);
    else
        posix_poller_run(&env->poller, deadline_ns != 0);
}

static bool env_look(struct os_env* base, uint64_t now_ns, bool polls_queues)
{
    return posix_poller_look(&posix_of(base)->poller, now_ns, polls_queues);
}

static int env_descriptor(struct os_env* base, uint64_t deadline_ns)
{
    struct posix_env* env = posix_of(base);
    if (!posix_poller_share(&env->poller) || deadline_ns == 0)
        env_wake(base);
    else
        set_alarm(env, deadline_ns);
    return env->poller.epoll;
}

static void env_claimed(struct os_env* env)
{
    pthread_setspecific(turner, env);
}

static void* drive(void* self)
{
    struct posix_env* env = self;
    core_loop_lock(env->loop);
    while (!atomic_load(&env->stopping))
        core_loop_wait(env->loop, core_loop_turn(env->loop));
    core_loop_unlock(env->loop);
    return NULL;
}

static void env_stand_in(struct os_env* base, rp_callback* run, void* context)
{
    if (posix_of(base)->has_thread)
        posix_run_shielded(run, context);
}

static void env_stop(struct os_env* base)
{
    struct posix_env* env = posix_of(base);
    if (env->has_thread) {
        atomic_store(&env->stopping, true);
        env_wake(base);
        pthread_join(env->thread, NULL);
    }
    set_loop(env, NULL);
}

static rp_status env_start(struct os_env* base, struct rp_loop* loop, bool background)
{
    struct posix_env* env = posix_of(base);
    set_loop(env, loop);
    env->is_background = background;
    if (!background)
        return RP_OK;
    env->has_thread = posix_thread_start(&env->thread, drive, env) == 0;
    if (env->has_thread && (base->cpu == 0 || posix_thread_tie(env->thread, base->cpu - 1)))
        return RP_OK;
    env_stop(base);
    return env->has_thread ? RP_E_NO_CPU : RP_E_NO_RESOURCES;
}

static void env_destroy(struct os_env* base)
{
    struct posix_env* env = posix_of(base);
    lock_envs();
    LIST_REMOVE(env, link);
    unlock_envs();
    const int descriptors[] = {env->alarm.fd, env->wake.fd, env->poller.epoll};
    for (size_t index = 0; index < sizeof descriptors / sizeof *descriptors; ++index) {
        if (descriptors[index] >= 0)
            close(descriptors[index]);
    }
    free(env);
}

static const struct os_env_ops env_ops = {
    .alloc = env_alloc,
    .free = env_free,
    .now_ns = env_now_ns,
    .random = env_random,
    .worker_create = posix_worker_create,
    .worker_destroy = posix_worker_destroy,
    .worker_kick = posix_worker_kick,
    .start = env_start,
    .stop = env_stop,
    .wake = env_wake,
    .destroy = env_destroy,
    .wait = env_wait,
    .descriptor = env_descriptor,
    .claimed = env_claimed,
    .stand_in = env_stand_in,
    .set_cancelable = posix_set_cancelable,
    .look = env_look,
};

rp_status os_env_create(struct os_env** created)
{
    pthread_once(&hooks_once, install_hooks);
    struct posix_env* env = hooks_error == 0 ? calloc(1, sizeof *env) : NULL;
    if (env == NULL)
        return RP_E_NO_MEMORY;
    lock_envs();
    LIST_INSERT_HEAD(&envs, env, link);
    unlock_envs();
    env->base.ops = &env_ops;
    env->alarm_ns = RP_FOREVER;
    env->poller.epoll = epoll_create1(EPOLL_CLOEXEC);
    env->wake = (struct posix_watch){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .ready = reset_count};
    env->alarm =
        (struct posix_watch){.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), .ready = on_alarm};

    rp_status status = env->poller.epoll < 0 || env->wake.fd < 0 || env->alarm.fd < 0 ? posix_status(errno) : RP_OK;
    if (status == RP_OK)
        status = posix_poller_set(&env->poller, &env->wake, POSIX_READABLE);
    if (status == RP_OK)
        status = posix_poller_set(&env->poller, &env->alarm, POSIX_READABLE);
    if (status != RP_OK) {
        env_destroy(&env->base);
        return status;
    }
    *created = &env->base;
    return RP_OK;
}
