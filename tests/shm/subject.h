// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A program on the shm provider, for a RawPeer to meet. It accepts every request, and has one connection to itself,
// which shows whether others have suffered. Each of its buffers is a heap block of its own, for ASan to guard.
#pragma once

#include "core/util/assert.h"
#include "core/util/callbacks.h"
#include "rdmaport/cm.h"

#include <deque>
#include <vector>

namespace rp::test {

class Subject : Pinned {
public:
    struct Request : rp_wr {
        bool is_pending = true;
        std::vector<uint8_t> memory;
    };

    struct End {
        rp_cm_id* id = nullptr;
        bool is_up = false, is_over = false;
        rp_status status = RP_OK;
    };

    // With the descriptor taken, each turn looks at the sockets whatever the time, so none need wait.
    explicit Subject(bool takes_descriptor = true) : patience_ns_{takes_descriptor ? 0 : RP_MILLISECOND}
    {
        const rp_loop_options options{.size = sizeof options, .provider = "shm"};
        rp_cm_info info{.size = sizeof info};
        RP_ASSERT(rp_loop_create(&options, &loop) == RP_OK);
        RP_ASSERT(!takes_descriptor || rp_loop_descriptor(loop) >= 0);
        RP_ASSERT(rp_cm_create(loop, method<&Subject::on_event>, this, &listener_) == RP_OK &&
                  rp_cm_bind(listener_, &address) == RP_OK && rp_cm_listen(listener_, 0) == RP_OK &&
                  rp_cm_query(listener_, &info) == RP_OK);
        address = info.local;
        RP_ASSERT(rp_cm_create(loop, method<&Subject::on_event>, this, &ends_.emplace_back().id) == RP_OK &&
                  rp_cm_resolve_addr(ends_[0].id, &address, 0) == RP_OK);
        while (ends_.size() < 2 || !ends_[0].is_up || !ends_[1].is_up)
            turn();
    }

    ~Subject()
    {
        rp_cm_destroy(listener_);
        for (const End& end : ends_)
            rp_cm_destroy(end.id);
        RP_ASSERT(rp_loop_destroy(loop) == RP_OK);
        for (const Request& request : requests_)
            RP_ASSERT(!request.is_pending);
    }

    // Until all that can happen without waiting has.
    void turn()
    {
        for (int turns = 0; turns < 4; ++turns)
            rp_loop_run(loop, patience_ns_);
    }

    // The last to be accepted.
    End& latest() { return ends_.back(); }

    Request& prepare(const End& end, rp_op op, uint32_t bytes, uint8_t fill = 0)
    {
        Request& request = requests_.emplace_back();
        request.done = [](rp_wr* wr) { static_cast<Request*>(wr)->is_pending = false; };
        request.op = op;
        request.memory.assign(bytes, fill);
        request.segment_count = bytes != 0 ? 1 : 0;
        rp_segment& segment = request.segments[0] = {nullptr, request.memory.data(), bytes};
        RP_ASSERT(bytes == 0 || rp_mem_map(rp_cm_device(end.id), segment.addr, bytes, RP_MEM_SOURCE | RP_MEM_SINK,
                                           &segment.mem) == RP_OK);
        return request;
    }

    Request& post(const End& end, Request& request)
    {
        if (const rp_status status = rp_post(end.id, &request); status != RP_OK) {
            request.status = status;
            request.is_pending = false;
        }
        rp_mem_unmap(request.segments[0].mem);
        turn();
        return request;
    }

    Request& receive(const End& end, uint32_t bytes) { return post(end, prepare(end, RP_OP_RECEIVE, bytes)); }

    Request& expose(const End& end, uint32_t bytes, uint32_t access, uint8_t fill = 0)
    {
        Request& exposure = prepare(end, RP_OP_EXPOSE, bytes, fill);
        exposure.flags = access;
        return post(end, exposure);
    }

    Request& revoke(const End& end, const Request& exposure)
    {
        Request& request = prepare(end, RP_OP_REVOKE, 0);
        request.remote_key = exposure.remote_key;
        return post(end, request);
    }

    bool serves_others()
    {
        const Request& received = receive(ends_[1], 100);
        const Request& sent = post(ends_[0], prepare(ends_[0], RP_OP_SEND, 100, 7));
        for (int tries = 0; tries < 1000 && (sent.is_pending || received.is_pending); ++tries)
            turn();
        return !sent.is_pending && sent.status == RP_OK && received.memory == sent.memory;
    }

    rp_loop* loop = nullptr;
    rp_addr address{.family = RP_IPV4, .ip = {127, 0, 0, 1}};

private:
    void on_event(const rp_cm_event* event)
    {
        if (event->type == RP_CM_CONNECT_REQUEST) {
            ends_.push_back({event->id});
            if (rp_cm_accept(event->id, nullptr) != RP_OK)
                rp_cm_disconnect(event->id);
        } else if (event->type == RP_CM_ADDR_RESOLVED) {
            RP_ASSERT(rp_cm_resolve_route(event->id, 0) == RP_OK);
        } else if (event->type == RP_CM_ROUTE_RESOLVED) {
            RP_ASSERT(rp_cm_connect(event->id, nullptr) == RP_OK);
        }
        for (End& end : ends_) {
            if (end.id == event->id)
                end = {end.id, end.is_up || event->type == RP_CM_ESTABLISHED, event->is_final, event->status};
        }
    }

    const uint64_t patience_ns_;
    rp_cm_id* listener_ = nullptr;
    std::deque<End> ends_;
    std::deque<Request> requests_;
};

} // namespace rp::test
