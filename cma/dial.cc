// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "cma/dial.h"

#include "core/util/address.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "core/util/trace.h"

using namespace rp;
using namespace rp::cma;

static constexpr uint64_t first_backoff_ns = 50 * RP_MILLISECOND;

rp_status rp::cma::load_options(rp_loop* loop, const rp_dial_options* given, rp_dial_options& options)
{
    if (const rp_status status = load_sized(given, options); status != RP_OK)
        return fail(loop, status, "rp_dial_options.size must be that of the struct, whose unknown fields must be zero");
    if (options.handler == nullptr)
        return fail(loop, RP_E_INVALID, "rp_dial_options needs a handler");
    if ((options.flags & ~uint32_t{RP_DIAL_RECONNECT | RP_DIAL_KEEP_DIALING | RP_DIAL_BY_HOST | RP_DIAL_KEEP_IDS |
                                   RP_DIAL_IPV6_ONLY}) != 0)
        return fail(loop, RP_E_INVALID, "rp_dial_options has an unknown flag");
    if (options.type_of_service > UINT8_MAX)
        return fail(loop, RP_E_INVALID, "rp_dial_options.type_of_service goes up to 255");
    options.name = options.name != nullptr ? options.name : "dial";
    options.max_backoff_ns = or_default(options.max_backoff_ns, 5 * RP_SECOND);
    options.max_connections = or_default(options.max_connections, 1024);
    return RP_OK;
}

void rp::cma::make_room(rp_loop* loop, Admission& admission, const char* name, const rp_addr& peer, rp_status shortage)
{
    report_limit(loop,
                 "turned a client away for lack of memory or device resources; give each less, or raise the system's "
                 "limit",
                 name, " ", peer, ": ", rp_status_message(shortage));
    if (Place* evicted = admission.evict_oldest(loop))
        static_cast<rp_dial*>(evicted)->on_evicted();
}

rp_dial::rp_dial(rp_loop* its_loop, const rp_dial_options& options, const rp_addr& peer)
    : Place{.loop = its_loop, .eviction{its_loop, method<&rp_dial::on_evicted>, this}}, options_{options}, peer_{peer},
      latest_{.peer = peer}, pause_{its_loop, method<&rp_dial::redial>, this}
{
}

rp_dial::~rp_dial()
{
    if (!is_client())
        admission->release(loop);
}

void rp_dial::release()
{
    if (--references_ == 0)
        destroy(loop, this);
}

void rp_dial::set_handler(rp_dial_handler* handler, void* context)
{
    options_.handler = handler;
    options_.context = context;
}

bool rp_dial::would_redial() const
{
    const uint32_t wanted = RP_DIAL_KEEP_DIALING | (has_been_up_ ? RP_DIAL_RECONNECT : 0);
    return is_client() && (options_.flags & wanted) != 0;
}

rp_status rp_dial::start()
{
    const rp_status status = resolve();
    if (status == RP_OK || !would_redial())
        return status;
    // The owner hears of the failure when it comes again, and not inside this call.
    drop_id();
    pause_.start(0);
    return RP_OK;
}

rp_status rp_dial::resolve()
{
    RP_TRY(rp_cm_create(loop, method<&rp_dial::on_cm_event>, this, &id_));
    if (options_.type_of_service != 0)
        RP_TRY(rp_cm_set_type_of_service(id_, static_cast<uint8_t>(options_.type_of_service)));
    if (options_.service_id != 0)
        RP_TRY(rp_cm_set_service_id(id_, options_.service_id));
    if (options_.local.family != 0)
        RP_TRY(rp_cm_bind(id_, &options_.local));
    RP_TRY(rp_cm_resolve_addr(id_, &peer_, options_.timeout_ns));
    state_ = State::connecting;
    return RP_OK;
}

void rp_dial::redial()
{
    const Reference reference{*this};
    if (const rp_status status = cause_ != RP_OK ? cause_ : resolve(); status != RP_OK)
        finish(status, nullptr);
}

void rp_dial::adopt(rp_cm_id* request)
{
    id_ = request;
    state_ = State::connecting;
    rp_cm_set_handler(id_, method<&rp_dial::on_cm_event>, this);
}

