// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Addresses, the handshake, and the ways in which an endpoint ends.
// On InfiniBand and RoCE the manager's messages travel beside the data, and race it. On iWARP a close follows the data.
#include "core/util/address.h"
#include "core/util/sized.h"
#include "soft/sim/host.h"

namespace rp::sim {
namespace {

constexpr uint16_t first_free_port = 32768;
constexpr uint64_t max_delivery_ns = 5 * RP_SECOND;

// A port is a service id too.
uint64_t service_of(uint64_t service_id, uint16_t port)
{
    return service_id != 0 ? service_id : 0x01060000 + port;
}

// The IP header, here all zeros, is private data to an end that has a service id.
os_hello as_received(os_hello hello, bool sender_has_id, bool receiver_has_id)
{
    uint8_t* const data = hello.private_data;
    if (sender_has_id && !receiver_has_id) {
        std::shift_left(data, data + hello.private_data_bytes, OS_IP_HEADER_BYTES);
        hello.private_data_bytes -= OS_IP_HEADER_BYTES;
    } else if (receiver_has_id && !sender_has_id) {
        hello.private_data_bytes += OS_IP_HEADER_BYTES;
        std::fill(data, std::shift_right(data, data + hello.private_data_bytes, OS_IP_HEADER_BYTES), 0);
    }
    return hello;
}

std::string print_address(const rp_addr& addr)
{
    char text[RP_ADDR_TEXT_BYTES];
    return rp_addr_format(&addr, text);
}

} // namespace

Endpoint::Endpoint(Host& owner)
    : host{owner}, number{++owner.sim.last_number}, retry_limit_ns_{
                                                        is_iwarp()
                                                            ? sim().random.spread(RP_SECOND, 30 * RP_SECOND)
                                                            : sim().random.spread(50 * RP_MILLISECOND, 8 * RP_SECOND)}
{
}

rp_sim& Endpoint::sim() const
{
    return host.sim;
}

bool Endpoint::is_iwarp() const
{
    return host.profile.is_iwarp();
}

std::string Endpoint::describe() const
{
    if (state_ == State::listening)
        return host.name + "'s listener on " + print_address(local_);
    return print("%s qp%u", host.name.c_str(), number);
}

void Endpoint::attach(os_ep& native)
{
    ep = &native;
    is_datagram_ = native.is_datagram;
    is_ipv6_only_ = native.is_ipv6_only;
    service_id_ = native.service_id;
    state_of<Endpoint>(ep) = this;
}

bool Endpoint::is_taken() const
{
    return std::any_of(host.endpoints.begin(), host.endpoints.end(), [&](const Endpoint& other) {
        return other.holds_port && other.is_datagram_ == is_datagram_ && other.local_.port == local_.port &&
               (covers(other.local_) || other.covers(local_));
    });
}

bool Endpoint::covers(const rp_addr& addr) const
{
    if (!is_wildcard(local_))
        return compare_hosts(local_, addr) == 0;
    return local_.family == addr.family || (local_.family == RP_IPV6 && !is_ipv6_only_);
}

rp_status Endpoint::take_port()
{
    const bool is_ours_to_pick = local_.port == 0;
    for (uint32_t tries = is_ours_to_pick ? first_free_port : 1; tries != 0; --tries) {
        if (is_ours_to_pick)
            local_.port = first_free_port | host.last_port++;
        if (!is_taken()) {
            holds_port = true;
            ep->local = local_;
            return RP_OK;
        }
    }
    return RP_E_ADDRESS_IN_USE;
}

rp_status Endpoint::bind()
{
    local_ = ep->local;
    if (!is_wildcard(local_)) {
        Nic* found = find_nic(sim(), local_);
        if (found == nullptr || &found->host != &host)
            return RP_E_ADDRESS_NOT_LOCAL;
        if (found->device_id == 0)
            return RP_E_NO_DEVICE;
        nic = found;
    }
    return take_port();
}

rp_status Endpoint::listen()
{
    if (is_datagram_ && (host.profile.capabilities & RP_CAN_DATAGRAM) == 0)
        return RP_E_UNSUPPORTED;
    const auto has_service_id = [this](const Endpoint& other) {
        return other.state_ == State::listening && other.service_id_ == service_id_;
    };
    if (service_id_ != 0 && std::ranges::any_of(host.endpoints, has_service_id))
        return RP_E_ADDRESS_IN_USE;
    if (is_over())
        return end_status_;
    if (host.suffers(RP_SIM_FAIL_QUEUE))
        return RP_E_NO_RESOURCES;
    state_ = State::listening;
    return RP_OK;
}

void Endpoint::resolve_addr(uint64_t timeout_ns)
{
    wanted_ = ep->peer;
    type_of_service_ = ep->type_of_service;
    remote = find_nic(sim(), wanted_);
    if (nic == nullptr)
        nic = &host.nics[remote != nullptr ? (remote->number - 1) % host.nics.size() : 0];
    if (nic->device_id == 0)
        return on_end(RP_E_NO_DEVICE);
    if (remote == nullptr)
        return sim().after(std::min(retry_limit_ns_, timeout_ns / 2), [this] { on_end(RP_E_UNREACHABLE); });
    carry([this] { on_resolved(); }, [this] { on_end(RP_E_UNREACHABLE); });
}

void Endpoint::on_resolved()
{
    if (is_over())
        return;
    ep->local = local_ = nic->address(ep->peer.family, local_.port);
    if (const rp_status status = holds_port ? RP_OK : take_port(); status != RP_OK)
        return on_end(status);
    core_ep_resolved(ep, nic->device_id);
}

void Endpoint::resolve_route()
{
    const auto on_routed = [this] {
        if (is_over())
            return;
        ep->paths = paths();
        core_ep_routed(ep);
    };
    carry(on_routed, [this] { on_end(RP_E_UNREACHABLE); });
}

os_paths Endpoint::paths() const
{
    if (is_iwarp())
        return {};
    rp_cm_path path{.mtu_bytes = std::min(host.profile.mtu_bytes, remote->host.profile.mtu_bytes),
                    .local_lid = nic->lid(),
                    .peer_lid = remote->lid(),
                    .pkey = 0xffff,
                    .traffic_class = type_of_service_};
    nic->put_gid(local_.family, path.local_gid);
    remote->put_gid(local_.family, path.peer_gid);
    return {1, {path}};
}

// InfiniBand's messages have a fixed size, so the receiver cannot tell how much was said.
os_hello Endpoint::padded(os_hello hello, uint32_t connected_bytes, uint32_t datagram_bytes) const
{
    std::fill(hello.private_data + hello.private_data_bytes, std::end(hello.private_data), 0);
    if (!is_iwarp())
        hello.private_data_bytes = is_datagram_ ? datagram_bytes : connected_bytes;
    return hello;
}

void Endpoint::carry(Action on_arrival, Action on_loss, uint64_t waited_ns)
{
    const uint64_t delay_ns = waited_ns + host.draw_delay(Stage::wire);
    sim().after(delay_ns, [this, arrive = std::move(on_arrival), lose = std::move(on_loss), waited_ns]() mutable {
        if (!is_cut && (peer == nullptr || !peer->is_cut) && nic->reaches(*remote))
            arrive();
        else if (2 * waited_ns < retry_limit_ns_)
            carry(std::move(arrive), std::move(lose), std::max(2 * waited_ns, retry_limit_ns_ / 16));
        else if (lose)
            lose();
    });
}

void Endpoint::carry_end(rp_status status)
{
    carry([this, status] { peer->on_end(status); }, nullptr);
}

rp_status Endpoint::create_queue_pair()
{
    if (is_over())
        return end_status_;
    if (host.suffers(RP_SIM_FAIL_QUEUE))
        return RP_E_NO_RESOURCES;
    has_queue_pair_ = true;
    retries_receiver_ = (ep->flags & RP_CM_RNR_RETRY) != 0 && (host.profile.capabilities & RP_CAN_RNR_RETRY) != 0;
    retry_.rnr_pause = ep->retry.rnr_pause;
    retry_.attempts = or_default(ep->retry.attempts, retry_.attempts);
    retry_.ack_timeout = or_default(ep->retry.ack_timeout, retry_.ack_timeout);
    if (!is_iwarp() && retry_.ack_timeout != 0)
        retry_limit_ns_ = uint64_t{8} * 4096 << retry_.ack_timeout;
    if (!is_iwarp() && retry_.attempts != 0)
        retry_limit_ns_ = retry_limit_ns_ / 8 * retry_.attempts;
    ep->qp_number = number;
    ep->qkey = datagram_qkey;
    return RP_OK;
}

void Endpoint::connect(const os_hello& hello)
{
    if (is_over())
        return;
    SIM_TRACE(sim(), "%s connects to %s", describe().c_str(), print_address(ep->peer).c_str());
    state_ = State::connecting;
    max_reads_ = hello.responder_resources;
    host.count_message(*this, false);
    const uint32_t room = host.profile.describe().max_connect_data + (service_id_ != 0 ? OS_IP_HEADER_BYTES : 0);
    carry([this, request = padded(hello, room, 180)] { on_request(request); }, [this] { on_end(RP_E_TIMEOUT); });
}

// Our request has reached the other host.
void Endpoint::on_request(const os_hello& hello)
{
    Host& other = remote->host;
    const auto serves = [&](const Endpoint& listener) {
        return listener.state_ == State::listening && listener.is_datagram_ == is_datagram_ &&
               service_of(listener.service_id_, listener.local_.port) == service_of(service_id_, wanted_.port) &&
               (listener.service_id_ != 0 || listener.covers(wanted_));
    };
    const auto listener = std::find_if(other.endpoints.begin(), other.endpoints.end(), serves);
    if (remote->device_id == 0)
        return sim().after(retry_limit_ns_, [this] { on_end(RP_E_TIMEOUT); });
    if (listener == other.endpoints.end() || other.suffers(RP_SIM_FAIL_ALLOCATION))
        return carry([this] { on_end(RP_E_REFUSED); }, [this] { on_end(RP_E_TIMEOUT); });

    peer = &other.add_endpoint();
    peer->state_ = State::requested;
    peer->is_datagram_ = is_datagram_;
    wanted_.port = listener->local_.port;
    peer->local_ = wanted_;
    peer->nic = remote;
    peer->remote = nic;
    peer->peer = this;
    peer->type_of_service_ = type_of_service_;
    peer->retry_ = retry_;
    SIM_TRACE(sim(), "%s is the request of %s", peer->describe().c_str(), describe().c_str());
    const os_hello received = as_received(hello, service_id_ != 0, listener->service_id_ != 0);
    core_ep_request(listener->ep, new Request{{remote->device_id, wanted_, local_, received, peer->paths()}, peer});
}

rp_status Endpoint::adopt(os_ep& native)
{
    attach(native);
    if (end_status_ != RP_OK)
        core_ep_ended(ep, end_status_, nullptr);
    return host.suffers(RP_SIM_FAIL_QUEUE) ? RP_E_NO_RESOURCES : RP_OK;
}

void Endpoint::reject(const os_hello& hello)
{
    SIM_TRACE(sim(), "%s rejects", describe().c_str());
    carry([this, reason = padded(hello, host.profile.describe().max_reject_data,
                                 136)] { peer->on_end(RP_E_REJECTED, &reason); },
          nullptr);
    state_ = State::stopped;
}

void Endpoint::accept(const os_hello& hello)
{
    if (is_over())
        return;
    SIM_TRACE(sim(), "%s accepts", describe().c_str());
    state_ = State::accepted;
    max_reads_ = hello.responder_resources;
    host.count_message(*this, false);
    const auto on_loss = [this] {
        if (!is_datagram_)
            fail(RP_E_TIMEOUT);
    };
    carry([this, reply = padded(hello, host.profile.describe().max_accept_data, 136)] { peer->on_reply(reply); },
          on_loss);
    if (is_iwarp() || is_datagram_)
        establish(nullptr);
    if (host.profile.overlooks_first_message && sim().random.one_in(8))
        overlooks_until_ns_ = sim().now_ns() + RP_MILLISECOND;
}

void Endpoint::on_reply(const os_hello& hello)
{
    if (is_datagram_ && state_ == State::connecting)
        ep->destination = peer->destination();
    else if (!is_datagram_ && state_ != State::connecting)
        return carry_end(RP_E_CONNECTION_LOST);
    establish(&hello);
    if (is_datagram_)
        return;
    // Data can overtake this last step, and the passive side then completes receives before it is established.
    if (!is_iwarp())
        carry([this] { peer->establish(nullptr); }, nullptr);
    take_in();
}

void Endpoint::establish(const os_hello* hello)
{
    if (state_ != State::connecting && state_ != State::accepted)
        return;
    state_ = State::up;
    core_ep_established(ep, hello);
}

void Endpoint::on_end(rp_status status, const os_hello* hello)
{
    if (state_ == State::closed)
        return;
    if (end_status_ == RP_OK)
        end_status_ = status;
    if (ep != nullptr)
        core_ep_ended(ep, status, hello);
}

void Endpoint::fail(rp_status status, const Work* culprit)
{
    if (is_over())
        return;
    SIM_TRACE(sim(), "%s breaks: %s", describe().c_str(), rp_status_name(status));
    owes_rejection_ = state_ == State::requested;
    state_ = State::broken;
    if (end_status_ == RP_OK)
        end_status_ = status;
    // InfiniBand's manager need not know. The flushed requests are then all the news there is.
    const bool has_flushed = has_queue_pair_ && flush(culprit, status);
    if (!has_flushed || is_iwarp() || status == RP_E_DEVICE_REMOVED || !sim().random.one_in(4))
        host.after(Stage::device, [this, status] { on_end(status); });
}

void Endpoint::time_out()
{
    sim().after(retry_limit_ns_, [this] { fail(RP_E_CONNECTION_LOST); });
}

// What probes would find. They are not sent, so that an idle simulation comes to rest.
void Endpoint::watch_peer()
{
    if (!is_connected() || is_datagram_ || (sim().provider.flags & OS_PROVIDER_WATCHES_PEER) == 0)
        return;
    sim().after(ep->dead_peer_ns, [this] {
        if (is_connected() && (is_cut || peer->is_cut || peer->is_over() || !nic->reaches(*remote)))
            fail(RP_E_TIMEOUT);
    });
}

bool Endpoint::flush(const Work* culprit, rp_status status)
{
    const bool has_any = !sends_.empty() || !receives_.posted.empty();
    for (Works* queue : {&sends_, &receives_.posted}) {
        for (const WorkPtr& work : std::exchange(*queue, {}))
            cq().push(work, work.get() == culprit ? status : RP_E_FLUSHED);
    }
    return has_any;
}

void Endpoint::stop()
{
    if (state_ == State::requested || owes_rejection_)
        reject({});
    else if (peer != nullptr && !is_datagram_)
        send_disconnect();
    state_ = State::stopped;
    if (is_iwarp() && last_arrived_ < last_completed_)
        await_delivery();
    if (!has_queue_pair_ || (!host.profile.needs_drain && sim().random.one_in(8)))
        return;
    sim().after(sim().random.spread(1, 20 * RP_MILLISECOND), [this] {
        if (state_ == State::stopped)
            flush(nullptr, RP_OK);
    });
}

void Endpoint::send_disconnect()
{
    SIM_TRACE(sim(), "%s closes", describe().c_str());
    const rp_status status = state_ == State::connecting ? RP_E_CONNECTION_LOST : RP_E_PEER_CLOSED;
    if (is_iwarp() && state_ == State::up)
        return transmit(std::make_shared<Work>(host, this, nullptr));
    // Nothing is sent again from now on, so only some of what is on its way gets there.
    peer->inbound_.resize(sim().random.below(peer->inbound_.size() + 1));
    carry_end(is_iwarp() ? RP_E_CONNECTION_LOST : status);
}

void Endpoint::await_delivery()
{
    awaits_delivery_ = ep;
    ep->awaits_delivery = true;
    sim().after(end_status_ == RP_OK ? max_delivery_ns : 0, [this] { report_delivery(RP_E_UNDELIVERED); });
}

void Endpoint::report_delivery(rp_status status)
{
    if (awaits_delivery_ != nullptr)
        core_ep_delivered(std::exchange(awaits_delivery_, nullptr), status);
}

// Requests that were not flushed before are flushed now, or never. Until now the device could write to their memory.
void Endpoint::close()
{
    constexpr uint8_t torn[] = {0xde, 0xad, 0xda, 0x7a, 0xde, 0xad, 0xda, 0x7a};
    if (!receives_.posted.empty())
        receives_.posted.front()->scatter(torn);
    if (has_queue_pair_) {
        flush(nullptr, RP_OK);
        RP_ASSERT(!host.profile.needs_drain || !cq().awaits_poll(*this));
        if (sim().random.one_in(2))
            cq().purge(*this);
    }
    state_ = State::closed;
    holds_port = false;
    ep = nullptr;
    if (peer != nullptr)
        peer->watch_peer();
    host.closed_endpoints.splice(host.closed_endpoints.end(), host.endpoints, place);
}

const Work* Endpoint::find_user(const Mapping& mapping) const
{
    for (const Key& key : keys_) {
        if (key.exposure != nullptr && key.exposure->pieces[0].mapping.get() == &mapping)
            return key.exposure.get();
    }
    const Work* work = sim::find_user(sends_, mapping);
    if (work == nullptr)
        work = sim::find_user(receives_.posted, mapping);
    return work == nullptr && has_queue_pair_ ? sim::find_user(cq().entries(), mapping) : work;
}

} // namespace rp::sim
