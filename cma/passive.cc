// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Listeners, and their requests until these are answered.
#include "cma/id.h"

#include "core/util/address.h"
#include "core/util/assert.h"
#include "core/util/report.h"
#include "core/util/sized.h"

#include <algorithm>

using namespace rp;
using namespace rp::cma;

namespace {

constexpr uint32_t default_backlog = 128;
constexpr uint64_t answer_timeout_ns = 30 * RP_SECOND;
constexpr os_hello no_reason{};

// Lives in os_request.opaque, so that a request can reach the loop, and be turned away, without any allocation.
struct Arrival {
    os_request* request;
    Endpoint* listener; // valid until `job.task` has run, since ep_close comes back behind it
    Instance* instance;
    Job job;

    void announce() { listener->announce(request); }
    void reject() { instance->provider->request_reject(instance, request, &no_reason); }
};

// On RoCE it is an IP address.
rp_addr address_of_gid(const uint8_t (&gid)[16])
{
    constexpr uint8_t mapped[12] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    const size_t skipped = std::equal(mapped, mapped + sizeof mapped, gid) ? sizeof mapped : 0;
    rp_addr addr{};
    addr.family = skipped != 0 ? RP_IPV4 : RP_IPV6;
    copy_bytes(addr.ip, gid + skipped, sizeof gid - skipped);
    return addr;
}

void turn_away(os_request* request)
{
    Arrival& arrival = opaque_of<Arrival>(request);
    rp_loop* loop = arrival.instance->loop;
    loop->count(Counter::cm_requests_dropped);
    loop->slow_calls.submit(*arrival.instance->provider, arrival.job, method<&Arrival::reject>, nullptr, &arrival);
}

} // namespace

void core_ep_request(os_ep* listener, os_request* request)
{
    auto* arrival = new (&opaque_of<Arrival>(request))
        Arrival{request, static_cast<Endpoint*>(listener), static_cast<Instance*>(listener->instance), {}};
    rp_task_init(&arrival->job.task, method<&Arrival::announce>, arrival);
    rp_loop_post(listener->instance->loop, &arrival->job.task);
}

rp_status rp_cm_id::listen(uint32_t backlog)
{
    RP_TRY(admit(Input::listen));
    if (service_id_ != 0 && !is_wildcard(local_))
        return fail(loop_, RP_E_BAD_ADDRESS, "a service id belongs to devices, not to an address: bind the wildcard");
    backlog = or_default(backlog, default_backlog);
    if (!backlog_.open(loop_, backlog))
        return RP_E_NO_MEMORY;
    if (const rp_status status = endpoint_->listen(backlog); status != RP_OK) {
        backlog_.leave(loop_);
        return status;
    }
    advance(Input::listen);
    return RP_OK;
}

// Few servers look at why a request that they accepted never came up.
void rp_cm_id::report_lost_request(rp_status shortage)
{
    char cause[RP_EXPLANATION_BYTES];
    rp_loop_report(loop_, "could not accept a connection", rp_loop_explain(loop_, shortage, cause));
}

void rp_cm_id::stop_passive()
{
    if (!backlog_.is_accepted())
        backlog_.leave(loop_);
    // Its owner never heard of it.
    if (stopped_in_ == State::offered && !is_awaited_)
        handler_ = nullptr;
}

// An id like this one, for the loop of `instance`, whose state it does not touch.
rp_cm_id* rp_cm_id::create_passive(Instance& instance, rp_cm_handler* handler, void* context) const
{
    auto* id = create<rp_cm_id>(instance.loop, instance.loop, handler, context, is_datagram_);
    if (id == nullptr)
        return nullptr;
    id->state_ = State::offered;
    id->is_passive_ = true;
    id->has_route_ = true;
    id->type_of_service_ = type_of_service_;
    id->service_id_ = service_id_;
    if (id->attach_endpoint(instance))
        return id;
    rp::destroy(instance.loop, id);
    return nullptr;
}

void rp_cm_id::on_request(os_request* request)
{
    loop_->count(Counter::cm_requests);
    auto& instance = *static_cast<Instance*>(endpoint_->instance);
    if (state_ != State::listening)
        return turn_away(request);
    if (service_id_ != 0) {
        request->local = address_of_gid(request->paths.path[0].local_gid);
        request->peer = address_of_gid(request->paths.path[0].peer_gid);
    }
    rp_cm_id* child = create_passive(instance, nullptr, nullptr);
    if (child == nullptr) {
        report_limit(loop_, "rejected a connection for lack of memory", request->peer);
        return turn_away(request);
    }
    if (!backlog_.admit(child->backlog_)) {
        report_limit(loop_, "rejected a connection, since the listener's backlog is full; see rp_cm_listen",
                     request->peer);
        child->free();
        return turn_away(request);
    }
    child->listener_ = this;
    child->endpoint_->offer(request);
}

void rp_cm_id::announce_request()
{
    rp_cm_id* listener = std::exchange(listener_, nullptr);
    if (listener != nullptr) {
        if (!backlog_.has_listener())
            return destroy();
        set_handler(listener->handler_, listener->context_);
    }
    const os_hello& theirs = endpoint_->theirs;
    responder_resources_ = std::min(theirs.initiator_depth, device_->info.max_responder_resources);
    initiator_depth_ = std::min(theirs.responder_resources, device_->info.max_initiator_depth);
    set_deadline(answer_timeout_ns);
    emit({.type = RP_CM_CONNECT_REQUEST, .listener = listener}, true);
}

rp_status rp_cm_id::reject(const void* private_data, uint32_t bytes)
{
    RP_TRY(admit(Input::answer));
    RP_TRY(check_private_data(Input::answer, private_data, bytes));
    endpoint_->ours.private_data_bytes = bytes;
    copy_bytes(endpoint_->ours.private_data, private_data, bytes);
    stop(RP_OK);
    return RP_OK;
}

rp_status rp_cm_id::hand_over(rp_loop* loop, rp_cm_handler* handler, void* context, bool is_awaited)
{
    RP_TRY(admit(Input::answer));
    if (loop == nullptr || handler == nullptr)
        return fail(loop_, RP_E_INVALID, "the other loop, or its handler, is null");
    if (!endpoint_->queue_pair.is_unused())
        return fail(loop_, RP_E_BUSY, "a request cannot be handed over once something is posted to it");
    const auto same_provider = [this](const Instance& other) { return other.provider == &endpoint_->provider(); };
    const auto instance = std::find_if(loop->instances.begin(), loop->instances.end(), same_provider);
    if (instance == loop->instances.end())
        return RP_E_NO_PROVIDER;
    rp_cm_id* successor = create_passive(*instance, handler, context);
    if (successor == nullptr)
        return RP_E_NO_MEMORY;
    backlog_.hand_over(successor->backlog_);
    successor->is_awaited_ = is_awaited;
    successor->endpoint_->offer(endpoint_->take_request());
    destroy();
    return RP_OK;
}
