// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Relays 9P. The transport follows tags, flushes and msize, so a message only has to cross. Requests beyond the
// transport's depth wait here, perhaps for ever, so a Tflush or Tversion that is to end them must not wait behind them.
//
// Memory: an RDMA client has a bounded number of requests unanswered. A TCP client is read only while not too many
// of its requests wait for the transport, and its replies are leaving.
#include "core/util/countdown.h"
#include "rdmaport/p9.h"
#include "tools/bridge/bridge.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <deque>
#include <optional>

namespace rp::cli {

namespace {

constexpr size_t max_unsent_bytes = 4 << 20;
constexpr size_t max_waiting_bytes = 16 << 20;
constexpr size_t max_waiting_requests = 4096;

constexpr size_t type_offset = 4, tag_offset = 5, old_tag_offset = RP_P9_HEADER_BYTES;
constexpr uint8_t t_version = 100, t_flush = 108, r_flush = 109;

uint16_t tag_at(const Message& message, size_t offset)
{
    return boost::endian::load_little_u16(&message[offset]);
}

// Whether it ends other requests.
bool is_canceling(const Message& message)
{
    return message[type_offset] == t_flush || message[type_offset] == t_version;
}

class P9Session : public Session {
public:
    P9Session(Bridge& bridge, const rp_addr& client, Stream&& tcp)
        : Session{bridge, client, std::move(tcp), Framing::size_first, RP_P9_MAX_MSIZE},
          stall_timer_{bridge.loop, method<&P9Session::on_stalled>, this}
    {
    }

    void serve(rp_p9_conn* conn)
    {
        conn_ = conn;
        rp_p9_set_handler(conn, method<&P9Session::on_event>, this);
        on_rdma_up();
    }

private:
    rp_status connect_rdma(const rp_addr& server) override
    {
        const rp_p9_options options{
            .size = sizeof options, .dead_peer_ns = bridge_.settings.timeout_ns, .flags = RP_P9_HALF_CLOSE};
        return rp_p9_connect(bridge_.loop, &server, &options, method<&P9Session::on_event>, this, &conn_);
    }

    void shut_down_rdma() override { std::ignore = rp_p9_shutdown(conn_); }
    void close_rdma() override { rp_p9_close(std::exchange(conn_, nullptr)); }
    bool has_waiting() const override { return !waiting_.empty(); }

    bool has_unanswered() const override
    {
        rp_p9_info info{.size = sizeof info};
        return rp_p9_query(conn_, &info) == RP_OK && info.awaited != 0;
    }

    void on_event(const rp_p9_event* event)
    {
        const auto* bytes = static_cast<const uint8_t*>(event->message);
        if (event->type == RP_P9_MESSAGE && event->tag == version_tag_)
            version_tag_.reset();
        if (event->type == RP_P9_MESSAGE)
            to_tcp({bytes, bytes + event->bytes});
        else if (event->type == RP_P9_CONNECTED)
            on_rdma_up();
        else if (event->type == RP_P9_SHUTDOWN)
            on_rdma_shutdown();
        else if (event->type == RP_P9_CLOSED)
            on_rdma_down(event->status, event->problem);
        advance();
    }

    void on_tcp_message(Message&& message) override
    {
        if (message.size() < RP_P9_HEADER_BYTES)
            return close("the TCP peer sent something that is not 9P");
        const uint8_t type = message[type_offset];
        if (type == t_version) {
            waiting_.clear(); // version(5) aborts them
            waiting_bytes_ = 0;
        }
        const bool is_flush = type == t_flush && message.size() >= old_tag_offset + 2;
        if (is_flush && withdraw(tag_at(message, old_tag_offset)))
            return tcp_.send({RP_P9_HEADER_BYTES, 0, 0, 0, r_flush, message[tag_offset], message[tag_offset + 1]});
        waiting_bytes_ += message.size();
        const auto position = is_flush ? std::ranges::find_if_not(waiting_, is_canceling) : waiting_.end();
        waiting_.insert(position, std::move(message));
    }

