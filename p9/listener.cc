// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Admits 9P clients, up to a bound and past the user's filter. On the loop.
// A 9P mount cannot reconnect, so a client keeps its place from its first request on, however long it is idle.
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"
#include "core/util/trace.h"
#include "p9/connection.h"
#include "p9/counters.h"

using namespace rp;
using namespace rp::p9;

struct rp_p9_listener : Pinned {
public:
    rp_p9_listener(rp_loop* loop, const rp_p9_options& options, rp_p9_handler* handler, void* context)
        : loop_{loop}, options_{options}, handler_{handler}, context_{context}
    {
    }

    rp_loop* loop() const { return loop_; }

    rp_status listen(const rp_addr& local)
    {
        RP_TRY(rp_cm_create(loop_, method<&rp_p9_listener::on_cm_event>, this, &id_));
        RP_TRY(rp_cm_bind(id_, &local));
        return rp_cm_listen(id_, 0);
    }

    rp_status query(rp_p9_info* info) const
    {
        return report(loop_, id_, {.msize = options_.msize, .connections = static_cast<uint32_t>(connections_.size())},
                      info);
    }

    void close()
    {
        while (!connections_.empty())
            connections_.front().orphan();
        rp_cm_destroy(std::exchange(id_, nullptr));
        if (!filtering_)
            destroy(loop_, this);
    }

private:
    void on_cm_event(const rp_cm_event* event)
    {
        if (event->type == RP_CM_CONNECT_REQUEST) {
            on_request(*event);
        } else if (event->is_final) {
            const rp_p9_event closed{.type = RP_P9_CLOSED, .status = event->status};
            handler_(context_, &closed);
        }
    }

    void on_request(const rp_cm_event& request)
    {
        rp_cm_info info{.size = sizeof info};
        rp_cm_query(request.id, &info);
        filtering_ = true;
        const bool is_admitted = options_.admit == nullptr || options_.admit(context_, &info.peer);
        filtering_ = false;
        if (id_ == nullptr) { // the filter closed us
            rp_cm_destroy(request.id);
            return destroy(loop_, this);
        }
        rp_status status = RP_E_PERMISSION;
        if (!is_admitted) {
            rp_cm_destroy(request.id);
        } else if (connections_.size() >= options_.max_connections && !evict_silent()) {
            status = RP_E_NO_RESOURCES;
            report_limit(loop_, "9p: a client is rejected; raise max_connections", "it is ", options_.max_connections);
            rp_cm_destroy(request.id);
        } else if (status = accept(request); status != RP_OK && status != RP_E_CLOSED) {
            report_limit(loop_,
                         "9p: a client is rejected for want of resources; lower depth or msize, or raise the "
                         "system's limit",
                         rp_status_message(status));
            evict_silent(); // so that its next attempt finds some
        }
        if (status != RP_OK) {
            count(loop_, Counter::p9_peers_refused);
            trace(loop_, "9p: refused ", info.peer, ": ", rp_status_message(status));
        }
    }

    // Takes the request's id, whatever becomes of it.
    rp_status accept(const rp_cm_event& request)
    {
        auto* conn = create<rp_p9_conn>(loop_, loop_, options_, handler_, context_);
        if (conn == nullptr) {
            rp_cm_destroy(request.id);
            return RP_E_NO_MEMORY;
        }
        const rp_status status = conn->accept(request, connections_);
        if (status != RP_OK)
            conn->close();
        return status;
    }

    // The one that has been here longest. False if all have spoken.
    bool evict_silent()
    {
        for (rp_p9_conn& conn : connections_) {
            if (conn.has_spoken())
                continue;
            count(loop_, Counter::p9_peers_evicted);
            report_limit(loop_, "9p: a client that has made no request loses its place, for want of room or memory",
                         "max_connections is ", options_.max_connections);
            conn.evict();
            return true;
        }
        return false;
    }

    rp_loop* const loop_;
    const rp_p9_options options_;
    rp_p9_handler* const handler_;
    void* const context_;
    rp_cm_id* id_ = nullptr;
    bool filtering_ = false;
    List<rp_p9_conn> connections_;
};

rp_status rp_p9_listen(rp_loop* loop, const rp_addr* local, const rp_p9_options* options, rp_p9_handler* handler,
                       void* context, rp_p9_listener** listener)
{
    RP_TRY(check_context(loop));
    if (local == nullptr || handler == nullptr || listener == nullptr)
        return fail(loop, RP_E_INVALID, "rp_p9_listen needs an address, a handler and a place for the listener");
    rp_p9_options loaded;
    RP_TRY(load_options(loop, options, loaded));
    auto* made = create<rp_p9_listener>(loop, loop, loaded, handler, context);
    if (made == nullptr)
        return RP_E_NO_MEMORY;
    const rp_status status = made->listen(*local);
    if (status == RP_OK)
        *listener = made;
    else
        made->close();
    return status;
}

rp_status rp_p9_listener_query(const rp_p9_listener* listener, rp_p9_info* info)
{
    if (listener == nullptr)
        return RP_E_INVALID;
    RP_TRY(check_context(listener->loop()));
    return listener->query(info);
}

void rp_p9_listener_close(rp_p9_listener* listener)
{
    if (listener != nullptr && check_context(listener->loop()) == RP_OK)
        listener->close();
}
