// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What siw leaves to TCP: connecting, delivering, and noticing a dead host. Both ends are in the guest, so their
// packets cross its loopback interface, which these tests impair.
#include "tests/verbs/requests.h"

using namespace rp::test;

namespace {

struct Impairment {
    explicit Impairment(const std::string& how)
    {
        LONGS_EQUAL(0, std::system(("tc qdisc add dev lo root netem " + how).c_str()));
    }
    ~Impairment() { LONGS_EQUAL(0, std::system("tc qdisc del dev lo root")); }
};

// Sends a message that succeeds, under the impairment, and disconnects. True if it arrived.
bool send_and_disconnect(const char* impairment, rp_status outcome)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    Connection connection{loop, listener, listener.listen(lab_address())};
    Request first{RP_OP_RECEIVE}, second{RP_OP_RECEIVE};
    CHECK_OK(rp_post(connection.server.id, &first));
    CHECK_OK(rp_post(connection.server.id, &second));
    CHECK_OK(Request{RP_OP_SEND}.run(loop, connection.client));
    CHECK_OK(first.await(loop));
    {
        const Impairment impaired{impairment};
        CHECK_OK(Request{RP_OP_SEND}.run(loop, connection.client));
        rp_cm_disconnect(connection.client.id);
        connection.client.await(loop, RP_CM_DISCONNECTED);
        CHECK_STATUS(outcome, connection.client.status);
        rp_cm_disconnect(connection.server.id);
        connection.server.await(loop, RP_CM_DISCONNECTED);
    }
    connection.close();
    listener.close();
    loop.finish();
    return second.status == RP_OK;
}

} // namespace

TEST_GROUP(siw){};

TEST(siw, a_disconnect_waits_until_a_slow_link_has_delivered)
{
    CHECK(send_and_disconnect("delay 500ms", RP_OK));
}

TEST(siw, a_disconnect_says_when_a_send_may_not_have_arrived)
{
    CHECK_FALSE(send_and_disconnect("loss 100%", RP_E_UNDELIVERED));
}

TEST(siw, an_idle_peer_is_kept_and_a_dead_one_is_noticed)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    rp_cm_params params = usual_params;
    params.dead_peer_ns = 2 * RP_SECOND;
    Connection connection{loop, listener, listener.listen(lab_address()), params};
    loop.run_for(2 * params.dead_peer_ns);
    CHECK_FALSE(connection.client.is_over || connection.server.is_over);
    {
        const Impairment impaired{"loss 100%"};
        connection.client.await(loop, RP_CM_DISCONNECTED);
        CHECK_STATUS(RP_E_TIMEOUT, connection.client.status);
    }
    connection.close();
    listener.close();
    loop.finish();
}

// The device's interface is a dummy, which swallows every packet. TCP would try for longer than the test waits.
TEST(siw, a_silent_host_holds_up_nothing_else)
{
    TestLoop loop{open_loop()};
    rp_addr silent = lab_address();
    silent.ip[3] = 77;
    silent.port = 7174;
    End stuck{loop}, listener{loop};
    stuck.resolve(loop, silent);
    CHECK_OK(rp_cm_connect(stuck.id, &usual_params));
    loop.run_until([] { return std::system("ss -tn state syn-sent | grep -q :7174") == 0; });

    Connection connection{loop, listener, listener.listen(lab_address())};
    rp_cm_disconnect(connection.client.id);
    connection.server.await(loop, RP_CM_DISCONNECTED);
    CHECK_FALSE(stuck.is_over);
    rp_cm_disconnect(stuck.id);
    stuck.await(loop, RP_CM_DISCONNECTED);
    LONGS_EQUAL(0, std::system("! ss -tn state syn-sent | grep -q :7174"));
    connection.close();
    stuck.close();
    listener.close();
    loop.finish();
}
