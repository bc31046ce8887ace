// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Each connection has a protection domain, so that a device honours its keys on no other connection.
//
// The price is that local keys belong to one domain too, while a mapping serves them all. So mem_map registers the
// whole mapping, which claims its share of the locked-memory limit, and the first connection to use it takes that
// registration. Others register just the part that they use, and keep it for next time. The kernel counts every part
// against the limit again, so idle parts are dropped, on every loop, as soon as anything of ours needs the room.
//
// Type 2 memory windows would tie a key to its queue pair within one domain. But most drivers have none, they can be
// bound only over writable pages, and rxe follows a null pointer when a peer invalidates one twice.
//
// Lock order: `every_set_lock`, then a set's lock. Nothing else is taken under either.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>

enum {
    PARTS_IN_A_MAPPING = 64,
    SMALLEST_PART_BYTES = 4096,
    MAX_ADDED = 4096, // bounds what a connection leaves idle where locked memory is unlimited
};

struct verbs_registration {
    struct ibv_mr* mr;
    struct verbs_domain* domain;
    struct verbs_mapping* mapping;
    uint64_t last_use[VERBS_QUEUES];
    LIST_ENTRY(verbs_registration) in_bucket, in_mapping;
};

// What may go, if it is idle. A mapping keeps its claim against newcomers, but not at the cost of a connection.
enum spare { SPARE_PARTS, SPARE_PARTS_AND_WHOLES };

// The limit is the process's.
static pthread_mutex_t every_set_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, verbs_domains) every_set;

static struct verbs_registrations* bucket_of(struct verbs_domain* domain, uintptr_t start)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return &domain->buckets[start / SMALLEST_PART_BYTES * golden_ratio >> (64 - VERBS_BUCKET_BITS)];
}

// Null with errno set on failure.
static struct verbs_registration* add(struct verbs_domain* domain, const struct os_mem* mem, uintptr_t start,
                                      size_t bytes)
{
    struct verbs_registration* added = malloc(sizeof *added);
    if (added == NULL)
        return NULL;
    const unsigned access = mem->access & RP_MEM_SINK ? IBV_ACCESS_LOCAL_WRITE : 0;
    *added = (struct verbs_registration){.mr = ibv_reg_mr_iova2(domain->pd, (void*)start, bytes, start, access),
                                         .domain = domain,
                                         .mapping = mem->state};
    if (added->mr == NULL) {
        free(added);
        return NULL;
    }
    LIST_INSERT_HEAD(bucket_of(domain, start), added, in_bucket);
    LIST_INSERT_HEAD(&added->mapping->all, added, in_mapping);
    return added;
}

static void drop(struct verbs_registration* registration)
{
    if (registration->mapping->whole == registration)
        registration->mapping->whole = NULL;
    LIST_REMOVE(registration, in_bucket);
    LIST_REMOVE(registration, in_mapping);
    ibv_dereg_mr(registration->mr);
    free(registration);
}

static bool is_idle(const struct verbs_registration* registration)
{
    const struct verbs_domain* domain = registration->domain;
    return registration->last_use[VERBS_SEND_QUEUE] <= domain->completed[VERBS_SEND_QUEUE] &&
           registration->last_use[VERBS_RECEIVE_QUEUE] <= domain->completed[VERBS_RECEIVE_QUEUE];
}

static void drop_idle(struct verbs_domain* domain, enum spare spare)
{
    for (size_t index = 0; index < 1 << VERBS_BUCKET_BITS; ++index) {
        for (struct verbs_registration *each = LIST_FIRST(&domain->buckets[index]), *next; each != NULL; each = next) {
            next = LIST_NEXT(each, in_bucket);
            if (is_idle(each) && (spare == SPARE_PARTS_AND_WHOLES || each != each->mapping->whole))
                drop(each);
        }
    }
    domain->added = 0;
}

static bool make_room(enum spare spare)
{
    if (errno != ENOMEM)
        return false;
    pthread_mutex_lock(&every_set_lock);
    struct verbs_domains* set = NULL;
    LIST_FOREACH(set, &every_set, entry)
    {
        pthread_mutex_lock(&set->lock);
        struct verbs_domain* domain = NULL;
        LIST_FOREACH(domain, &set->open, entry)
        {
            drop_idle(domain, spare);
        }
        pthread_mutex_unlock(&set->lock);
    }
    pthread_mutex_unlock(&every_set_lock);
    errno = ENOMEM;
    return true;
}

bool verbs_make_room(void)
{
    return make_room(SPARE_PARTS);
}

void verbs_disown_domains(void)
{
    pthread_mutex_init(&every_set_lock, NULL);
    LIST_INIT(&every_set);
}

void verbs_domains_open(struct verbs_domains* set, struct ibv_pd* shared_pd)
{
    pthread_mutex_init(&set->lock, NULL);
    set->latest = &set->shared;
    verbs_domain_open(&set->shared, set, shared_pd);
    pthread_mutex_lock(&every_set_lock);
    LIST_INSERT_HEAD(&every_set, set, entry);
    pthread_mutex_unlock(&every_set_lock);
}

void verbs_domains_close(struct verbs_domains* set)
{
    pthread_mutex_lock(&every_set_lock);
    LIST_REMOVE(set, entry);
    pthread_mutex_unlock(&every_set_lock);
    verbs_domain_close(&set->shared);
    pthread_mutex_destroy(&set->lock);
}

