// SPDX-License-Identifier: MIT OR GPL-2.0-only
// os/os.h in the illumos kernel. This file is a loop's environment; beside it are locks (sync.c), the log and the clock
// (system.c), and counters (kstat.c).
//
// How it works. Memory is kmem, and never sleeps; time is the high-resolution clock. A kernel has no caller to turn a
// loop, so every loop is a background loop.
//
// Who runs it. A loop has a thread of its own, a runner (runner.c), which turns it after each wake and by its deadline.
// Each worker has a runner too. A busy one pauses when it would starve user threads (pace.c). Another thread may enter
// an idle loop, unless it is serving an interrupt or is short of stack.
//
// Who owns what. The loop owns its environment, and that owns the runner and the kstat. The module stays loaded while
// one exists. A runner's lock is a leaf, and is not held while the loop or the worker runs.
#include "illumos/os/illumos.h"

// A caller that sends on iWARP goes down through TCP, IP and the card's driver.
enum { STACK_TO_ENTER_BYTES = 12288 };

char* rdmaport_provider = "ibtf";

struct env {
    struct os_env base;
    struct rpi_runner runner;
    struct rp_loop* loop;
    kstat_t* kstat;
};

struct os_worker {
    struct rpi_runner runner;
    rp_callback* run;
    void* context;
};

static uint32_t live_envs;

bool rpi_in_use(void)
{
    return atomic_add_32_nv(&live_envs, 0) != 0;
}

// kmem aligns a block to 64 bytes when its size is a multiple of 64. 0 if the size overflows.
static size_t block_bytes(size_t bytes, enum os_memory kind)
{
    return kind == OS_MEMORY_IO ? (bytes + 63) & ~(size_t)63 : bytes;
}

static void* env_alloc(struct os_env* env, size_t bytes, enum os_memory kind)
{
    const size_t size = block_bytes(bytes, kind);
    return size == 0 ? NULL : kmem_zalloc(size, KM_NOSLEEP);
}

static void env_free(struct os_env* env, void* block, size_t bytes, enum os_memory kind)
{
    kmem_free(block, block_bytes(bytes, kind));
}

static uint64_t env_now_ns(struct os_env* env)
{
    return rp_clock_ns();
}

static void env_random(struct os_env* env, void* bytes, size_t count)
{
    (void)random_get_pseudo_bytes(bytes, count);
}

static uint64_t worker_step(void* context)
{
    struct os_worker* worker = context;
    worker->run(worker->context);
    return RP_FOREVER;
}

static void worker_free(struct os_worker* worker)
{
    rpi_runner_fini(&worker->runner);
    kmem_free(worker, sizeof *worker);
}

static struct os_worker* worker_create(struct os_env* env, rp_callback* run, void* context)
{
    struct os_worker* worker = kmem_zalloc(sizeof *worker, KM_NOSLEEP);
    if (worker == NULL)
        return NULL;
    worker->run = run;
    worker->context = context;
    rpi_runner_init(&worker->runner, worker_step, worker);
    if (rpi_runner_start(&worker->runner, "rdmaport_worker", 0) == RP_OK)
        return worker;
    worker_free(worker);
    return NULL;
}

static void worker_destroy(struct os_env* env, struct os_worker* worker)
{
    rpi_runner_stop(&worker->runner);
    worker_free(worker);
}

static void worker_kick(struct os_env* env, struct os_worker* worker)
{
    rpi_runner_kick(&worker->runner);
}

static uint64_t loop_step(void* context)
{
    const struct env* env = context;
    return core_loop_turn(env->loop);
}

static rp_status env_start(struct os_env* base, struct rp_loop* loop, bool background)
{
    struct env* env = (struct env*)base;
    env->loop = loop;
    const rp_status status = rpi_runner_start(&env->runner, "rdmaport_loop", base->cpu);
    if (status == RP_OK)
        env->kstat = rpi_kstat_create(loop);
    return status;
}

// A thread needs no disguise: allocations never sleep, no wait takes a signal, and nothing asks for credentials.
static void env_stand_in(struct os_env* base, rp_callback* run, void* context)
{
    const uintptr_t stack_left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)curthread->t_stkbase;
    if (!servicing_interrupt() && stack_left >= STACK_TO_ENTER_BYTES)
        run(context);
}

static void env_stop(struct os_env* base)
{
    struct env* env = (struct env*)base;
    rpi_runner_stop(&env->runner);
    if (env->kstat != NULL)
        kstat_delete(env->kstat);
}

static void env_wake(struct os_env* base)
{
    rpi_runner_kick(&((struct env*)base)->runner);
}

static void env_destroy(struct os_env* base)
{
    struct env* env = (struct env*)base;
    rpi_runner_fini(&env->runner);
    kmem_free(env, sizeof *env);
    (void)atomic_dec_32_nv(&live_envs);
}

static const struct os_env_ops env_ops = {
    .alloc = env_alloc,
    .free = env_free,
    .now_ns = env_now_ns,
    .random = env_random,
    .worker_create = worker_create,
    .worker_destroy = worker_destroy,
    .worker_kick = worker_kick,
    .start = env_start,
    .stop = env_stop,
    .wake = env_wake,
    .destroy = env_destroy,
    .stand_in = env_stand_in,
};

rp_status os_env_create(struct os_env** result)
{
    struct env* env = kmem_zalloc(sizeof *env, KM_NOSLEEP);
    if (env == NULL)
        return RP_E_NO_MEMORY;
    env->base.ops = &env_ops;
    env->base.auto_provider = rdmaport_provider;
    rpi_runner_init(&env->runner, loop_step, env);
    (void)atomic_inc_32_nv(&live_envs);
    *result = &env->base;
    return RP_OK;
}
