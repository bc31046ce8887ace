// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/server.h"

#include "core/util/assert.h"
#include "core/util/report.h"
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
    RP_TRY(rp_cm_create(loop_, method<&Server::on_event>, this, &listener_));
    RP_TRY(rp_cm_bind(listener_, &local));
    return rp_cm_listen(listener_, 0);
}

void Server::close()
{
    rp_cm_destroy(std::exchange(listener_, nullptr));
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

void Server::on_event(const rp_cm_event* event)
{
    // A callback may close the server.
    retain();
    if (event->type == RP_CM_CONNECT_REQUEST) {
        if (admit(*event) != RP_OK) {
            count(loop_, Counter::rpc_connections_refused);
            rp_cm_reject(event->id, nullptr, 0);
            rp_cm_destroy(event->id);
        }
    } else if (event->is_final && settings_.on_event != nullptr) {
        const rp_rpc_event stopped{.type = RP_RPC_SERVER_STOPPED, .status = event->status};
        settings_.on_event(settings_.context, &stopped);
    }
    release();
}

rp_status Server::admit(const rp_cm_event& request)
{
    rp_cm_info cm{.size = sizeof cm};
    RP_TRY(rp_cm_query(request.id, &cm));
    if (settings_.admit != nullptr && !settings_.admit(settings_.context, &cm.peer))
        return RP_E_PERMISSION;
    if (listener_ == nullptr)
        return RP_E_CLOSED;
    if (is_full() && !evict_silent()) {
        report_limit(loop_, "rpc: rejected a client at the limit of connections; raise max_connections", cm.peer,
                     ", limit ", settings_.max_connections);
        return RP_E_NO_RESOURCES;
    }

    Conn* conn = create<Conn>(loop_, loop_, settings_, cm.peer, this);
    const rp_status status = conn != nullptr ? conn->accept(request) : RP_E_NO_MEMORY;
    if (status != RP_OK) {
        destroy(loop_, conn);
        note_shortage(cm.peer, status);
    }
    return status;
}

bool Server::is_full() const
{
    const auto holds_place = [](const Conn& conn) { return conn.link() != nullptr && conn.link()->holds_place(); };
    return conns_.size() >= settings_.max_connections &&
           std::ranges::count_if(conns_, holds_place) >= settings_.max_connections;
}

bool Server::evict_silent(const SharedReceives* shared)
{
    for (const Conn& conn : conns_) {
        Link* link = conn.link();
        if (link != nullptr && link->has_been_silent_for(first_call_grace_ns) &&
            (shared == nullptr || link->shared_receives() == shared)) {
            report_limit(loop_, "rpc: dropped a client that never made a call, to make room for another", link->peer());
            link->evict();
            return true;
        }
    }
    return false;
}

// What a silent client gives back serves the next attempt.
void Server::note_shortage(const rp_addr& peer, rp_status cause)
{
    report_limit(loop_, "rpc: turned a client away, for lack of memory or device resources", peer, ": ",
                 rp_status_message(cause));
    evict_silent();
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
    rp_cm_info cm{.size = sizeof cm};
    rp_cm_query(listener_, &cm);
    return {.connections = static_cast<uint32_t>(conns_.size()), .provider = cm.provider, .local = cm.local};
}

} // namespace rp::rpc
