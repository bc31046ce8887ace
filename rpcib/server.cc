// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/server.h"

#include "core/assert.h"
#include "core/counters.h"
#include "core/trace.h"

namespace rp::rpc {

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
    if (conns_.size() >= settings_.max_connections) {
        trace(loop_, "rpc ", cm.peer, ": rejected, at the limit of ", settings_.max_connections, " connections");
        return RP_E_NO_RESOURCES;
    }
    if (settings_.admit != nullptr && !settings_.admit(settings_.context, &cm.peer))
        return RP_E_PERMISSION;
    if (listener_ == nullptr)
        return RP_E_CLOSED;

    Conn* conn = create<Conn>(loop_, loop_, settings_, cm.peer, this);
    const rp_status status = conn != nullptr ? conn->accept(request) : RP_E_NO_MEMORY;
    if (status != RP_OK)
        destroy(loop_, conn);
    return status;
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
