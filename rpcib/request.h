// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One call from the peer: read its chunks into a flat message, hand that over, write the reply's chunks, send.
//
// Invariants: every length is checked before it sizes a buffer. The receive is posted again before the reply that
//   returns its credit. Only `start`, `deliver`, completions and a task run the application's callbacks.
//   The application's pages are unmapped before it sees them again, in on_request or in `released`.
#pragma once

#include "core/util/callbacks.h"
#include "rpcib/message.h"
#include "rpcib/resources.h"

namespace rp::rpc {

class Link;
class ReplyLog;
class Responder;
struct CachedReply;
struct ResendTag;

class Request : public rp_rpc_request, public LightHook, public ListHook<ResendTag>, Pinned {
public:
    Request(Link& link, Responder& responder);

    static Request& of(rp_rpc_request* request) { return *static_cast<Request*>(request); }

    [[nodiscard]] rp_status allocate();
    void start(Receive& receive, const Header& header, uint32_t buffered_bytes);
    void deliver();
    void* reply_space(uint32_t space_bytes);
    // Returns the credit of a call that was discarded earlier.
    void start_as_refusal(uint32_t discarded_xid);

    rp_loop* loop() const;
    bool is_held() const { return stage_ == Stage::held; }
    bool is_gathered() const { return pending_ == 0; } // of one that has not been delivered
    bool is_awaiting_original() const { return stage_ == Stage::awaiting_original; }

    // Each ends the request, which may be freed before it returns.
    rp_status reply(const Message& message);
    RP_SIDE_PATH void refuse();
    RP_SIDE_PATH void discard();

    // For the reply cache.
    void lose_entry() { entry_ = nullptr; }
    void deliver_later();
    void on_probe_over(const ReplyLog& probed);

private:
    enum class Stage : uint8_t {
        gathering,         // its Read chunks are on their way, or it waits its turn
        broken,            // a Read failed, or never started
        awaiting_probe,    // of another connection, which carried the same call
        awaiting_original, // it is a resend, and the first copy is still running
        resuming,          // that wait is over, and the Responder will deliver it again
        held,              // by the application
        ended,             // its reply is at the device, or it is idle
    };

    // request_call.cc
    rp_status gather(const Header& header);
    bool offer_item(const Header& header, rp_pages& pages);

    // request_reply.cc
    rp_status answer(const Message& message);
    RP_SIDE_PATH rp_status answer_with_chunks(const Message& message);
    rp_status write_items(const Message& message, const Items& placed, const Header& offer);
    bool map_items(const Message& message, const Items& placed);
    RP_SIDE_PATH void send_error();

    // request_cache.cc
    RP_SIDE_PATH bool consult_cache();
    RP_SIDE_PATH void cache_reply(const Message& message);
    void leave_cache();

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
    Stage stage_ = Stage::ended;
    bool is_replying_ = false;       // counted by note_busy
    CachedReply* entry_ = nullptr;   // where our reply will be kept, or that of the original
    ReplyLog* probed_log_ = nullptr; // while awaiting_probe

    Mapping pages_; // of the call's item, and later of the reply's
    Task retire_task_;
    Buffer call_buffer_;
    Buffer space_;
    Buffer item_copy_;
    Buffer long_reply_;
    Buffer send_buffer_;
    rp_wr send_{.done = wr_method<&Request::on_completed>, .context = this, .op = RP_OP_SEND, .segment_count = 1};
};

// Opens each public call that takes a request.
[[nodiscard]] rp_status check_request(rp_rpc_request* request, const char* call = __builtin_FUNCTION());

} // namespace rp::rpc
