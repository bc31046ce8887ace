// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Memory, time, logging, atomics, kstats and module linkage.
#include "tests/illumos/model/fabric.h"

enum { TICK_US = 1000, LINE_BYTES = 512 };

// kmem promises 64-byte alignment only for multiples of 64, so other blocks are put off it.
static size_t header_bytes(size_t bytes)
{
    return bytes % 64 == 0 ? 64 : 8;
}

void* kmem_zalloc(size_t bytes, int flags)
{
    if (bytes == 0)
        host_breach(RULE_bad_argument, "kmem_zalloc of nothing");
    if (!(flags & KM_NOSLEEP))
        host_may_sleep("kmem_zalloc(KM_SLEEP)");
    else if (host_fails(CALL_kmem_zalloc))
        return NULL;
    char* start = bytes + 64 > bytes ? host_alloc(header_bytes(bytes) + bytes) : NULL;
    if (start == NULL)
        return NULL;
    size_t* block = (size_t*)(start + header_bytes(bytes));
    block[-1] = bytes;
    host_count(HOST_KMEM, 1);
    return block;
}

void kmem_free(void* block, size_t bytes)
{
    const size_t real_bytes = ((size_t*)block)[-1];
    if (bytes != real_bytes)
        host_breach(RULE_wrong_free_size, __func__);
    host_free((char*)block - header_bytes(real_bytes));
    host_count(HOST_KMEM, -1);
}

struct kmem_cache {
    size_t bytes;
    char name[KSTAT_STRLEN];
};

kmem_cache_t* kmem_cache_create(char* name, size_t bytes, size_t alignment, int (*construct)(void*, void*, int),
                                void (*destruct)(void*, void*), void (*reclaim)(void*), void* argument,
                                struct vmem* arena, int flags)
{
    kmem_cache_t* cache = kmem_zalloc(sizeof *cache, KM_SLEEP);
    cache->bytes = bytes;
    (void)snprintf(cache->name, sizeof cache->name, "%s", name);
    host_claim_name(cache->name);
    return cache;
}

void kmem_cache_destroy(kmem_cache_t* cache)
{
    host_release_name(cache->name);
    kmem_free(cache, sizeof *cache);
}

// A cache's objects are not zeroed.
void* kmem_cache_alloc(kmem_cache_t* cache, int flags)
{
    void* object = kmem_zalloc(cache->bytes, flags);
    return object != NULL ? memset(object, 0xba, cache->bytes) : NULL;
}

void kmem_cache_free(kmem_cache_t* cache, void* object)
{
    kmem_free(object, cache->bytes);
}

unsigned long ptob(unsigned long pages)
{
    return pages * 4096;
}

// A buf holds two semaphores.
void bioinit(struct buf* buf)
{
    bzero(buf, sizeof *buf);
    host_count(HOST_LOCK, 1);
}

// All of the model's memory has an address already.
void bp_mapin(struct buf* buf)
{
}

void biofini(struct buf* buf)
{
    host_count(HOST_LOCK, -1);
}

hrtime_t gethrtime(void)
{
    return (hrtime_t)host_now_ns();
}

clock_t drv_usectohz(clock_t microseconds)
{
    return (microseconds + TICK_US - 1) / TICK_US;
}

// Ten times shorter than asked, since the model's time-wait is short too.
void delay(clock_t ticks)
{
    host_may_sleep(__func__);
    host_sleep((uint64_t)ticks * TICK_US * RP_MICROSECOND / 10);
}

int random_get_pseudo_bytes(uint8_t* bytes, size_t count)
{
    for (size_t index = 0; index < count; ++index)
        bytes[index] = (uint8_t)host_random();
    return 0;
}

void cmn_err(int level, const char* format, ...)
{
    char line[LINE_BYTES];
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format + (format[0] == '!'), arguments);
    __builtin_va_end(arguments);
    host_log(line);
}

void panic(const char* format, ...)
{
    char line[LINE_BYTES];
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    __builtin_va_end(arguments);
    host_abort(line);
}

uint64_t htonll(uint64_t value)
{
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? __builtin_bswap64(value) : value;
}

uint32_t atomic_add_32_nv(volatile uint32_t* value, int32_t change)
{
    return __atomic_add_fetch(value, change, __ATOMIC_SEQ_CST);
}

uint32_t atomic_inc_32_nv(volatile uint32_t* value)
{
    return atomic_add_32_nv(value, 1);
}

uint32_t atomic_dec_32_nv(volatile uint32_t* value)
{
    return atomic_add_32_nv(value, -1);
}

struct published {
    kstat_t kstat;
    list_node_t link;
};

static list_t kstats;

void ddi_start(void)
{
    list_create(&kstats, sizeof(struct published), offsetof(struct published, link));
}

kstat_t* kstat_create(const char* module, int instance, const char* name, const char* class, uchar_t type, uint_t count,
                      uchar_t flags)
{
    host_may_sleep(__func__);
    if (host_fails(CALL_kstat_create))
        return NULL;
    struct published* published = host_alloc(sizeof *published);
    published->kstat.ks_data = host_alloc(count * sizeof(kstat_named_t));
    published->kstat.ks_ndata = count;
    host_count(HOST_KSTAT, 1);
    return &published->kstat;
}

void kstat_named_init(kstat_named_t* value, const char* name, uchar_t type)
{
    if (snprintf(value->name, KSTAT_STRLEN, "%s", name) >= KSTAT_STRLEN)
        host_breach(RULE_bad_argument, "a counter's name is too long for a kstat");
}

void kstat_install(kstat_t* kstat)
{
    FABRIC_LOCKED;
    list_insert_tail(&kstats, kstat);
}

void kstat_delete(kstat_t* kstat)
{
    host_may_sleep(__func__);
    FABRIC_LOCKED;
    list_remove(&kstats, kstat);
    host_free(kstat->ks_data);
    host_free(kstat);
    host_count(HOST_KSTAT, -1);
}

bool model_kstat(const char* name, uint64_t* value)
{
    FABRIC_LOCKED;
    bool found = false;
    *value = 0;
    FOR_EACH(kstat_t, kstat, &kstats)
    {
        const kstat_named_t* values = kstat->ks_data;
        (void)kstat->ks_update(kstat, KSTAT_READ);
        for (uint_t index = 0; index < kstat->ks_ndata; ++index) {
            if (strcmp(values[index].name, name) == 0) {
                *value += values[index].value.ui64;
                found = true;
            }
        }
    }
    return found;
}

struct mod_ops mod_miscops;

int mod_install(struct modlinkage* linkage)
{
    if (host_fails(CALL_mod_install))
        return EINVAL;
    host_count(HOST_MODULE, 1);
    return 0;
}

int mod_remove(struct modlinkage* linkage)
{
    if (host_fails(CALL_mod_remove))
        return EBUSY;
    host_count(HOST_MODULE, -1);
    return 0;
}

// Like the real one, nonzero for success.
int mod_info(struct modlinkage* linkage, struct modinfo* info)
{
    const struct modlmisc* misc = linkage->ml_linkage[0];
    return linkage->ml_rev == MODREV_1 && misc->misc_modops == &mod_miscops && linkage->ml_linkage[1] == NULL;
}
