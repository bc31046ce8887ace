// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Atomics, reference counts, object caches, threads, a user's counters, formatted logging and the conversions.
#include "rdmaport/protocol.h"
#include "tests/contract/bench.h"

#include <algorithm>

namespace rp::contract {
namespace {

void atomics_return_the_value_before(Bench& t)
{
    rp_atomic value{};
    EXPECT_EQUAL(0, rp_atomic_fetch_add(&value, -1));
    EXPECT_EQUAL(UINT64_MAX, rp_atomic_exchange(&value, 0b0110));
    EXPECT_EQUAL(0b0110, rp_atomic_set_bits(&value, 0b0011));
    EXPECT_EQUAL(0b0111, rp_atomic_clear_bits(&value, 0b1100));
    EXPECT_EQUAL(0b0011, rp_atomic_compare_swap(&value, 2, 9));
    EXPECT_EQUAL(0b0011, rp_atomic_compare_swap(&value, 3, 8));
    EXPECT_EQUAL(8, rp_atomic_read(&value));
}

void one_put_is_the_last(Bench& t)
{
    constexpr uint32_t threads = 4, rounds = 5000;
    rp_ref ref;
    rp_atomic sum{}, lasts{};
    auto use = [&] {
        for (uint32_t round = 0; round < rounds; ++round) {
            EXPECT(rp_ref_try_get(&ref));
            rp_atomic_fetch_add(&sum, 1);
            rp_atomic_fetch_add(&lasts, rp_ref_put(&ref) ? 1 : 0);
        }
        rp_atomic_fetch_add(&lasts, rp_ref_put(&ref) ? 1 : 0);
    };
    rp_ref_init(&ref);
    for (uint32_t thread = 1; thread < threads; ++thread)
        rp_ref_get(&ref);
    for (uint32_t thread = 0; thread < threads; ++thread)
        t.spawn(thread, use);
    t.join();
    EXPECT_EQUAL(threads * rounds, rp_atomic_read(&sum));
    EXPECT_EQUAL(1, rp_atomic_read(&lasts));
    EXPECT(!rp_ref_try_get(&ref));
}

// Neither kernel takes such a name as it is, or twice.
void cache_objects_are_zeroed(Bench& t)
{
    constexpr size_t bytes = 203;
    constexpr const char* name = "a name/that is far longer than any kernel allows";
    rp_cache *cache = nullptr, *twin = nullptr;
    EXPECT_STATUS(RP_E_INVALID, rp_cache_create(name, 0, &cache));
    EXPECT_STATUS(RP_E_TOO_BIG, rp_cache_create(name, (64 << 10) + 1, &cache));
    if (!EXPECT_OK(rp_cache_create(name, bytes, &cache)))
        return;
    EXPECT_OK(rp_cache_create(name, 1, &twin));
    for (int round = 0; round < 20; ++round) {
        auto* object = static_cast<uint8_t*>(rp_cache_alloc(cache));
        if (!EXPECT(object != nullptr))
            break;
        EXPECT_EQUAL(0, reinterpret_cast<uintptr_t>(object) % 8);
        EXPECT_EQUAL(bytes, std::count(object, object + bytes, 0));
        std::fill_n(object, bytes, 0xff);
        EXPECT_STATUS(RP_E_BUSY, rp_cache_destroy(cache));
        rp_cache_free(cache, object);
    }
    EXPECT_OK(rp_cache_destroy(twin));
    EXPECT_OK(rp_cache_destroy(cache));
}

struct Joined {
    static void run(void* context)
    {
        auto& self = *static_cast<Joined*>(context);
        Bench& t = self.t;
        t.wait_for(self.created, 1);
        EXPECT_STATUS(RP_E_CONTEXT, rp_thread_join(self.thread));
        t.sleep(10 * RP_MILLISECOND);
        t.raise(self.finished);
    }

