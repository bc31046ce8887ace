// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a real system withholds: memory, and large exposures.
#include "os/os.h"

#include <future>

#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

// Stands between a loop and its allocator for as long as it lives.
class Allocator : public os_env_ops {
public:
    explicit Allocator(rp_loop* loop) : os_env_ops{*core_loop_env(loop)->ops}, env_{core_loop_env(loop)}
    {
        real_ = std::exchange(env_->ops, this);
        alloc = [](os_env* env, size_t bytes, os_memory kind) {
            const auto& self = *static_cast<const Allocator*>(env->ops);
            return ++self.attempts == self.failing_attempt ? nullptr : self.real_->alloc(env, bytes, kind);
        };
    }
    Allocator(const Allocator&) = delete;
    ~Allocator() { env_->ops = real_; }

    mutable uint64_t attempts = 0;
    uint64_t failing_attempt = 0;

private:
    os_env* env_;
    const os_env_ops* real_;
};

// Lowers the limit of the loop's one device, which the core then enforces, for as long as it lives.
class SmallDevice {
public:
    SmallDevice(TestLoop& loop, uint32_t max_rdma_bytes)
    {
        const rp_addr peer = address("127.0.0.1:1");
        const auto ignore = [](void*, const rp_cm_event*) {};
        CHECK_OK(rp_cm_create(loop, ignore, nullptr, &id_));
        CHECK_OK(rp_cm_resolve_addr(id_, &peer, 0));
        loop.run_until([&] { return rp_cm_device(id_) != nullptr; });
        const_cast<rp_device_info*>(rp_device_query(rp_cm_device(id_)))->max_rdma_bytes = max_rdma_bytes;
    }
    SmallDevice(const SmallDevice&) = delete;
    ~SmallDevice() { rp_cm_destroy(id_); }

private:
    rp_cm_id* id_ = nullptr;
};

// An inline call, a placed one and a long one, each with a reply of its kind. Returns how many succeeded.
int echo_three_ways(Client& client, uint32_t bytes)
{
    TestCall small{1, random_bytes(64, 1)};
    TestCall placed{2, random_bytes(bytes, 2)};
    TestCall whole{xdr(call_header(3), opaque(placed.item)), bytes + 32};
    int successes = 0;
    for (TestCall* call : {&small, &placed, &whole}) {
        if (rp_rpc_send(client.conn, &call->call) == RP_OK && call->wait(client.loop) == RP_OK) {
            CHECK(call->reply ==
                  xdr(reply_header(word_at(call->head, 0)), opaque(call == &small ? small.item : placed.item)));
            ++successes;
        }
    }
    return successes;
}

} // namespace

TEST_GROUP_BASE(RpcResources, RpcTest){};

TEST(RpcResources, allocates_nothing_in_the_steady_state)
{
    Server server{loop, {.reply_cache_entries = 4}};
    Client client{loop, server.addr};
    Allocator allocator{loop};
    for (int round = 0; round < 10; ++round)
        echo_three_ways(client, 50001);
    const uint64_t warm = allocator.attempts;
    CHECK(warm != 0);
    for (int round = 0; round < 50; ++round)
        LONGS_EQUAL(3, echo_three_ways(client, 50001));
    LONGS_EQUAL(warm, allocator.attempts);
}

TEST(RpcResources, any_allocation_may_fail)
{
    for (const uint32_t shared_receives : {0U, 8U}) {
        bool has_failed = true;
        for (uint64_t attempt = 1; has_failed; ++attempt) {
            TestLoop fresh;
            {
                Server server{fresh, {.credits = 2, .shared_receives = shared_receives, .reply_cache_entries = 4}};
                Client client{fresh, server.addr, {.flags = RP_RPC_KEEP_DIALING, .max_backoff_ns = RP_MILLISECOND}};
                Allocator allocator{fresh};
                allocator.failing_attempt = attempt;
                CHECK(echo_three_ways(client, 9001) >= 2);
                has_failed = allocator.attempts >= attempt;
                allocator.failing_attempt = 0;
                LONGS_EQUAL(3, echo_three_ways(client, 9002));
            }
            fresh.finish();
        }
    }
}

TEST(RpcResources, splits_chunks_at_the_limit_of_the_device)
{
    constexpr uint32_t siw_bytes = 255 * 4096;
    const SmallDevice device{loop, siw_bytes};
    Server server{loop};
    Client client{loop, server.addr};
    for (const uint32_t bytes : {siw_bytes, siw_bytes + 1, 2 * siw_bytes + 2})
        LONGS_EQUAL(3, echo_three_ways(client, bytes));
}

TEST(RpcResources, splits_a_segment_that_is_larger_than_its_own_device_moves)
{
    const SmallDevice device{loop, 8192};
    Server server{loop};
    TestLoop large_loop{RP_LOOP_BACKGROUND};
    rp_rpc_conn* conn = nullptr;
    std::function<rp_status()> step = [&] { return rp_rpc_connect(large_loop, &server.addr, nullptr, &conn); };
    const auto run_step = [](void* context) { return (*static_cast<decltype(step)*>(context))(); };
    CHECK_OK(rp_loop_call(large_loop, run_step, &step));

    TestCall call{1, random_bytes(100001, 1)};
    Data reply(call.echo().size());
    auto waited = std::async(std::launch::async, rp_rpc_send_wait, conn, &call.call, reply.data(), reply.size());
    loop.run_until([&] { return waited.wait_for(std::chrono::seconds{0}) == std::future_status::ready; });
    CHECK_OK(waited.get());
    CHECK(reply == call.echo());
    LONGS_EQUAL(13, loop.counter("wr_reads"));
    LONGS_EQUAL(13, loop.counter("wr_writes"));

    step = [&] { return rp_rpc_close(conn), RP_OK; };
    CHECK_OK(rp_loop_call(large_loop, run_step, &step));
    large_loop.finish();
}

TEST(RpcResources, fails_a_call_that_needs_too_many_segments_and_refuses_a_result_with_a_hole)
{
    const SmallDevice device{loop, 8192};
    RawPeer peer{loop, private_data(false)};
    Client client{loop, peer.listen()};
    TestCall too_big{1, zeros(17 * 8192)};
    CHECK_STATUS(RP_E_TOO_BIG, client.call(too_big));

    TestCall call{2, zeros(2 * 8192)};
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    const Chunk room = peer.receive().writes.at(0);
    peer.send(Frame{.xid = 2, .writes = {{room.at(0).part(0, 4), room.at(1)}}, .body = xdr(reply_header(2), 8196)});
    CHECK_STATUS(RP_E_PROTOCOL, call.wait(loop));
}
