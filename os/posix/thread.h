// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Threads for the POSIX environment.
#ifndef RDMAPORT_OS_POSIX_THREAD_H
#define RDMAPORT_OS_POSIX_THREAD_H

#include "os/os.h"

#include <pthread.h>
#include <signal.h>

// Returns what was set before. Safe in a signal handler.
bool posix_set_cancelable(bool is_cancelable);
// All but the thread's own faults.
void posix_block_signals(sigset_t* before);

// The thread blocks all signals but its own faults, so that other handlers run on the application's threads. Returns
// an errno.
int posix_thread_start(pthread_t* thread, void* (*run)(void*), void* context);
// False if the thread may not run on that CPU.
bool posix_thread_tie(pthread_t thread, uint32_t cpu);
// Calls `run` as if on such a thread: no outside signal or cancellation interrupts it, and errno stays as it was.
void posix_run_shielded(rp_callback* run, void* context);

struct os_worker* posix_worker_create(struct os_env* env, rp_callback* run, void* context);
void posix_worker_destroy(struct os_env* env, struct os_worker* worker);
void posix_worker_kick(struct os_env* env, struct os_worker* worker);

#endif
