// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An id's way to a connection, and its end. passive.cc has what only listeners and their requests do.
#include "cma/id.h"

#include "cma/retry.h"
#include "core/util/address.h"
#include "core/util/assert.h"
#include "core/util/probe.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "core/util/trace.h"

#include <algorithm>

using namespace rp;
using namespace rp::cma;

namespace {

constexpr uint64_t default_timeout_ns = 10 * RP_SECOND;
constexpr uint32_t default_read_depth = 16;
// How long a broken queue pair waits for the connection manager to say why.
constexpr uint64_t diagnosis_ns = RP_SECOND;

constexpr const char* event_names[] = {
    "address resolved", "route resolved", "connect request", "established",     "address error",
    "route error",      "rejected",       "unreachable",     "connect error",   "disconnected",
    "device removal",   "address change", "multicast join",  "multicast error",
};
static_assert(std::size(event_names) == RP_CM_MULTICAST_ERROR);

struct StateName {
    const char* word;   // for tracers
    const char* phrase; // for a refusal
};

constexpr StateName state_names[] = {
    {"idle", "new"},
    {"bound", "bound"},
    {"listening", "listening"},
    {"addr_query", "resolving its address"},
    {"addr_resolved", "without a route"},
    {"route_query", "resolving its route"},
    {"route_resolved", "ready to connect"},
    {"connecting", "connecting"},
    {"offered", "an unannounced request"},
    {"requested", "an unanswered request"},
    {"accepting", "accepting"},
    {"established", "connected"},
    {"closing", "closing"},
    {"closed", "closed"},
};
static_assert(std::size(state_names) == static_cast<size_t>(State::total));

constexpr const StateName& name_of(State state)
{
    return state_names[static_cast<size_t>(state)];
}

} // namespace

constinit const EndpointHandlers rp_cm_id::endpoint_handlers = {
    .on_request = method<&rp_cm_id::on_request>,
    .on_device_ready = method<&rp_cm_id::on_device_ready>,
    .on_routed = method<&rp_cm_id::on_routed>,
    .on_connected = method<&rp_cm_id::on_connected>,
    .on_event = method<&rp_cm_id::on_event>,
    .on_fault = method<&rp_cm_id::on_fault>,
    .on_ended = method<&rp_cm_id::stop>,
    .on_drained = method<&rp_cm_id::on_drained>,
};

rp_status rp_cm_id::admit(Input input) const
{
    const Verdict verdict = transition(state_, input).verdict;
    RP_ASSERT(verdict != Verdict::bug);
    if (verdict == Verdict::go)
        return RP_OK;
    if (verdict == Verdict::late)
        return RP_E_CLOSED;
    return fail(loop_, RP_E_STATE, "the id is ", name_of(state_).phrase);
}

void rp_cm_id::advance(Input input, rp_status cause)
{
    const State before = std::exchange(state_, transition(state_, input).next);
    probe::state(this, name_of(before).word, name_of(state_).word, cause);
    deadline_.stop();
}

bool rp_cm_id::take(Input event, rp_status cause)
{
    if (admit(event) != RP_OK)
        return false;
    advance(event, cause);
    return true;
}

void rp_cm_id::set_handler(rp_cm_handler* handler, void* context)
{
    handler_ = handler;
    context_ = context;
}

// The last provider takes whatever the others do not serve, and says why if it cannot.
Instance* rp_cm_id::choose_provider(const rp_addr& addr, bool is_local) const
{
    Instance* last = &loop_->instances.back();
    for (Instance& instance : loop_->instances) {
        const auto serves = instance.provider->serves;
        if (&instance != last && (serves == nullptr || serves(&instance, &addr, is_local)))
            return &instance;
    }
    return last;
}

// False without memory.
bool rp_cm_id::attach_endpoint(Instance& instance)
{
    endpoint_ = Endpoint::create(instance, this, endpoint_handlers);
    if (endpoint_ == nullptr)
        return false;
    endpoint_->is_datagram = is_datagram_;
    endpoint_->type_of_service = type_of_service_;
    endpoint_->is_ipv6_only = is_ipv6_only_;
    endpoint_->service_id = service_id_;
    return true;
}

