// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdmaport/dial.h on software iWARP: redialing, admission, and listeners on loops with threads of their own.
#include "echo/echo.h"
#include "rdmaport/dial.h"

#include <atomic>
#include <list>
#include <set>
#include <thread>
#include <vector>

#include "tests/support/loop_log.h"
#include "tests/support/test_loop.h"

using namespace rp::test;

namespace {

// A client, or a listener with its clients. Another thread may read its counts.
struct Party {
    explicit Party(rp_loop* its_loop) : loop{its_loop} {}
    Party(const Party&) = delete;
    ~Party() { close(); }

    static rp_status on_event(void* context, const rp_dial_event* event)
    {
        auto& self = *static_cast<Party*>(context);
        rp_status status = self.also ? self.also(*event) : RP_OK;
        if (event->type == RP_DIAL_REQUEST && status == RP_OK)
            self.dials.insert(event->dial);
        if (event->type == RP_DIAL_READY && status == RP_OK && self.dials.contains(event->dial))
            status = rp_dial_proceed(event->dial, nullptr);
        if (event->type == RP_DIAL_UP && self.confirms && self.dials.contains(event->dial))
            rp_dial_confirm(event->dial);
        if (event->is_final && self.dials.erase(event->dial) != 0)
            rp_dial_close(event->dial);
        if (event->status != RP_OK)
            self.cause = event->status;
        ++self.seen[event->type];
        return status;
    }

    rp_dial_options wired(rp_dial_options options)
    {
        options.size = sizeof options;
        options.handler = on_event;
        options.context = this;
        return options;
    }

    rp_status on_loop(std::function<rp_status()> work) const
    {
        return rp_loop_call(
            loop, [](void* function) { return (*static_cast<decltype(work)*>(function))(); }, &work);
    }

    rp_dial* connect(const rp_addr& server, const rp_dial_options& options = {})
    {
        const rp_dial_options full = wired(options);
        rp_dial* dial = nullptr;
        CHECK_OK(rp_dial_connect(loop, &server, &full, &dial));
        dials.insert(dial);
        return dial;
    }

    rp_addr listen(const rp_dial_options& options = {}, const rp_addr& local = address("127.0.0.1"))
    {
        const rp_dial_options full = wired(options);
        CHECK_OK(on_loop([&] { return rp_listen(loop, &local, &full, &listener); }));
        return info().local;
    }

    void join(const Party& first)
    {
        CHECK_OK(on_loop([&] { return rp_listener_join(first.listener, loop, this, &listener); }));
    }

    rp_listener_info info() const
    {
        rp_listener_info answer{.size = sizeof answer};
        CHECK_OK(on_loop([&] { return rp_listener_query(listener, &answer); }));
        return answer;
    }

    void close_here()
    {
        rp_listener_close(std::exchange(listener, nullptr));
        for (rp_dial* dial : std::exchange(dials, {}))
            rp_dial_close(dial);
    }

    void close()
    {
        if (loop != nullptr)
            on_loop([&] { return close_here(), RP_OK; });
    }

    rp_loop* loop;
    rp_listener* listener = nullptr;
    std::set<rp_dial*> dials;
    std::function<rp_status(const rp_dial_event&)> also;
    std::atomic<bool> confirms = true;
    std::atomic<rp_status> cause = RP_OK;
    std::atomic<unsigned> seen[RP_DIAL_STOPPED + 1]{};
};

// A listener on a thread of its own.
struct Worker : Party {
    Worker() : Party{TestLoop{RP_LOOP_BACKGROUND}} {}
    ~Worker() { end(); }

    void end()
    {
        close();
        CHECK_OK(rp_loop_destroy(std::exchange(loop, nullptr)));
    }
};

} // namespace

TEST_GROUP(Dial)
{
    TestLoop loop;
    LoopLog log{loop};
    std::list<Party> clients;

    void teardown() override
    {
        clients.clear();
        loop.finish();
    }

    void await(const Party& party, rp_dial_event_type type, unsigned times = 1)
    {
        loop.run_until([&] { return party.seen[type] >= times; });
    }

    // RP_OK, or why the new client did not come up.
    rp_status call(const rp_addr& server, const char* from = "127.0.0.1")
    {
        Party& client = clients.emplace_back(loop);
        client.connect(server, {.local = address(from)});
        loop.run_until([&] { return client.seen[RP_DIAL_UP] + client.seen[RP_DIAL_DOWN] != 0; });
        return client.seen[RP_DIAL_UP] != 0 ? RP_OK : client.cause.load();
    }

    rp_addr closed_port()
    {
        const rp_addr addr = Party{loop}.listen();
        loop.run_until([&] { return call(addr) == RP_E_REFUSED; });
        return addr;
    }
};