    Bench& t;
    rp_thread* thread = nullptr;
    uint32_t created = 0, finished = 0;
};

void join_waits_for_the_thread(Bench& t)
{
    Joined shared{t};
    if (!EXPECT_OK(rp_thread_create(t.loop, Joined::run, &shared, &shared.thread)))
        return;
    t.on_loop([&] { EXPECT_STATUS(RP_E_CONTEXT, rp_thread_join(shared.thread)); });
    EXPECT_STATUS(RP_E_BUSY, rp_loop_destroy(t.loop));
    t.raise(shared.created);
    EXPECT_OK(rp_thread_join(shared.thread));
    EXPECT_EQUAL(1, shared.finished);
}

// Linux's kthread_stop would keep a thread that has not started from ever running.
void thread_joined_at_once_still_runs(Bench& t)
{
    uint32_t runs = 0;
    for (uint32_t round = 0; round < 10; ++round) {
        rp_thread* thread = nullptr;
        EXPECT_OK(rp_thread_create(
            t.loop, [](void* count) { ++*static_cast<uint32_t*>(count); }, &runs, &thread));
        EXPECT_OK(rp_thread_join(thread));
    }
    EXPECT_EQUAL(10, runs);
}

void own_counters_follow_the_librarys(Bench& t)
{
    static constexpr const char* names[] = {"contract_apples", "contract_pears"};
    static constexpr rp_counter_set set{sizeof set, 2, names};
    static constexpr const rp_counter_set* sets[] = {&set, nullptr};
    const rp_loop_options options{.size = sizeof options, .flags = RP_LOOP_BACKGROUND, .counters = sets};
    rp_loop* loop = nullptr;
    if (!EXPECT_OK(rp_loop_create(&options, &loop)))
        return;
    t.on_loop([&] { rp_counter_add(&rp_counter_values(loop, &set)[1], 42); }, loop);
    uint32_t index = 0;
    while (rp_loop_counter_name(loop, index) != nullptr && !same_text(rp_loop_counter_name(loop, index), names[1]))
        ++index;
    EXPECT(rp_counter_name(index) == nullptr);
    EXPECT_EQUAL(42, rp_counter_value(loop, index));
    EXPECT(rp_counter_values(t.loop, &set) == nullptr);
    EXPECT_OK(rp_loop_destroy(loop));
}

void addresses_survive_the_native_form(Bench& t)
{
    alignas(8) uint8_t storage[256]; // illumos's sockaddr_storage is the largest
    auto* native = reinterpret_cast<sockaddr_storage*>(storage);
    const auto* generic = reinterpret_cast<const sockaddr*>(storage);
    const char* const forms[] = {"192.0.2.1:258", "[2001:db8::1]:258", "[fe80::1%3]:7"};
    rp_addr addr{}, back{};
    char text[RP_ADDR_TEXT_BYTES];
    for (const char* form : forms) {
        EXPECT_OK(rp_addr_parse(form, 0, &addr));
        const size_t bytes = rp_addr_to_sockaddr(&addr, native);
        EXPECT_EQUAL(addr.port, storage[2] << 8 | storage[3]);
        EXPECT_STATUS(RP_E_BAD_ADDRESS, rp_addr_from_sockaddr(generic, bytes - 1, &back));
        EXPECT_OK(rp_addr_from_sockaddr(generic, bytes, &back));
        EXPECT(same_text(form, rp_addr_format(&back, text)));
    }
    addr = {.family = RP_IPV6, .port = 7, .ip = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1}};
    EXPECT_OK(rp_addr_from_sockaddr(generic, rp_addr_to_sockaddr(&addr, native), &back));
    EXPECT(same_text("192.0.2.1:7", rp_addr_format(&back, text)));
    addr = {};
    EXPECT_EQUAL(0, rp_addr_to_sockaddr(&addr, native));
    EXPECT_STATUS(RP_E_BAD_ADDRESS, rp_addr_from_sockaddr(generic, sizeof storage, &back));
}

// The first 34 numbers are the same on all three systems.
void every_failure_has_an_errno(Bench& t)
{
    EXPECT_EQUAL(0, rp_status_errno(RP_OK));
    EXPECT_EQUAL(4, rp_status_errno(RP_E_INTERRUPTED));
    EXPECT_EQUAL(12, rp_status_errno(RP_E_NO_MEMORY));
    EXPECT_EQUAL(22, rp_status_errno(RP_E_INVALID));
    for (int status = RP_E_INVALID; status <= RP_E_INTERRUPTED; ++status)
        EXPECT(rp_status_errno(static_cast<rp_status>(status)) > 0);
}

void formats_alike(Bench& t)
{
    char line[48];
    const size_t length = rp_format(line, sizeof line, "%d %3u %llx %zu %c %s 100%%z\n", -1, 2U, 0xabcdef0123ULL,
                                    size_t{1} << 33, 'z', "a\nb\x1b");
    EXPECT(same_text("-1   2 abcdef0123 8589934592 z a?b? 100%z", line));
    EXPECT_EQUAL(41, length);
    EXPECT_EQUAL(3, rp_format(line, 4, "%s", "longer"));
    EXPECT(same_text("lon", line));
    rp_logf(RP_LOG_INFO, "contract: a line of %zu bytes", length);
}

constexpr Case os_services_table[] = {
    {"os/atomics_return_the_value_before", on_bench<atomics_return_the_value_before>},
    {"os/one_put_is_the_last", on_bench<one_put_is_the_last, 4>},
    {"os/cache_objects_are_zeroed", on_bench<cache_objects_are_zeroed>},
    {"os/join_waits_for_the_thread", on_bench<join_waits_for_the_thread>},
    {"os/thread_joined_at_once_still_runs", on_bench<thread_joined_at_once_still_runs>},
    {"os/own_counters_follow_the_librarys", on_bench<own_counters_follow_the_librarys>},
    {"os/addresses_survive_the_native_form", on_bench<addresses_survive_the_native_form>},
    {"os/every_failure_has_an_errno", on_bench<every_failure_has_an_errno>},
    {"os/formats_alike", on_bench<formats_alike>},
};

} // namespace

constinit const Table service_cases{os_services_table};

} // namespace rp::contract
