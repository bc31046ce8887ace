// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Object caches: the system's own, with one set of rules for names, zeroing and objects that are still out.
#include "core/text/text.h"
#include "os/os.h"

#include <atomic>
#include <new>

struct rp_cache {
    os_cache* native;
    size_t bytes;
    std::atomic<uint64_t> objects{0};
};

static char in_identifier(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ? c : '_';
}

rp_status rp_cache_create(const char* name, size_t bytes, rp_cache** cache)
{
    constexpr size_t max_bytes = 64 << 10;
    if (name == nullptr || bytes == 0 || cache == nullptr)
        return RP_E_INVALID;
    if (bytes > max_bytes)
        return RP_E_TOO_BIG;
    char identifier[sizeof "rp_" + 16];
    rp::Text{identifier} << "rp_" << name;
    for (char* c = identifier; *c != '\0'; ++c)
        *c = in_identifier(*c);

    void* block = os_heap_alloc(sizeof(rp_cache));
    if (block == nullptr)
        return RP_E_NO_MEMORY;
    os_cache* native = os_cache_create(identifier, bytes);
    if (native == nullptr) {
        os_heap_free(block, sizeof(rp_cache));
        return RP_E_NO_MEMORY;
    }
    *cache = new (block) rp_cache{native, bytes};
    return RP_OK;
}

rp_status rp_cache_destroy(rp_cache* cache)
{
    if (cache == nullptr)
        return RP_OK;
    if (cache->objects != 0)
        return RP_E_BUSY;
    os_cache_destroy(cache->native);
    os_heap_free(cache, sizeof *cache);
    return RP_OK;
}

void* rp_cache_alloc(rp_cache* cache)
{
    void* object = os_cache_alloc(cache->native);
    if (object == nullptr)
        return nullptr;
    ++cache->objects;
    return __builtin_memset(object, 0, cache->bytes);
}

void rp_cache_free(rp_cache* cache, void* object)
{
    if (object == nullptr)
        return;
    os_cache_free(cache->native, object);
    --cache->objects;
}
