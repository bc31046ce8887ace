// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Admits 9P clients, up to a bound and past the user's filter. On the loop.
// A 9P mount cannot reconnect, so a client keeps its place from its first request on, however long it is idle.
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"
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
        const rp_dial_options options{.size = sizeof options,
                                      .handler = method<&rp_p9_listener::on_event>,
                                      .context = this,
                                      .name = "9p",
                                      .timeout_ns = options_.connect_timeout_ns,
                                      .max_connections = options_.max_connections,
                                      .silent_ns = 1};
        return rp_listen(loop_, &local, &options, &listener_);
    }

    rp_status make_sibling(rp_loop* loop, void* context, rp_p9_listener** sibling) const
    {
        auto* made = create<rp_p9_listener>(loop, loop, options_, handler_, context);
        return made != nullptr
                   ? made->finish_opening(rp_listener_join(listener_, loop, made, &made->listener_), sibling)
                   : RP_E_NO_MEMORY;
    }

    rp_status finish_opening(rp_status status, rp_p9_listener** opened)
    {
        if (status == RP_OK)
            *opened = this;
        else
            close();
        return status;
    }

    rp_status query(rp_p9_info* info) const
    {
        rp_listener_info ours{.size = sizeof ours};
        RP_TRY(rp_listener_query(listener_, &ours));
        return store_info(
            loop_,
            {.msize = options_.msize, .connections = ours.connections, .provider = ours.provider, .local = ours.local},
            info);
    }

    void close()
    {
        rp_listener_close(listener_);
        destroy(loop_, this);
    }

private:
    // A callback may close the listener, so nothing follows one.
    rp_status on_event(const rp_dial_event* event)
    {
        if (event->type == RP_DIAL_ADMIT && options_.admit != nullptr)
            return options_.admit(context_, event->peer) ? RP_OK : RP_E_PERMISSION;
        if (event->type == RP_DIAL_REQUEST) {
            auto* conn = create<rp_p9_conn>(loop_, loop_, options_, handler_, context_);
            if (conn == nullptr)
                return RP_E_NO_MEMORY;
            conn->accept(*event);
        } else if (event->type == RP_DIAL_REFUSED) {
            count(loop_, Counter::p9_peers_refused);
        } else if (event->type == RP_DIAL_STOPPED) {
            const rp_p9_event closed{.type = RP_P9_CLOSED, .status = event->status};
            handler_(context_, &closed);
        }
        return RP_OK;
    }

    rp_loop* const loop_;
    const rp_p9_options options_;
    rp_p9_handler* const handler_;
    void* const context_;
    rp_listener* listener_ = nullptr;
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
    return made != nullptr ? made->finish_opening(made->listen(*local), listener) : RP_E_NO_MEMORY;
}

rp_status rp_p9_listener_join(const rp_p9_listener* first, rp_loop* loop, void* context, rp_p9_listener** listener)
{
    RP_TRY(check_context(loop));
    if (first == nullptr || listener == nullptr)
        return fail(loop, RP_E_INVALID, "rp_p9_listener_join needs a listener to join, and a place for the new one");
    return first->make_sibling(loop, context, listener);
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
