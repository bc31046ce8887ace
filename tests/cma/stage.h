// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The fixture for tests on the scripted provider. Events and completions go to one log, so that tests state their
// order.
#pragma once

#include "tests/cma/scripted_provider.h"

#include <list>
#include <string>

#include "tests/support/loop_log.h"
#include "tests/support/test_loop.h"

namespace rp::test {

struct Stage : Utest {
    static void on_event(void* self, const rp_cm_event* event)
    {
        static const char* const names[] = {
            "addr",        "route",         "request",      "established", "addr_error",  "route_error", "rejected",
            "unreachable", "connect_error", "disconnected", "removal",     "addr_change", "join",        "group_error"};
        auto& stage = *static_cast<Stage*>(self);
        stage.note(names[event->type - RP_CM_ADDR_RESOLVED], event->status);
        stage.last = *event;
        if (event->type == RP_CM_CONNECT_REQUEST)
            stage.ids.push_back(event->id);
        if (stage.also)
            stage.also(*event);
    }

    void note(const char* what, rp_status status)
    {
        log += (log.empty() ? "" : " ") + std::string{what};
        if (status != RP_OK)
            log += std::string{":"} + rp_status_name(status);
    }

    // Waits until the log is as long as `expected`, compares, and empties it.
    void expect(const std::string& expected)
    {
        loop.run_until([&] { return log.size() >= expected.size() || !expected.starts_with(log); });
        settle();
        CHECK_EQUAL(expected, std::exchange(log, {}));
    }

    std::string explain(rp_status status) const
    {
        char text[RP_EXPLANATION_BYTES];
        return rp_loop_explain(loop, status, text);
    }

    void settle()
    {
        for (int turn = 0; turn < 4; ++turn)
            rp_loop_run(loop, 0);
    }

    rp_cm_id* create()
    {
        CHECK_OK(rp_cm_create(loop, on_event, this, &ids.emplace_back()));
        return ids.back();
    }

    void destroy(rp_cm_id* id)
    {
        ids.remove(id);
        rp_cm_destroy(id);
    }

    rp_cm_id* routed()
    {
        rp_cm_id* id = create();
        const rp_addr peer = address("192.0.2.1:7");
        CHECK_OK(rp_cm_resolve_addr(id, &peer, 0));
        expect("addr");
        CHECK_OK(rp_cm_resolve_route(id, 0));
        expect("route");
        return id;
    }

    os_ep* handshake()
    {
        loop.run_until([&] { return script.shaking_hands != nullptr; });
        return ep = script.shaking_hands.exchange(nullptr);
    }

    rp_cm_id* connected(rp_cm_params params = {})
    {
        rp_cm_id* id = routed();
        params.size = sizeof params;
        CHECK_OK(rp_cm_connect(id, &params));
        const os_hello reply{.responder_resources = 2, .initiator_depth = 2};
        core_ep_established(handshake(), &reply);
        expect("established");
        return id;
    }

    rp_cm_id* listening(uint32_t backlog = 0)
    {
        rp_cm_id* id = create();
        const rp_addr local = address("0.0.0.0:7");
        CHECK_OK(rp_cm_bind(id, &local));
        CHECK_OK(rp_cm_listen(id, backlog));
        return id;
    }

    // A request on 64 bytes of the pool, not yet posted.
    rp_wr* request(rp_cm_id* id, rp_op op, uint32_t flags = 0)
    {
        const auto done = [](rp_wr* wr) {
            static const char* const names[] = {"receive", "send", "write", "read", "expose", "revoke", "add", "swap"};
            static_cast<Stage*>(wr->context)->note(names[wr->op - RP_OP_RECEIVE], wr->status);
        };
        const rp_buffer*& buffer = buffers.emplace_back();
        CHECK_OK(rp_buffer_get(rp_cm_device(id), 64, &buffer));
        return &requests.emplace_back(rp_wr{.done = done,
                                            .context = this,
                                            .op = static_cast<uint16_t>(op),
                                            .segment_count = 1,
                                            .flags = flags,
                                            .segments = {{buffer->mem, buffer->addr, 64}}});
    }

    rp_wr* post(rp_cm_id* id, rp_op op, uint32_t flags = 0)
    {
        rp_wr* wr = request(id, op, flags);
        CHECK_OK(rp_post(id, wr));
        return wr;
    }

    // Waits until the device has had exactly this many.
    void expect_sends(size_t count)
    {
        loop.run_until([&] { return script.sends.size() >= count; });
        settle();
        CHECK_EQUAL(count, script.sends.size());
    }

    void teardown() override
    {
        for (rp_cm_id* id : ids)
            rp_cm_destroy(id);
        if (!buffers.empty())
            CHECK_STATUS(RP_E_BUSY, rp_loop_destroy(loop)); // drains, while the buffers are still out
        for (const rp_buffer* buffer : buffers)
            rp_buffer_put(buffer);
        loop.finish();
        CHECK_EQUAL(0, script.natives.load());
    }

    Script script;
    TestLoop loop{script.make_loop()};
    LoopLog logged{loop};
    std::string log;
    rp_cm_event last{};
    std::function<void(const rp_cm_event&)> also;
    os_ep* ep = nullptr;
    std::list<rp_cm_id*> ids;
    std::list<rp_wr> requests;
    std::list<const rp_buffer*> buffers;
};

} // namespace rp::test
