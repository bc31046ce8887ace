// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Those programs send uninitialised bytes, so what can be checked is the count, the length and the sender.
#include "tests/interop/peer.h"

#include "core/text/text.h"
#include "core/util/assert.h"
#include "core/util/callbacks.h"
#include "core/util/objects.h"
#include "rdmaport/datagram.h"
#include "rdmaport/os.h"

namespace rp::interop {
namespace {

constexpr uint32_t message_count = 10;
constexpr uint32_t message_bytes = 100;
constexpr uint32_t receive_bytes = 4096; // the largest datagram
constexpr uint64_t patience_ns = 60 * RP_SECOND;

enum class Way : uint8_t { listen, connect, join };
enum class Turn : uint8_t { first, second, never };

struct Role {
    const char* name;
    Way way;
    bool is_datagram;
    Turn sends;
    bool receives;
};

constexpr Role roles[] = {
    {"ucmatose-server", Way::listen, false, Turn::first, true},
    {"ucmatose-client", Way::connect, false, Turn::second, true},
    {"udaddy-server", Way::listen, true, Turn::second, true},
    {"udaddy-client", Way::connect, true, Turn::first, true},
    {"mckey-receiver", Way::join, true, Turn::never, true},
    {"mckey-sender", Way::join, true, Turn::first, false},
};

class Peer {
public:
    Peer(rp_loop* loop, const Role& role, const rp_addr& local, const rp_addr& remote)
        : loop_{loop}, role_{role}, local_{local}, remote_{remote}
    {
    }

    void start(rp_waiter* waiter)
    {
        waiter_ = waiter;
        if (const rp_status status = open_id(); status != RP_OK)
            finish(status);
    }

private:
    rp_status open_id()
    {
        rp_cm_id*& id = role_.way == Way::listen ? listener_ : id_;
        RP_TRY((role_.is_datagram ? rp_cm_create_datagram : rp_cm_create)(loop_, method<&Peer::on_event>, this, &id));
        RP_TRY(rp_cm_bind(id, &local_));
        if (role_.way != Way::listen)
            return rp_cm_resolve_addr(id, &remote_, patience_ns);
        RP_TRY(rp_cm_listen(id, 0));
        rp_log(RP_LOG_INFO, "interop: ready");
        return RP_OK;
    }

    void on_event(const rp_cm_event* event)
    {
        if (event->is_final) {
            const bool is_orderly = event->status == RP_OK || event->status == RP_E_PEER_CLOSED;
            if (result_ == RP_OK && !(is_orderly && is_complete()))
                result_ = is_orderly ? RP_E_PEER_CLOSED : event->status;
            return finish(result_);
        }
        check(advance(*event));
    }

    rp_status advance(const rp_cm_event& event)
    {
        const rp_cm_params params{.size = sizeof params, .timeout_ns = patience_ns};
        switch (event.type) {
        case RP_CM_ADDR_RESOLVED:
            RP_TRY(post_receives());
            return role_.way == Way::join ? rp_cm_open(id_, &params) : rp_cm_resolve_route(id_, patience_ns);
        case RP_CM_ROUTE_RESOLVED:
            return rp_cm_connect(id_, &params);
        case RP_CM_CONNECT_REQUEST:
            id_ = event.id;
            rp_cm_destroy(std::exchange(listener_, nullptr));
            RP_TRY(post_receives());
            return rp_cm_accept(id_, &params);
        case RP_CM_ESTABLISHED:
            return role_.way == Way::join ? rp_cm_join(id_, &remote_) : begin(event);
        case RP_CM_MULTICAST_JOIN:
            rp_log(RP_LOG_INFO, "interop: ready");
            return begin(event);
        default:
            return event.status;
        }
    }

    rp_status begin(const rp_cm_event& event)
    {
        if (event.destination != nullptr)
            destination_ = *event.destination;
        return role_.sends == Turn::first ? post_sends() : RP_OK;
    }

    rp_status post(rp_wr& wr, uint32_t offset, uint32_t bytes)
    {
        wr.done = wr_method<&Peer::on_done>;
        wr.context = this;
        wr.segment_count = 1;
        wr.segments[0] = {buffer_->mem, static_cast<uint8_t*>(buffer_->addr) + offset, bytes};
        return rp_post(id_, &wr);
    }