TEST(Dial, TheFirstCauseOfAnEndIsTheOneReported)
{
    Party server{loop}, client{loop};
    rp_dial* dial = client.connect(server.listen());
    await(client, RP_DIAL_UP);
    await(server, RP_DIAL_UP);
    rp_dial_disconnect(dial, RP_E_PROTOCOL);
    rp_dial_disconnect(dial, RP_E_TIMEOUT);
    await(server, RP_DIAL_DOWN);
    await(client, RP_DIAL_DOWN);
    CHECK_STATUS(RP_E_PROTOCOL, client.cause);
    CHECK_STATUS(RP_E_PEER_CLOSED, server.cause);
    CHECK(client.dials.empty() && server.dials.empty());
}

TEST(Dial, EachFlagRedialsWhenItSays)
{
    const rp_addr addr = closed_port();
    Party reconnecting{loop}, persistent{loop}, server{loop};
    reconnecting.connect(addr, {.flags = RP_DIAL_RECONNECT, .max_backoff_ns = RP_MILLISECOND});
    rp_dial* dial = persistent.connect(addr, {.flags = RP_DIAL_KEEP_DIALING, .max_backoff_ns = RP_MILLISECOND});
    await(persistent, RP_DIAL_DOWN, 3);
    await(reconnecting, RP_DIAL_DOWN);
    CHECK(reconnecting.dials.empty());
    rp_cm_info info{.size = sizeof info};
    CHECK_OK(rp_dial_query(dial, &info));
    STRCMP_EQUAL("iwarp", info.provider);

    server.listen({}, addr);
    await(persistent, RP_DIAL_UP);
    dial = reconnecting.connect(addr, {.flags = RP_DIAL_RECONNECT, .max_backoff_ns = RP_MILLISECOND});
    await(reconnecting, RP_DIAL_UP);
    rp_dial_disconnect(dial, RP_E_PROTOCOL);
    await(reconnecting, RP_DIAL_UP, 2);
}

TEST(Dial, ADisconnectInAPauseBringsOneDown)
{
    Party client{loop};
    client.also = [](const rp_dial_event& event) {
        if (event.type == RP_DIAL_DOWN)
            rp_dial_disconnect(event.dial, RP_E_TIMEOUT); // too late to mean anything
        return RP_OK;
    };
    rp_dial* dial = client.connect(closed_port(), {.flags = RP_DIAL_KEEP_DIALING});
    await(client, RP_DIAL_DOWN);
    rp_dial_disconnect(dial, RP_E_PROTOCOL);
    rp_dial_disconnect(dial, RP_E_PERMISSION);
    LONGS_EQUAL(1, client.seen[RP_DIAL_DOWN]);
    await(client, RP_DIAL_DOWN, 2);
    CHECK_STATUS(RP_E_PROTOCOL, client.cause);
    await(client, RP_DIAL_DOWN, 3);
    CHECK_STATUS(RP_E_REFUSED, client.cause);
}

TEST(Dial, AnIdThatIsKeptRefusesSubmissionsAfterDown)
{
    Party server{loop}, client{loop};
    std::vector<rp_cm_id*> kept;
    server.also = client.also = [&](const rp_dial_event& event) {
        if (event.type == RP_DIAL_DOWN)
            kept.push_back(event.id);
        return RP_OK;
    };
    client.connect(server.listen({.flags = RP_DIAL_KEEP_IDS}), {.flags = RP_DIAL_KEEP_IDS | RP_DIAL_RECONNECT});
    await(client, RP_DIAL_UP);
    await(server, RP_DIAL_UP);
    rp_dial_disconnect(*server.dials.begin(), RP_OK);
    await(client, RP_DIAL_UP, 2);
    await(server, RP_DIAL_DOWN);
    client.close_here();
    server.close_here();
    loop.run_for(5 * RP_MILLISECOND);
    LONGS_EQUAL(2, kept.size());
    for (rp_cm_id* id : kept) {
        rp_wr send{.done = [](rp_wr*) {}};
        CHECK_STATUS(RP_E_CLOSED, rp_submit(id, &send));
        rp_cm_destroy(id);
    }
}