rp_status rp_cm_id::create_endpoint(const rp_addr& addr, bool is_local)
{
    Instance& instance = *choose_provider(addr, is_local);
    if (is_datagram_ && instance.provider->address_handle_create == nullptr)
        return fail(loop_, RP_E_UNSUPPORTED, "the ", instance.provider->name, " provider has no datagrams");
    if (service_id_ != 0 && (instance.provider->flags & OS_PROVIDER_SERVICE_IDS) == 0)
        return fail(loop_, RP_E_UNSUPPORTED, "the ", instance.provider->name, " provider has no service ids");
    if (instance.capture != nullptr && (instance.provider->flags & OS_PROVIDER_CAPTURES) == 0) {
        rp_loop_note(loop_, RP_E_UNSUPPORTED,
                     "an RDMA device serves the address, and its traffic cannot be captured here; choose the "
                     "iwarp provider, or run tcpdump on the device or its interface");
        return RP_E_UNSUPPORTED;
    }
    return attach_endpoint(instance) ? RP_OK : RP_E_NO_MEMORY;
}

rp_status rp_cm_id::set_type_of_service(uint8_t type_of_service)
{
    RP_TRY(admit(Input::tune));
    type_of_service_ = type_of_service;
    return RP_OK;
}

rp_status rp_cm_id::set_ipv6_only()
{
    RP_TRY(admit(Input::tune));
    is_ipv6_only_ = true;
    return RP_OK;
}

rp_status rp_cm_id::set_service_id(uint64_t service_id)
{
    constexpr uint64_t locally_assigned = 0x02;
    RP_TRY(admit(Input::tune));
    if (service_id == 0 || is_datagram_)
        return fail(loop_, RP_E_INVALID, "a service id is not 0, and is not for datagrams");
    if (service_id >> 56 == locally_assigned)
        return fail(loop_, RP_E_INVALID, "service ids that start with 0x02 are the system's to assign");
    service_id_ = service_id;
    return RP_OK;
}

rp_status rp_cm_id::bind(const rp_addr* local)
{
    RP_TRY(admit(Input::bind));
    RP_TRY(check_address(local));
    RP_TRY(create_endpoint(*local, true));
    Endpoint* endpoint = std::exchange(endpoint_, nullptr); // a failure spends it
    RP_TRY(endpoint->bind(*local));
    endpoint_ = endpoint;
    local_ = endpoint->local;
    advance(Input::bind);
    return RP_OK;
}

rp_status rp_cm_id::resolve_addr(const rp_addr* peer, uint64_t timeout_ns)
{
    RP_TRY(admit(Input::resolve_addr));
    RP_TRY(check_address(peer));
    if (state_ == State::bound && peer->family != local_.family)
        return fail(loop_, RP_E_BAD_ADDRESS, "the id is bound to ", local_, ", of the other family");
    if (endpoint_ == nullptr)
        RP_TRY(create_endpoint(*peer, false));
    advance(Input::resolve_addr);
    peer_ = *peer;
    set_deadline(timeout_ns);
    endpoint_->resolve_addr(*peer, or_default(timeout_ns, default_timeout_ns));
    return RP_OK;
}

void rp_cm_id::on_device_ready()
{
    if (service_id_ != 0 && state_ == State::addr_query &&
        !(endpoint_->own_device()->info.capabilities & RP_CAN_SERVICE_ID))
        return stop(fail(loop_, RP_E_UNSUPPORTED, "service ids need InfiniBand or RoCE"));
    if (!take(Input::device_ready))
        return;
    device_ = endpoint_->own_device();
    local_ = endpoint_->local;
    peer_ = endpoint_->peer;
    if (is_passive_)
        announce_request();
    else
        emit({.type = RP_CM_ADDR_RESOLVED}, false);
}

rp_status rp_cm_id::resolve_route(uint64_t timeout_ns)
{
    RP_TRY(admit(Input::resolve_route));
    advance(Input::resolve_route);
    set_deadline(timeout_ns);
    endpoint_->resolve_route(or_default(timeout_ns, default_timeout_ns));
    return RP_OK;
}

void rp_cm_id::on_routed()
{
    if (!take(Input::routed))
        return;
    has_route_ = true;
    emit({.type = RP_CM_ROUTE_RESOLVED}, false);
}

uint32_t rp_cm_id::max_private_data(Input input) const
{
    const rp_device_info& info = device_->info;
    if (input == Input::open)
        return 0;
    if (is_datagram_)
        return is_passive_ ? info.max_datagram_answer_data : info.max_datagram_connect_data;
    if (input == Input::answer)
        return info.max_reject_data;
    return is_passive_ ? info.max_accept_data : info.max_connect_data + (service_id_ != 0 ? OS_IP_HEADER_BYTES : 0);
}

rp_status rp_cm_id::check_private_data(Input input, const void* data, uint32_t bytes) const
{
    if (data == nullptr && bytes != 0)
        return fail(loop_, RP_E_INVALID, "the private data is null, but its length is not 0");
    if (const uint32_t limit = max_private_data(input); bytes > limit)
        return fail(loop_, RP_E_TOO_BIG, bytes, " bytes of private data, where the device takes ", limit);
    return RP_OK;
}

