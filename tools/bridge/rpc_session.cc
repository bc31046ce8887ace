// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Relays ONC RPC. Calls may start at either end, as NFSv4.1's callbacks do, so one session serves both directions.
// A call that repeats an XID crosses like any other, and each reply goes to the oldest call with its XID.
//
// Memory: a call from RDMA holds one of the peer's credits until TCP answers it. A call from TCP waits here for a
// credit and for memory, which its reply holds until it has been written. Reading pauses while too many wait.
// Resends: the server's bridge keeps a reply until we confirm it, which we do once the client's host has acknowledged
// it.
#include "core/util/xdr.h"
#include "rdmaport/nfs.h"
#include "tools/bridge/bridge.h"
#include "tools/bridge/rpc_calls.h"

#include <algorithm>
#include <deque>

namespace rp::cli {

namespace {

constexpr uint32_t as_on_tcp = RP_RPC_REPEAT_XIDS | RP_RPC_IN_ORDER;
constexpr size_t max_calls = 128;
constexpr size_t max_held_bytes = 32 << 20;
constexpr size_t max_waiting_calls = 1024;
constexpr size_t max_waiting_call_bytes = 1 << 20;
constexpr uint32_t granted_credits = 64;
constexpr uint32_t backchannel_credits = 8;
// Callbacks travel inline, and Linux's TCP client offers its server 4096 bytes for each.
constexpr uint32_t inline_bytes = 8192;
constexpr uint32_t inline_header_bytes = 28;
constexpr uint32_t reply_cache_entries = 65536;
// No event says that TCP has had an acknowledgement.
constexpr uint64_t delivery_poll_ns = 10 * RP_MILLISECOND;

enum : uint32_t { rpc_call = 0, rpc_reply = 1 };

// What differs between NFS and a program that we know nothing about.
struct Binding {
    void (*prepare)(rp_rpc_call* call, const void* flat, uint32_t bytes);
    rp_status (*reply)(rp_rpc_request* request, const void* flat, uint32_t bytes);
    bool (*is_cacheable)(const void* call, uint32_t bytes);
    // Every call is owed a reply, and bounds it. Otherwise the room for a reply is a guess, which costs memory only if
    // it is used, and so counts against no limit.
    bool knows_replies;

    // Of an RDMA client's chunks: all that a bridge at the other end would send.
    uint32_t max_buffered_bytes() const
    {
        return max_held_bytes + (knows_replies ? 0 : granted_credits * RP_NFS_MAX_REPLY_BYTES);
    }
};

constexpr Binding nfs_binding{rp_nfs_prepare, rp_nfs_reply, rp_nfs_is_cacheable, true};
constexpr Binding plain_binding{[](rp_rpc_call* call, const void* flat, uint32_t bytes) {
                                    call->message = {.head = flat, .head_bytes = bytes};
                                    call->max_reply_bytes = RP_NFS_MAX_REPLY_BYTES;
                                },
                                [](rp_rpc_request* request, const void* flat, uint32_t bytes) {
                                    const rp_rpc_message reply{.head = flat, .head_bytes = bytes};
                                    return rp_rpc_reply(request, &reply);
                                },
                                nullptr, false};

class RpcSession : public Session {
public:
    RpcSession(Bridge& bridge, const Binding& binding, const rp_addr& client, Stream&& tcp)
        : Session{bridge, client, std::move(tcp), Framing::record_marking, RP_RPC_MAX_MESSAGE_BYTES}, binding_{binding},
          stall_timer_{bridge.loop, method<&RpcSession::on_stalled>, this},
          delivery_poll_{bridge.loop, method<&RpcSession::poll_delivery>, this}
    {
    }

    void serve(rp_rpc_conn* conn)
    {
        conn_ = conn;
        rp_rpc_set_context(conn, this);
        on_connected();
    }

    void on_event(const rp_rpc_event* event)
    {
        if (event->type == RP_RPC_CONNECTED) {
            on_connected();
        } else if (event->type == RP_RPC_SHUTDOWN) {
            on_rdma_shutdown();
        } else if (event->type == RP_RPC_CLOSED) {
            if (!client_is_on_tcp())
                conn_ = nullptr; // it frees itself
            on_rdma_down(event->status);
        }
    }

    void on_request(rp_rpc_request* request)
    {
        const auto* bytes = static_cast<const uint8_t*>(request->call);
        Message call{bytes, bytes + request->bytes};
        if (is_tls_probe(call))
            return reply(request, decline_tls(request->xid));
        fit_callbacks(call);
        requests_.emplace(request->xid, request);
        to_tcp(std::move(call));
    }

private:
    struct Call {
        rp_rpc_call native;
        RpcSession& session;
        Message message;
        std::list<Call>::iterator place;

