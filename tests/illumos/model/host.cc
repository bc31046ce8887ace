// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Threads, locks and the model's books. The counts are relaxed atomics, so that they hide no race from ThreadSanitizer.
#include "tests/illumos/model/host.h"

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <thread>

struct host_mutex {
    std::mutex native;
    std::atomic<const void*> owner{nullptr};
};

struct host_cond {
    std::condition_variable native;
};

struct host_thread {
    std::thread native;
};

namespace {

constexpr auto relaxed = std::memory_order_relaxed;

std::atomic<uint64_t> failure_duration_ns;

std::mutex names_lock;
std::multiset<std::string> names;

struct Call {
    std::atomic<uint32_t> made, first_to_fail, count_to_fail;
};

class Lines {
public:
    void add(const std::string& line)
    {
        const std::lock_guard guard{lock_};
        text_ += line + "\n";
    }
    void clear()
    {
        const std::lock_guard guard{lock_};
        text_.clear();
    }
    const char* copy_to(std::string& copy)
    {
        const std::lock_guard guard{lock_};
        return (copy = text_).c_str();
    }

private:
    std::mutex lock_;
    std::string text_;
};

#define NAME(name) #name,
constexpr std::array rule_names{MODEL_RULES(NAME)};
constexpr std::array call_names{MODEL_CALLS(NAME)};
constexpr std::array object_names{
    "kmem blocks", "mutexes or condition variables", "task queues", "kstats", "netstack holds", "installed modules",
    "IBTF objects"};
static_assert(object_names.size() == HOST_OBJECTS);

thread_local enum host_context context = HOST_THREAD;
std::array<std::atomic<uint32_t>, MODEL_RULE_COUNT> breaches;
std::array<Call, MODEL_CALL_COUNT> calls;
std::array<std::atomic<long>, HOST_OBJECTS> objects;
std::atomic<uint32_t> failures;
std::atomic<uint64_t> draws;
Lines breach_lines, log_lines;

} // namespace

void* host_alloc(size_t bytes)
{
    void* block = nullptr;
    if (bytes > (size_t{1} << 32) || posix_memalign(&block, 64, bytes) != 0)
        return nullptr;
    return std::memset(block, 0, bytes);
}

void host_free(void* block)
{
    std::free(block);
}

