// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Relays ONC RPC. Calls may start at either end, as NFSv4.1's callbacks do, so one session serves both directions.
//
// Memory: a call from RDMA holds one of the peer's credits until TCP answers it. Calls from TCP are counted until their
// replies have been written, and reading pauses while they hold too much.
#include "core/callbacks.h"
#include "core/xdr.h"
#include "rdmaport/nfs.h"
#include "tools/bridge/bridge.h"
#include "tools/parse.h"

#include <optional>

namespace rp::cli {

namespace {

constexpr size_t max_calls = 128;
constexpr size_t max_held_bytes = 32 << 20;
constexpr uint32_t reply_cache_entries = 4096;

// RFC 5531.
enum : uint32_t { rpc_call = 0, rpc_reply = 1, accepted = 0, auth_none = 0, system_error = 5 };

// What differs between NFS and a program that we know nothing about.
struct Binding {
    void (*prepare)(rp_rpc_call* call, const void* flat, uint32_t bytes);
    rp_status (*reply)(rp_rpc_request* request, const void* flat, uint32_t bytes);
    bool (*is_cacheable)(const void* call, uint32_t bytes);
};

constexpr Binding nfs_binding{rp_nfs_prepare, rp_nfs_reply, rp_nfs_is_cacheable};
constexpr Binding plain_binding{[](rp_rpc_call* call, const void* flat, uint32_t bytes) {
                                    call->message = {.head = flat, .head_bytes = bytes};
                                    call->max_reply_bytes = RP_NFS_MAX_REPLY_BYTES;
                                },
                                [](rp_rpc_request* request, const void* flat, uint32_t bytes) {
                                    const rp_rpc_message reply{.head = flat, .head_bytes = bytes};
                                    return rp_rpc_reply(request, &reply);
                                },
                                nullptr};

Message system_error_reply(uint32_t xid)
{
    Message reply(24);
    XdrWriter writer{reply};
    for (uint32_t word : {xid, +rpc_reply, +accepted, +auth_none, 0U, +system_error})
        writer.u32(word);
    return reply;
}

class RpcSession : public Session {
public:
    RpcSession(Bridge& bridge, const Binding& binding, const rp_addr& client, Stream&& tcp)
        : Session{bridge, client}, binding_{binding}, tcp_{std::move(tcp)}
    {
        tcp_->start({Framing::record_marking, RP_RPC_MAX_MESSAGE_BYTES,
                     [this](Message&& message) { on_tcp_message(std::move(message)); },
                     [this](const std::string& problem) { on_tcp_end(problem); }});
    }

    void serve(rp_rpc_conn* conn)
    {
        conn_ = conn;
        rp_rpc_set_context(conn, this);
    }

    void dial()
    {
        is_dialer_ = true;
        const rp_rpc_options options{.size = sizeof options,
                                     .flags = RP_RPC_RECONNECT,
                                     .context = this,
                                     .on_event = method<&RpcSession::on_event>,
                                     .on_request = method<&RpcSession::on_request>};
        const rp_status status = rp_rpc_connect(bridge_.loop, &bridge_.settings.server.front(), &options, &conn_);
        if (status != RP_OK)
            fail(explain(status));
    }

    void on_event(const rp_rpc_event* event)
    {
        if (event->type == RP_RPC_INTERRUPTED)
            log(explain(event->status) + "; trying again");
        if (event->type != RP_RPC_CLOSED)
            return;
        if (is_dialer_)
            return fail(explain(event->status));
        conn_ = nullptr;
        if (event->status != RP_E_PEER_CLOSED)
            log(explain(event->status));
        // The client will resend what is unanswered, and the reply cache must know by then what the server did.
        linger();
        close_if_done();
    }

    void on_request(rp_rpc_request* request)
    {
        requests_.emplace(request->xid, request);
        const auto* call = static_cast<const uint8_t*>(request->call);
        tcp_->send({call, call + request->bytes});
    }

    void close() override
    {
        tcp_.reset();
        for (const auto& [xid, request] : std::exchange(requests_, {}))
            rp_rpc_discard(request);
        rp_rpc_close(std::exchange(conn_, nullptr));
        if (unfinished_calls_ == 0)
            leave();
    }

private:
    struct Call {
        rp_rpc_call native;
        RpcSession& session;
        Message message;
        uint32_t xid;
        size_t cost = 0;
    };

    std::string explain(rp_status status) const
    {
        const std::string doing = is_dialer_ ? "rdma://" + format_address(bridge_.settings.server.front()) : "RDMA";
        return bridge_.loop.failure(status, doing).message;
    }