        uint32_t xid() const { return XdrReader{message}.u32(); }
        size_t memory() const
        {
            return message.size() +
                   (session.binding_.knows_replies ? native.max_reply_bytes + native.max_result_bytes : 0);
        }
    };

    // What the first waiting call waits for.
    enum class Wait {
        nothing,
        credit,   // which only a reply returns
        memory,   // likewise
        reader,   // the TCP peer, to read its replies
        delivery, // its host, to acknowledge them
    };

    rp_status connect_rdma(const rp_addr& server) override
    {
        const rp_rpc_options options{.size = sizeof options,
                                     .flags = as_on_tcp,
                                     .context = this,
                                     .on_event = method<&RpcSession::on_event>,
                                     .on_request = method<&RpcSession::on_request>,
                                     .backchannel_credits = backchannel_credits,
                                     .inline_bytes = inline_bytes,
                                     .dead_peer_ns = bridge_.settings.timeout_ns};
        return rp_rpc_connect(bridge_.loop, &server, &options, &conn_);
    }

    void shut_down_rdma() override { rp_rpc_shutdown(conn_); }

    void close_rdma() override
    {
        confirm_deliveries();
        rp_rpc_close(std::exchange(conn_, nullptr));
        for (const auto& [xid, request] : std::exchange(requests_, {}))
            rp_rpc_discard(request);
    }

    bool has_waiting() const override { return !waiting_.empty(); }
    bool has_unanswered() const override { return client_is_on_tcp() ? !calls_.empty() : !requests_.empty(); }
    bool is_in_use() const override { return !calls_.empty(); }

    // By then the reply cache must know what the server did.
    bool awaits_resend() const override
    {
        return std::ranges::any_of(requests_, [this](const auto& entry) {
            return binding_.is_cacheable == nullptr || binding_.is_cacheable(entry.second->call, entry.second->bytes);
        });
    }

    rp_rpc_info query() const
    {
        rp_rpc_info info{.size = sizeof info};
        if (conn_ != nullptr)
            rp_rpc_query(conn_, &info);
        return info;
    }

    void on_connected()
    {
        const rp_rpc_info info = query();
        max_callback_bytes_ = info.inline_receive_bytes - inline_header_bytes;
        max_callback_reply_bytes_ = info.inline_send_bytes - inline_header_bytes;
        if (!client_is_on_tcp())
            std::swap(max_callback_bytes_, max_callback_reply_bytes_);
        else
            confirms_replies_ = rp_rpc_confirm(conn_, 0) == RP_OK;
        on_rdma_up();
    }

    void fit_callbacks(Message& call) const
    {
        lower_backchannel_offer(call, max_callback_bytes_, max_callback_reply_bytes_);
    }

    Message decline_tls(uint32_t xid) const
    {
        log("declined to start TLS, which RPC-over-RDMA cannot carry");
        return tls_refusal(xid);
    }

    void on_tcp_message(Message&& message) override
    {
        XdrReader reader{message};
        const uint32_t xid = reader.u32();
        const uint32_t direction = reader.u32();
        if (!reader.ok() || direction > rpc_reply)
            return close("the TCP peer sent something that is not ONC RPC");
        if (direction == rpc_call)
            return take_call(std::move(message));
        const auto oldest = requests_.lower_bound(xid);
        if (oldest == requests_.end() || oldest->first != xid)
            return close("the TCP peer sent a reply that no call awaits, which RPC-over-RDMA cannot carry");
        reply(requests_.extract(oldest).mapped(), message);
    }

    void reply(rp_rpc_request* request, const Message& message)
    {
        const rp_status status = binding_.reply(request, message.data(), static_cast<uint32_t>(message.size()));
        if (status != RP_OK && status != RP_E_CLOSED)
            log(bridge_.loop.failure(status, "cannot pass on a reply").message);
    }

    void take_call(Message&& message)
    {
        fit_callbacks(message);
        Call& call = waiting_.emplace_back(Call{{}, *this, std::move(message), {}});
        call.place = std::prev(waiting_.end());
        binding_.prepare(&call.native, call.message.data(), static_cast<uint32_t>(call.message.size()));
        call.native.done = [](rp_rpc_call* native) {
            Call& finished = *static_cast<Call*>(native->context);
            finished.session.on_done(finished);
        };
        call.native.context = &call;
        call.native.timeout_ns = RP_FOREVER; // the caller has its own
        waiting_bytes_ += call.message.size();
    }

