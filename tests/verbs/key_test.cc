// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keys and registrations, on drivers that hand a freed key straight back.
#include "tests/verbs/on_card.h"

using namespace rp::test;

namespace {

constexpr uint32_t kib = 1 << 10, mib = 1 << 20;

} // namespace

TEST_GROUP(keys){};

TEST(keys, a_key_opens_memory_to_one_connection)
{
    for (const Driver& driver : {mlx5_ib, cxgb4}) {
        Host host{driver};
        const Dialled owner{host.loop, usual_params}, other{host.loop, usual_params};
        const Block block{owner, 4 * kib};
        Request exposure{RP_OP_EXPOSE, block.all(), RP_WR_REMOTE_WRITE};
        CHECK_OK(exposure.run(host.loop, owner));
        CHECK(host.card.may_write(*owner.queue_pair, exposure.remote_key, exposure.remote_addr));
        CHECK_FALSE(host.card.may_write(*other.queue_pair, exposure.remote_key, exposure.remote_addr));
    }
}

TEST(keys, only_on_rxe_does_a_shared_receive_queue_share_keys)
{
    for (const Driver& driver : {mlx5_roce, siw, rxe}) {
        Host host{driver};
        Dialled owner{host.loop}, other{host.loop};
        rp_cm_params params = usual_params;
        CHECK_OK(rp_srq_create(rp_cm_device(owner.id), 4, &params.srq));
        owner.connect(host.loop, params);
        other.connect(host.loop, params);
        const Block block{owner, 4 * kib};
        Request exposure{RP_OP_EXPOSE, block.all(), RP_WR_REMOTE_WRITE}, receive{RP_OP_RECEIVE, block.all()};
        CHECK_OK(rp_srq_post(params.srq, &receive));
        CHECK_OK(Request(RP_OP_SEND, block.all()).run(host.loop, owner));
        CHECK_OK(exposure.run(host.loop, owner));
        host.card.receive(*other.queue_pair, IBV_WC_RECV, 10);
        CHECK_OK(receive.await(host.loop));
        CHECK_EQUAL(driver.vendor == rxe.vendor,
                    host.card.may_write(*other.queue_pair, exposure.remote_key, exposure.remote_addr));
        rp_srq_destroy(params.srq);
    }
}

// Two exposures at a time, of changing sizes, over the same memory.
TEST(keys, a_late_write_misses_later_exposures)
{
    constexpr size_t rounds = 300;
    const struct {
        Driver driver;
        uint32_t flags;
        size_t distance;
    } cases[] = {{mlx5_ib, 0, 2 * rounds}, {mlx5_ib, RP_WR_ZERO_BASED, 255}, {qedr, 0, 255}};
    for (const auto& [driver, flags, distance] : cases) {
        Host host{driver};
        const Dialled end{host.loop, usual_params};
        const Block block{end, 64 * kib, RP_MEM_SINK | RP_MEM_EXPOSE_ONLY};
        std::deque<rp_wr> revoked;
        for (size_t round = 0; round < rounds; ++round) {
            Request pair[] = {Request{RP_OP_EXPOSE, block.all(), RP_WR_REMOTE_WRITE | flags},
                              Request{RP_OP_EXPOSE, block.part(0, 4 * kib << round % 3), RP_WR_REMOTE_WRITE | flags}};
            for (Request& exposure : pair)
                CHECK_OK(exposure.run(host.loop, end));
            for (const rp_wr& old : revoked)
                CHECK_FALSE(host.card.may_write(*end.queue_pair, old.remote_key, old.remote_addr));
            for (const Request& exposure : pair) {
                CHECK_OK(Request{RP_OP_REVOKE}.aim(exposure).run(host.loop, end));
                revoked.push_back(exposure);
                if (revoked.size() > distance)
                    revoked.pop_front();
            }
        }
        CHECK(host.card.pinned_bytes() <= (distance == 255 ? mib : 0));
    }
}

TEST(keys, memory_is_registered_once_for_each_connection_that_uses_it)
{
    Host host{mlx5_ib};
    const Dialled first{host.loop, usual_params}, second{host.loop, usual_params};
    const Block block{first, 32 * kib};
    for (int round = 0; round < 2; ++round) {
        const size_t before = host.card.registrations;
        for (const Dialled* end : {&first, &second})
            CHECK_OK(Request(RP_OP_SEND, block.part(5000, 1000)).run(host.loop, *end));
        LONGS_EQUAL(round == 0 ? 2 : 0, host.card.registrations - before);
        LONGS_EQUAL((32 + 4) * kib, host.card.pinned_bytes());
    }
    const size_t before = host.card.registrations;
    CHECK_OK(Request(RP_OP_SEND, Block{second, mib}.all()).run(host.loop, second));
    LONGS_EQUAL(1, host.card.registrations - before);
}

