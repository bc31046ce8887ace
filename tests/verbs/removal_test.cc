// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Deleting the device. The kernel finishes that only when this process has let go, so each test waits for it.
#include <future>
#include <thread>

#include "tests/verbs/ends.h"

using namespace rp::test;

namespace {

constexpr uint32_t chunk_bytes = 32 << 10;
constexpr uint32_t streams_of_each_kind = 8;

void delete_device(TestLoop& loop)
{
    const std::string command = "rdma link delete " + lab("LAB_DEVICE_NAME");
    std::packaged_task<int()> deletion{[command] { return std::system(command.c_str()); }};
    std::future<int> status = deletion.get_future();
    // Detached, because after a failure the deletion ends only with this process.
    std::thread{std::move(deletion)}.detach();
    loop.run_until([&] { return status.wait_for(std::chrono::seconds{0}) == std::future_status::ready; });
    LONGS_EQUAL(0, status.get());
}

void add_device_again()
{
    const std::string name = lab("LAB_DEVICE_NAME");
    const std::string command = "rdma link add " + name + " type " + name.substr(0, 3) + " netdev " + lab("LAB_NETDEV");
    LONGS_EQUAL(0, std::system(command.c_str()));
}

// One request that is posted again whenever it succeeds.
struct Stream {
    rp_wr wr{};
    rp_cm_id* id = nullptr;
    uint64_t successes = 0;
    uint32_t failures = 0;
    bool repeats = true;

    void start(rp_cm_id* on, rp_op op, const rp_buffer* buffer)
    {
        id = on;
        wr.done = on_done;
        wr.context = this;
        wr.op = op;
        wr.segment_count = 1;
        wr.segments[0] = {buffer->mem, buffer->addr, chunk_bytes};
        CHECK_OK(rp_post(id, &wr));
    }

    static void on_done(rp_wr* wr)
    {
        Stream& stream = *static_cast<Stream*>(wr->context);
        stream.successes += wr->status == RP_OK ? 1 : 0;
        if (wr->status != RP_OK || (stream.repeats && rp_post(stream.id, wr) != RP_OK))
            ++stream.failures;
    }
};

// Reads and Writes that never stop, and receives that nothing fills.
struct Load {
    const rp_buffer* local = nullptr;
    const rp_buffer* remote = nullptr;
    Stream exposure{.repeats = false};
    std::deque<Stream> streams;

    Load(TestLoop& loop, Connection& connection)
    {
        CHECK_OK(rp_buffer_get(rp_cm_device(connection.client.id), chunk_bytes, &local));
        CHECK_OK(rp_buffer_get(rp_cm_device(connection.server.id), chunk_bytes, &remote));
        exposure.wr.flags = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE;
        exposure.start(connection.server.id, RP_OP_EXPOSE, remote);
        loop.run_until([&] { return exposure.successes == 1; });
        for (uint32_t count = 0; count < streams_of_each_kind; ++count) {
            streams.emplace_back().start(connection.server.id, RP_OP_RECEIVE, remote);
            for (const rp_op op : {RP_OP_READ, RP_OP_WRITE}) {
                Stream& stream = streams.emplace_back();
                stream.wr.remote_addr = exposure.wr.remote_addr;
                stream.wr.remote_key = exposure.wr.remote_key;
                stream.start(connection.client.id, op, local);
            }
        }
    }
};

} // namespace

TEST_GROUP(removal){};

TEST(removal, under_load_every_request_fails_and_the_loop_takes_the_next_device)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    Connection connection{loop, listener, listener.listen(lab_address())};
    Load load{loop, connection};
    loop.run_until([&] { return load.streams.back().successes >= 3; });

    delete_device(loop);
    listener.await(loop, RP_CM_DEVICE_REMOVAL);
    // The kernel takes the regions away as it goes, so an end may meet that fault before it hears of the removal.
    for (const End* end : {&connection.client, &connection.server}) {
        loop.run_until([&] { return end->is_over; });
        CHECK(end->status != RP_OK);
    }
    for (const Stream& stream : load.streams)
        LONGS_EQUAL(1, stream.failures);
    LONGS_EQUAL(1, loop.counter("devices_removed"));

    add_device_again();
    End next_listener{loop};
    Connection next{loop, next_listener, next_listener.listen(lab_address())};
    next.close();
    next_listener.close();
    rp_buffer_put(load.local);
    rp_buffer_put(load.remote);
    connection.close();
    listener.close();
    loop.finish();
}

TEST(removal, an_idle_wildcard_listener_does_not_hold_it_up)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    listener.listen(address("0.0.0.0"));
    Connection before{loop, listener, lab_address()};
    rp_cm_disconnect(before.client.id);
    loop.run_until([&] { return before.client.is_over && before.server.is_over; });
    before.close();

    delete_device(loop);
    add_device_again();
    Connection after{loop, listener, lab_address()};
    after.close();
    listener.close();
    loop.finish();
}