uint64_t host_now_ns()
{
    return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

void host_sleep(uint64_t duration_ns)
{
    std::this_thread::sleep_for(std::chrono::nanoseconds{duration_ns});
}

uint32_t host_random()
{
    const uint64_t draw = draws.fetch_add(1, relaxed) * 0x9e3779b97f4a7c15;
    return static_cast<uint32_t>(((draw ^ (draw >> 29)) * 0xbf58476d1ce4e5b9) >> 32);
}

void host_abort(const char* line)
{
    std::fprintf(stderr, "panic: %s\n%s", line, model_report());
    std::abort();
}

void host_log(const char* line)
{
    log_lines.add(line);
}

host_mutex* host_mutex_create()
{
    return new host_mutex;
}

void host_mutex_destroy(host_mutex* mutex)
{
    delete mutex;
}

void host_lock(host_mutex* mutex)
{
    if (host_holds(mutex))
        host_abort("recursive mutex_enter");
    mutex->native.lock();
    mutex->owner.store(&context, relaxed);
}

bool host_try_lock(host_mutex* mutex)
{
    if (host_holds(mutex) || !mutex->native.try_lock())
        return false;
    mutex->owner.store(&context, relaxed);
    return true;
}

void host_unlock(host_mutex* mutex)
{
    mutex->owner.store(nullptr, relaxed);
    mutex->native.unlock();
}

bool host_holds(const host_mutex* mutex)
{
    return mutex->owner.load(relaxed) == &context;
}

host_cond* host_cond_create()
{
    return new host_cond;
}

void host_cond_destroy(host_cond* cond)
{
    delete cond;
}

bool host_wait(host_cond* cond, host_mutex* mutex, uint64_t deadline_ns)
{
    bool woken = true;
    mutex->owner.store(nullptr, relaxed);
    std::unique_lock held{mutex->native, std::adopt_lock};
    if (deadline_ns == RP_FOREVER) {
        cond->native.wait(held);
    } else {
        const std::chrono::steady_clock::time_point deadline{std::chrono::nanoseconds{deadline_ns}};
        woken = cond->native.wait_until(held, deadline) == std::cv_status::no_timeout;
    }
    held.release();
    mutex->owner.store(&context, relaxed);
    return woken;
}

void host_signal(host_cond* cond)
{
    cond->native.notify_one();
}

void host_broadcast(host_cond* cond)
{
    cond->native.notify_all();
}

host_thread* host_thread_start(void (*run)(void*), void* argument)
{
    return new host_thread{std::thread{run, argument}};
}

void host_thread_join(host_thread* thread)
{
    thread->native.join();
    delete thread;
}

enum host_context* host_context()
{
    return &context;
}

void host_may_sleep(const char* call)
{
    if (context != HOST_THREAD)
        host_breach(context == HOST_HANDLER ? RULE_sleep_in_handler : RULE_sleep_on_loop, call);
}

void host_reset(uint32_t seed)
{
    draws = uint64_t{seed} << 32;
    failures = 0;
    failure_duration_ns = 0;
    for (auto& count : breaches)
        count = 0;
    for (auto& count : objects)
        count = 0;
    for (Call& call : calls)
        call.made = call.first_to_fail = call.count_to_fail = 0;
    breach_lines.clear();
    log_lines.clear();
}

void host_breach(model_rule rule, const char* detail)
{
    breach_lines.add(std::string{rule_names.at(rule)} + ": " + detail);
    breaches.at(rule).fetch_add(1, relaxed);
}

bool host_fails(model_call which)
{
    Call& call = calls.at(which);
    const uint32_t number = call.made.fetch_add(1, relaxed) + 1, first = call.first_to_fail.load(relaxed);
    if (number < first || number - first >= call.count_to_fail.load(relaxed))
        return false;
    failures.fetch_add(1, relaxed);
    host_sleep(failure_duration_ns.load(relaxed));
    return true;
}

void host_claim_name(const char* name)
{
    const std::lock_guard guard{names_lock};
    if (names.contains(name))
        host_breach(RULE_name_in_use, name);
    names.insert(name);
}

void host_release_name(const char* name)
{
    const std::lock_guard guard{names_lock};
    names.erase(names.find(name));
}

void host_count(host_object kind, int change)
{
    objects.at(kind).fetch_add(change, relaxed);
}

void host_audit()
{
    for (size_t kind = 0; kind < objects.size(); ++kind) {
        if (const long left = objects.at(kind); left != 0) {
            host_breach(kind == HOST_LOCK ? RULE_undestroyed_lock : RULE_leak,
                        (std::to_string(left) + " " + object_names.at(kind)).c_str());
        }
    }
}

uint32_t model_breaches(model_rule rule)
{
    return breaches.at(rule);
}

const char* model_report()
{
    thread_local std::string copy;
    return breach_lines.copy_to(copy);
}

const char* model_rule_name(model_rule rule)
{
    return rule_names.at(rule);
}

const char* model_log()
{
    thread_local std::string copy;
    return log_lines.copy_to(copy);
}

void model_fail(model_call which, uint32_t nth, uint32_t count)
{
    Call& call = calls.at(which);
    call.first_to_fail = call.made + nth;
    call.count_to_fail = count;
}

void model_fail_slowly(uint64_t duration_ns)
{
    failure_duration_ns = duration_ns;
}

uint32_t model_calls(model_call call)
{
    return calls.at(call).made;
}

uint32_t model_failures()
{
    return failures;
}

const char* model_call_name(model_call call)
{
    return call_names.at(call);
}
