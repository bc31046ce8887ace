// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A request's way to a dial: the first listener picks its loop, and that loop's listener admits it.
#include "cma/dial.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/hold.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "core/util/trace.h"

using namespace rp;
using namespace rp::cma;

struct rp_listener : Member, Pinned {
    rp_listener(rp_loop* its_loop, const rp_dial_options& options) : Member{.loop = its_loop}, options_{options} {}

    ~rp_listener()
    {
        if (admission_ != nullptr)
            admission_->release(loop);
    }

    void retain() { ++references_; }

    void release()
    {
        if (--references_ == 0)
            destroy(loop, this);
    }

    rp_status open(const rp_addr& local)
    {
        local_ = local;
        admission_ = Admission::create(*this, options_);
        return admission_ != nullptr ? listen() : RP_E_NO_MEMORY;
    }

    // Reads only what is fixed for life, since it runs on the other loop. Null without memory.
    rp_listener* make_sibling(rp_loop* other_loop, void* context) const
    {
        rp_dial_options options = options_;
        options.context = context;
        auto* sibling = create<rp_listener>(other_loop, other_loop, options);
        if (sibling != nullptr) {
            sibling->admission_ = admission_;
            admission_->join(*sibling);
        }
        return sibling;
    }

    rp_listener_info query() const { return admission_->describe(); }

    // It stays for the requests that are on their way to it, each of which holds a reference.
    void close()
    {
        is_closed_ = true;
        hold_.closing();
        relisten_.stop();
        rp_cm_destroy(std::exchange(id_, nullptr));
        if (admission_ != nullptr)
            references_ += admission_->leave(*this);
        while (rp_dial* dial = take_front(accepted_))
            dial->on_listener_closed();
        release();
    }

private:
    rp_status listen()
    {
        RP_TRY(rp_cm_create(loop, method<&rp_listener::on_cm_event>, this, &id_));
        if ((options_.flags & RP_DIAL_IPV6_ONLY) != 0)
            RP_TRY(rp_cm_set_ipv6_only(id_));
        if (options_.service_id != 0)
            RP_TRY(rp_cm_set_service_id(id_, options_.service_id));
        RP_TRY(rp_cm_bind(id_, &local_));
        RP_TRY(rp_cm_listen(id_, 0));
        rp_cm_info bound{.size = sizeof bound};
        RP_TRY(rp_cm_query(id_, &bound));
        local_.port = bound.local.port;
        admission_->set_address(bound);
        return RP_OK;
    }

    // An address may have moved to another device, and a device that was removed may come back.
    void listen_later()
    {
        rp_cm_destroy(std::exchange(id_, nullptr));
        relisten_.start(options_.max_backoff_ns);
    }

    void listen_again()
    {
        if (listen() != RP_OK)
            listen_later();
    }

    void on_cm_event(const rp_cm_event* event)
    {
        const Reference reference{*this};
        if (event->type == RP_CM_CONNECT_REQUEST) {
            on_request(*event);
        } else if ((options_.flags & RP_DIAL_RECONNECT) == 0) {
            if (event->is_final)
                emit({.type = RP_DIAL_STOPPED, .status = event->status, .cm = event});
        } else if (event->is_final || event->type == RP_CM_ADDR_CHANGE) {
            trace(loop, options_.name, " ", local_, ": must listen anew");
            listen_later();
        }
    }

    static rp_addr peer_of(const rp_cm_event& request)
    {
        rp_cm_info info{.size = sizeof info};
        rp_cm_query(request.id, &info);
        return info.peer;
    }

    void on_request(const rp_cm_event& request)
    {
        const rp_addr peer = peer_of(request);
        bool is_handed_over = false;
        if (const rp_status status = admission_->distribute(*this, request.id, peer, arrive, is_handed_over);
            status != RP_OK) {
            report_limit(loop, "rejected a client that could not be handed to another loop", options_.name, " ", peer,
                         ": ", status == RP_E_CLOSED ? "its host's listener has closed" : rp_status_message(status));
            rp_cm_destroy(request.id);
            note_refusal(peer, status);
        } else if (!is_handed_over) {
            serve(request);
        }
    }

