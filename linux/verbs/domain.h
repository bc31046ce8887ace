// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Protection domains, and the local memory that is registered in them. domain.c explains the design.
#ifndef RDMAPORT_LINUX_VERBS_DOMAIN_H
#define RDMAPORT_LINUX_VERBS_DOMAIN_H

#include "os/provider.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum verbs_queue { VERBS_SEND_QUEUE, VERBS_RECEIVE_QUEUE, VERBS_QUEUES };
enum { VERBS_BUCKET_BITS = 8 };

LIST_HEAD(verbs_registrations, verbs_registration);

// The state of an os_mem.
struct verbs_mapping {
    struct verbs_registration* whole; // made by mem_map; null once it has been dropped
    struct verbs_registrations all;
};

struct verbs_domain {
    struct verbs_domains* set; // null unless it is open
    struct ibv_pd* pd;
    // Each queue numbers its requests from 1, and completes them in order.
    uint64_t posted[VERBS_QUEUES];
    atomic_uint_least64_t completed[VERBS_QUEUES];
    struct verbs_registrations buckets[1 << VERBS_BUCKET_BITS];
    uint32_t added; // registrations since the idle ones were last dropped
    LIST_ENTRY(verbs_domain) entry;
};

// The domains of one device on one loop.
struct verbs_domains {
    pthread_mutex_t lock; // over these lists, and every registration and mapping
    LIST_HEAD(, verbs_domain) open;
    struct verbs_domain shared;  // the device's own, for shared receive queues
    struct verbs_domain* latest; // the last to use a mapping
    LIST_ENTRY(verbs_domains) entry;
};

// All slow. The caller owns each `pd`. Closing a domain ends its registrations, so its queue pair must have stopped.
void verbs_domains_open(struct verbs_domains* set, struct ibv_pd* shared_pd);
void verbs_domains_close(struct verbs_domains* set);
void verbs_domain_open(struct verbs_domain* domain, struct verbs_domains* set, struct ibv_pd* pd);
void verbs_domain_close(struct verbs_domain* domain);

// In a child of fork. The domains so far are its parent's.
void verbs_disown_domains(void);

rp_status verbs_mem_map(struct os_mem* mem);
void verbs_mem_unmap(struct os_mem* mem);

// On the loop. Gives a key for `segment` that is good until the latest request numbered on `queue` has completed.
rp_status verbs_local_key(struct verbs_domain* domain, enum verbs_queue queue, const struct rp_segment* segment,
                          uint32_t* key);

// After a call that pins memory has failed, and set errno, which this keeps. True if it is worth one more try.
bool verbs_make_room(void);

// On the loop, before the request's keys are asked for.
static inline void verbs_number_request(struct verbs_domain* domain, enum verbs_queue queue, struct rp_wr* wr)
{
    // Shared receives complete in any order, so what they have used stays registered until it is unmapped.
    os_wr_of(wr)->scratch[0] = domain == &domain->set->shared ? 0 : (uintptr_t)&domain->completed[queue];
    os_wr_of(wr)->scratch[1] = ++domain->posted[queue];
}

// The count lies in the endpoint's state, which outlives its requests.
static inline void verbs_count_completion(struct rp_wr* wr)
{
    atomic_uint_least64_t* completed = (atomic_uint_least64_t*)(uintptr_t)os_wr_of(wr)->scratch[0];
    if (completed != NULL)
        atomic_store_explicit(completed, os_wr_of(wr)->scratch[1], memory_order_release);
}

#endif