TEST(keys, many_connections_share_a_mapping_under_the_usual_limit)
{
    Host host{mlx5_ib};
    host.card.pin_limit = 8 * mib;
    std::deque<Dialled> ends;
    for (int count = 0; count < 40; ++count)
        ends.emplace_back(host.loop, usual_params);
    const Block block{ends.front(), 5 * mib};

    // Making room must spare what the card has yet to use.
    Request receive{RP_OP_RECEIVE, block.part(4 * mib, 4 * kib)}, held{RP_OP_SEND, block.part(3 * mib, 4 * kib)};
    CHECK_OK(Request(RP_OP_SEND, block.part(0, mib)).run(host.loop, ends[0]));
    host.card.holds_sends = true;
    CHECK_OK(rp_post(ends[1].id, &receive));
    CHECK_OK(rp_post(ends[2].id, &held));
    host.loop.run_until([&] { return !ends[2].queue_pair->sends.empty(); });
    host.card.holds_sends = false;

    for (size_t index = 3; index < ends.size(); ++index)
        CHECK_OK(Request(RP_OP_SEND, block.part(index % 5 * mib, mib)).run(host.loop, ends[index]));
    CHECK_OK(Request(RP_OP_SEND, block.part(0, 4 * mib)).run(host.loop, ends[3]));
    host.card.receive(*ends[1].queue_pair, IBV_WC_RECV, 10);
    host.card.complete_sends(*ends[2].queue_pair);
    CHECK_OK(receive.await(host.loop));
    CHECK_OK(held.await(host.loop));
}

TEST(keys, idle_registrations_give_way_to_another_loop)
{
    Host host{mlx5_ib};
    host.card.pin_limit = 8 * mib;
    const Dialled first{host.loop, usual_params}, second{host.loop, usual_params};
    const Block block{first, 3 * mib};
    for (const Dialled* end : {&first, &second})
        CHECK_OK(Request(RP_OP_SEND, block.all()).run(host.loop, *end));
    TestLoop other{open_loop()};
    {
        const Dialled end{other};
        const Block fits{end, 5 * mib};
        LONGS_EQUAL(8 * mib, host.card.pinned_bytes());
    }
    other.finish();
}

TEST(keys, idle_pool_buffers_give_way_to_an_exposure)
{
    Host host{mlx5_ib};
    host.card.pin_limit = 8 * mib;
    const Dialled end{host.loop, usual_params};
    const rp_buffer* buffer = nullptr;
    CHECK_OK(rp_buffer_get(rp_cm_device(end.id), 4 * mib, &buffer));
    rp_buffer_put(buffer);
    const Block block{end, 6 * mib, RP_MEM_SINK | RP_MEM_EXPOSE_ONLY};
    CHECK_OK(Request(RP_OP_EXPOSE, block.all(), RP_WR_REMOTE_WRITE).run(host.loop, end));
}

TEST(keys, a_send_that_cannot_be_pinned_ends_its_connection_with_the_cause)
{
    Host host{mlx5_ib};
    host.card.pin_limit = 8 * mib;
    Dialled first{host.loop, usual_params}, second{host.loop, usual_params};
    const Block block{first, 5 * mib};
    Request receive{RP_OP_RECEIVE, block.all()};
    CHECK_OK(rp_post(first.id, &receive));
    host.loop.run_until([&] { return !first.queue_pair->receives.empty(); });
    CHECK_STATUS(RP_E_FLUSHED, Request(RP_OP_SEND, block.all()).run(host.loop, second));
    second.await(host.loop, RP_CM_DISCONNECTED);
    CHECK(second.status == RP_E_LOCKED_MEMORY || second.status == RP_E_NO_MEMORY); // if `ulimit -l` is unlimited
    STRCMP_CONTAINS("ibv_reg_mr", explain(host.loop, second.status).c_str());
    host.card.receive(*first.queue_pair, IBV_WC_RECV, 10);
    CHECK_OK(receive.await(host.loop));
}
