// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/callbacks.h"
#include "core/util/hold.h"
#include "core/util/linger.h"
#include "p9/session.h"
#include "rdmaport/dial.h"
#include "rdmaport/pages.h"

namespace rp::p9 {

// Checks the caller's options and fills in the defaults.
[[nodiscard]] rp_status load_options(rp_loop* loop, const rp_p9_options* given, rp_p9_options& options);
rp_status store_info(rp_loop* loop, const rp_p9_info& info, rp_p9_info* wanted);

} // namespace rp::p9

struct rp_p9_conn : rp::Pinned {
public:
    rp_p9_conn(rp_loop* loop, const rp_p9_options& options, rp_p9_handler* handler, void* context);

    // One of these comes first. After a failure, close.
    [[nodiscard]] rp_status connect(const rp_addr& peer);
    void accept(const rp_dial_event& request);

    rp_loop* loop() const { return loop_; }
    void set_handler(rp_p9_handler* handler, void* context);
    rp_status query(rp_p9_info* info) const;
    [[nodiscard]] rp_status send(rp::ConstBytes head, rp::ConstBytes data);
    [[nodiscard]] rp_status send(rp::ConstBytes head, const rp_pages& data, rp::p9::Loan loan);
    [[nodiscard]] rp_status shutdown();
    void close();

private:
    enum class State : uint8_t {
        accepting, // the user has yet to hear of it, and never will if it fails
        connecting,
        up,
        ending,    // by the peer or the device: nothing can be sent, but what has arrived is still delivered
        failed,    // by us: nothing more is delivered either
        ended,     // the user has heard RP_P9_CLOSED
        lingering, // the user has closed it, and its last messages are leaving
        closed,    // the dial has been closed, and its requests are draining
    };

    enum class HalfClose : uint8_t { unsupported, agreed, done };

    struct Receive : rp_wr, rp::ListHook<> {
        const rp_buffer* buffer = nullptr;
    };

    rp_status on_dial_event(const rp_dial_event* event);
    void on_down(rp_status status);
    void on_received(rp_wr& wr);
    void on_sent(rp_wr& wr);
    void on_shutdown_sent(rp_wr& wr);
    void after_send(rp_status status);

    rp_status open_queues();
    rp_status proceed();
    rp_status post(rp_wr& wr);
    bool can_deliver() const;
    bool is_shutdown(const Receive& receive) const;
    void deliver_arrivals();
    void note_message(rp::p9::Message message, bool is_ours);
    void deliver(const Receive& receive);
    const char* find_problem(const Receive& receive);
    uint32_t size_limit(rp::p9::Message message) const;
    rp_status check_outgoing(rp::p9::Message message, size_t bytes);
    bool is_worth_mapping(rp::ConstBytes head, const rp_pages& data) const;
    rp_status stage(rp::ConstBytes head, size_t data_bytes, size_t copied_bytes, const rp_buffer*& buffer);
    rp_status launch(const rp_buffer* buffer, rp_segment tail, rp::p9::Loan loan);
    void note_reply(rp::p9::Exchange& exchange, rp::p9::Message reply);
    void offer_room();
    void emit(rp_p9_event event);
    void fail(rp_status status, const char* problem = nullptr);
    void linger();
    void disconnect();
    void release_buffers();
    void reap();

    rp_loop* const loop_;
    const rp_p9_options options_;
    rp_p9_handler* handler_;
    void* context_;
    rp::LoopHold hold_;
    rp::Task reap_;
    rp::Linger linger_;
    rp_dial* dial_ = nullptr;
    rp_cm_id* id_ = nullptr;

    State state_ = State::connecting;
    HalfClose half_close_ = HalfClose::unsupported;
    bool is_server_ = false;
    bool has_spoken_ = false;  // the peer
    uint32_t room_wanted_ = 0; // by the least demanding message that got RP_E_AGAIN; 0 if none did
    uint32_t posted_ = 0;
    uint32_t sending_ = 0; // of those posted
    uint32_t lost_ = 0;    // Sends that failed or were abandoned, of which no event has told
    const char* problem_ = nullptr;

    rp::p9::Session session_;
    rp_wr shutdown_{};
    rp::Array<Receive> receives_;
    rp::List<Receive> arrived_; // completed, and not yet delivered
};
