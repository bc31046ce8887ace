// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Making a loop with its providers, and taking it down.
#include "core/loop/loop.h"
#include "core/text/text.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/sized.h"

using namespace rp;

namespace {

size_t loop_bytes(size_t other_counters)
{
    return sizeof(rp_loop) + other_counters * sizeof(uint64_t);
}

size_t instance_bytes(const os_provider& provider)
{
    return sizeof(Instance) + provider.instance_bytes;
}

rp_status open_provider(rp_loop* loop, const os_provider& provider)
{
    void* block = core_alloc(loop, instance_bytes(provider));
    if (block == nullptr)
        return RP_E_NO_MEMORY;
    auto* instance = new (block) Instance{{.loop = loop,
                                           .crc = static_cast<rp_crc>(loop->options.crc),
                                           .capture = loop->options.capture,
                                           .capture_context = loop->options.capture_context,
                                           .completion_vector = loop->options.completion_vector},
                                          {},
                                          &provider};
    instance->state = tail_of(instance);
    if (const rp_status status = provider.open != nullptr ? provider.open(instance) : RP_OK; status != RP_OK) {
        core_free(loop, block, instance_bytes(provider));
        return status;
    }
    loop->instances.push_back(*instance);
    return RP_OK;
}

// With no name, a provider that has nothing to offer here is left out. One that is short of memory is not.
rp_status open_providers(rp_loop* loop, const os_provider* const* providers, const char* name)
{
    if (name == nullptr || same_text(name, "auto"))
        name = loop->env->auto_provider;
    const bool any = name == nullptr;
    rp_status failure = RP_E_NO_PROVIDER;
    for (; *providers != nullptr; ++providers) {
        const os_provider& provider = **providers;
        if (any ? (provider.flags & OS_PROVIDER_BY_NAME_ONLY) != 0 : !same_text(name, provider.name))
            continue;
        if (!any && loop->options.capture != nullptr && (provider.flags & OS_PROVIDER_CAPTURES) == 0)
            return RP_E_UNSUPPORTED;
        const rp_status status = open_provider(loop, provider);
        if (status == RP_E_NO_MEMORY)
            return status;
        if (status != RP_OK)
            failure = status;
        else if ((provider.flags & OS_PROVIDER_NEVER_SLEEPS) == 0)
            RP_TRY(loop->slow_calls.start());
    }
    return loop->instances.empty() ? failure : RP_OK;
}

// The loop is not turning.
void dismantle(rp_loop* loop)
{
    loop->thread = os_thread_id();
    while (Instance* instance = take_front(loop->instances)) {
        const os_provider& provider = *instance->provider;
        if (provider.close != nullptr)
            provider.close(instance);
        core_free(loop, instance, instance_bytes(provider));
    }
    os_env* env = loop->env;
    const size_t bytes = loop_bytes(loop->other_counters.size());
    loop->~rp_loop();
    env->ops->free(env, loop, bytes, OS_MEMORY_GENERAL);
    env->ops->destroy(env);
}

rp_status load_options(const rp_loop_options* given, const os_env& env, rp_loop_options& options)
{
    RP_TRY(load_sized(given, options));
    if ((options.flags & ~uint32_t{RP_LOOP_BACKGROUND | RP_LOOP_NEVER_SPIN}) != 0 || options.crc > RP_CRC_OFF ||
        options.reserved != 0)
        return RP_E_INVALID;
    if (env.ops->wait == nullptr)
        options.flags |= RP_LOOP_BACKGROUND;
    if (options.cpu != 0 && (options.flags & RP_LOOP_BACKGROUND) == 0) {
        rp_log(RP_LOG_ERROR, "only a loop with RP_LOOP_BACKGROUND has a thread to tie to a CPU");
        return RP_E_INVALID;
    }
    return RP_OK;
}

} // namespace

rp_status core_loop_create(os_env* env, const os_provider* const* providers, const rp_loop_options* given,
                           rp_loop** created)
{
    rp_loop_options options;
    rp_status status = load_options(given, *env, options);
    uint32_t counters = 0;
    if (status == RP_OK)
        status = count_other_counters(options.counters, counters);
    void* block = status == RP_OK ? env->ops->alloc(env, loop_bytes(counters), OS_MEMORY_GENERAL) : nullptr;
    if (block == nullptr) {
        env->ops->destroy(env);
        return status == RP_OK ? RP_E_NO_MEMORY : status;
    }
    const char* provider = std::exchange(options.provider, nullptr);
    auto* loop = new (block) rp_loop{env, options};
    loop->other_counters = {static_cast<uint64_t*>(tail_of(loop)), counters};

    const Uncancelable uncancelable{loop};
    loop->thread = os_thread_id();
    status = open_providers(loop, providers, provider);
    if (loop->is_background())
        loop->thread = 0;
    env->cpu = options.cpu;
    if (status == RP_OK)
        status = env->ops->start(env, loop, loop->is_background());
    if (status != RP_OK) {
        loop->slow_calls.stop();
        dismantle(loop);
        return status;
    }
    *created = loop;
    return RP_OK;
}

rp_status rp_loop_create(const rp_loop_options* options, rp_loop** loop)
{
    if (loop == nullptr)
        return RP_E_INVALID;
    os_env* env = nullptr;
    RP_TRY(os_env_create(&env));
    return core_loop_create(env, os_providers(), options, loop);
}

rp_status rp_loop_destroy(rp_loop* loop)
{
    if (loop == nullptr)
        return RP_OK;
    RP_TRY(loop->check_process());
    if (loop->is_background() ? loop->is_turning_here() : loop->is_turning())
        return RP_E_CONTEXT;
    if (!loop->is_background() && !loop->is_on_thread())
        loop->move_here(false);
    const Uncancelable uncancelable{loop};
    const auto wait_for_quiet = [](rp_waiter* waiter, void* self) { static_cast<rp_loop*>(self)->destroyer = waiter; };
    RP_TRY(rp_loop_await(loop, wait_for_quiet, loop));
    // Whoever may still wake the loop goes first.
    loop->slow_calls.stop();
    loop->wait_for_visitors();
    loop->env->ops->stop(loop->env);
    const rp_status status = loop->parting_status;
    dismantle(loop);
    return status;
}

const char* rp_provider_name(uint32_t index)
{
    const os_provider* const* provider = os_providers();
    for (; *provider != nullptr && index != 0; --index)
        ++provider;
    return *provider != nullptr ? (*provider)->name : nullptr;
}

void rp_loop_hold(rp_loop* loop)
{
    if (check_context(loop) == RP_OK)
        ++loop->closing;
}

bool rp_loop_is_closing(rp_loop* loop)
{
    return check_context(loop) == RP_OK && loop->destroyer != nullptr;
}

void rp_loop_release(rp_loop* loop, bool lost_messages)
{
    if (check_context(loop) != RP_OK)
        return;
    if (loop->closing == 0)
        return rp_loop_report(loop, "refused an rp_loop_release that follows no rp_loop_hold", nullptr);
    --loop->closing;
    if (lost_messages)
        loop->parting_status = RP_E_UNDELIVERED;
}
