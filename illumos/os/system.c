// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The log, the clock, the heap, thread identity, and the conversions of errno and sockaddr.
#include "illumos/os/illumos.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "os/convert.h"

static uint32_t caches_created;

void rp_log(enum rp_log_level level, const char* line)
{
    // A leading '!' keeps the line off the console.
    if (level == RP_LOG_INFO)
        cmn_err(CE_NOTE, "!rdmaport: %s", line);
    else
        cmn_err(CE_WARN, "rdmaport: %s", line);
}

void os_panic(const char* what, const char* file, int line)
{
    panic("rdmaport: %s (%s:%d)", what, file, line);
}

uint64_t rp_clock_ns(void)
{
    return (uint64_t)gethrtime();
}

uintptr_t os_thread_id(void)
{
    return (uintptr_t)curthread;
}

// The kernel's vsnprintf does not know z, which is l here.
void os_format(char* text, size_t bytes, const char* format, __builtin_va_list arguments)
{
    char known[256];
    (void)snprintf(known, sizeof known, "%s", format);
    bool is_converting = false;
    for (char* c = known; *c != '\0'; ++c) {
        if (is_converting && *c == 'z')
            *c = 'l';
        is_converting = is_converting ? *c >= '0' && *c <= '9' : *c == '%';
    }
    (void)vsnprintf(text, bytes, known, arguments);
}

void* os_heap_alloc(size_t bytes)
{
    return kmem_zalloc(bytes, KM_NOSLEEP);
}

void os_heap_free(void* block, size_t bytes)
{
    kmem_free(block, bytes);
}

struct os_cache* os_cache_create(const char* name, size_t bytes)
{
    // Each cache has a kstat under its name.
    char unique[KSTAT_STRLEN];
    (void)snprintf(unique, sizeof unique, "%s_%u", name, atomic_inc_32_nv(&caches_created));
    return (struct os_cache*)kmem_cache_create(unique, bytes, 0, NULL, NULL, NULL, NULL, NULL, 0);
}

void os_cache_destroy(struct os_cache* cache)
{
    kmem_cache_destroy((kmem_cache_t*)cache);
}

void* os_cache_alloc(struct os_cache* cache)
{
    return kmem_cache_alloc((kmem_cache_t*)cache, KM_NOSLEEP);
}

void os_cache_free(struct os_cache* cache, void* object)
{
    kmem_cache_free((kmem_cache_t*)cache, object);
}