    void confirm_deliveries()
    {
        if (unconfirmed_.empty() || conn_ == nullptr)
            return;
        const auto first_left = std::ranges::upper_bound(unconfirmed_, tcp_.delivered_position());
        confirmed_ += first_left - unconfirmed_.begin();
        unconfirmed_.erase(unconfirmed_.begin(), first_left);
        rp_rpc_confirm(conn_, confirmed_);
    }

    void poll_delivery() { advance(); }

    // The replies that the TCP peer has not read. What waits for a server is mostly calls, which credits bound; if
    // those kept us from reading, each side could wait for the other to read first.
    size_t unread_bytes() const
    {
        const size_t calls_bytes = client_is_on_tcp() ? 0 : size_t{2} * binding_.max_buffered_bytes();
        return tcp_.unsent_bytes() - std::min(tcp_.unsent_bytes(), calls_bytes);
    }

    Wait wait_of(const Call& call) const
    {
        const size_t credits = std::min<size_t>(query().credits, client_is_on_tcp() ? max_calls : backchannel_credits);
        if (!calls_.empty() && calls_.size() >= credits)
            return Wait::credit;
        if (held_bytes_ + call.memory() > max_held_bytes)
            return Wait::memory;
        if (held_bytes_ + call.memory() + unread_bytes() > max_held_bytes)
            return Wait::reader;
        return calls_.size() + unconfirmed_.size() >= RP_RPC_MAX_UNCONFIRMED ? Wait::delivery : Wait::nothing;
    }

    void forward() override
    {
        if (!waiting_.empty())
            confirm_deliveries();
        Wait wait = Wait::nothing;
        while (!waiting_.empty() && is_relaying() && (wait = wait_of(waiting_.front())) == Wait::nothing)
            send_first_waiting();
        set_wait(wait);
        if (wait == Wait::delivery)
            delivery_poll_.start(delivery_poll_ns);
        if (is_relaying())
            tcp_.pause(waiting_.size() >= max_waiting_calls || waiting_bytes_ >= max_waiting_call_bytes);
    }

    void send_first_waiting()
    {
        Call& call = waiting_.front();
        waiting_bytes_ -= call.message.size();
        if (is_tls_probe(call.message)) {
            tcp_.send(decline_tls(call.xid()));
            return waiting_.pop_front();
        }
        const rp_status status = conn_ != nullptr ? rp_rpc_send(conn_, &call.native) : RP_E_CLOSED;
        if (status == RP_OK) {
            held_bytes_ += call.memory();
            calls_.splice(calls_.end(), waiting_, call.place);
        } else {
            waiting_.pop_front();
            on_call_failed(status);
        }
    }

    void set_wait(Wait wait)
    {
        if (std::exchange(wait_, wait) == wait)
            return;
        if (wait == Wait::credit || wait == Wait::memory)
            stall_timer_.start(bridge_.settings.credit_timeout_ns);
        else
            stall_timer_.stop();
    }

    void on_done(Call& call)
    {
        const rp_status status = call.native.status;
        if (status == RP_OK) {
            Message flat(rp_rpc_flatten(&call.native.reply, nullptr, 0));
            rp_rpc_flatten(&call.native.reply, flat.data(), flat.size());
            tcp_.send(std::move(flat));
            if (confirms_replies_)
                unconfirmed_.push_back(tcp_.sent_position());
        }
        set_wait(Wait::nothing);
        held_bytes_ -= call.memory();
        calls_.erase(call.place);
        if (status != RP_OK)
            on_call_failed(status);
        if (status == RP_OK || !is_relaying())
            advance();
    }

    // No reply that we could make up would be true, since the server may have run the call.
    void on_call_failed(rp_status status)
    {
        // A connection that is ending will say why itself, after its last replies.
        if (query().is_connected != 0)
            close(bridge_.loop.failure(status, "cannot pass on a call or its reply").message);
    }

    // Calls that the server will never answer look like slow ones, and only a new connection gets back what they hold.
    // So it closes on a sign of such calls: the caller has retransmitted one, or a program that may batch has used
    // every credit.
    void on_stalled()
    {
        if (!is_relaying())
            return;
        const std::string stall =
            "unanswered calls have held " +
            (wait_ == Wait::credit ? "every credit" : "all of a client's " + format_size(max_held_bytes)) + " for " +
            format_time(bridge_.settings.credit_timeout_ns);
        const bool has_retransmitted = std::ranges::any_of(
            waiting_, [this](const Call& call) { return std::ranges::count(calls_, call.xid(), &Call::xid) != 0; });
        if (has_retransmitted || (wait_ == Wait::credit && !binding_.knows_replies))
            return close("closed: " + stall + " while another waits; see --credit-timeout");
        log("calls wait, since " + stall);
        stall_timer_.start(bridge_.settings.credit_timeout_ns);
    }