    // False unless the request with this tag is still here, so that the server need never know of it.
    bool withdraw(uint16_t tag)
    {
        const auto request = std::ranges::find_if(waiting_, [&](const Message& message) {
            return tag_at(message, tag_offset) == tag && !is_canceling(message);
        });
        if (request == waiting_.end())
            return false;
        waiting_bytes_ -= request->size();
        waiting_.erase(request);
        return true;
    }

    void forward() override
    {
        while (!waiting_.empty()) {
            const Message& next = waiting_.front();
            const rp_status status = rp_p9_send(conn_, next.data(), static_cast<uint32_t>(next.size()), nullptr, 0);
            // Rversion raises msize, and frees the tags of the session before.
            if (status == RP_E_AGAIN || (version_tag_ && (status == RP_E_TOO_BIG || status == RP_E_BUSY)))
                break;
            if (status == RP_E_CANCELED)
                return close("the TCP server answered a tag that awaits no reply");
            // A closing connection will say why itself.
            if (status != RP_OK && status != RP_E_CLOSED)
                return close(bridge_.loop.failure(status, "cannot pass on a 9P message from TCP").message);
            if (next[type_offset] == t_version)
                version_tag_ = tag_at(next, tag_offset);
            waiting_bytes_ -= next.size();
            waiting_.pop_front();
            stall_timer_.stop();
        }
        if (!waiting_.empty())
            stall_timer_.begin(bridge_.settings.credit_timeout_ns);
        // A server is always read, or each side could wait for the other to read first.
        tcp_.pause(client_is_on_tcp() &&
                   (waiting_.size() >= max_waiting_requests || waiting_bytes_ >= max_waiting_bytes ||
                    tcp_.unsent_bytes() > max_unsent_bytes));
    }

    // Every request is owed a reply, and a mount cannot reconnect, so this is no reason to close.
    void on_stalled()
    {
        if (is_relaying() && !waiting_.empty())
            log("requests wait, since unanswered ones hold all the places that 9P has on RDMA");
    }

    rp_p9_conn* conn_ = nullptr;
    std::deque<Message> waiting_; // from TCP
    size_t waiting_bytes_ = 0;
    std::optional<uint16_t> version_tag_; // of the Tversion that awaits its reply
    Countdown stall_timer_;
};

struct P9Listener : Listener {
    explicit P9Listener(Bridge& owner) : bridge{owner} {}
    ~P9Listener() override { rp_p9_listener_close(native); }

    rp_status join(Bridge& other, std::unique_ptr<Listener>& joined) const override
    {
        auto listener = std::make_unique<P9Listener>(other);
        const rp_status status = rp_p9_listener_join(native, other.loop, listener.get(), &listener->native);
        joined = std::move(listener);
        return status;
    }

    bool admit(const rp_addr* peer) { return bridge.clients.admit(*peer); }

    void on_event(const rp_p9_event* event)
    {
        if (event->conn == nullptr) {
            bridge.listener_status = event->status;
        } else if (event->type == RP_P9_CONNECTED) {
            rp_p9_info info{.size = sizeof info};
            rp_p9_query(event->conn, &info);
            if (auto* session = bridge.add<P9Session>(info.peer, bridge.dial_server()))
                session->serve(event->conn);
            else
                rp_p9_close(event->conn);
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
    const rp_p9_options options{.size = sizeof options,
                                .max_connections = bridge.clients.max_connections(),
                                .admit = method<&P9Listener::admit>,
                                .dead_peer_ns = bridge.settings.timeout_ns};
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
    if (auto* session = bridge.add<P9Session>(peer, std::move(client)))
        session->dial();
}

} // namespace

const Protocol p9_protocol{"9p", RP_P9_PORT, 564, listen_9p, adopt_9p};

} // namespace rp::cli
