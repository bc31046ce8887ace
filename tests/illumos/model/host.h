// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the model, which is compiled against illumos's headers, needs from the Linux process around it.
#ifndef RDMAPORT_MODEL_HOST_H
#define RDMAPORT_MODEL_HOST_H

#include "tests/illumos/model/model.h"

#ifdef __cplusplus
extern "C" {
#endif

// Zeroed and aligned to 64. Null only for an absurd size.
void* host_alloc(size_t bytes);
void host_free(void* block);
uint64_t host_now_ns(void);
void host_sleep(uint64_t duration_ns);
uint32_t host_random(void);
__attribute__((noreturn)) void host_abort(const char* line);
void host_log(const char* line);

struct host_mutex* host_mutex_create(void);
void host_mutex_destroy(struct host_mutex* mutex);
void host_lock(struct host_mutex* mutex);
bool host_try_lock(struct host_mutex* mutex);
void host_unlock(struct host_mutex* mutex);
bool host_holds(const struct host_mutex* mutex);

struct host_cond* host_cond_create(void);
void host_cond_destroy(struct host_cond* cond);
// False on timeout.
bool host_wait(struct host_cond* cond, struct host_mutex* mutex, uint64_t deadline_ns);
void host_signal(struct host_cond* cond);
void host_broadcast(struct host_cond* cond);

struct host_thread* host_thread_start(void (*run)(void*), void* argument);
void host_thread_join(struct host_thread* thread);

// What the calling thread is doing, and so what it may not.
enum host_context { HOST_THREAD, HOST_HANDLER, HOST_LOOP };
enum host_context* host_context(void);
// For a call that may wait for the device, the subnet or memory.
void host_may_sleep(const char* call);

void host_reset(uint32_t seed);
void host_breach(enum model_rule rule, const char* detail);
// Counts the call, and says whether it is to fail.
bool host_fails(enum model_call call);

// Each task queue has a kstat under its name, and the kernel warns of a second.
void host_claim_name(const char* name);
void host_release_name(const char* name);

// Counts what must be gone at an audit.
enum host_object { HOST_KMEM, HOST_LOCK, HOST_TASKQ, HOST_KSTAT, HOST_NETSTACK, HOST_MODULE, HOST_IBTF, HOST_OBJECTS };
void host_count(enum host_object kind, int change);
void host_audit(void);

#ifdef __cplusplus
}
#endif

#endif
