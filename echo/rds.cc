// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The RDS echo: each datagram to port 4000 goes back to where it came from. The client has a node of its own.
#include "rdmaport/rds.h"
#include "core/util/address.h"
#include "core/util/assert.h"
#include "echo/service.h"

namespace rp::echo {
namespace {

constexpr uint32_t echo_port = 4000;

bool must_wait(rp_status status)
{
    return status == RP_E_AGAIN || status == RP_E_CONGESTED;
}

// Nobody waits for an echo once its server or client has ended, so there is no loss to log.
void destroy_node(rp_rds_node* node, rp_rds_socket* socket)
{
    if (socket != nullptr)
        rp_rds_cancel(socket, nullptr, 0);
    rp_rds_node_destroy(node);
}

// All clients share one socket and its queue, so one that takes no echoes must not hold up the rest: once an echo has
// been refused for `patience_ns`, and if there is another client, the refused ones are dropped.
class RdsServer : public echo_server {
public:
    explicit RdsServer(rp_loop* its_loop) : echo_server{its_loop, on_derived<echo_server, &RdsServer::close>} {}

    rp_status listen(const rp_addr& local, echo_server_info& info)
    {
        RP_TRY(payload_.allocate(loop, RP_RDS_MAX_BYTES));
        const rp_rds_node_options node{.size = sizeof node, .local = local, .max_peers = max_clients};
        RP_TRY(rp_rds_node_create(loop, &node, &node_));
        const rp_rds_socket_options socket{.size = sizeof socket,
                                           .port = echo_port,
                                           .send_bytes = 32 << 20,
                                           .receive_bytes = 8 << 20,
                                           .handler = method<&RdsServer::on_event>,
                                           .context = this};
        RP_TRY(rp_rds_open(node_, &socket, &socket_));
        rp_rds_node_info bound{.size = sizeof bound};
        RP_TRY(rp_rds_node_query(node_, &bound));
        info.local = bound.local;
        copy_provider(info.provider, bound.provider);
        return RP_OK;
    }

private:
    static constexpr uint64_t patience_ns = 2 * RP_SECOND;

    void on_event(const rp_rds_event*) { pump(false); }
    void lose_patience() { pump(true); }

    void pump(bool may_drop)
    {
        while (holding_ || rp_rds_receive(socket_, payload_.data(), payload_.size(), 0, &held_) == RP_OK) {
            const rp_status sent = send_back();
            if (must_wait(sent) && !(may_drop && has_other_client())) {
                if (!std::exchange(holding_, true) || may_drop)
                    patience_.start(patience_ns);
                return;
            }
            if (sent != RP_OK)
                report_limit(loop, "serve rds: an echo is dropped, so that other clients need not wait more than 2 s",
                             rp_status_message(sent));
            holding_ = false;
        }
        patience_.stop();
    }

    bool has_other_client() const
    {
        rp_rds_peer_info peer{.size = sizeof peer};
        for (const rp_rds_peer_info* last = nullptr; rp_rds_peer_next(node_, last, &peer) == RP_OK; last = &peer) {
            if (peer.state == RP_RDS_UP && !same_address(peer.peer, held_.node))
                return true;
        }
        return false;
    }

    rp_status send_back()
    {
        // Its answer would be echoed in turn, for ever.
        if (held_.port == RP_RDS_PING_PORT)
            return RP_OK;
        const rp_rds_message message{.size = sizeof message,
                                     .port = held_.port,
                                     .node = held_.node,
                                     .local = held_.local,
                                     .data = payload_.data(),
                                     .bytes = held_.bytes};
        return rp_rds_send(socket_, &message);
    }

    void close()
    {
        destroy_node(node_, socket_);
        destroy(loop, this);
    }

    rp_rds_node* node_ = nullptr;
    rp_rds_socket* socket_ = nullptr;
    Timer patience_{loop, method<&RdsServer::lose_patience>, this};
    Array<uint8_t> payload_;
    rp_rds_datagram held_{.size = sizeof held_};
    bool holding_ = false;
};

// The wildcard, but a client of this host listens on loopback alone.
rp_addr node_address_for(const rp_addr& peer)
{
    rp_addr local{.family = peer.family};
    if (is_loopback(peer) && peer.family == RP_IPV4)
        local.ip[0] = 127;
    if (is_loopback(peer))
        local.ip[peer.family == RP_IPV4 ? 3 : 15] = 1;
    return local;
}

// It starts with RDS's own ping, which keeps the handshake out of the first round trip.
class RdsClient : public echo_client {
public:
    explicit RdsClient(const Order& order) : echo_client{order, on_derived<echo_client, &RdsClient::close>} {}
    ~RdsClient() { destroy_node(node_, socket_); }