rp_status rp_cm_id::handshake(Input input, const rp_cm_params* given)
{
    RP_TRY(admit(input));
    rp_cm_params params;
    if (const rp_status status = load_sized(given, params); status != RP_OK)
        return fail(loop_, status, "the parameters' `size` is not set, or they use a later release's field");
    if ((params.flags & ~uint32_t{RP_CM_RNR_RETRY | RP_CM_PASSIVE_FIRST | RP_CM_ATOMICS}) != 0 || params.reserved != 0)
        return fail(loop_, RP_E_INVALID, "the parameters have an unknown flag, or `reserved` is not zero");
    RP_TRY(check_private_data(input, params.private_data, params.private_data_bytes));
    RP_TRY(encode_retry(loop_, params, endpoint_->retry));
    RP_TRY(endpoint_->queue_pair.configure(params));

    // A request has already lowered these to what the peer allows.
    if (!is_passive_) {
        responder_resources_ = device_->info.max_responder_resources;
        initiator_depth_ = device_->info.max_initiator_depth;
    }
    responder_resources_ = std::min(responder_resources_, or_default(params.responder_resources, default_read_depth));
    initiator_depth_ = std::min(initiator_depth_, or_default(params.initiator_depth, default_read_depth));
    os_hello& ours = endpoint_->ours;
    ours.responder_resources = responder_resources_;
    ours.initiator_depth = initiator_depth_;
    ours.private_data_bytes = params.private_data_bytes;
    copy_bytes(ours.private_data, params.private_data, params.private_data_bytes);

    advance(input);
    if (is_passive_)
        backlog_.accept();
    set_deadline(params.timeout_ns);
    input == Input::open ? endpoint_->open() : endpoint_->handshake();
    return RP_OK;
}

void rp_cm_id::on_connected()
{
    if (!take(Input::connected))
        return;
    if (!is_passive_) {
        responder_resources_ = std::min(responder_resources_, endpoint_->theirs.initiator_depth);
        initiator_depth_ = std::min(initiator_depth_, endpoint_->theirs.responder_resources);
    }
    if (symptom_ != RP_OK)
        deadline_.start(diagnosis_ns);
    local_ = endpoint_->local;
    loop_->count(Counter::cm_established);
    endpoint_->start(initiator_depth_);
    const bool has_destination = is_datagram_ && endpoint_->destination.qp_number != 0;
    emit({.type = RP_CM_ESTABLISHED, .destination = has_destination ? &endpoint_->destination : nullptr}, !is_passive_);
}

rp_status rp_cm_id::check_datagram() const
{
    return is_datagram_ ? RP_OK : fail(loop_, RP_E_INVALID, "the call needs an id from rp_cm_create_datagram");
}

rp_status rp_cm_id::open(const rp_cm_params* params)
{
    RP_TRY(check_datagram());
    return handshake(Input::open, params);
}

rp_status rp_cm_id::admit_group(const rp_addr* group) const
{
    RP_TRY(admit(Input::group));
    RP_TRY(check_datagram());
    return check_address(group);
}

rp_status rp_cm_id::join(const rp_addr* group)
{
    RP_TRY(admit_group(group));
    return endpoint_->memberships.join(*group);
}

rp_status rp_cm_id::leave(const rp_addr* group)
{
    RP_TRY(admit_group(group));
    return endpoint_->memberships.leave(*group);
}

void rp_cm_id::on_event(const rp_cm_event& event)
{
    if (state_ != State::offered && state_ < State::closing)
        emit(event, false);
}

rp_status rp_cm_id::refuse_post() const
{
    if (state_ >= State::closing)
        return RP_E_CLOSED;
    return fail(loop_, RP_E_STATE, "requests need RP_CM_ADDR_RESOLVED or RP_CM_CONNECT_REQUEST first");
}

void rp_cm_id::set_deadline(uint64_t timeout_ns)
{
    deadline_.start(or_default(timeout_ns, default_timeout_ns));
}

void rp_cm_id::on_deadline()
{
    stop(symptom_ != RP_OK ? symptom_ : RP_E_TIMEOUT);
}

void rp_cm_id::on_fault(rp_status fault, bool symptom)
{
    if (state_ >= State::closing) {
        // A peer that hit a fault closes too, and that news can come first.
        if (!symptom && cause_ == RP_E_PEER_CLOSED && fault != RP_E_TIMEOUT && fault != RP_E_CONNECTION_LOST)
            cause_ = fault;
    } else if (!symptom) {
        stop(fault);
    } else if (symptom_ == RP_OK) {
        symptom_ = fault == RP_E_FLUSHED ? RP_E_CONNECTION_LOST : fault;
        deadline_.start(diagnosis_ns);
    }
}

