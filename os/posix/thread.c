// SPDX-License-Identifier: MIT OR GPL-2.0-only
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for pthread_setaffinity_np
#include "os/posix/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#ifdef __sun
#include <sys/processor.h>
#include <sys/procset.h>
#endif

struct os_worker {
    rp_callback* run;
    void* context;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool kicked;
    bool ending;
};

bool posix_set_cancelable(bool is_cancelable)
{
    int before;
    pthread_setcancelstate(is_cancelable ? PTHREAD_CANCEL_ENABLE : PTHREAD_CANCEL_DISABLE, &before);
    return before == PTHREAD_CANCEL_ENABLE;
}

// A fault whose signal is blocked kills the process, past the program's handler and a sanitizer's.
void posix_block_signals(sigset_t* before)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t index = 0; index < sizeof faults / sizeof *faults; ++index)
        sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_SETMASK, &blocked, before);
}

int posix_thread_start(pthread_t* thread, void* (*run)(void*), void* context)
{
    sigset_t before;
    posix_block_signals(&before);
    const int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

bool posix_thread_tie(pthread_t thread, uint32_t cpu)
{
    enum { MAX_CPUS = 1 << 16 };
    if (cpu >= MAX_CPUS)
        return false;
#ifdef __sun
    return processor_bind(P_LWPID, (id_t)thread, (processorid_t)cpu, NULL) == 0;
#else
    cpu_set_t cpus[MAX_CPUS / CPU_SETSIZE];
    CPU_ZERO_S(sizeof cpus, cpus);
    CPU_SET_S(cpu, sizeof cpus, cpus);
    return pthread_setaffinity_np(thread, sizeof cpus, cpus) == 0;
#endif
}

// A failed write raises these at its thread. On one of ours they stay blocked for ever, and the write gives an error.
static void discard_write_signals(const sigset_t* callers_mask)
{
    sigset_t raised;
    sigemptyset(&raised);
    if (!sigismember(callers_mask, SIGPIPE))
        sigaddset(&raised, SIGPIPE);
    if (!sigismember(callers_mask, SIGXFSZ))
        sigaddset(&raised, SIGXFSZ);
    while (sigtimedwait(&raised, NULL, &(struct timespec){0}) > 0) {
    }
}

void posix_run_shielded(rp_callback* run, void* context)
{
    const int callers_errno = errno;
    const bool was_cancelable = posix_set_cancelable(false);
    sigset_t before;
    posix_block_signals(&before);
    run(context);
    discard_write_signals(&before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    posix_set_cancelable(was_cancelable);
    errno = callers_errno;
}

static void* work(void* self)
{
    struct os_worker* worker = self;
    pthread_mutex_lock(&worker->mutex);
    while (worker->kicked || !worker->ending) {
        if (!worker->kicked) {
            pthread_cond_wait(&worker->changed, &worker->mutex);
            continue;
        }
        worker->kicked = false;
        pthread_mutex_unlock(&worker->mutex);
        worker->run(worker->context);
        pthread_mutex_lock(&worker->mutex);
    }
    pthread_mutex_unlock(&worker->mutex);
    return NULL;
}

static void raise_flag(struct os_worker* worker, bool* flag)
{
    pthread_mutex_lock(&worker->mutex);
    *flag = true;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->mutex);
}

struct os_worker* posix_worker_create(struct os_env* env, rp_callback* run, void* context)
{
    (void)env;
    struct os_worker* worker = malloc(sizeof *worker);
    if (worker == NULL)
        return NULL;
    *worker = (struct os_worker){
        .run = run, .context = context, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (posix_thread_start(&worker->thread, work, worker) == 0)
        return worker;
    free(worker);
    return NULL;
}

void posix_worker_destroy(struct os_env* env, struct os_worker* worker)
{
    (void)env;
    raise_flag(worker, &worker->ending);
    pthread_join(worker->thread, NULL);
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->mutex);
    free(worker);
}

void posix_worker_kick(struct os_env* env, struct os_worker* worker)
{
    (void)env;
    raise_flag(worker, &worker->kicked);
}
