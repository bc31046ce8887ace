// SPDX-License-Identifier: MIT OR GPL-2.0-only
// 9P with peers that are slow or dead, on the simulator's clock and on each kind of device.
#include "rdmaport/p9.h"
#include "tests/sim/pair.h"

using namespace rp::test;

namespace {

struct P9End {
    static void on_event(void* context, const rp_p9_event* event)
    {
        auto& end = *static_cast<P9End*>(context);
        end.conn = event->conn;
        end.is_up |= event->type == RP_P9_CONNECTED;
        end.messages += event->type == RP_P9_MESSAGE ? 1 : 0;
        if (event->type == RP_P9_CLOSED)
            end.ending = event->status;
    }

    rp_status send(uint8_t type, uint8_t tag) const
    {
        const uint8_t message[] = {7, 0, 0, 0, type, tag, 0};
        return rp_p9_send(conn, message, sizeof message, nullptr, 0);
    }

    void close() { rp_p9_close(std::exchange(conn, nullptr)); }

    rp_p9_conn* conn = nullptr;
    bool is_up = false;
    uint32_t messages = 0;
    rp_status ending = RP_OK;
};

// A session with `pending` requests at the server.
struct P9Pair : Pair {
    static constexpr uint8_t t_read = 116, r_read = 117, pending = 5;

    explicit P9Pair(const char* profile = "qedr-roce", uint64_t seed = 1) : Pair{profile, seed}
    {
        const rp_addr where = rp_sim_address(server.host, 0, RP_IPV4, RP_P9_PORT);
        const rp_p9_options options{.size = sizeof options, .msize = RP_P9_MIN_MSIZE, .depth = 8};
        CHECK_OK(rp_p9_listen(server.loop, &where, &options, P9End::on_event, &served, &p9_listener));
        CHECK_OK(rp_p9_connect(client.loop, &where, &options, P9End::on_event, &mount, &mount.conn));
        run_until([&] { return mount.is_up; });
        for (uint8_t tag = 0; tag < pending; ++tag)
            CHECK_OK(mount.send(t_read, tag));
        run_until([&] { return served.messages == pending; });
    }

    void answer_and_close()
    {
        for (uint8_t tag = 0; tag < pending; ++tag)
            CHECK_OK(served.send(r_read, tag));
        served.close();
    }

    void end()
    {
        mount.close();
        served.close();
        rp_p9_listener_close(p9_listener);
        finish();
    }

    rp_p9_listener* p9_listener = nullptr;
    P9End mount, served;
};

} // namespace

TEST_GROUP(p9_on_sim){};

// The client hears of the replies and of the close in one turn.
TEST(p9_on_sim, RepliesThatArrivedBeforeTheCloseAreDeliveredToASlowClient)
{
    for (uint32_t index = 0; rp_sim_profile_name(index) != nullptr; ++index) {
        for (uint64_t seed = 1; seed <= 4; ++seed) {
            P9Pair pair{rp_sim_profile_name(index), seed};
            CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_FREEZE, 0, RP_SECOND));
            pair.answer_and_close();
            pair.run_until([&] { return pair.mount.ending != RP_OK; });
            LONGS_EQUAL(P9Pair::pending, pair.mount.messages);
            pair.end();
        }
    }
}

TEST(p9_on_sim, RepliesThatCannotLeaveAtTheCloseAreLogged)
{
    P9Pair pair;
    CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_PARTITION, 0, RP_FOREVER));
    pair.answer_and_close();
    pair.run_for(11 * RP_SECOND);
    STRCMP_CONTAINS("last messages may not have arrived", pair.trace.c_str());
    pair.end();
}

TEST(p9_on_sim, IdleClientKeepsItsPlaceAndADeadOneLosesIt)
{
    P9Pair pair;
    pair.run_for(1000 * RP_SECOND);
    CHECK_OK(pair.served.ending);
    CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_PARTITION, 0, RP_FOREVER));
    pair.run_for(90 * RP_SECOND);
    CHECK(pair.served.ending != RP_OK);
    rp_p9_info info{.size = sizeof info};
    CHECK_OK(rp_p9_listener_query(pair.p9_listener, &info));
    LONGS_EQUAL(0, info.connections);
    pair.end();
}