void rp_cm_id::stop(rp_status cause, bool with_private_data)
{
    const State before = state_;
    if (!take(Input::stop, cause))
        return;
    if (is_passive_ && before != State::established && is_shortage(cause))
        report_lost_request(cause);
    stopped_in_ = before;
    cause_ = cause;
    cause_has_data_ = with_private_data;
    hold_.closing();
    stop_passive();
    if (endpoint_ != nullptr)
        endpoint_->close();
    else
        loop_->defer(conclude_);
}

uint32_t rp_cm_id::final_event_type() const
{
    if (cause_ == RP_E_DEVICE_REMOVED)
        return RP_CM_DEVICE_REMOVAL;
    if (cause_ == RP_OK || stopped_in_ == State::established || stopped_in_ == State::listening)
        return RP_CM_DISCONNECTED;
    if (stopped_in_ == State::addr_query)
        return RP_CM_ADDR_ERROR;
    if (stopped_in_ == State::route_query)
        return RP_CM_ROUTE_ERROR;
    if (cause_ == RP_E_REJECTED || cause_ == RP_E_REFUSED)
        return RP_CM_REJECTED;
    return cause_ == RP_E_TIMEOUT || cause_ == RP_E_UNREACHABLE ? RP_CM_UNREACHABLE : RP_CM_CONNECT_ERROR;
}

void rp_cm_id::on_drained(rp_status delivery)
{
    delivery_ = delivery;
    conclude();
}

void rp_cm_id::conclude()
{
    if (!submissions_.close()) // the last of them comes back here
        return;
    // An owner that destroyed a connection which seemed sound gets no final event, so the loop says it.
    const bool is_silent_loss =
        handler_ == nullptr && cause_ == RP_OK && delivery_ != RP_OK && delivery_ != RP_E_PEER_CLOSED;
    if (is_silent_loss)
        report_limit(loop_, "a connection was closed, and messages that it had sent may not have arrived", peer_);
    if (cause_ == RP_OK)
        cause_ = delivery_;
    take(Input::drained, cause_);
    hold_.closed(is_silent_loss);
    backlog_.leave(loop_);
    loop_->count(cause_ == RP_OK || cause_ == RP_E_PEER_CLOSED ? Counter::cm_closed : Counter::cm_failures);
    emit({.type = final_event_type(), .status = cause_, .is_final = true}, cause_has_data_);
    if (handler_ == nullptr)
        loop_->defer(free_);
}

void rp_cm_id::emit(rp_cm_event event, bool with_private_data)
{
    trace(loop_, "cm ", local_, " - ", peer_, ": ", event_names[event.type - RP_CM_ADDR_RESOLVED],
          event.status != RP_OK ? ", " : "", event.status != RP_OK ? rp_status_message(event.status) : "");
    if (handler_ == nullptr)
        return;
    event.id = this;
    event.responder_resources = responder_resources_;
    event.initiator_depth = initiator_depth_;
    if (with_private_data) {
        event.private_data = endpoint_->theirs.private_data;
        event.private_data_bytes = endpoint_->theirs.private_data_bytes;
    }
    handler_(context_, &event);
}

rp_cm_info rp_cm_id::query() const
{
    rp_cm_info info{.responder_resources = responder_resources_,
                    .initiator_depth = initiator_depth_,
                    .qp_number = endpoint_ != nullptr ? endpoint_->queue_pair.number : 0,
                    .provider = endpoint_ != nullptr ? endpoint_->provider().name : nullptr,
                    .local = local_,
                    .peer = peer_,
                    .is_connected = state_ == State::established};
    info.pending_requests = backlog_.pending_requests();
    info.accepted_requests = backlog_.accepted_requests();
    return info;
}

rp_status rp_cm_id::query_path(uint32_t index, rp_cm_path& path) const
{
    if (!has_route_)
        return fail(loop_, RP_E_STATE, "the id has no route yet");
    if (index >= endpoint_->paths.count)
        return fail(loop_, RP_E_UNSUPPORTED, "the connection has no such path");
    path = endpoint_->paths.path[index];
    return RP_OK;
}

void rp_cm_id::destroy()
{
    handler_ = nullptr;
    if (endpoint_ != nullptr)
        endpoint_->queue_pair.forget_id();
    if (state_ == State::closed)
        loop_->defer(free_);
    else
        stop(RP_OK);
}

void rp_cm_id::free()
{
    if (endpoint_ != nullptr)
        endpoint_->destroy();
    rp::destroy(loop_, this);
}