rp_status rp_dial::emit(rp_dial_event_type type, const rp_cm_event* cm)
{
    if (state_ != State::connecting && state_ != State::up)
        return RP_E_CLOSED;
    const rp_dial_event event{.type = type, .dial = this, .id = id_, .peer = &peer_, .cm = cm};
    return options_.handler(options_.context, &event);
}

void rp_dial::on_cm_event(const rp_cm_event* event)
{
    const Reference reference{*this};
    if (event->is_final)
        return finish(cause_ != RP_OK ? cause_ : event->status, event);
    if (state_ == State::ending)
        return;
    if (const rp_status status = advance(*event); status != RP_OK)
        disconnect(status);
}

rp_status rp_dial::advance(const rp_cm_event& event)
{
    switch (event.type) {
    case RP_CM_ADDR_RESOLVED:
        RP_TRY(emit(RP_DIAL_CM_EVENT, &event));
        return state_ == State::connecting ? rp_cm_resolve_route(id_, options_.timeout_ns) : RP_OK;
    case RP_CM_ROUTE_RESOLVED:
        return emit(RP_DIAL_READY, &event);
    case RP_CM_ESTABLISHED:
        state_ = State::up;
        up_ns_ = rp_now_ns(loop);
        has_been_up_ = true;
        if (!is_client())
            admission->restart_silence(*this);
        return emit(RP_DIAL_UP, &event);
    case RP_CM_ADDR_CHANGE: // a new id follows the address
        return would_redial() ? RP_E_CONNECTION_LOST : emit(RP_DIAL_CM_EVENT, &event);
    default:
        return emit(RP_DIAL_CM_EVENT, &event);
    }
}

rp_status rp_dial::proceed(const rp_cm_params* given)
{
    if (id_ == nullptr)
        return RP_E_CLOSED;
    rp_cm_params params;
    if (const rp_status status = load_sized(given, params); status != RP_OK)
        return fail(loop, status, "the parameters' `size` is not set, or they use a later release's field");
    params.size = sizeof params;
    params.timeout_ns = or_default(params.timeout_ns, options_.timeout_ns);
    return is_client() ? rp_cm_connect(id_, &params) : rp_cm_accept(id_, &params);
}

void rp_dial::confirm()
{
    backoff_ns_ = 0;
    if (!is_client() && (state_ == State::connecting || state_ == State::up))
        admission->confirm(*this);
}

void rp_dial::disconnect(rp_status cause)
{
    const bool is_symptom = cause == RP_E_CLOSED || cause == RP_E_FLUSHED;
    if (state_ == State::connecting || state_ == State::up) {
        state_ = State::ending;
        cause_ = is_symptom ? RP_OK : cause;
        if (!is_client())
            admission->vacate(*this);
    } else if (state_ == State::pausing && !is_symptom && cause_ == RP_OK) {
        cause_ = cause != RP_OK ? cause : RP_E_CANCELED; // of the attempt that was to come
        pause_.start(0);
    }
    if (state_ == State::ending && !is_symptom)
        rp_cm_disconnect(id_);
}

bool rp_dial::evict()
{
    if (is_client() || !admission->evict(*this))
        return false;
    on_evicted();
    return true;
}

void rp_dial::on_evicted()
{
    if (state_ != State::connecting && state_ != State::up)
        return;
    const Reference reference{*this};
    report_limit(loop, "a client that never made a call loses its place, for want of room or memory", options_.name,
                 " ", peer_);
    emit(RP_DIAL_EVICTED, nullptr);
    disconnect(RP_E_NO_RESOURCES);
}

void rp_dial::on_listener_closed()
{
    admission->forget_member(*this);
    if (state_ == State::connecting)
        disconnect(RP_E_CANCELED);
}

