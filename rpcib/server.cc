// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/server.h"

#include "core/util/assert.h"
#include "rpcib/counters.h"

#include <algorithm>

namespace rp::rpc {
namespace {

// A client has this long for its first call before a newcomer may take its place.
constexpr uint64_t first_call_grace_ns = 2 * RP_SECOND;

} // namespace

Server::~Server()
{
    while (SharedReceives* shared = take_front(shared_receives_))
        shared->close();
}

rp_status Server::listen(const rp_addr& local)
{
    // A resend must reach the loop whose cache has its first copy.
    const uint32_t by_host = reply_cache_.is_enabled() ? uint32_t{RP_DIAL_BY_HOST} : 0;
    const uint32_t ipv6_only = (settings_.flags & RP_RPC_IPV6_ONLY) != 0 ? uint32_t{RP_DIAL_IPV6_ONLY} : 0;
    const rp_dial_options options{.size = sizeof options,
                                  .flags = by_host | ipv6_only,
                                  .handler = method<&Server::on_event>,
                                  .context = this,
                                  .name = "rpc",
                                  .timeout_ns = settings_.connect_timeout_ns,
                                  .max_connections = settings_.max_connections,
                                  .silent_ns = first_call_grace_ns};
    return rp_listen(loop_, &local, &options, &listener_);
}

rp_status Server::join(const Server& first)
{
    return rp_listener_join(first.listener_, loop_, this, &listener_);
}

void Server::close()
{
    rp_listener_close(std::exchange(listener_, nullptr));
    for (Conn& conn : conns_)
        conn.close();
    release();
}

void Server::release()
{
    if (--references_ == 0)
        destroy(loop_, this);
}

void Server::add(Conn& conn)
{
    retain();
    conns_.push_back(conn);
}

void Server::remove(Conn& conn)
{
    erase(conns_, conn);
    release();
}

// A callback may close the server, so nothing follows one.
rp_status Server::on_event(const rp_dial_event* event)
{
    if (event->type == RP_DIAL_ADMIT && settings_.admit != nullptr)
        return settings_.admit(settings_.context, event->peer) ? RP_OK : RP_E_PERMISSION;
    if (event->type == RP_DIAL_REQUEST)
        return create<Conn>(loop_, loop_, settings_, *event->peer, this, event->dial) != nullptr ? RP_OK
                                                                                                 : RP_E_NO_MEMORY;
    if (event->type == RP_DIAL_REFUSED)
        count(loop_, Counter::rpc_connections_refused);
    if (event->type == RP_DIAL_STOPPED && settings_.on_event != nullptr) {
        const rp_rpc_event stopped{.type = RP_RPC_SERVER_STOPPED, .status = event->status};
        settings_.on_event(settings_.context, &stopped);
    }
    return RP_OK;
}

bool Server::evict_silent(const SharedReceives& shared)
{
    return std::ranges::any_of(conns_, [&](const Conn& conn) {
        return conn.link() != nullptr && conn.link()->shared_receives() == &shared && rp_dial_evict(conn.dial());
    });
}

rp_status Server::shared_receives(rp_device* device, SharedReceives*& shared)
{
    if (settings_.shared_receives == 0 || (rp_device_query(device)->capabilities & RP_CAN_SHARE_RECEIVES) == 0)
        return RP_OK;
    for (SharedReceives& candidate : shared_receives_) {
        if (candidate.serves(device)) {
            shared = &candidate;
            return RP_OK;
        }
    }
    auto* fresh = create<SharedReceives>(loop_, loop_, device);
    if (fresh == nullptr)
        return RP_E_NO_MEMORY;
    if (const rp_status status = fresh->open(settings_.shared_receives, settings_.receive_bytes()); status != RP_OK) {
        fresh->close();
        return status;
    }
    shared_receives_.push_back(*fresh);
    shared = fresh;
    return RP_OK;
}

rp_rpc_server_info Server::info() const
{
    rp_listener_info info{.size = sizeof info};
    rp_listener_query(listener_, &info);
    return {.connections = info.connections, .provider = info.provider, .local = info.local};
}

} // namespace rp::rpc