    // The first event of a request that was handed over: the request again, or a final one.
    static void arrive(void* member, const rp_cm_event* event)
    {
        auto& self = static_cast<rp_listener&>(*static_cast<Member*>(member));
        self.admission_->note_arrival(self);
        if (!self.is_closed_)
            self.retain();
        if (event->type == RP_CM_CONNECT_REQUEST)
            self.serve(*event);
        else
            rp_cm_destroy(event->id);
        self.release();
    }

    void serve(const rp_cm_event& request)
    {
        const rp_addr peer = peer_of(request);
        rp_status status = emit({.type = RP_DIAL_ADMIT, .id = request.id, .peer = &peer, .cm = &request});
        rp_dial* dial = status == RP_OK && !is_closed_ ? create<rp_dial>(loop, loop, options_, peer) : nullptr;
        if (dial != nullptr) {
            status = accept(*dial, request, peer);
        } else {
            rp_cm_destroy(request.id);
            if (status == RP_OK && !is_closed_) {
                status = RP_E_NO_MEMORY;
                make_room(loop, *admission_, options_.name, peer, status);
            }
        }
        if (status != RP_OK)
            note_refusal(peer, status);
    }

    rp_status accept(rp_dial& dial, const rp_cm_event& request, const rp_addr& peer)
    {
        const Reference reference{dial};
        dial.adopt(request.id);
        Place* evicted = nullptr;
        if (!admission_->take(dial, *this, evicted)) {
            report_limit(loop, "rejected a client at the limit of connections; raise max_connections", options_.name,
                         " ", peer, ", limit ", options_.max_connections);
            dial.close();
            return RP_E_NO_RESOURCES;
        }
        accepted_.push_back(dial);
        if (evicted != nullptr)
            static_cast<rp_dial*>(evicted)->on_evicted();
        rp_status status = dial.emit(RP_DIAL_REQUEST, &request);
        if (status != RP_OK) {
            dial.close();
            if (is_shortage(status))
                make_room(loop, *admission_, options_.name, peer, status);
        } else if (status = dial.emit(RP_DIAL_READY, &request); status != RP_OK) {
            dial.disconnect(status);
        }
        return status;
    }

    // No reason goes to the peer: Linux's RDS reads it in host order, and after most values never dials again.
    void note_refusal(const rp_addr& peer, rp_status status)
    {
        trace(loop, options_.name, " ", peer, ": refused, ", rp_status_message(status));
        emit({.type = RP_DIAL_REFUSED, .status = status, .peer = &peer});
    }

    rp_status emit(const rp_dial_event& event)
    {
        return is_closed_ ? RP_E_CLOSED : options_.handler(options_.context, &event);
    }

    const rp_dial_options options_;
    Admission* admission_ = nullptr;
    rp_cm_id* id_ = nullptr; // only the first has one
    rp_addr local_{};
    bool is_closed_ = false;
    uint32_t references_ = 1;
    LightList<rp_dial, AcceptedHook> accepted_;
    Timer relisten_{loop, method<&rp_listener::listen_again>, this};
    LoopHold hold_{loop};
};

rp_status rp_listen(rp_loop* loop, const rp_addr* local, const rp_dial_options* options, rp_listener** listener)
{
    RP_TRY(check_context(loop));
    if (local == nullptr || listener == nullptr)
        return fail(loop, RP_E_INVALID, "rp_listen: `local` or `listener` is null");
    rp_dial_options loaded;
    RP_TRY(load_options(loop, options, loaded));
    auto* made = create<rp_listener>(loop, loop, loaded);
    if (made == nullptr)
        return RP_E_NO_MEMORY;
    const rp_status status = made->open(*local);
    if (status == RP_OK)
        *listener = made;
    else
        made->close();
    return status;
}

rp_status rp_listener_join(const rp_listener* first, rp_loop* loop, void* context, rp_listener** listener)
{
    RP_TRY(check_context(loop));
    if (first == nullptr || listener == nullptr)
        return fail(loop, RP_E_INVALID, "rp_listener_join: `first` or `listener` is null");
    *listener = first->make_sibling(loop, context);
    return *listener != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

rp_status rp_listener_query(const rp_listener* listener, rp_listener_info* info)
{
    RP_TRY(listener != nullptr ? check_context(listener->loop) : RP_E_INVALID);
    return store_sized(listener->query(), info);
}

void rp_listener_close(rp_listener* listener)
{
    if (listener != nullptr && check_context(listener->loop) == RP_OK)
        listener->close();
}