    rp_status post_receives()
    {
        RP_TRY(rp_buffer_get(rp_cm_device(id_), (message_count + 1) * receive_bytes, &buffer_));
        for (uint32_t index = 0; role_.receives && index < message_count; ++index) {
            receives_[index].op = RP_OP_RECEIVE;
            receives_[index].destination = role_.is_datagram ? &senders_[index] : nullptr;
            RP_TRY(post(receives_[index], (index + 1) * receive_bytes, receive_bytes));
        }
        return RP_OK;
    }

    // A datagram's immediate data is its sender's queue pair, where udaddy's server sends the reply.
    rp_status post_sends()
    {
        rp_cm_info info{.size = sizeof info};
        RP_TRY(rp_cm_query(id_, &info));
        for (rp_wr& wr : sends_) {
            wr.op = RP_OP_SEND;
            wr.flags = role_.is_datagram ? RP_WR_IMMEDIATE : 0;
            wr.immediate = info.qp_number;
            wr.destination = role_.is_datagram ? &destination_ : nullptr;
            RP_TRY(post(wr, 0, message_bytes));
        }
        return RP_OK;
    }

    rp_status take(const rp_wr& wr)
    {
        if (wr.bytes != message_bytes)
            return RP_E_PROTOCOL;
        if (role_.is_datagram && ((wr.flags & RP_WR_IMMEDIATE) == 0 || wr.immediate != wr.destination->qp_number))
            return RP_E_PROTOCOL;
        if (++received_ < message_count || role_.sends != Turn::second)
            return RP_OK;
        if (role_.is_datagram)
            destination_ = *wr.destination;
        return post_sends();
    }

    void on_done(rp_wr& wr)
    {
        if (wr.status != RP_OK)
            return; // the final event tells why
        if (wr.op == RP_OP_SEND)
            ++sent_;
        else
            check(take(wr));
        // ucmatose's client waits for the server to disconnect.
        if (is_complete() && (role_.is_datagram || role_.way == Way::listen))
            rp_cm_disconnect(id_);
    }

    bool is_complete() const
    {
        return sent_ == (role_.sends == Turn::never ? 0 : message_count) &&
               received_ == (role_.receives ? message_count : 0);
    }

    void check(rp_status status)
    {
        if (status == RP_OK || result_ != RP_OK)
            return;
        result_ = status;
        rp_cm_disconnect(id_);
    }

    void finish(rp_status status)
    {
        rp_cm_destroy(listener_);
        rp_cm_destroy(id_);
        rp_buffer_put(buffer_);
        rp_waiter_finish(waiter_, status);
    }

    rp_loop* const loop_;
    const Role& role_;
    const rp_addr local_;
    const rp_addr remote_;
    rp_waiter* waiter_ = nullptr;
    rp_cm_id* listener_ = nullptr;
    rp_cm_id* id_ = nullptr;
    const rp_buffer* buffer_ = nullptr;
    rp_status result_ = RP_OK;
    uint32_t sent_ = 0;
    uint32_t received_ = 0;
    rp_destination destination_{};
    rp_destination senders_[message_count]{};
    rp_wr sends_[message_count]{};
    rp_wr receives_[message_count]{};
};

rp_status run(rp_loop* loop, const Role& role, const rp_addr& local, const rp_addr& remote)
{
    void* block = rp_alloc(loop, sizeof(Peer));
    if (block == nullptr)
        return RP_E_NO_MEMORY;
    const auto start = [](rp_waiter* waiter, void* peer) { static_cast<Peer*>(peer)->start(waiter); };
    const rp_status status = rp_loop_await(loop, start, new (block) Peer{loop, role, local, remote});
    rp_free(loop, block, sizeof(Peer));
    return status;
}

} // namespace
} // namespace rp::interop

rp_status interop_run(rp_loop* loop, const char* role, const rp_addr* local, const rp_addr* remote)
{
    for (const auto& each : rp::interop::roles) {
        if (rp::same_text(each.name, role))
            return rp::interop::run(loop, each, *local, *remote);
    }
    return RP_E_INVALID;
}
