// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Faults in the shared code that seeds or the lab have found, each scripted so that it depends on neither.
#include "rdmaport/protocol.h"
#include "rdmaport/rds.h"
#include "tests/sim/pair.h"

using namespace rp::test;

TEST_GROUP(found){};

// Whichever step of the accept fails, the post to the shared queue among them, no Send finds that queue empty.
TEST(found, ConnectionDoesNotJoinASharedQueueThatRefusedItsReceives)
{
    for (uint64_t round = 0; round < 24; ++round) {
        Pair pair{"qedr-roce", round};
        pair.request();
        rp_srq* srq = nullptr;
        CHECK_OK(rp_srq_create(rp_cm_device(pair.server.id), 4, &srq));
        CHECK_OK(rp_srq_post(srq, &pair.prepare(RP_OP_RECEIVE, pair.buffer(pair.server, 100))));
        const rp_cm_params params{.size = sizeof params, .srq = srq};
        CHECK_OK(rp_cm_accept(pair.server.id, &params));
        CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_FAIL_QUEUE, 1 + round % 6, 0));
        pair.post(pair.client, RP_OP_SEND, 100);
        pair.run_until([&] { return pair.server.is_over; });
        rp_srq_destroy(srq);
        pair.finish();
        CHECK_STATUS(RP_E_NO_RESOURCES, pair.server.final_status);
    }
}

namespace {

// The receiver never reads, and goes down without a word while the sender has nothing on the wire.
void outlast_a_congested_peer(bool overflows)
{
    Pair pair;
    uint32_t events = 0;
    const auto note = [](void* all, const rp_rds_event* event) { *static_cast<uint32_t*>(all) |= event->flags; };
    rp_rds_socket* socket = nullptr;
    const auto open = [&](const Side& side) {
        const rp_rds_node_options where{
            .size = sizeof where, .window = 8, .local = rp_sim_address(side.host, 0, RP_IPV4, 9)};
        const rp_rds_socket_options port{.size = sizeof port,
                                         .port = 9,
                                         .receive_bytes = 1,
                                         .overflow_bytes = overflows ? 1U : 0U,
                                         .handler = note,
                                         .context = &events};
        rp_rds_node* node = nullptr;
        CHECK_OK(rp_rds_node_create(side.loop, &where, &node));
        CHECK_OK(rp_rds_open(node, &port, &socket));
        return node;
    };
    rp_rds_node* receiver = open(pair.server);
    rp_rds_node* sender = open(pair.client);
    const rp_rds_message message{
        .size = sizeof message, .port = 9, .node = rp_sim_address(pair.server.host, 0, RP_IPV4, 9)};
    for (int count = 0; count < 2; ++count)
        CHECK_OK(rp_rds_send(socket, &message));
    pair.run_for(60 * RP_SECOND);
    if (!overflows)
        CHECK_STATUS(RP_E_CONGESTED, rp_rds_send(socket, &message));

    CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_RESTART, 0, RP_SECOND));
    pair.run_until([&] { return !pair.server.power.empty(); });
    rp_rds_node_destroy(receiver);
    pair.run_until([&] { return pair.server.power.back(); });
    events = 0;
    receiver = open(pair.server);
    pair.run_until([&] { return (events & (overflows ? RP_RDS_READABLE : RP_RDS_UNCONGESTED)) != 0; });
    rp_rds_node_destroy(receiver);
    rp_rds_node_destroy(sender);
    pair.finish();
}

} // namespace

TEST(found, RefusedRdsSenderLearnsThatThePeerRestarted)
{
    outlast_a_congested_peer(false);
}

TEST(found, ParkedRdsDatagramReachesThePeerThatRestarted)
{
    outlast_a_congested_peer(true);
}