    rp_status open()
    {
        RP_TRY(outgoing_.allocate(loop(), payload_room()));
        RP_TRY(incoming_.allocate(loop(), job().bytes + 1)); // room to see that an echo is too long
        RP_TRY(echoes_.allocate(loop(), job().depth));
        const rp_rds_node_options node{.size = sizeof node,
                                       .local = node_address_for(job().peer),
                                       .timeout_ns = job().timeout_ns,
                                       .max_retry_ns = 250 * RP_MILLISECOND,
                                       .give_up_ns = RP_FOREVER, // the job has a deadline
                                       .handler = method<&RdsClient::on_peer>,
                                       .context = this};
        RP_TRY(rp_rds_node_create(loop(), &node, &node_));
        // The server's acknowledgement may come later than its echo.
        const uint64_t in_flight = uint64_t{job().depth} * (job().bytes + RP_RDS_OVERHEAD_BYTES);
        const auto room = static_cast<uint32_t>(std::min<uint64_t>(in_flight + 4 * ECHO_MAX_BYTES, UINT32_MAX));
        const rp_rds_socket_options socket{.size = sizeof socket,
                                           .send_bytes = room,
                                           .receive_bytes = room,
                                           .handler = method<&RdsClient::on_event>,
                                           .context = this};
        RP_TRY(rp_rds_open(node_, &socket, &socket_));
        return send(RP_RDS_PING_PORT, {});
    }

private:
    // A connection that breaks is RDS's to mend, unless nobody listens any more.
    // A rejection is not final either. Linux rejects for as long as it is taking down an earlier connection from our
    // address, which can take a second, and then during each of its own endless attempts to make that one again.
    void on_peer(const rp_rds_peer_info* peer)
    {
        if (!is_server(peer->peer))
            return;
        if (peer->provider != nullptr)
            name_provider(peer->provider);
        if (!answered_)
            on_silence(nullptr, peer->error == RP_E_REJECTED ? RP_E_REJECTED : RP_E_TIMEOUT);
        if (peer->state == RP_RDS_UP || peer->error == RP_OK || peer->error == RP_E_REJECTED)
            return;
        if (!answered_ || peer->error == RP_E_REFUSED || peer->error == RP_E_DEVICE_REMOVED)
            end(answered_ && peer->error == RP_E_REFUSED ? RP_E_CONNECTION_LOST : peer->error);
    }

    bool is_server(const rp_addr& node) const { return same_address(node, job().peer); }

    RP_HOT_PATH void on_event(const rp_rds_event*)
    {
        rp_rds_datagram datagram{.size = sizeof datagram};
        while (!ended() && rp_rds_receive(socket_, incoming_.data(), incoming_.size(), 0, &datagram) == RP_OK) {
            if (is_server(datagram.node))
                take(datagram);
        }
        send_more();
    }

    void take(const rp_rds_datagram& datagram)
    {
        if (datagram.port == RP_RDS_PING_PORT && !std::exchange(answered_, true) && connected(RP_RDS_MAX_BYTES))
            on_silence("the node answers RDS's ping, but nothing echoes on its port 4000");
        if (datagram.port != echo_port)
            return;
        if (returned_ == sent_)
            return end(RP_E_PROTOCOL, "an echo came that was not asked for");
        on_silence(nullptr);
        verify(echoes_[returned_++ % echoes_.size()], {incoming_.data(), datagram.bytes});
    }

    void send_more()
    {
        while (answered_ && !ended()) {
            Echo& echo = echoes_[sent_ % echoes_.size()];
            if (!loaded_ && !load(echo, outgoing_.data()))
                return;
            const rp_status status = send(echo_port, echo);
            loaded_ = must_wait(status);
            if (loaded_)
                return;
            if (status != RP_OK)
                return end(status);
            ++sent_;
        }
    }

    rp_status send(uint32_t port, const Echo& echo)
    {
        const rp_rds_message message{
            .size = sizeof message, .port = port, .node = job().peer, .data = echo.payload, .bytes = echo.bytes};
        return rp_rds_send(socket_, &message);
    }

    void close()
    {
        rp_rds_peer_info peer{.size = sizeof peer};
        if (rp_rds_peer_next(node_, nullptr, &peer) == RP_OK && is_server(peer.peer) && peer.provider != nullptr)
            name_provider(peer.provider);
        retire(this);
    }

    rp_rds_node* node_ = nullptr;
    rp_rds_socket* socket_ = nullptr;
    Array<uint8_t> outgoing_;
    Array<uint8_t> incoming_;
    Array<Echo> echoes_;
    uint64_t sent_ = 0;
    uint64_t returned_ = 0;
    bool answered_ = false;
    bool loaded_ = false; // the next echo was refused
};

} // namespace

rp_status serve_rds(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info)
{
    return start_server(loop, server, &RdsServer::listen, local, info);
}

rp_status connect_rds(const Order& order, echo_client** client)
{
    return echo_client::start<RdsClient>(order, client);
}

} // namespace rp::echo