TEST(Dial, APortIsFreeAtItsListenersFinalEvent)
{
    struct Owner {
        rp_cm_info bound{.size = sizeof bound};
        Party next;
    } owner{.next = Party{loop}};
    const auto listen_again = [](void* context, const rp_cm_event* event) {
        auto& self = *static_cast<Owner*>(context);
        const rp_dial_options options = self.next.wired({});
        CHECK(event->is_final);
        CHECK_OK(rp_listen(self.next.loop, &self.bound.local, &options, &self.next.listener));
    };
    const rp_addr any = address("127.0.0.1");
    rp_cm_id* id = nullptr;
    CHECK_OK(rp_cm_create(loop, listen_again, &owner, &id));
    CHECK_OK(rp_cm_bind(id, &any));
    CHECK_OK(rp_cm_listen(id, 0));
    CHECK_OK(rp_cm_query(id, &owner.bound));
    rp_cm_disconnect(id);
    loop.run_until([&] { return owner.next.listener != nullptr; });
    rp_cm_destroy(id);
}

TEST(Dial, AFailureToStartIsReturnedUnlessItKeepsDialing)
{
    Party client{loop};
    const rp_addr server = address("127.0.0.1:9");
    rp_dial_options options = client.wired({});
    options.local.family = 77;
    rp_dial* dial = nullptr;
    CHECK_STATUS(RP_E_BAD_ADDRESS, rp_dial_connect(loop, &server, &options, &dial));
    options.flags = RP_DIAL_KEEP_DIALING;
    client.connect(server, options);
    LONGS_EQUAL(0, client.seen[RP_DIAL_DOWN]);
    await(client, RP_DIAL_DOWN, 2);
    CHECK_STATUS(RP_E_BAD_ADDRESS, client.cause);
}

TEST(Dial, PausesDoubleUpToTheirBoundAndDiffer)
{
    uint64_t bound_ns = 0;
    std::set<uint64_t> at_the_bound;
    for (const uint64_t expected_ms : {10, 20, 40, 50, 50, 50, 50, 50, 50}) {
        const uint64_t pause_ns = rp_dial_backoff(loop, &bound_ns, 10 * RP_MILLISECOND, 50 * RP_MILLISECOND);
        CHECK(pause_ns <= expected_ms * RP_MILLISECOND && pause_ns >= expected_ms * RP_MILLISECOND * 3 / 4);
        if (expected_ms == 50)
            at_the_bound.insert(pause_ns);
    }
    CHECK(at_the_bound.size() > 1);
    bound_ns = RP_FOREVER;
    CHECK(rp_dial_backoff(loop, &bound_ns, 1, RP_FOREVER) > RP_FOREVER / 2);
}

TEST(Dial, AHandlerCanRejectAtEachStepAndThePlaceIsFreed)
{
    Party server{loop};
    const rp_addr addr = server.listen({.max_connections = 1});
    unsigned refusals = 0;
    for (const rp_dial_event_type step : {RP_DIAL_ADMIT, RP_DIAL_REQUEST, RP_DIAL_READY}) {
        server.also = [step](const rp_dial_event& event) { return event.type == step ? RP_E_PERMISSION : RP_OK; };
        CHECK_STATUS(RP_E_REJECTED, call(addr));
        LONGS_EQUAL(++refusals, server.seen[RP_DIAL_REFUSED]);
    }
    server.also = nullptr;
    CHECK_OK(call(addr));
    CHECK_STATUS(RP_E_REJECTED, call(addr));
    LONGS_EQUAL(1, log.count("raise max_connections"));
}

TEST(Dial, OnlyAClientThatHasBeenSilentLongEnoughGivesWay)
{
    for (const uint64_t silent_ns : {uint64_t{0}, uint64_t{1}, uint64_t{600 * RP_SECOND}}) {
        Party server{loop};
        const rp_addr addr = server.listen({.max_connections = 2, .silent_ns = silent_ns});
        CHECK_OK(call(addr));
        await(server, RP_DIAL_UP);
        server.confirms = false;
        CHECK_OK(call(addr));
        const Party& silent = clients.back();
        CHECK_STATUS(silent_ns == 1 ? RP_OK : RP_E_REJECTED, call(addr));
        LONGS_EQUAL(silent_ns == 1, server.seen[RP_DIAL_EVICTED]);
        LONGS_EQUAL(2, server.info().connections);
        if (silent_ns == 1)
            await(silent, RP_DIAL_DOWN);
    }
}

