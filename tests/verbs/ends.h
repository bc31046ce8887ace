// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Connections on the device of a lab guest. Include it last.
#pragma once

#include "rdmaport/cm.h"

#include <cstdlib>
#include <deque>
#include <string>

#include "tests/support/test_loop.h"

namespace rp::test {

inline std::string lab(const char* name)
{
    const char* value = std::getenv(name);
    CHECK_TEXT(value != nullptr, "this program runs only in a guest of the lab");
    return value != nullptr ? value : "";
}

inline rp_addr lab_address(const char* name = "LAB_ADDR")
{
    return address(lab(name).c_str());
}

inline rp_loop* open_loop(const char* provider = "verbs")
{
    const rp_loop_options options{.size = sizeof options, .provider = provider};
    rp_loop* loop = nullptr;
    CHECK_OK(rp_loop_create(&options, &loop));
    return loop;
}

inline std::string explain(rp_loop* loop, rp_status status)
{
    char text[RP_EXPLANATION_BYTES];
    return rp_loop_explain(loop, status, text);
}

// An id, and its latest event. A listener keeps its requests in `offered`.
struct End {
    rp_cm_id* id = nullptr;
    uint32_t event = 0;
    rp_status status = RP_OK;
    bool is_over = false;
    std::deque<rp_cm_id*> offered;

    End() = default;
    explicit End(rp_loop* loop) { CHECK_OK(rp_cm_create(loop, on_event, this, &id)); }
    End(const End&) = delete;

    static void on_event(void* context, const rp_cm_event* happened)
    {
        End& end = *static_cast<End*>(context);
        if (happened->listener != nullptr)
            return end.offered.push_back(happened->id);
        end.id = happened->id;
        end.event = happened->type;
        end.status = happened->status;
        end.is_over = happened->is_final;
    }

    rp_cm_info info() const
    {
        rp_cm_info known{.size = sizeof known};
        CHECK_OK(rp_cm_query(id, &known));
        return known;
    }

    void await(TestLoop& loop, uint32_t type)
    {
        loop.run_until([&] { return event == type || is_over; });
        if (event != type)
            FAIL(("the id ended: " + explain(loop, status)).c_str());
    }

    // Returns `local` with the port.
    rp_addr listen(const rp_addr& local)
    {
        CHECK_OK(rp_cm_bind(id, &local));
        CHECK_OK(rp_cm_listen(id, 0));
        return info().local;
    }

    void resolve(TestLoop& loop, const rp_addr& peer)
    {
        CHECK_OK(rp_cm_resolve_addr(id, &peer, 0));
        await(loop, RP_CM_ADDR_RESOLVED);
        CHECK_OK(rp_cm_resolve_route(id, 0));
        await(loop, RP_CM_ROUTE_RESOLVED);
    }

    void take_request(TestLoop& loop, End& listener)
    {
        loop.run_until([&] { return !listener.offered.empty(); });
        id = listener.offered.front();
        listener.offered.pop_front();
        rp_cm_set_handler(id, on_event, this);
    }

    void close() { rp_cm_destroy(id); }
};

inline constexpr rp_cm_params usual_params{
    .size = sizeof usual_params, .responder_resources = 4, .initiator_depth = 4, .timeout_ns = 60 * RP_SECOND};

// Both ends of a connection, on one loop.
struct Connection {
    End client;
    End server;

    Connection(TestLoop& loop, End& listener, rp_addr peer, const rp_cm_params& params = usual_params) : client{loop}
    {
        peer.port = listener.info().local.port;
        client.resolve(loop, peer);
        CHECK_OK(rp_cm_connect(client.id, &params));
        server.take_request(loop, listener);
        CHECK_OK(rp_cm_accept(server.id, &params));
        client.await(loop, RP_CM_ESTABLISHED);
        server.await(loop, RP_CM_ESTABLISHED);
    }

    void close()
    {
        client.close();
        server.close();
    }
};

} // namespace rp::test
