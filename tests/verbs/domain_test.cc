// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Protection domains on a real driver. The scenario runs this group without CAP_IPC_LOCK, under `ulimit -l 8192`.
#include <cstring>

#include "tests/verbs/requests.h"

using namespace rp::test;

TEST_GROUP(domain){};

TEST(domain, a_key_is_refused_on_another_connection)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    listener.listen(lab_address());
    Connection owner{loop, listener, lab_address()}, other{loop, listener, lab_address()};
    {
        const Block secret{owner.server, 4096}, copy{owner.client, 4096};
        std::memset(secret.addr, 's', secret.bytes);
        Request exposure{RP_OP_EXPOSE, secret.all(), RP_WR_REMOTE_READ};
        CHECK_OK(exposure.run(loop, owner.server));
        CHECK(Request(RP_OP_READ, copy.all()).aim(exposure).run(loop, other.client) != RP_OK);
        BYTES_EQUAL(0, *static_cast<char*>(copy.addr));
        CHECK_OK(Request(RP_OP_READ, copy.all()).aim(exposure).run(loop, owner.client));
        MEMCMP_EQUAL(secret.addr, copy.addr, secret.bytes);
        CHECK_OK(Request{RP_OP_REVOKE}.aim(exposure).run(loop, owner.server));
    }
    owner.close();
    other.close();
    listener.close();
    loop.finish();
}

TEST(domain, connections_share_mappings_that_would_not_fit_once_for_each)
{
    constexpr uint32_t bytes = 1 << 20;
    TestLoop loop{open_loop()};
    End listener{loop};
    listener.listen(lab_address());
    std::deque<Connection> connections;
    for (int count = 0; count < 10; ++count)
        connections.emplace_back(loop, listener, lab_address());
    {
        const Block source{connections.front().client, bytes}, sink{connections.front().server, bytes};
        int filling = 0;
        for (const Connection& connection : connections) {
            std::memset(source.addr, ++filling, bytes);
            Request receive{RP_OP_RECEIVE, sink.all()};
            CHECK_OK(rp_post(connection.server.id, &receive));
            CHECK_OK(Request(RP_OP_SEND, source.all()).run(loop, connection.client));
            CHECK_OK(receive.await(loop));
            MEMCMP_EQUAL(source.addr, sink.addr, bytes);
        }
    }
    for (Connection& connection : connections)
        connection.close();
    listener.close();
    loop.finish();
}