void rp_dial::finish(rp_status status, const rp_cm_event* cm)
{
    state_ = State::down;
    // A peer that accepts and then drops has not earned a fresh back-off.
    if (up_ns_ != RP_FOREVER && rp_now_ns(loop) - up_ns_ > options_.max_backoff_ns)
        backoff_ns_ = 0;
    up_ns_ = RP_FOREVER;
    cause_ = RP_OK;
    if (!is_client() && admission->vacate(*this) != Place::State::evicted && is_shortage(status))
        make_room(loop, *admission, options_.name, peer_, status);
    if (state_ == State::closed)
        return;
    const bool gives_id = (options_.flags & RP_DIAL_KEEP_IDS) != 0;
    if (gives_id && cm == nullptr) // it never started, so the handler has not seen it, and it may yet have events
        drop_id();
    const rp_dial_event down{RP_DIAL_DOWN, status, !would_redial(), this, id_, &peer_, cm};
    if (gives_id) {
        latest_ = query();
        id_ = nullptr;
    }
    options_.handler(options_.context, &down);
    drop_id();
    if (state_ == State::closed || down.is_final)
        return;
    state_ = State::pausing;
    const uint64_t delay_ns = rp_dial_backoff(loop, &backoff_ns_, first_backoff_ns, options_.max_backoff_ns);
    trace(loop, options_.name, " ", peer_, ": ", rp_status_message(status), "; redial in ", delay_ns / RP_MILLISECOND,
          " ms");
    pause_.start(delay_ns);
}

rp_cm_info rp_dial::query() const
{
    rp_cm_info info{.size = sizeof info};
    return id_ != nullptr && rp_cm_query(id_, &info) == RP_OK && info.provider != nullptr ? info : latest_;
}

void rp_dial::drop_id()
{
    latest_ = query();
    rp_cm_destroy(std::exchange(id_, nullptr));
}

void rp_dial::close()
{
    if (std::exchange(state_, State::closed) == State::closed)
        return;
    if (!is_client())
        admission->vacate(*this);
    AcceptedHook::unlink();
    pause_.stop();
    drop_id();
    release();
}

static rp_status check_dial(const rp_dial* dial, const char* call = __builtin_FUNCTION())
{
    return dial != nullptr ? check_context(dial->loop, call) : RP_E_INVALID;
}

rp_status rp_dial_connect(rp_loop* loop, const rp_addr* peer, const rp_dial_options* options, rp_dial** dial)
{
    RP_TRY(check_context(loop));
    if (peer == nullptr || dial == nullptr)
        return fail(loop, RP_E_INVALID, "rp_dial_connect: `peer` or `dial` is null");
    rp_dial_options loaded;
    RP_TRY(load_options(loop, options, loaded));
    RP_TRY(check_address(peer));
    auto* made = create<rp_dial>(loop, loop, loaded, *peer);
    if (made == nullptr)
        return RP_E_NO_MEMORY;
    const rp_status status = made->start();
    if (status == RP_OK)
        *dial = made;
    else
        made->close();
    return status;
}

void rp_dial_set_handler(rp_dial* dial, rp_dial_handler* handler, void* context)
{
    if (check_dial(dial) != RP_OK)
        return;
    if (handler == nullptr)
        return report_limit(dial->loop, "refused a null handler in rp_dial_set_handler");
    dial->set_handler(handler, context);
}

rp_status rp_dial_proceed(rp_dial* dial, const rp_cm_params* params)
{
    RP_TRY(check_dial(dial));
    return dial->proceed(params);
}

void rp_dial_confirm(rp_dial* dial)
{
    if (check_dial(dial) == RP_OK)
        dial->confirm();
}

void rp_dial_disconnect(rp_dial* dial, rp_status cause)
{
    if (check_dial(dial) == RP_OK)
        dial->disconnect(cause);
}

bool rp_dial_evict(rp_dial* dial)
{
    return check_dial(dial) == RP_OK && dial->evict();
}

rp_status rp_dial_query(const rp_dial* dial, rp_cm_info* info)
{
    RP_TRY(check_dial(dial));
    return store_sized(dial->query(), info);
}

void rp_dial_close(rp_dial* dial)
{
    if (check_dial(dial) == RP_OK)
        dial->close();
}

// The jitter keeps the clients of a restarted server from returning in step, and crossed requests from crossing again.
uint64_t rp_dial_backoff(rp_loop* loop, uint64_t* bound_ns, uint64_t first_ns, uint64_t max_ns)
{
    if (check_context(loop) != RP_OK || bound_ns == nullptr)
        return max_ns;
    *bound_ns = std::min(std::max(2 * std::min<uint64_t>(*bound_ns, RP_FOREVER / 2), first_ns), max_ns);
    uint8_t jitter = 0;
    rp_random(loop, &jitter, sizeof jitter);
    return *bound_ns - *bound_ns / 1024 * jitter;
}
