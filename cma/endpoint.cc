// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "cma/endpoint.h"

#include <algorithm>

namespace rp::cma {

namespace {

// irdma makes its flushes 20 ms late. rxe and siw lose some.
constexpr uint64_t max_flush_wait_ns = 500 * RP_MILLISECOND;
constexpr uint64_t first_flush_poll_ns = 250 * RP_MICROSECOND;
constexpr uint64_t request_poll_ns = 500 * RP_MILLISECOND;

} // namespace

Endpoint::Endpoint(Instance& owner, rp_cm_id* id, const EndpointHandlers& handlers)
    : os_ep{.instance = &owner, .state = tail_of(this)}, queue_pair{*this, id, handlers.on_fault, id},
      memberships{*this, handlers.on_event, id}, id_{id}, handlers_{handlers}, loop_{owner.loop}
{
}

Endpoint* Endpoint::create(Instance& instance, rp_cm_id* id, const EndpointHandlers& handlers)
{
    return create_with_tail<Endpoint>(instance.loop, instance.provider->ep_bytes, instance, id, handlers);
}

void Endpoint::destroy()
{
    rp_device* used = own_device();
    destroy_with_tail(loop_, this, provider().ep_bytes);
    if (used != nullptr)
        used->release();
}

rp_status Endpoint::bind(const rp_addr& addr)
{
    local = addr;
    is_known_to_provider_ = true;
    const rp_status status = provider().ep_bind(this);
    if (status != RP_OK) {
        id_ = nullptr;
        close();
    }
    return status;
}

rp_status Endpoint::listen(uint32_t backlog)
{
    return provider().ep_listen(this, backlog);
}

void Endpoint::resolve_addr(const rp_addr& addr, uint64_t timeout_ns)
{
    peer = addr;
    is_known_to_provider_ = true;
    if (const rp_status status = provider().ep_resolve_addr(this, timeout_ns); status != RP_OK)
        report_ended(status, nullptr);
}

void Endpoint::resolve_route(uint64_t timeout_ns)
{
    if (provider().ep_resolve_route == nullptr)
        report_routed();
    else if (const rp_status status = provider().ep_resolve_route(this, timeout_ns); status != RP_OK)
        report_ended(status, nullptr);
}

void Endpoint::offer(os_request* offered)
{
    request_ = offered;
    role_ = Role::passive;
    local = offered->local;
    peer = offered->peer;
    paths = offered->paths;
    keep_hello(&offered->hello);
    report_resolved(offered->device_id);
}

template <auto work, auto done>
void Endpoint::submit()
{
    loop_->slow_calls.submit(provider(), job_, method<work>, method<done>, this);
}

// A step towards a connection, which a close cuts short.
template <auto work, auto done>
void Endpoint::call()
{
    state_ = State::calling;
    submit<work, &Endpoint::on_call_done<done>>();
}

template <auto done>
void Endpoint::on_call_done()
{
    if (std::exchange(state_, State::idle) == State::calling_to_close)
        return close();
    (this->*done)();
}

void Endpoint::open_device()
{
    rp_device* found = rp_device::acquire(*static_cast<Instance*>(instance), device_id_);
    if (found == nullptr)
        return fail(RP_E_NO_MEMORY);
    device = found;
    found->claim(claim_);
    call<&Endpoint::queue_behind_device, &Endpoint::on_device_opened>();
}

void Endpoint::on_device_opened()
{
    if (const rp_status status = own_device()->status(); status != RP_OK)
        return fail(status);
    if (is_datagram && (device->info.capabilities & RP_CAN_DATAGRAM) == 0)
        return fail(RP_E_UNSUPPORTED);
    if (request_ != nullptr && provider().request_is_abandoned != nullptr)
        timer_.start(request_poll_ns);
    handlers_.on_device_ready(id_);
}

void Endpoint::on_timer()
{
    state_ == State::flushing ? await_flushes() : watch_request();
}

// A caller that has gone must not keep its place in the backlog until the owner answers.
void Endpoint::watch_request()
{
    if (provider().request_is_abandoned(request_))
        return fail(RP_E_PEER_CLOSED);
    timer_.start(request_poll_ns);
}

void Endpoint::handshake()
{
    timer_.stop();
    is_known_to_provider_ = true;
    call<&Endpoint::prepare, &Endpoint::on_prepared>();
}

void Endpoint::open()
{
    role_ = Role::peerless;
    handshake();
}

void Endpoint::prepare()
{
    result_ = role_ == Role::passive ? provider().ep_adopt(this, take_request()) : RP_OK;
    if (result_ == RP_OK)
        result_ = queue_pair.create_native();
}

void Endpoint::on_prepared()
{
    if (result_ != RP_OK) {
        own_device()->make_room_after(result_); // for the next attempt
        return fail(result_);
    }
    queue_pair.attach();
    if (role_ == Role::peerless)
        report_established(nullptr);
    else if (!queue_pair.is_halted())
        call<&Endpoint::shake_hands, &Endpoint::on_hands_shaken>();
}

void Endpoint::shake_hands()
{
    result_ = (role_ == Role::passive ? provider().ep_accept : provider().ep_connect)(this, &ours);
}

void Endpoint::on_hands_shaken()
{
    if (result_ != RP_OK)
        fail(result_);
}

void Endpoint::start(uint32_t read_depth)
{
    queue_pair.start(read_depth);
    if (is_datagram || queue_pair.is_halted())
        return;
    const uint32_t traits = provider().flags;
    if ((traits & OS_PROVIDER_WATCHES_PEER) == 0)
        keepalive_.start(dead_peer_ns);
    if (role_ == Role::active && device->info.transport == RP_TRANSPORT_IWARP) {
        mpa_start_.start_initiator();
        siw_wakeup_.start_initiator();
    } else if (role_ == Role::passive) {
        if ((device->info.capabilities & RP_CAN_PASSIVE_FIRST) == 0 && (traits & OS_PROVIDER_HOLDS_PASSIVE) == 0)
            mpa_start_.start_responder();
        if (device->overlooks_first_message && read_depth != 0)
            siw_wakeup_.start_responder();
    }
}

void Endpoint::close()
{
    queue_pair.halt();
    memberships.leave_all();
    timer_.stop();
    keepalive_.stop();
    mpa_start_.stop();
    siw_wakeup_.stop();
    if (state_ == State::calling) {
        state_ = State::calling_to_close;
        return;
    }
    state_ = State::stopping;
    stops_due_ = is_known_to_provider_ && (provider().flags & OS_PROVIDER_STOPS_LATER) != 0 ? 2 : 1;
    submit<&Endpoint::stop, &Endpoint::on_stopped>();
}

void Endpoint::stop()
{
    if (request_ != nullptr)
        provider().request_reject(instance, take_request(), &ours);
    if (is_known_to_provider_)
        provider().ep_stop(this);
}

void Endpoint::on_stopped()
{
    if (--stops_due_ != 0)
        return;
    state_ = State::flushing;
    await_flushes();
}

// A completion on qedr points at its queue pair, so none may come after the destroy; and other drivers purge theirs.
void Endpoint::await_flushes()
{
    queue_pair.drain();
    if (queue_pair.is_flushed() || flush_wait_ns_ == max_flush_wait_ns) {
        state_ = State::releasing;
        return submit<&Endpoint::release, &Endpoint::on_released>();
    }
    const uint64_t pause_ns = std::min(first_flush_poll_ns + flush_wait_ns_ / 2, max_flush_wait_ns - flush_wait_ns_);
    flush_wait_ns_ += pause_ns;
    timer_.start(pause_ns);
}

// Slow. Once this returns, neither the device nor the peer can reach any memory of the connection.
void Endpoint::release()
{
    if (is_known_to_provider_)
        provider().ep_close(this);
    queue_pair.destroy_native();
}

void Endpoint::on_released()
{
    queue_pair.drain();
    queue_pair.finish();
    if (device != nullptr)
        own_device()->unclaim(claim_);
    state_ = State::awaiting_delivery;
    if (id_ == nullptr)
        destroy();
    else
        conclude();
}

void Endpoint::conclude()
{
    if (state_ != State::awaiting_delivery || (awaits_delivery && (taken_ & delivered) == 0))
        return;
    state_ = State::closed;
    handlers_.on_drained(id_, delivery_);
}

void Endpoint::publish(Report report)
{
    published_.fetch_or(report);
    reported_.post();
}

bool Endpoint::keep_hello(const os_hello* hello)
{
    if (hello == nullptr || !claim(hello_kept))
        return false;
    theirs = *hello;
    theirs.private_data_bytes = std::min<uint32_t>(theirs.private_data_bytes, OS_MAX_PRIVATE_DATA);
    return true;
}

void Endpoint::report_resolved(uint64_t device_id)
{
    if (!claim(resolved))
        return;
    device_id_ = device_id;
    publish(resolved);
}

void Endpoint::report_routed()
{
    if (claim(routed))
        publish(routed);
}

void Endpoint::report_established(const os_hello* hello)
{
    if (!claim(established))
        return;
    keep_hello(hello);
    publish(established);
}

void Endpoint::report_ended(rp_status status, const os_hello* hello)
{
    if (!claim(ended))
        return;
    end_status_ = status;
    ended_with_hello_ = keep_hello(hello);
    publish(ended);
}

void Endpoint::report_delivered(rp_status status)
{
    delivery_ = status;
    publish(delivered);
}

// InfiniBand's active side may send and close before its last word of the handshake has arrived. Our device has
// acknowledged those messages, so the owner must get them.
bool Endpoint::was_used_before_established()
{
    if (role_ != Role::passive || is_datagram || queue_pair.is_halted() || (claimed_.load() & established) != 0)
        return false;
    queue_pair.drain();
    return queue_pair.arrivals() != 0 && claim(established);
}

// In the order of a connection's life, however they raced.
void Endpoint::take_reports()
{
    const uint32_t reports = published_.exchange(0);
    if (id_ == nullptr)
        return;
    if ((reports & resolved) != 0 && !queue_pair.is_halted())
        open_device();
    if ((reports & routed) != 0)
        handlers_.on_routed(id_);
    if ((reports & established) != 0 || ((reports & ended) != 0 && was_used_before_established()))
        handlers_.on_connected(id_);
    if ((reports & address_changed) != 0)
        handlers_.on_event(id_, {.type = RP_CM_ADDR_CHANGE});
    if ((reports & ended) != 0)
        handlers_.on_ended(id_, end_status_, ended_with_hello_);
    taken_ |= reports;
    conclude();
}

} // namespace rp::cma

using rp::cma::Endpoint;

void core_ep_resolved(os_ep* ep, uint64_t device_id)
{
    static_cast<Endpoint*>(ep)->report_resolved(device_id);
}

void core_ep_routed(os_ep* ep)
{
    static_cast<Endpoint*>(ep)->report_routed();
}

void core_ep_established(os_ep* ep, const os_hello* hello)
{
    static_cast<Endpoint*>(ep)->report_established(hello);
}

void core_ep_stopped(os_ep* ep)
{
    static_cast<Endpoint*>(ep)->report_stopped();
}

void core_ep_address_changed(os_ep* ep)
{
    static_cast<Endpoint*>(ep)->report_address_changed();
}

void core_ep_ended(os_ep* ep, rp_status status, const os_hello* hello)
{
    static_cast<Endpoint*>(ep)->report_ended(status, hello);
}

void core_ep_delivered(os_ep* ep, rp_status status)
{
    static_cast<Endpoint*>(ep)->report_delivered(status);
}
