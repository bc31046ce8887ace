// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Relays 9P. The transport follows tags, flushes and msize, so a message only has to cross.
//
// Memory: an RDMA client has a bounded number of requests unanswered. A TCP client is read only while the transport has
// room for its next request, and its replies are leaving.
#include "core/callbacks.h"
#include "rdmaport/p9.h"
#include "tools/bridge/bridge.h"
#include "tools/parse.h"

#include <optional>

namespace rp::cli {

namespace {

constexpr size_t max_unsent_bytes = 4 << 20;

class P9Session : public Session {
public:
    P9Session(Bridge& bridge, const rp_addr& client, Stream&& tcp) : Session{bridge, client}, tcp_{std::move(tcp)}
    {
        tcp_->start({Framing::size_first, RP_P9_MAX_MSIZE,
                     [this](Message&& message) {
                         waiting_ = std::move(message);
                         forward();
                     },
                     [this](const std::string& problem) { on_tcp_end(problem); }});
    }

    void serve(rp_p9_conn* conn)
    {
        conn_ = conn;
        rp_p9_set_handler(conn, method<&P9Session::on_event>, this);
    }

    void dial()
    {
        is_dialer_ = true;
        const rp_status status = rp_p9_connect(bridge_.loop, &bridge_.settings.server.front(), nullptr,
                                               method<&P9Session::on_event>, this, &conn_);
        if (status != RP_OK)
            fail(explain(status));
    }

    void close() override
    {
        tcp_.reset();
        rp_p9_close(std::exchange(conn_, nullptr));
        leave();
    }

private:
    std::string explain(rp_status status, const char* problem = nullptr) const
    {
        const std::string doing = is_dialer_ ? "rdma://" + format_address(bridge_.settings.server.front()) : "RDMA";
        return bridge_.loop.failure(status, doing).message + (problem != nullptr ? std::string{": "} + problem : "");
    }

    void on_event(const rp_p9_event* event)
    {
        if (event->type == RP_P9_CLOSED)
            return fail(event->status == RP_E_PEER_CLOSED && !is_dialer_ ? "" : explain(event->status, event->problem));
        if (event->type == RP_P9_MESSAGE) {
            const auto* bytes = static_cast<const uint8_t*>(event->message);
            unsent_bytes_ += event->bytes;
            tcp_->send({bytes, bytes + event->bytes}, [this, size = event->bytes] {
                unsent_bytes_ -= size;
                regulate();
            });
        }
        forward();
    }

    void forward()
    {
        if (!waiting_.empty()) {
            const rp_status status =
                rp_p9_send(conn_, waiting_.data(), static_cast<uint32_t>(waiting_.size()), nullptr, 0);
            // A flushed request's reply is dropped, and a closing connection will say why itself.
            if (status != RP_OK && status != RP_E_AGAIN && status != RP_E_CANCELED && status != RP_E_CLOSED)
                return fail(bridge_.loop.failure(status, "cannot pass on a 9P message from TCP").message);
            if (status != RP_E_AGAIN)
                waiting_ = {};
        }
        regulate();
    }

    void regulate()
    {
        // A server is always read, or each side could wait for the other to read first.
        tcp_->pause(is_dialer_ && (!waiting_.empty() || unsent_bytes_ > max_unsent_bytes));
        if (!client_is_done_ || unsent_bytes_ != 0)
            return;
        rp_p9_info info{.size = sizeof info};
        rp_p9_query(conn_, &info);
        if (info.awaited == 0)
            close();
    }

    void on_tcp_end(const std::string& problem)
    {
        if (!problem.empty() || !is_dialer_)
            return fail(problem);
        client_is_done_ = true;
        linger();
        regulate();
    }

    std::optional<Stream> tcp_; // until closed
    rp_p9_conn* conn_ = nullptr;
    bool is_dialer_ = false; // of RDMA, so the client is on TCP
    bool client_is_done_ = false;
    Message waiting_; // from TCP
    size_t unsent_bytes_ = 0;
};

struct P9Listener : Listener {
    explicit P9Listener(Bridge& owner) : bridge{owner} {}
    ~P9Listener() override { rp_p9_listener_close(native); }

    bool admit(const rp_addr* peer) { return bridge.admits(*peer); }

    void on_event(const rp_p9_event* event)
    {
        if (event->conn == nullptr) {
            bridge.listener_status = event->status;
        } else if (event->type == RP_P9_CONNECTED) {
            rp_p9_info info{.size = sizeof info};
            rp_p9_query(event->conn, &info);
            bridge.add<P9Session>(info.peer, bridge.dial_server()).serve(event->conn);
        } else if (event->type == RP_P9_CLOSED) {
            rp_p9_close(event->conn);
        }
    }

    Bridge& bridge;
    rp_p9_listener* native = nullptr;
};

rp_status listen_9p(Bridge& bridge, const rp_addr& local, std::unique_ptr<Listener>& made)
{
    auto listener = std::make_unique<P9Listener>(bridge);
    const rp_p9_options options{
        .size = sizeof options, .max_connections = bridge.settings.max_clients, .admit = method<&P9Listener::admit>};
    const rp_status status =
        rp_p9_listen(bridge.loop, &local, &options, method<&P9Listener::on_event>, listener.get(), &listener->native);
    if (status != RP_OK)
        return status;
    rp_p9_info info{.size = sizeof info};
    rp_p9_listener_query(listener->native, &info);
    listener->local = info.local;
    listener->provider = info.provider;
    made = std::move(listener);
    return RP_OK;
}

void adopt_9p(Bridge& bridge, Stream&& client, const rp_addr& peer)
{
    bridge.add<P9Session>(peer, std::move(client)).dial();
}

} // namespace

const Protocol p9_protocol{"9p", RP_P9_PORT, 564, listen_9p, adopt_9p};

} // namespace rp::cli