TEST(Dial, AShortageMakesASilentClientGiveWay)
{
    Party server{loop};
    server.confirms = false;
    const rp_addr addr = server.listen({.silent_ns = 1});
    CHECK_OK(call(addr));
    server.also = [](const rp_dial_event& event) { return event.type == RP_DIAL_READY ? RP_E_LOCKED_MEMORY : RP_OK; };
    CHECK_STATUS(RP_E_REJECTED, call(addr));
    await(server, RP_DIAL_DOWN, 2);
    LONGS_EQUAL(1, server.seen[RP_DIAL_EVICTED]);
    LONGS_EQUAL(1, log.count("lack of memory"));
}

TEST(Dial, EverythingMayBeClosedInAnyEvent)
{
    for (const rp_dial_event_type step : {RP_DIAL_CM_EVENT, RP_DIAL_ADMIT, RP_DIAL_READY, RP_DIAL_UP, RP_DIAL_DOWN}) {
        for (const bool on_server : {false, true}) {
            if (step == (on_server ? RP_DIAL_CM_EVENT : RP_DIAL_ADMIT))
                continue;
            Party server{loop}, client{loop};
            Party& closer = on_server ? server : client;
            closer.also = [&](const rp_dial_event& event) {
                if (event.type == step)
                    closer.close_here();
                return event.type == RP_DIAL_UP ? RP_E_CANCELED : RP_OK;
            };
            client.connect(server.listen(), {.flags = RP_DIAL_KEEP_DIALING});
            await(closer, step);
            const unsigned downs = closer.seen[RP_DIAL_DOWN];
            loop.run_for(5 * RP_MILLISECOND);
            LONGS_EQUAL(1, closer.seen[step]);
            LONGS_EQUAL(downs, closer.seen[RP_DIAL_DOWN]);
        }
    }
}

TEST(Dial, MistakesAreNamed)
{
    const rp_addr addr = address("127.0.0.1");
    rp_listener* listener = nullptr;
    const auto refuses = [&](const rp_dial_options& options, const char* words) {
        char text[RP_EXPLANATION_BYTES];
        CHECK_STATUS(RP_E_INVALID, rp_listen(loop, &addr, &options, &listener));
        STRCMP_CONTAINS(words, rp_loop_explain(loop, RP_E_INVALID, text));
    };
    refuses({.size = sizeof(rp_dial_options)}, "needs a handler");
    refuses(Party{loop}.wired({.flags = 1 << 20}), "unknown flag");
    refuses(Party{loop}.wired({.type_of_service = 256}), "255");
    CHECK_STATUS(RP_E_INVALID, rp_listener_join(nullptr, loop, nullptr, &listener));
    CHECK_STATUS(RP_E_INVALID, rp_dial_proceed(nullptr, nullptr));

    Worker worker;
    worker.listen();
    rp_listener_info info{.size = sizeof info};
    CHECK_STATUS(RP_E_CONTEXT, rp_listener_query(worker.listener, &info));
    CHECK_STATUS(RP_E_CONTEXT, rp_listener_join(worker.listener, worker.loop, nullptr, &listener));
}

TEST(Dial, LoopsShareTheClientsTheLimitAndTheEvictions)
{
    Worker workers[3];
    const rp_addr addr = workers[0].listen({.max_connections = 6, .silent_ns = 1});
    workers[1].join(workers[0]);
    workers[2].join(workers[0]);
    workers[2].confirms = false;
    for (int left = 6; left != 0; --left)
        CHECK_OK(call(addr));
    for (const Worker& worker : workers)
        await(worker, RP_DIAL_UP, 2);
    LONGS_EQUAL(3, workers[1].info().loops);

    // The newcomer goes to the first loop, and takes the place of a client of the last.
    workers[2].confirms = true;
    for (unsigned newcomers = 1; newcomers <= 2; ++newcomers) {
        CHECK_OK(call(addr));
        await(workers[2], RP_DIAL_EVICTED, newcomers);
        LONGS_EQUAL(6, workers[2].info().connections);
    }
    await(workers[0], RP_DIAL_UP, 3);
    await(workers[2], RP_DIAL_UP, 3);
    CHECK_STATUS(RP_E_REJECTED, call(addr));
}

