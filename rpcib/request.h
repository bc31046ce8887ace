// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One call from the peer: read its chunks into a flat message, hand that over, write the reply's chunks, send.
//
// Invariants: every length is checked before it sizes a buffer. The receive is posted again before the reply that
//   returns its credit. Only `start`, `deliver` and completions run the application's callbacks.
#pragma once

#include "core/callbacks.h"
#include "rdmaport/rpc.h"
#include "rpcib/resources.h"
#include "rpcib/wire.h"

namespace rp::rpc {

class Link;
class Responder;
struct CachedReply;
struct RepeatTag;

class Request : public rp_rpc_request, public LightHook, public ListHook<RepeatTag>, Pinned {
public:
    Request(Link& link, Responder& responder) : rp_rpc_request{}, link_{link}, responder_{responder} {}

    static Request& of(rp_rpc_request* request) { return *static_cast<Request*>(request); }

    [[nodiscard]] rp_status allocate();
    void start(Receive& receive, const Header& header, uint32_t buffered_bytes);
    void deliver();
    void* reply_space(uint32_t space_bytes);

    // Each ends the request, which may be freed before it returns.
    rp_status reply(const rp_rpc_message& message);
    RP_SIDE_PATH void refuse();
    RP_SIDE_PATH void discard();

private:
    // request_call.cc
    rp_status gather(const Header& header);

    // request_reply.cc
    rp_status answer(const rp_rpc_message& message);
    RP_SIDE_PATH rp_status answer_with_chunks(const rp_rpc_message& message);
    rp_status write_item(const rp_rpc_message& message, const Segments& chunk);
    rp_status write_long_reply(const rp_rpc_message& message, const Segments& chunk);
    RP_SIDE_PATH void send_error();

    RP_SIDE_PATH bool consult_cache();
    RP_SIDE_PATH void leave_cache(const rp_rpc_message* message);
    void transfer(rp_op op, const Segments& chunk, uint32_t offset, rp_segment local);
    void send(uint32_t send_bytes);
    bool post(rp_wr& wr);
    void on_transferred(rp_wr& wr);
    void on_completed(rp_wr& wr);
    void end();
    void retire();

    Link& link_;
    Responder& responder_;
    Receive* receive_ = nullptr; // until the request ends
    uint32_t buffered_bytes_ = 0;
    uint32_t pending_ = 0; // work requests at the device
    bool has_chunks_ = false;
    bool is_gathering_ = false;
    CachedReply* entry_ = nullptr;    // where our reply will be remembered
    CachedReply* original_ = nullptr; // the running call that this one repeats

    Buffer call_buffer_;
    Buffer space_;
    Buffer item_copy_;
    Buffer long_reply_;
    Buffer send_buffer_;
    rp_wr send_{.done = wr_method<&Request::on_completed>, .context = this, .op = RP_OP_SEND, .segment_count = 1};
};

} // namespace rp::rpc
