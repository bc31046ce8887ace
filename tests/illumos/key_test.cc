// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Whom a key lets in, and for how long, on an HCA whose keys come round after 256 registrations.
#include "tests/illumos/rds_rdma.h"

#include <set>

#include "tests/illumos/rig.h"

namespace rp::test {

namespace {

struct Exposing : Listening {
    const rp_wr& expose(Rig::End& end, uint32_t flags = 0) const
    {
        Rig::Request& exposure = rig->post(end, {.op = RP_OP_EXPOSE, .flags = RP_WR_REMOTE_WRITE | flags});
        CHECK_OK(rig->finish(exposure));
        return exposure.wr;
    }

    // The same bytes once more, as a protocol does with its buffers.
    const rp_wr& expose_again(Rig::End& end, const rp_wr& earlier) const
    {
        Rig::Request& exposure = rig->repeat(end, earlier);
        CHECK_OK(rig->finish(exposure));
        return exposure.wr;
    }

    void revoke(Rig::End& end, const rp_wr& exposure) const
    {
        CHECK_OK(rig->finish(rig->post(end, {.op = RP_OP_REVOKE, .remote_key = exposure.remote_key})));
    }

    rp_status write(Rig::End& from, const rp_wr& exposure) const
    {
        return rig->finish(rig->post(
            from, {.op = RP_OP_WRITE, .remote_addr = exposure.remote_addr, .remote_key = exposure.remote_key}));
    }

    // Moves the HCA's key counter on.
    void register_elsewhere(Rig::End& end, int times) const
    {
        std::vector<uint8_t> bytes(8);
        for (int index = 0; index < times; ++index) {
            CHECK_OK(rig->call([&] {
                rp_mem* mem = nullptr;
                const rp_status status = rp_mem_map(rp_cm_device(end.id), bytes.data(), 8, RP_MEM_SOURCE, &mem);
                rp_mem_unmap(mem);
                return status;
            }));
        }
    }
};

} // namespace

TEST_GROUP_BASE(Keys, Exposing){};

TEST(Keys, OpenMemoryToOneConnection)
{
    auto [client, server] = connect();
    Rig::End& stranger = connect().first;
    const rp_wr& exposure = expose(server);
    CHECK_STATUS(RP_E_REMOTE_ACCESS, write(stranger, exposure));
    CHECK_OK(write(client, exposure));
}

TEST(Keys, OfASharedQueueStayAmongItsConnections)
{
    std::vector<std::pair<Rig::End*, Rig::End*>> pairs;
    for (int index = 0; index < 2; ++index) {
        Rig::End& client = rig->end();
        CHECK_OK(rig->request(client, addr));
        Rig::End* server = rig->arrival(*listener, client);
        rp_srq* srq = nullptr;
        CHECK_OK(rig->share_receives(*server, 1, &srq));
        CHECK_OK(rig->accept(*server, client, srq));
        pairs.emplace_back(&client, server);
    }
    const rp_wr& exposure = expose(*pairs[0].second);
    CHECK_STATUS(RP_E_REMOTE_ACCESS, write(*pairs[1].first, exposure));
    CHECK_OK(write(*pairs[0].first, exposure));
}

TEST(Keys, ThatComeRoundStillRefuseALateWrite)
{
    auto [client, server] = connect();
    const rp_wr& first = expose(server);
    const rp_wr* latest = &first;
    for (int round = 0; round < 256; ++round) {
        revoke(server, *latest);
        latest = &expose_again(server, first);
    }
    LONGS_EQUAL(first.remote_key, latest->remote_key);
    CHECK_OK(write(client, *latest));
    CHECK_STATUS(RP_E_REMOTE_ACCESS, write(client, first));
}

TEST(Keys, ThatWereRevokedLatelyArePassedOver)
{
    Rig::End& client = connect().first;
    const rp_wr& first = expose(client, RP_WR_ZERO_BASED);
    const rp_wr* latest = &first;
    std::set<uint32_t> keys{first.remote_key};
    for (int round = 0; round < 128; ++round) {
        revoke(client, *latest);
        register_elsewhere(client, 63);
        latest = &expose_again(client, first);
        CHECK(keys.insert(latest->remote_key).second);
    }
    CHECK_TEXT(model_calls(CALL_ibt_register_buf) > keys.size(), "no key came round");
}

TEST(Keys, ComeWithNoKernelAddress)
{
    auto [client, server] = connect();
    const rp_wr &plain = expose(server), &zero_based = expose(server, RP_WR_ZERO_BASED);
    const auto offset_of = [](const rp_wr& wr) { return reinterpret_cast<uintptr_t>(wr.segments[0].addr) % 4096; };
    UNSIGNED_LONGS_EQUAL((1ULL << 32) + offset_of(plain), plain.remote_addr);
    UNSIGNED_LONGS_EQUAL(offset_of(zero_based), zero_based.remote_addr);
    CHECK_OK(write(client, zero_based));
}

TEST(Keys, FitTheCookiesOfRds)
{
    const rp_addr owner = address("192.0.2.1"), user = address("192.0.2.2");
    for (const uint32_t bytes : {1, 100003, 1 << 20})
        CHECK_OK(rds_rdma_run(rig->loop(), &owner, &user, bytes, patience_ns));
}

TEST(Keys, ThatCannotBeRevokedEndTheConnection)
{
    Rig::End& client = connect().first;
    const rp_wr& exposure = expose(client);
    model_fail(CALL_ibt_deregister_mr, 1, 4);
    revoke(client, exposure);
    LONGS_EQUAL(RP_CM_DISCONNECTED, rig->next(client).type);
}

TEST(Keys, ThatTheHcaHasNoRoomForFailAlone)
{
    auto [client, server] = connect();
    model_fail(CALL_ibt_register_buf, 1, 1);
    CHECK_STATUS(RP_E_NO_RESOURCES, rig->finish(rig->post(server, {.op = RP_OP_EXPOSE, .flags = RP_WR_REMOTE_WRITE})));
    CHECK_OK(write(client, expose(server)));
}

TEST(Keys, ForLocalMemoryAreMadeOnceForEachConnection)
{
    auto [client, server] = connect();
    const rp_wr& exposure = expose(server);
    Rig::Request& first =
        rig->post(client, {.op = RP_OP_WRITE, .remote_addr = exposure.remote_addr, .remote_key = exposure.remote_key});
    CHECK_OK(rig->finish(first));
    CHECK_OK(rig->finish(rig->repeat(client, first.wr)));
    LONGS_EQUAL(1, model_calls(CALL_ibt_register_shared_mr));
}

} // namespace rp::test
