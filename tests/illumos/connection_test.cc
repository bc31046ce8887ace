// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What is particular to IBTF: its services, its CM, its keys and its hot-plug.
#include <algorithm>
#include <array>
#include <thread>

#include "tests/illumos/rig.h"

namespace rp::test {

using End = Rig::End;

TEST_GROUP_BASE(Connections, Listening){};

// The layout of annex A11, which is also Linux's.
TEST(Connections, ARequestCarriesTheIpHeaderAndTheTcpServiceId)
{
    End& client = rig->end();
    const rp_cm_params params{.size = sizeof params, .private_data = "hi", .private_data_bytes = 2};
    CHECK_OK(rig->request(client, at("192.0.2.2", 20049), &params));
    CHECK_STATUS(RP_E_REFUSED, rig->next(client).status);

    const uint16_t port = rig->query(client).local.port;
    std::array<uint8_t, 92> expected{0, 0x40, static_cast<uint8_t>(port >> 8), static_cast<uint8_t>(port)};
    std::ranges::copy(std::array{192, 0, 2, 2}, &expected[16]);
    std::ranges::copy(std::array{192, 0, 2, 2, int{'h'}, int{'i'}}, &expected[32]);
    UNSIGNED_LONGS_EQUAL(0x01064e51, wire().service_id);
    MEMCMP_EQUAL(expected.data(), wire().private_data, expected.size());
}

TEST(Connections, ListenersOnOnePortAreToldApartByAddress)
{
    End& second = rig->end();
    rp_addr second_addr{};
    const std::string port = ":" + std::to_string(addr.port);
    CHECK_STATUS(RP_E_REFUSED, attempt(at("2001:db8::1", addr.port)));
    CHECK_OK(rig->listen(second, ("[2001:db8::1]" + port).c_str(), &second_addr));
    for (const char* taken : {"192.0.2.1", "0.0.0.0", "[::]"})
        CHECK_STATUS(RP_E_ADDRESS_IN_USE, rig->listen(rig->end(), (taken + port).c_str(), &second_addr));

    auto [client, server] = connect(second, second_addr);
    const rp_addr from = rig->query(client).local, seen = rig->query(server).peer;
    MEMCMP_EQUAL(&from, &seen, sizeof from);
    rig->call([&] { return rp_cm_disconnect(second.id), RP_OK; });
    rig->next(second);
    CHECK_STATUS(RP_E_REFUSED, attempt(second_addr));
    connect();
}

TEST(Connections, AddressesThatIbtfCannotServeAreNamed)
{
    rp_addr bound{};
    CHECK_STATUS(RP_E_ADDRESS_NOT_LOCAL, rig->listen(rig->end(), "203.0.113.1", &bound));
    CHECK_STATUS(RP_E_NO_DEVICE, rig->listen(rig->end(), "::1", &bound));
    CHECK_STATUS(RP_E_UNREACHABLE, attempt(at("203.0.113.1", 7)));
    CHECK_STATUS(RP_E_NO_DEVICE, attempt(at("127.0.0.1", 7)));
    char text[RP_EXPLANATION_BYTES];
    STRCMP_CONTAINS("IP-over-InfiniBand", rp_loop_explain(rig->loop(), RP_E_NO_DEVICE, text));
}

TEST(Connections, BothSidesSeeTheAlternatePathOnceThereIsOne)
{
    rp_cm_path path{.size = sizeof path};
    const auto query = [&](End& end, uint32_t index) {
        return rig->call([&] { return rp_cm_query_path(end.id, index, &path); });
    };
    CHECK_STATUS(RP_E_UNSUPPORTED, query(connect().first, 1));
    model_set_port(0, 2, true);
    auto [client, server] = connect();
    for (End* end : {&client, &server}) {
        for (const uint32_t index : {0, 1}) {
            CHECK_OK(query(*end, index));
            const std::array<uint8_t, 16> gid{0xfe, 0x80, 0, 0, 0, 0, 0, 0,
                                              2,    0,    0, 0, 0, 0, 1, static_cast<uint8_t>(index + 1)};
            MEMCMP_EQUAL(gid.data(), path.local_gid, gid.size());
            MEMCMP_EQUAL(gid.data(), path.peer_gid, gid.size());
            LONGS_EQUAL(index + 1, path.local_lid);
            LONGS_EQUAL(index + 1, path.peer_lid);
            LONGS_EQUAL(0x8123, path.pkey);
            LONGS_EQUAL(1024, path.mtu_bytes);
        }
    }
}

// HCA n's port p has the LID 2n + p.
TEST(Connections, TheAlternatePathAvoidsEachPortOfThePrimaryThatItCan)
{
    const auto lids_of_alternate = [&](const char* from, const char* to) {
        End& client = rig->end();
        const rp_addr local = at(from, 0);
        rp_cm_path path{.size = sizeof path};
        CHECK_OK(rig->resolve(client, at(to, 7), &local));
        CHECK_OK(rig->next(client).status);
        CHECK_OK(rig->call([&] { return rp_cm_resolve_route(client.id, 0); }));
        CHECK_OK(rig->next(client).status);
        CHECK_OK(rig->call([&] { return rp_cm_query_path(client.id, 1, &path); }));
        return std::to_string(path.local_lid) + " to " + std::to_string(path.peer_lid);
    };
    model_set_port(0, 2, true);
    CHECK_EQUAL("2 to 3", lids_of_alternate("192.0.2.1", "192.0.2.2"));
    model_set_port(1, 2, true);
    CHECK_EQUAL("2 to 4", lids_of_alternate("192.0.2.1", "192.0.2.2"));
    CHECK_EQUAL("1 to 3", lids_of_alternate("198.51.100.1", "198.51.100.2"));
}

TEST(Connections, ASendToADeadPeerFailsOnTheAlternatePathToo)
{
    model_set_port(0, 2, true);
    auto [client, server] = connect();
    model_migrate_and_lose_peers();
    model_lose_closes(true);
    Rig::Request &question = rig->post(client, {.op = RP_OP_SEND}), &answer = rig->post(server, {.op = RP_OP_SEND});
    await_call(CALL_ibt_close_rc_channel, 2);
    model_lose_closes(false);
    CHECK_STATUS(RP_E_CONNECTION_LOST, rig->finish(question));
    CHECK_STATUS(RP_E_CONNECTION_LOST, rig->finish(answer));
}

TEST(Connections, AStuckLookupBlocksNothingAndOutlivesItsLoop)
{
    auto [client, server] = connect();
    model_hold_lookups(true);
    {
        Rig other;
        CHECK_OK(other.resolve(other.end(), addr));
        CHECK_OK(rig->resolve(rig->end(), addr));
        await_call(CALL_ibt_get_ip_paths, 3);
    }
    rig->call([&id = client.id] { return rp_cm_disconnect(id), RP_OK; });
    CHECK_STATUS(RP_E_PEER_CLOSED, rig->next(server).status);
    model_hold_lookups(false);
}

TEST(Connections, AnUnansweredRequestTimesOut)
{
    model_lose_requests(true);
    CHECK_STATUS(RP_E_TIMEOUT, attempt(addr));
}

TEST(Connections, AClosingSideMayMeetAnyStepOfTheHandshake)
{
    for (int round = 0; round < 300; ++round) {
        End& client = rig->end();
        CHECK_OK(rig->request(client, addr));
        End* server = rig->arrival(*listener, client);
        CHECK_OK(rig->call([&] { return rp_cm_accept(server->id, nullptr); }));
        std::this_thread::sleep_for(std::chrono::microseconds{round});
        rig->call([&] {
            if (round % 3 != 0)
                rp_cm_disconnect(client.id);
            if (round % 3 != 1)
                rp_cm_disconnect(server->id);
            return RP_OK;
        });
        for (End* end : {&client, server}) {
            if (rig->next(*end).type == RP_CM_ESTABLISHED)
                LONGS_EQUAL(RP_CM_DISCONNECTED, rig->next(*end).type);
        }
    }
}

// Posts empty Sends in one turn, and returns their statuses in the order of their callbacks.
static std::vector<rp_status> send_together(Rig& rig, End& from, std::vector<rp_wr>& sends)
{
    std::vector<rp_status> statuses;
    CHECK_OK(rig.call([&] {
        rp_status status = RP_OK;
        for (auto wr = sends.begin(); wr != sends.end() && status == RP_OK; ++wr) {
            wr->done = [](rp_wr* done) {
                static_cast<std::vector<rp_status>*>(done->context)->push_back(done->status);
            };
            wr->context = &statuses;
            status = rp_post(from.id, &*wr);
        }
        return status;
    }));
    const uint64_t deadline_ns = rp_now_ns(rig.loop()) + patience_ns;
    while (rig.call([&] { return statuses.size() == sends.size() ? RP_OK : RP_E_AGAIN; }) != RP_OK)
        CHECK_TEXT(rp_now_ns(rig.loop()) < deadline_ns, "a request never completed");
    return statuses;
}

TEST(Connections, OneCompletionServesUpToSixteenSends)
{
    auto [client, server] = connect();
    std::vector<rp_wr> sends(40, {.op = RP_OP_SEND});
    for (size_t left = sends.size(); left != 0; --left)
        rig->post(server, {.op = RP_OP_RECEIVE});
    LONGS_EQUAL(40, std::ranges::count(send_together(*rig, client, sends), RP_OK));
    LONGS_EQUAL(15 + 15 + 7, wire().unsignalled_sends);
}

TEST(Connections, UnsignalledSendsBeforeAFaultSucceed)
{
    model_forbid_rnr_retries(true);
    auto [client, server] = connect();
    for (int left = 3; left != 0; --left)
        rig->post(server, {.op = RP_OP_RECEIVE});
    std::vector<rp_wr> sends(6, {.op = RP_OP_SEND});
    const std::vector<rp_status> expected{RP_OK, RP_OK, RP_OK, RP_E_NO_RECEIVE, RP_E_FLUSHED, RP_E_FLUSHED};
    CHECK(expected == send_together(*rig, client, sends));
}

TEST(Connections, MemoryThatIsOnlyExposedIsRegisteredOnce)
{
    auto [client, server] = connect();
    std::vector<uint8_t> memory(5000);
    rp_mem* mem = nullptr;
    const auto registrations = [] {
        return model_calls(CALL_ibt_register_mr) + model_calls(CALL_ibt_register_buf) +
               model_calls(CALL_ibt_register_shared_mr);
    };
    const uint32_t before = registrations();
    std::vector<rp_wr> exposure{{.op = RP_OP_EXPOSE, .segment_count = 1, .flags = RP_WR_REMOTE_READ}};
    CHECK_OK(rig->call([&, &id = client.id] {
        return rp_mem_map(rp_cm_device(id), memory.data(), memory.size(), RP_MEM_SOURCE | RP_MEM_EXPOSE_ONLY, &mem);
    }));
    exposure[0].segments[0] = {mem, memory.data(), 5000};
    CHECK_OK(send_together(*rig, client, exposure)[0]);
    LONGS_EQUAL(before + 1, registrations());
    CHECK_OK(rig->finish(rig->post(client, {.op = RP_OP_REVOKE, .remote_key = exposure[0].remote_key})));
    rig->call([&] { return rp_mem_unmap(mem), RP_OK; });
}

TEST(Connections, ASharedReceiveNamesItsConnection)
{
    rp_srq* srq = nullptr;
    std::deque<Rig::Request*> receives;
    std::vector<std::pair<End*, End*>> pairs;
    for (int index = 0; index < 3; ++index) {
        End& client = rig->end();
        CHECK_OK(rig->request(client, addr));
        End* server = rig->arrival(*listener, client);
        if (srq == nullptr)
            CHECK_OK(rig->share_receives(*server, 90, &srq, &receives));
        CHECK_OK(rig->accept(*server, client, srq));
        pairs.emplace_back(&client, server);
    }
    for (size_t index = 0; index < receives.size(); ++index)
        CHECK_OK(rig->finish(rig->post(*pairs[index % 3].first, {.op = RP_OP_SEND})));
    for (size_t index = 0; index < receives.size(); ++index) {
        CHECK_OK(rig->finish(*receives[index]));
        POINTERS_EQUAL(pairs[index % 3].second->id, receives[index]->wr.id);
    }
}

TEST(Connections, AWriteWithImmediateDataLeavesItsReceiveEmpty)
{
    auto [client, server] = connect();
    Rig::Request& exposure = rig->post(server, {.op = RP_OP_EXPOSE, .flags = RP_WR_REMOTE_WRITE});
    Rig::Request& receive = rig->post(server, {.op = RP_OP_RECEIVE, .bytes = 8});
    CHECK_OK(rig->finish(exposure));
    rig->post(client, {.op = RP_OP_WRITE,
                       .flags = RP_WR_IMMEDIATE,
                       .remote_addr = exposure.wr.remote_addr,
                       .remote_key = exposure.wr.remote_key,
                       .immediate = 7});
    CHECK_OK(rig->finish(receive));
    LONGS_EQUAL(7, receive.wr.immediate);
    LONGS_EQUAL(0, receive.wr.bytes);
}

TEST(Connections, ASendIsRetriedThoughOnlyItsOwnSideAsked)
{
    const rp_cm_params retrying{.size = sizeof retrying, .flags = RP_CM_RNR_RETRY};
    for (const bool client_sends : {true, false}) {
        End& client = rig->end();
        CHECK_OK(rig->request(client, addr, client_sends ? &retrying : nullptr));
        End& server = *rig->arrival(*listener, client);
        CHECK_OK(rig->call([&] { return rp_cm_accept(server.id, client_sends ? nullptr : &retrying); }));
        CHECK_OK(rig->next(server).status);
        CHECK_OK(rig->next(client).status);

        const uint32_t before = wire().rnr_naks;
        Rig::Request& send = rig->post(client_sends ? client : server, {.op = RP_OP_SEND});
        await([&] { return wire().rnr_naks != before; });
        LONGS_EQUAL(12, wire().rnr_pause); // 0.64 ms
        rig->post(client_sends ? server : client, {.op = RP_OP_RECEIVE});
        CHECK_OK(rig->finish(send));
    }
}

TEST(Connections, SendWithInvalidateCarriesTheKey)
{
    auto [client, server] = connect();
    rig->post(server, {.op = RP_OP_RECEIVE});
    rig->finish(rig->post(client, {.op = RP_OP_SEND, .flags = RP_WR_INVALIDATE, .remote_key = 0x1234}));
    LONGS_EQUAL(0x1234, wire().invalidated_key);
}

TEST(Connections, AChannelErrorEndsItsConnection)
{
    End& client = connect().first;
    model_break_channel();
    CHECK_STATUS(RP_E_DEVICE_FAULT, rig->next(client).status);
    connect();
}

TEST(Connections, AfterACompletionQueueErrorTheLoopStartsAfresh)
{
    auto [client, server] = connect();
    model_break_cq();
    LONGS_EQUAL(RP_CM_DEVICE_REMOVAL, rig->next(client).type);
    rig->next(server);
    connect();
}

TEST(Connections, ASharedQueueErrorFlushesItsReceives)
{
    rp_srq* srq = nullptr;
    std::deque<Rig::Request*> receives;
    CHECK_OK(rig->share_receives(connect().second, 1, &srq, &receives));
    await_call(CALL_ibt_post_srq, 1);
    model_break_srq();
    CHECK_STATUS(RP_E_FLUSHED, rig->finish(*receives[0]));
}

TEST_GROUP_BASE(HotPlug, Listening){};

TEST(HotPlug, AWildcardListenerFollowsHcasAndPorts)
{
    CHECK(model_detach(1));
    End& wildcard = rig->end();
    rp_addr bound{};
    CHECK_OK(rig->listen(wildcard, "::", &bound));
    model_attach(1, MODEL_TAVOR);
    connect(wildcard, at("192.0.2.2", bound.port));
    CHECK_STATUS(RP_E_UNREACHABLE, attempt(at("198.51.100.2", bound.port)));
    for (const bool active : {true, false, true})
        model_set_port(1, 2, active);
    connect(wildcard, at("198.51.100.2", bound.port));
}

TEST(HotPlug, DetachNeedsNoHelpFromTheApplication)
{
    auto [client, server] = connect();
    Rig::Request& receive = rig->post(server, {.op = RP_OP_RECEIVE});
    CHECK_OK(rig->finish(rig->post(client, {.op = RP_OP_EXPOSE, .flags = RP_WR_REMOTE_WRITE})));
    End& waiting = rig->end();
    CHECK_OK(rig->request(waiting, addr));
    End* unanswered = rig->arrival(*listener, waiting);

    CHECK(model_detach(0));
    CHECK(rig->finish(receive) != RP_OK);
    for (End* end : {&client, &server, &waiting, unanswered})
        CHECK(rig->next(*end).status != RP_OK);
    model_attach(0, MODEL_HERMON);
    connect();
}

TEST(HotPlug, AFailedHcaIsNotUsedUntilItIsReplaced)
{
    End& client = connect().first;
    model_kill_hca(0);
    CHECK(rig->next(client).status != RP_OK);
    CHECK_STATUS(RP_E_NO_DEVICE, attempt(addr));
    CHECK(model_detach(0));
    model_attach(0, MODEL_HERMON);
    connect();
}

TEST(HotPlug, DetachUnderLoad)
{
    for (uint32_t index = 0; const echo_service* service = echo_service_at(index); ++index) {
        for (uint32_t sends = 1; sends < 200; sends *= 3) {
            Rig serving, calling;
            echo_server* server = nullptr;
            echo_server_info info{};
            const rp_addr local = address("192.0.2.1");
            CHECK_OK(echo_server_start(serving.loop(), service, &local, &server, &info));

            const echo_job job{.service = service, .peer = info.local, .bytes = 20000, .depth = 4, .count = ~0ULL};
            echo_result result{};
            echo_client* client = nullptr;
            const uint32_t before = model_calls(CALL_ibt_post_send);
            const auto forget = [](void* context) { *static_cast<echo_client**>(context) = nullptr; };
            CHECK_OK(calling.call(
                [&] { return echo_client_start(calling.loop(), &job, &result, forget, &client, &client); }));
            await_call(CALL_ibt_post_send, before + sends);
            CHECK(model_detach(0));

            // A protocol that reconnects by itself is still trying.
            calling.call([&] { return client != nullptr ? echo_client_cancel(client) : void(), RP_OK; });
            while (calling.call([&] { return client != nullptr ? RP_E_AGAIN : RP_OK; }) != RP_OK)
                std::this_thread::sleep_for(std::chrono::milliseconds{1});
            CHECK_FALSE(result.mismatch);
            echo_server_stop(server);
            model_attach(0, MODEL_HERMON);
        }
    }
}

} // namespace rp::test