    void on_tcp_message(Message&& message)
    {
        XdrReader reader{message};
        const uint32_t xid = reader.u32();
        const uint32_t direction = reader.u32();
        if (!reader.ok() || direction > rpc_reply)
            return fail("the TCP peer sent something that is not ONC RPC");
        if (direction == rpc_call)
            return forward_call(xid, std::move(message));
        if (const auto found = requests_.find(xid); found != requests_.end()) {
            rp_rpc_request* request = requests_.extract(found).mapped();
            const rp_status status = binding_.reply(request, message.data(), static_cast<uint32_t>(message.size()));
            if (status != RP_OK && status != RP_E_CLOSED)
                log(bridge_.loop.failure(status, "cannot pass on a reply").message);
        }
        close_if_done();
    }

    void forward_call(uint32_t xid, Message&& message)
    {
        Call& call = calls_.emplace_back(Call{{}, *this, std::move(message), xid});
        binding_.prepare(&call.native, call.message.data(), static_cast<uint32_t>(call.message.size()));
        call.native.done = [](rp_rpc_call* native) {
            Call& finished = *static_cast<Call*>(native->context);
            --finished.session.unfinished_calls_;
            finished.session.answer(finished, native->status);
        };
        call.native.context = &call;
        call.native.timeout_ns = RP_FOREVER; // the caller has its own
        call.cost = call.message.size() + call.native.max_reply_bytes + call.native.max_result_bytes;
        held_bytes_ += call.cost;
        regulate();

        const rp_status status = conn_ != nullptr ? rp_rpc_send(conn_, &call.native) : RP_E_CLOSED;
        if (status == RP_OK)
            ++unfinished_calls_;
        else
            answer(call, status);
    }

    void answer(Call& call, rp_status status)
    {
        if (!tcp_)
            return close();
        // A caller's resend will be answered with the original. A broken connection is passed on as one.
        rp_rpc_info info{.size = sizeof info};
        const bool is_up = conn_ != nullptr && rp_rpc_query(conn_, &info) == RP_OK && info.is_connected != 0;
        if (status == RP_E_BUSY || (status != RP_OK && !is_up && status != RP_E_INVALID))
            return forget(call);
        Message reply;
        if (status == RP_OK) {
            reply.resize(rp_rpc_flatten(&call.native.reply, nullptr, 0));
            rp_rpc_flatten(&call.native.reply, reply.data(), reply.size());
        } else {
            log(bridge_.loop.failure(status, "cannot pass on a call").message);
            reply = system_error_reply(call.xid);
        }
        tcp_->send(std::move(reply), [this, &call] { forget(call); });
    }

    void forget(Call& call)
    {
        held_bytes_ -= call.cost;
        calls_.remove_if([&](const Call& other) { return &other == &call; });
        regulate();
        close_if_done();
    }

    void regulate() { tcp_->pause(calls_.size() >= max_calls || held_bytes_ >= max_held_bytes); }

    void on_tcp_end(const std::string& problem)
    {
        if (!problem.empty() || !is_dialer_)
            return fail(problem);
        client_is_done_ = true;
        linger();
        close_if_done();
    }

    void close_if_done()
    {
        if (is_dialer_ ? client_is_done_ && calls_.empty() : conn_ == nullptr && requests_.empty())
            close();
    }

    const Binding& binding_;
    std::optional<Stream> tcp_; // until closed
    rp_rpc_conn* conn_ = nullptr;
    bool is_dialer_ = false; // of RDMA, so the client is on TCP
    bool client_is_done_ = false;
    std::multimap<uint32_t, rp_rpc_request*> requests_;
    std::list<Call> calls_;
    size_t unfinished_calls_ = 0; // those of calls_ that the library holds
    size_t held_bytes_ = 0;
};

struct RpcListener : Listener {
    RpcListener(Bridge& owner, const Binding& chosen) : bridge{owner}, binding{chosen} {}

    // Closing the server would close the sessions' connections under them.
    ~RpcListener() override
    {
        bridge.close_sessions();
        rp_rpc_server_close(server);
    }

    bool admit(const rp_addr* peer) { return bridge.admits(*peer); }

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
        self.bridge.add<RpcSession>(self.binding, info.peer, self.bridge.dial_server()).serve(event->conn);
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
                                 .context = listener.get(),
                                 .on_event = RpcListener::on_event,
                                 .on_request = method<&RpcSession::on_request>,
                                 .admit = method<&RpcListener::admit>,
                                 .max_connections = bridge.settings.max_clients,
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
    bridge.add<RpcSession>(binding, peer, std::move(client)).dial();
}

} // namespace

const Protocol nfs_protocol{"nfs", RP_RPC_PORT, 2049, listen_rpc<nfs_binding>, adopt_rpc<nfs_binding>};
const Protocol rpc_protocol{"rpc", RP_RPC_PORT, 0, listen_rpc<plain_binding>, adopt_rpc<plain_binding>};

} // namespace rp::cli
