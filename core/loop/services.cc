// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a loop passes on from its environment: memory, the clock and random bytes.
#include "core/loop/loop.h"
#include "core/util/context.h"

os_env* core_loop_env(rp_loop* loop)
{
    return loop->env;
}

void* core_alloc(rp_loop* loop, size_t bytes)
{
    return bytes != 0 ? loop->env->ops->alloc(loop->env, bytes, OS_MEMORY_GENERAL) : nullptr;
}

void core_free(rp_loop* loop, void* block, size_t bytes)
{
    if (block != nullptr)
        loop->env->ops->free(loop->env, block, bytes, OS_MEMORY_GENERAL);
}

void* rp_alloc(rp_loop* loop, size_t bytes)
{
    void* block = loop != nullptr ? core_alloc(loop, bytes) : nullptr;
    if (block != nullptr)
        ++loop->blocks;
    return block;
}

void rp_free(rp_loop* loop, void* block, size_t bytes)
{
    core_free(loop, block, bytes);
    if (block != nullptr)
        --loop->blocks;
}

uint64_t rp_now_ns(rp_loop* loop)
{
    return loop != nullptr ? loop->env->ops->now_ns(loop->env) : 0;
}

void rp_random(rp_loop* loop, void* bytes, size_t count)
{
    if (rp::check_context(loop) == RP_OK)
        loop->env->ops->random(loop->env, bytes, count);
}
