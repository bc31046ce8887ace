// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Closing: against the peer's own close, against peers and cards that are dead, and through the CM's time-wait.
#include <thread>

#include "rdmaport/os.h"

#include "tests/illumos/rig.h"

namespace rp::test {

namespace {

struct Disconnecting : Listening {
    void disconnect(Rig::End& end) const
    {
        rig->call([&] { return rp_cm_disconnect(end.id), RP_OK; });
    }
};

} // namespace

TEST_GROUP_BASE(Closing, Disconnecting){};

TEST(Closing, WaitsForTheThreadWithThePeersClose)
{
    auto [client, server] = connect();
    model_hold_peers_closes(true);
    disconnect(client);
    await([] { return wire().closes_held == 1; });
    disconnect(server);
    await_call(CALL_ibt_close_rc_channel, 2);
    std::this_thread::sleep_for(std::chrono::milliseconds{50}); // time enough to free it, as a rule
    model_hold_peers_closes(false);
    for (Rig::End* end : {&client, &server})
        LONGS_EQUAL(RP_CM_DISCONNECTED, rig->next(*end).type);
}

TEST(Closing, TowardsMoreDeadPeersThanTheCmAdmitsStallsNothingElse)
{
    std::vector<Rig::End*> clients(20);
    for (Rig::End*& client : clients)
        client = &connect().first;
    model_lose_closes(true);
    for (Rig::End* client : clients)
        disconnect(*client);
    await_call(CALL_ibt_close_rc_channel, 13);

    auto [client, server] = connect();
    Rig::Request& receive = rig->post(server, {.op = RP_OP_RECEIVE});
    rig->post(client, {.op = RP_OP_SEND});
    CHECK_OK(rig->finish(receive));
    CHECK_STATUS(RP_E_REFUSED, attempt(at("192.0.2.2", 7)));

    model_lose_closes(false);
    for (Rig::End* each : clients)
        LONGS_EQUAL(RP_CM_DISCONNECTED, rig->next(*each).type);
}

TEST(Closing, DoesNotRepeatACommandThatADeadCardFailed)
{
    model_lose_requests(true);
    model_fail_slowly(RP_SECOND);
    model_fail(CALL_ibt_flush_channel, 1, 100);
    CHECK_STATUS(RP_E_TIMEOUT, attempt(addr));
    LONGS_EQUAL(1, model_calls(CALL_ibt_flush_channel));
    CHECK(log_has("ibt_flush_channel"));
}

TEST(Closing, AnHcaWaitsOutTheUsualTimeWait)
{
    connect();
    rdmaport_time_wait_ms = 200;
    const uint64_t started_ns = rp_clock_ns();
    CHECK(model_detach(0));
    CHECK(rp_clock_ns() - started_ns >= 200 * RP_MILLISECOND);
}

TEST(Closing, AnHcaIsTriedEverMoreRarelyThroughALongOne)
{
    connect();
    model_set_time_wait(500 * RP_MILLISECOND);
    CHECK(model_detach(0));
    CHECK(model_calls(CALL_ibt_close_hca) <= 16);
}

} // namespace rp::test