// Without credits, the frame that asks for an ack can queue for longer than the timeout behind those that a slow
// receiver is still taking.
TEST(found, SlowRdsReceiverIsNotTakenForASilentOne)
{
    Pair pair;
    uint32_t timeouts = 0;
    const auto count_timeouts = [](void* count, const rp_rds_peer_info* peer) {
        *static_cast<uint32_t*>(count) += peer->error == RP_E_TIMEOUT ? 1 : 0;
    };
    const auto make_node = [&](const Side& side, uint32_t window) {
        const rp_rds_node_options options{.size = sizeof options,
                                          .window = window,
                                          .local = rp_sim_address(side.host, 0, RP_IPV4, 9),
                                          .timeout_ns = 2 * RP_SECOND,
                                          .handler = count_timeouts,
                                          .context = &timeouts};
        rp_rds_node* node = nullptr;
        CHECK_OK(rp_rds_node_create(side.loop, &options, &node));
        return node;
    };
    rp_rds_node* receiver = make_node(pair.server, RP_RDS_MIN_WINDOW);
    rp_rds_node* sender = make_node(pair.client, 16);
    rp_rds_socket* socket = nullptr;
    CHECK_OK(rp_rds_open(sender, nullptr, &socket));
    const rp_rds_message message{
        .size = sizeof message, .port = 9, .node = rp_sim_address(pair.server.host, 0, RP_IPV4, 9)};
    const auto send_burst = [&](int count) {
        while (count-- != 0)
            CHECK_OK(rp_rds_send(socket, &message));
    };
    const auto is_acknowledged = [&] {
        rp_rds_socket_info info{.size = sizeof info};
        CHECK_OK(rp_rds_query(socket, &info));
        return info.send_queued_bytes == 0;
    };
    send_burst(1);
    pair.run_until(is_acknowledged);

    send_burst(100);
    int freezes = 0;
    for (; !is_acknowledged() && freezes < 100; ++freezes) {
        CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_FREEZE, 0, RP_SECOND));
        pair.run_for(RP_SECOND + RP_MILLISECOND);
    }
    CHECK(is_acknowledged());
    CHECK(freezes > 4);
    CHECK_EQUAL(0, timeouts);
    rp_rds_node_destroy(receiver);
    rp_rds_node_destroy(sender);
    pair.finish();
}

// A host's provider signals selectively under some seeds only.
TEST(found, BurstOnSiwArrivesIntact)
{
    constexpr uint32_t bytes = 4096;
    for (uint64_t seed = 1; seed <= 8; ++seed) {
        Pair pair{"siw", seed};
        pair.connect();
        const Posted& first = pair.post(pair.server, RP_OP_RECEIVE, bytes);
        const Posted& second = pair.post(pair.server, RP_OP_RECEIVE, bytes);
        pair.run_for(RP_MILLISECOND);
        const rp_segment source = pair.buffer(pair.client, bytes);
        std::memset(source.addr, 7, bytes);
        for (int count = 0; count < 2; ++count)
            pair.post(pair.client, pair.prepare(RP_OP_SEND, source));
        pair.run_until([&] { return second.is_done; });
        MEMCMP_EQUAL(source.addr, first.segments[0].addr, bytes);
        pair.finish();
    }
}

TEST(found, ALoopThatALaterOneKeepsBusyIsNoLeak)
{
    struct Owner {
        rp_loop* first;
        rp_loop* second;
        void* block;
        rp_timer timer;
    } owner{};
    const rp_sim_host_options device{.size = sizeof device, .profile = "siw"};
    rp_sim* sim = nullptr;
    rp_sim_host* host = nullptr;
    CHECK_OK(rp_sim_create(nullptr, &sim));
    CHECK_OK(rp_sim_add_host(sim, &device, &host));
    CHECK_OK(rp_sim_add_loop(host, &owner.first));
    CHECK_OK(rp_sim_add_loop(host, &owner.second));
    owner.block = rp_alloc(owner.first, 8);
    const auto end = [](void* context) {
        const Owner& self = *static_cast<Owner*>(context);
        rp_free(self.first, self.block, 8);
        rp_loop_release(self.second, false);
    };
    rp_loop_hold(owner.second);
    rp_timer_init(&owner.timer, end, &owner);
    rp_timer_start(owner.second, &owner.timer, RP_SECOND);
    CHECK_OK(rp_sim_destroy(sim));
}