void verbs_domain_open(struct verbs_domain* domain, struct verbs_domains* set, struct ibv_pd* pd)
{
    domain->set = set;
    domain->pd = pd;
    pthread_mutex_lock(&set->lock);
    LIST_INSERT_HEAD(&set->open, domain, entry);
    pthread_mutex_unlock(&set->lock);
}

void verbs_domain_close(struct verbs_domain* domain)
{
    struct verbs_domains* set = domain->set;
    pthread_mutex_lock(&set->lock);
    LIST_REMOVE(domain, entry);
    if (set->latest == domain)
        set->latest = &set->shared;
    pthread_mutex_unlock(&set->lock);
    // A bucket at a time, since the loop takes this lock to post.
    for (size_t index = 0; index < 1 << VERBS_BUCKET_BITS; ++index) {
        pthread_mutex_lock(&set->lock);
        for (struct verbs_registration *each = LIST_FIRST(&domain->buckets[index]), *next; each != NULL; each = next) {
            next = LIST_NEXT(each, in_bucket);
            drop(each);
        }
        pthread_mutex_unlock(&set->lock);
    }
}

static struct verbs_registration* add_whole(struct verbs_domain* domain, const struct os_mem* mem)
{
    struct verbs_mapping* mapping = mem->state;
    mapping->whole = add(domain, mem, (uintptr_t)mem->addr, mem->bytes);
    return mapping->whole;
}

// Memory is mostly mapped for the connection that is being served, so guessing that one saves moving it.
static bool claim(struct verbs_domains* set, const struct os_mem* mem)
{
    pthread_mutex_lock(&set->lock);
    const bool is_claimed = add_whole(set->latest, mem) != NULL;
    pthread_mutex_unlock(&set->lock);
    return is_claimed;
}

rp_status verbs_mem_map(struct os_mem* mem)
{
    struct verbs_domains* set = &verbs_device_of(mem->device)->domains;
    *(struct verbs_mapping*)mem->state = (struct verbs_mapping){0};
    if (mem->access & RP_MEM_EXPOSE_ONLY || claim(set, mem) || (verbs_make_room() && claim(set, mem)))
        return RP_OK;
    return verbs_fail_to_pin(mem->device->instance->loop, "ibv_reg_mr", errno, mem->bytes);
}

void verbs_mem_unmap(struct os_mem* mem)
{
    struct verbs_domains* set = &verbs_device_of(mem->device)->domains;
    struct verbs_mapping* mapping = mem->state;
    pthread_mutex_lock(&set->lock);
    for (struct verbs_registration *each = LIST_FIRST(&mapping->all), *next; each != NULL; each = next) {
        next = LIST_NEXT(each, in_mapping);
        drop(each);
    }
    pthread_mutex_unlock(&set->lock);
}

// Parts have fixed boundaries, so that few of them serve whatever segments are cut from a large mapping.
static struct verbs_registration* find_or_add_part(struct verbs_domain* domain, const struct rp_segment* segment)
{
    const struct os_mem* mem = os_mem_of(segment);
    const size_t unit = (mem->bytes / PARTS_IN_A_MAPPING / SMALLEST_PART_BYTES + 1) * SMALLEST_PART_BYTES;
    const size_t offset = (uintptr_t)segment->addr - (uintptr_t)mem->addr;
    const size_t first = offset / unit * unit;
    const size_t rounded_end = (offset + segment->bytes + unit - 1) / unit * unit;
    const size_t bytes = (rounded_end < mem->bytes ? rounded_end : mem->bytes) - first;
    const uintptr_t start = (uintptr_t)mem->addr + first;

    struct verbs_registration* each = NULL;
    LIST_FOREACH(each, bucket_of(domain, start), in_bucket)
    {
        if (each->mapping == mem->state && (uintptr_t)each->mr->addr == start && each->mr->length >= bytes)
            return each;
    }
    if (++domain->added == MAX_ADDED)
        drop_idle(domain, SPARE_PARTS);
    return add(domain, mem, start, bytes);
}

static struct verbs_registration* find_or_add(struct verbs_domain* domain, const struct rp_segment* segment)
{
    struct verbs_registration* whole = ((struct verbs_mapping*)os_mem_of(segment)->state)->whole;
    if (whole != NULL && whole->domain == domain)
        return whole;
    if (whole == NULL || whole->last_use[VERBS_SEND_QUEUE] != 0 || whole->last_use[VERBS_RECEIVE_QUEUE] != 0)
        return find_or_add_part(domain, segment);
    drop(whole);
    return add_whole(domain, os_mem_of(segment));
}

static bool use(struct verbs_domain* domain, enum verbs_queue queue, const struct rp_segment* segment, uint32_t* key)
{
    pthread_mutex_lock(&domain->set->lock);
    struct verbs_registration* registration = find_or_add(domain, segment);
    if (registration != NULL) {
        registration->last_use[queue] = domain->posted[queue];
        *key = registration->mr->lkey;
    }
    domain->set->latest = domain;
    pthread_mutex_unlock(&domain->set->lock);
    return registration != NULL;
}

rp_status verbs_local_key(struct verbs_domain* domain, enum verbs_queue queue, const struct rp_segment* segment,
                          uint32_t* key)
{
    if (use(domain, queue, segment, key) || (make_room(SPARE_PARTS) && use(domain, queue, segment, key)) ||
        (make_room(SPARE_PARTS_AND_WHOLES) && use(domain, queue, segment, key)))
        return RP_OK;
    return verbs_fail_to_pin(os_mem_of(segment)->device->instance->loop, "ibv_reg_mr", errno, segment->bytes);
}
