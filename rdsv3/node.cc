// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/node.h"

#include "core/util/assert.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "rdsv3/counters.h"

#include <algorithm>

namespace rp::rds {

namespace {

constexpr uint32_t first_port = probe_port + 1;
constexpr uint32_t port_count = 0x10000 - first_port;

} // namespace

rp_status Node::make(rp_loop* loop, const rp_rds_node_options* given, rp_rds_node*& node, bool listens)
{
    rp_rds_node_options options;
    if (const rp_status status = load_sized(given, options); status != RP_OK)
        return fail(loop, status, "rp_rds_node_options.size must be set to its sizeof");
    if (const rp_status status = check_address(&options.local); status != RP_OK)
        return fail(loop, status, "rp_rds_node_options.local must be an address of this host, or a wildcard");
    options.window = or_default(options.window, 256);
    options.max_peers = or_default(options.max_peers, 1024);
    options.timeout_ns = or_default(options.timeout_ns, 5 * RP_SECOND);
    options.max_retry_ns = or_default(options.max_retry_ns, RP_SECOND);
    options.give_up_ns = or_default(options.give_up_ns, 60 * RP_SECOND);
    if (options.window < RP_RDS_MIN_WINDOW || options.window > RP_RDS_MAX_WINDOW || options.reserved != 0)
        return fail(loop, RP_E_INVALID, "rp_rds_node_options.window must be from 4 to 4096, and `reserved` 0");

    Node* made = create<Node>(loop, loop, options);
    if (made == nullptr)
        return RP_E_NO_MEMORY;
    rp_status status = made->congestion_.allocate(loop);
    if (status == RP_OK && listens)
        status = made->listen();
    if (status == RP_OK)
        node = made;
    else
        destroy(loop, made);
    return status;
}

Node::Node(rp_loop* loop, const rp_rds_node_options& options)
    : loop_{loop}, hold_{loop}, options_{options}, pool_{loop}, task_{loop, method<&Node::run>, this}
{
    rp_random(loop, &port_cursor_, sizeof port_cursor_);
}

void Node::close()
{
    is_closed_ = true;
    hold_.closing();
    rp_listener_close(listener_);
    while (!sockets_.empty())
        sockets_.begin()->close();
    while (!peers_.empty())
        remove_peer(*peers_.begin());
    schedule();
}

rp_rds_node_info Node::describe() const
{
    rp_listener_info listening{.size = sizeof listening};
    rp_listener_query(listener_, &listening);
    return {.sockets = static_cast<uint32_t>(sockets_.size()),
            .peers = static_cast<uint32_t>(peers_.size()),
            .provider = listening.provider,
            .local = options_.local};
}

rp_status Node::listen()
{
    const rp_dial_options options{.size = sizeof options,
                                  .flags = RP_DIAL_RECONNECT,
                                  .handler = method<&Node::on_listener_event>,
                                  .context = this,
                                  .name = "rds",
                                  .max_backoff_ns = options_.max_retry_ns,
                                  .max_connections = UINT32_MAX}; // max_peers also counts those without one
    RP_TRY(rp_listen(loop_, &options_.local, &options, &listener_));
    rp_listener_info info{.size = sizeof info};
    rp_listener_query(listener_, &info);
    options_.local.port = info.local.port;
    return RP_OK;
}

rp_status Node::on_listener_event(const rp_dial_event* event)
{
    if (event->type == RP_DIAL_REFUSED)
        count(loop_, Counter::rds_requests_rejected);
    const rp_status status = event->type == RP_DIAL_REQUEST ? take_request(*event) : RP_OK;
    return status != RP_E_NO_RESOURCES ? status : RP_E_BUSY; // the listener would blame the device for max_peers
}

rp_status Node::take_request(const rp_dial_event& request)
{
    rp_cm_info info{.size = sizeof info};
    RP_TRY(rp_cm_query(request.id, &info));
    Handshake handshake;
    const ConstBytes data{static_cast<const uint8_t*>(request.cm->private_data), request.cm->private_data_bytes};
    RP_TRY(decode_request(data, info.peer, info.local, handshake));
    // A caller on this host that cannot name its CM port would pass for this very node. It keeps its source port.
    if (handshake.is_native || handshake.cm_port != info.local.port || compare_hosts(info.peer, info.local) != 0)
        info.peer.port = handshake.cm_port;
    Peer* peer = nullptr;
    RP_TRY(peer_for(info.peer, info.local, handshake.tos, peer));
    return peer->take_request(request.dial, handshake);
}

rp_status Node::open_socket(const rp_rds_socket_options* given, rp_rds_socket*& socket)
{
    rp_rds_socket_options options;
    if (const rp_status status = load_sized(given, options); status != RP_OK)
        return fail(loop_, status, "rp_rds_socket_options.size must be set to its sizeof");
    if (options.port == probe_port || options.port > UINT16_MAX)
        return fail(loop_, RP_E_INVALID, "a socket's RDS port is from 2 to 65535");
    if ((options.flags & ~uint32_t{RP_RDS_MONITOR_CONGESTION}) != 0)
        return fail(loop_, RP_E_INVALID, "rp_rds_socket_options has an unknown flag");
    if (options.port == 0)
        RP_TRY(pick_port(options.port));
    else if (find_socket(static_cast<uint16_t>(options.port)) != nullptr)
        return fail(loop_, RP_E_ADDRESS_IN_USE, "the node has a socket on RDS port ", options.port);
    options.send_bytes = or_default(options.send_bytes, 4 << 20);
    options.receive_bytes = or_default(options.receive_bytes, 4 << 20);
    options.overflow_bytes = or_default(options.overflow_bytes, 16 << 20);

    auto* made = create<Socket>(loop_, *this, options);
    if (made == nullptr)
        return RP_E_NO_MEMORY;
    sockets_.insert(*made);
    if (made->is_monitoring())
        watch_congestion(*made);
    socket = made;
    return RP_OK;
}

rp_status Node::pick_port(uint32_t& port)
{
    if (sockets_.size() == port_count)
        return fail(loop_, RP_E_ADDRESS_IN_USE, "the node has a socket on every RDS port");
    // In rotation, so that a late datagram for a closed socket is unlikely to find a new one.
    do
        port = first_port + port_cursor_++ % port_count;
    while (find_socket(static_cast<uint16_t>(port)) != nullptr);
    return RP_OK;
}

void Node::flip_congestion(uint16_t port)
{
    congestion_.flip(port);
    for (Peer& peer : peers_)
        peer.on_local_congestion(port, congestion_.test(port));
}

void Node::watch_congestion(Socket& socket)
{
    if (!socket.Watching::is_linked())
        watchers_.push_back(socket);
}

void Node::on_ports_recovered(uint64_t ports)
{
    for (auto next = watchers_.begin(); ports != 0 && next != watchers_.end();) {
        if (Socket& socket = *next++; !socket.on_ports_recovered(ports))
            socket.Watching::unlink();
    }
}

// Of several connections to one node, which a wildcard node can have, "any" is always the oldest.
rp_status Node::peer_for(const rp_addr& remote, const rp_addr& local, uint8_t tos, Peer*& peer)
{
    for (auto at = peers_.lower_bound({remote}); at != peers_.end() && same_address(at->remote(), remote); ++at) {
        if (at->tos() != tos)
            continue;
        if (local.family != 0 && !at->has_local()) {
            RP_TRY(check_route(remote, local));
            at->pin_local(local);
        }
        if (local.family == 0 || compare_hosts(at->local(), local) == 0) {
            peer = &*at;
            return RP_OK;
        }
    }
    RP_TRY(check_route(remote, local));
    return add_peer(remote, is_wildcard(options_.local) ? local : options_.local, tos, peer);
}

rp_status Node::check_route(const rp_addr& remote, const rp_addr& local) const
{
    const rp_addr& ours = options_.local;
    RP_TRY(check_address(&remote));
    const bool serves_both = is_wildcard(ours) && ours.family == RP_IPV6;
    if (is_wildcard(remote) || remote.port == 0 || (remote.family != ours.family && !serves_both))
        return fail(loop_, RP_E_BAD_ADDRESS, "a peer needs a CM port, and an address of the node's own family");
    if (local.family == 0)
        return RP_OK;
    RP_TRY(check_address(&local));
    if (is_wildcard(local) || local.family != remote.family)
        return fail(loop_, RP_E_BAD_ADDRESS, "a message's `local` must be one address of the peer's family");
    return is_wildcard(ours) || compare_hosts(local, ours) == 0 ? RP_OK : RP_E_ADDRESS_NOT_LOCAL;
}

rp_status Node::add_peer(const rp_addr& remote, const rp_addr& local, uint8_t tos, Peer*& peer)
{
    if (peers_.size() >= options_.max_peers && !make_room_for_peer()) {
        report_limit(loop_, "rds: a peer is turned away; raise max_peers", "it is ", options_.max_peers);
        return fail(loop_, RP_E_NO_RESOURCES, "all ", options_.max_peers, " of the node's max_peers are in use");
    }
    peer = create<Peer>(loop_, *this, remote, local, tos);
    if (peer == nullptr)
        return RP_E_NO_MEMORY;
    peers_.insert(*peer);
    wake(*peer);
    return RP_OK;
}

// Forgetting what a peer has delivered is as if we had restarted, so such a peer goes last.
bool Node::make_room_for_peer()
{
    const bool has_unused = !idle_peers_.empty() && !idle_peers_.front().inbox().has_history();
    if (!has_unused && evict_silent_peer())
        return true;
    if (idle_peers_.empty() && unreachable_peers_.empty())
        return false;
    Peer& peer = !idle_peers_.empty() ? idle_peers_.front() : unreachable_peers_.front();
    peer.give_up("rds: datagrams for an unreachable peer are abandoned, as another needs its place; raise max_peers");
    remove_peer(peer);
    return true;
}

void Node::add_unreachable(Peer& peer)
{
    unreachable_peers_.push_back(peer);
    for (Socket& socket : sockets_)
        socket.offer_room();
}

bool Node::evict_silent_peer()
{
    if (silent_peers_.empty())
        return false;
    count(loop_, Counter::rds_peers_evicted);
    report_limit(loop_, "rds: a peer that has sent nothing loses its place, for want of room or memory",
                 "max_peers is ", options_.max_peers);
    remove_peer(silent_peers_.front());
    return true;
}

void Node::on_shortage(rp_status status)
{
    report_limit(loop_, "rds: a connection fails for want of resources; lower the window, or raise the system's limit",
                 rp_status_message(status));
    evict_silent_peer();
}

void Node::remove_peer(Peer& peer)
{
    erase(peers_, peer);
    destroy(loop_, &peer);
}

const Peer* Node::peer_after(const rp_rds_peer_info* previous) const
{
    auto at = peers_.begin();
    if (previous != nullptr) {
        const auto [first, end] = peers_.equal_range({previous->peer});
        at = std::find_if(first, end, [&](const Peer& peer) {
            return peer.tos() == previous->tos && compare_hosts(peer.local(), previous->local) == 0;
        });
        if (at != end)
            ++at;
    }
    return at != peers_.end() ? &*at : nullptr;
}

void Node::reset(const rp_addr* remote)
{
    for (Peer& peer : peers_) {
        if (remote == nullptr || same_address(peer.remote(), *remote))
            peer.reset(RP_E_CANCELED);
    }
}

void Node::remove_link()
{
    if (--links_ == 0 && is_closed_)
        schedule();
    trim_if_unlinked();
}

// The cache is for steady traffic.
void Node::trim_if_unlinked()
{
    if (links_ == 0)
        pool_.trim();
}

void Node::wake(Socket& socket)
{
    ready_sockets_.push_back(socket);
    schedule();
}

void Node::wake(Peer& peer)
{
    if (peer.Awake::is_linked())
        return;
    peer.Idle::unlink();
    peer.Silent::unlink();
    awake_peers_.push_back(peer);
    schedule();
}

void Node::report(Peer& peer)
{
    if (options_.handler == nullptr || peer.Changed::is_linked())
        return;
    changed_peers_.push_back(peer);
    schedule();
}

void Node::notify(Notifier& notifier)
{
    notifiers_.push_back(notifier);
    schedule();
}

void Node::schedule()
{
    if (!std::exchange(is_scheduled_, true))
        task_.post();
}

void Node::run()
{
    call_user();
    serve_peers();
    is_scheduled_ = false;
    if (!notifiers_.empty() || !changed_peers_.empty() || !ready_sockets_.empty() || !awake_peers_.empty())
        schedule();
    else if (is_closed_ && links_ == 0)
        destroy(loop_, this);
}

// Each list is taken only as far as it reached at the start, so that callbacks cannot keep the loop here.
void Node::call_user()
{
    for (size_t left = changed_peers_.size(); left != 0 && !changed_peers_.empty(); --left) {
        rp_rds_peer_info info;
        take_front(changed_peers_)->describe(info);
        if (info.state == RP_RDS_CONNECTING) // the news is the failure before this attempt
            info.state = RP_RDS_DOWN;
        options_.handler(options_.context, &info);
    }
    for (size_t left = notifiers_.size(); left != 0; --left) {
        Notifier& notifier = *take_front(notifiers_);
        notifier.done(notifier.context, notifier.status);
        notifier.dispose(notifier);
    }
    for (size_t left = ready_sockets_.size(); left != 0; --left)
        take_front(ready_sockets_)->dispatch();
}

void Node::serve_peers()
{
    for (size_t left = awake_peers_.size(); left != 0; --left) {
        // It stays listed while it is served, so that it does not wake itself.
        Peer& peer = awake_peers_.front();
        peer.serve();
        awake_peers_.pop_front();
        if (peer.is_idle())
            idle_peers_.insert(peer.inbox().has_history() ? idle_peers_.end() : idle_peers_.begin(), peer);
        else if (peer.is_silent())
            silent_peers_.push_back(peer);
    }
}

} // namespace rp::rds