TEST(Dial, AConfirmationOvertakesAnEvictionFromAnotherLoop)
{
    Worker first, second;
    const rp_addr addr = first.listen({.max_connections = 2, .silent_ns = 1});
    second.join(first);
    second.confirms = false;
    for (const Worker* worker : {&first, &second}) {
        CHECK_OK(call(addr));
        await(*worker, RP_DIAL_UP);
    }
    // The second loop stands still while the first gives its client's place away.
    std::atomic<bool> is_stalled = false;
    std::thread staller{[&] {
        second.on_loop([&] {
            is_stalled = true;
            while (first.seen[RP_DIAL_UP] < 2)
                std::this_thread::sleep_for(std::chrono::milliseconds{1});
            rp_dial_confirm(*second.dials.begin());
            return RP_OK;
        });
    }};
    while (!is_stalled)
        std::this_thread::yield();
    CHECK_OK(call(addr));
    await(first, RP_DIAL_UP, 2);
    staller.join();
    LONGS_EQUAL(3, second.info().connections);
    CHECK_STATUS(RP_E_REJECTED, call(addr));
    LONGS_EQUAL(0, second.seen[RP_DIAL_EVICTED] + second.seen[RP_DIAL_DOWN]);
}

TEST(Dial, AHostStaysOnItsLoopWhileOthersJoinAndLeave)
{
    Worker workers[3];
    const rp_addr addr = workers[0].listen({.flags = RP_DIAL_BY_HOST});
    const auto loop_of = [&](const char* host) {
        unsigned before[3];
        for (size_t index = 0; index < 3; ++index)
            before[index] = workers[index].seen[RP_DIAL_REQUEST];
        CHECK_OK(call(addr, host));
        size_t index = 0;
        while (index < 3 && workers[index].seen[RP_DIAL_REQUEST] == before[index])
            ++index;
        return index;
    };
    LONGS_EQUAL(0, loop_of("127.0.0.1"));
    workers[1].join(workers[0]);
    LONGS_EQUAL(1, loop_of("127.0.0.2"));
    workers[2].join(workers[0]);
    LONGS_EQUAL(0, loop_of("127.0.0.1"));
    LONGS_EQUAL(1, loop_of("127.0.0.2"));
    LONGS_EQUAL(2, loop_of("127.0.0.3"));
    workers[1].end();
    CHECK_STATUS(RP_E_REJECTED, call(addr, "127.0.0.2"));
    LONGS_EQUAL(0, loop_of("127.0.0.4"));
    LONGS_EQUAL(2, loop_of("127.0.0.3"));
}

// Each end checks that its loop is destroyed with nothing left on it.
TEST(Dial, LoopsMayGoInAnyOrderWhileRequestsAreOnTheirWay)
{
    for (unsigned round = 0; round < 24; ++round) {
        Worker workers[3];
        const rp_addr addr = workers[0].listen({.max_connections = 4, .silent_ns = 1});
        for (Worker& worker : workers) {
            worker.confirms = false;
            if (&worker != workers)
                worker.join(workers[0]);
        }
        Party crowd{loop};
        for (int left = 12; left != 0; --left)
            crowd.connect(addr);
        await(crowd, RP_DIAL_READY, 12);
        await(workers[0], RP_DIAL_ADMIT);
        for (unsigned index = 0; index < 3; ++index) {
            rp_loop_run(loop, 0);
            workers[(round + index) % 3].end();
        }
        await(crowd, RP_DIAL_DOWN, 12);
    }
}

TEST(Dial, EachEchoServiceAnswersOnEveryLoop)
{
    for (const char* name : {"cm", "rpc", "9p"}) {
        TestLoop loops[] = {TestLoop{RP_LOOP_BACKGROUND}, TestLoop{RP_LOOP_BACKGROUND}, TestLoop{RP_LOOP_BACKGROUND}};
        echo_server* servers[3];
        echo_server_info info;
        echo_job job{.service = echo_service_find(name), .peer = address("127.0.0.1"), .bytes = 9000, .count = 20};
        CHECK_OK(echo_server_start(loops[0], job.service, &job.peer, &servers[0], &info));
        for (const size_t index : {1, 2})
            CHECK_OK(echo_server_join(loops[index], servers[0], &servers[index]));
        job.peer = info.local;
        job.timeout_ns = 60 * RP_SECOND;
        for (size_t index = 0; index < 3; ++index) {
            echo_result result;
            CHECK_OK(echo_run(loop, &job, &result));
            // An idle client takes the place on that loop, once the echo's has gone.
            loop.run_until([&] { return loops[index].counter("cm_closed") != 0; });
            CHECK_OK(rp_loop_call(
                loops[index], [](void*) { return RP_OK; }, nullptr));
            CHECK_OK(call(job.peer));
        }
        for (size_t index = 0; index < 3; ++index) {
            CHECK(loops[index].counter("wr_receives") >= job.count);
            echo_server_stop(servers[index]);
            loops[index].finish();
        }
    }
}