    const Binding& binding_;
    rp_rpc_conn* conn_ = nullptr;
    uint32_t max_callback_bytes_ = 0;
    uint32_t max_callback_reply_bytes_ = 0;
    std::multimap<uint32_t, rp_rpc_request*> requests_; // from RDMA, by XID
    std::list<Call> waiting_;                           // from TCP
    size_t waiting_bytes_ = 0;
    std::list<Call> calls_; // from TCP, in the library's hands
    size_t held_bytes_ = 0; // by calls_
    Wait wait_ = Wait::nothing;
    PeerTimeout stall_timer_;

    bool confirms_replies_ = false; // the server is one that keeps them
    uint64_t confirmed_ = 0;
    std::deque<uint64_t> unconfirmed_; // where each later reply ends in the TCP stream
    Timer delivery_poll_;
};

struct RpcListener : Listener {
    RpcListener(Bridge& owner, const Binding& chosen) : bridge{owner}, binding{chosen} {}

    // Closing the server would close the sessions' connections under them.
    // NOLINTNEXTLINE(bugprone-exception-escape): only for lack of memory, which ends the command anyway
    ~RpcListener() override
    {
        bridge.abort_sessions();
        rp_rpc_server_close(server);
    }

    rp_status join(Bridge& other, std::unique_ptr<Listener>& joined) const override
    {
        auto listener = std::make_unique<RpcListener>(other, binding);
        const rp_status status = rp_rpc_server_join(server, other.loop, listener.get(), &listener->server);
        joined = std::move(listener);
        return status;
    }

    bool admit(const rp_addr* peer) { return bridge.clients.admit(*peer); }

    // A connection's first event comes with the listener as its context, and the rest with its session.
    static void on_event(void* context, const rp_rpc_event* event)
    {
        if (event->type != RP_RPC_CONNECTED && event->type != RP_RPC_SERVER_STOPPED)
            return static_cast<RpcSession*>(context)->on_event(event);
        const auto& self = *static_cast<RpcListener*>(context);
        if (event->type == RP_RPC_SERVER_STOPPED) {
            self.bridge.listener_status = event->status;
            return;
        }
        rp_rpc_info info{.size = sizeof info};
        rp_rpc_query(event->conn, &info);
        if (auto* session = self.bridge.add<RpcSession>(self.binding, info.peer, self.bridge.dial_server()))
            session->serve(event->conn);
        else
            rp_rpc_close(event->conn);
    }

    Bridge& bridge;
    const Binding& binding;
    rp_rpc_server* server = nullptr;
};

template <const Binding& binding>
rp_status listen_rpc(Bridge& bridge, const rp_addr& local, std::unique_ptr<Listener>& made)
{
    auto listener = std::make_unique<RpcListener>(bridge, binding);
    const rp_rpc_options options{.size = sizeof options,
                                 .flags = as_on_tcp,
                                 .context = listener.get(),
                                 .on_event = RpcListener::on_event,
                                 .on_request = method<&RpcSession::on_request>,
                                 .credits = granted_credits,
                                 .backchannel_credits = backchannel_credits,
                                 .inline_bytes = inline_bytes,
                                 .dead_peer_ns = bridge.settings.timeout_ns,
                                 .admit = method<&RpcListener::admit>,
                                 .max_connections = bridge.clients.max_connections(),
                                 .max_buffered_bytes = binding.max_buffered_bytes(),
                                 .reply_cache_entries = reply_cache_entries,
                                 .is_cacheable = binding.is_cacheable};
    if (const rp_status status = rp_rpc_listen(bridge.loop, &local, &options, &listener->server); status != RP_OK)
        return status;
    rp_rpc_server_info info{.size = sizeof info};
    rp_rpc_server_query(listener->server, &info);
    listener->local = info.local;
    listener->provider = info.provider;
    made = std::move(listener);
    return RP_OK;
}

template <const Binding& binding>
void adopt_rpc(Bridge& bridge, Stream&& client, const rp_addr& peer)
{
    if (auto* session = bridge.add<RpcSession>(binding, peer, std::move(client)))
        session->dial();
}

} // namespace

const Protocol nfs_protocol{"nfs", RP_RPC_PORT, 2049, listen_rpc<nfs_binding>, adopt_rpc<nfs_binding>};
const Protocol rpc_protocol{"rpc", RP_RPC_PORT, 0, listen_rpc<plain_binding>, adopt_rpc<plain_binding>};

} // namespace rp::cli
