// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/provider/endpoint.h"

#include "core/util/address.h"

#include <cerrno>

namespace rp::shm {
namespace {

constexpr uint32_t udp_qkey = 0x01234567; // rdma_cm's
constexpr uint8_t hop_limit = 64;
// A queue pair under `rdmaport run` may be a moment late.
constexpr uint64_t patience_ns = RP_SECOND;

os_hello to_os_hello(const Hello& hello, uint32_t data_offset, uint32_t data_end)
{
    os_hello result{.responder_resources = hello.responder_resources,
                    .initiator_depth = hello.initiator_depth,
                    .private_data_bytes = data_end - data_offset};
    std::copy(hello.data + data_offset, hello.data + data_end, result.private_data);
    return result;
}

os_paths paths_of(const rp_addr& local, const rp_addr& peer, uint8_t traffic_class)
{
    os_paths paths{1,
                   {{.mtu_bytes = mtu_bytes, .pkey = 0xffff, .traffic_class = traffic_class, .hop_limit = hop_limit}}};
    std::ranges::copy(gid_of(local), paths.path[0].local_gid);
    std::ranges::copy(gid_of(peer), paths.path[0].peer_gid);
    return paths;
}

rp_destination destination_of(const rp_addr& addr, uint32_t qp_number, uint32_t qkey)
{
    rp_destination destination{.qp_number = qp_number, .qkey = qkey, .hop_limit = hop_limit, .is_global = true};
    std::ranges::copy(gid_of(addr), destination.gid);
    return destination;
}

} // namespace

uint64_t device_id_of(const rp_addr& local)
{
    return local.family == RP_IPV4 && local.ip[0] == 127 && local.ip[1] == 1 ? 2 : 1;
}

void reject_offer(os_request* offer, const os_hello& hello)
{
    const std::unique_ptr<Offer> owned{static_cast<Offer*>(offer)};
    Hello answer{};
    std::copy_n(hello.private_data, std::min(hello.private_data_bytes, reject_data_bytes), answer.data);
    owned->request.reject(answer);
}

Endpoint& Endpoint::of(os_ep* ep)
{
    auto& state = *static_cast<EndpointState*>(ep->state);
    if (state.endpoint == nullptr)
        state.endpoint = new (state.room) Endpoint{*ep};
    return *state.endpoint;
}

void Endpoint::destroy(os_ep* ep)
{
    of(ep).~Endpoint();
}

Endpoint::Endpoint(os_ep& ep)
    : Connection{Driver::of(ep.instance).node}, ep_{ep}, node_{Driver::of(ep.instance).node},
      listener_{node_, method<&Endpoint::on_request>, this}
{
}

rp_status Endpoint::bind()
{
    if (ep_.service_id != 0 && is_wildcard(ep_.local))
        return posix_status(port_.bind_service(node_.fabric, ep_.service_id));
    return posix_status(port_.bind(node_.fabric, space(), ep_.local, ep_.is_ipv6_only));
}

// Every address is on the fabric's one host, so an end that has none takes its peer's.
rp_status Endpoint::resolve()
{
    if (!is_on_fabric(node_.fabric, ep_.peer)) {
        rp_loop_note(ep_.instance->loop, RP_E_NO_DEVICE, "the shm provider reaches only this host's own addresses");
        core_ep_ended(&ep_, RP_E_NO_DEVICE, nullptr);
        return RP_OK;
    }
    if (ep_.local.family == 0 || is_wildcard(ep_.local)) {
        const uint16_t port = ep_.local.port;
        ep_.local = ep_.peer;
        ep_.local.port = port;
    }
    if (ep_.local.port == 0)
        RP_TRY(posix_status(port_.pick_source(node_.fabric, ep_.local.port)));
    core_ep_resolved(&ep_, device_id_of(ep_.local));
    return RP_OK;
}

rp_status Endpoint::route()
{
    ep_.paths = paths_of(ep_.local, ep_.peer, ep_.type_of_service);
    core_ep_routed(&ep_);
    return RP_OK;
}

void Endpoint::on_request(Request* request)
{
    const RequestMessage& message = request->message;
    auto* offer = (message.hello.is_datagram != 0) == ep_.is_datagram ? new (std::nothrow) Offer{} : nullptr;
    if (offer == nullptr)
        return;
    offer->device_id = device_id_of(message.destination);
    offer->local = message.destination;
    offer->local.port = ep_.local.port;
    offer->peer = message.source;
    offer->hello = to_os_hello(message.hello, ep_.service_id != 0 ? 0 : ip_header_bytes,
                               ep_.is_datagram ? sidr_request_data_bytes : request_data_bytes);
    offer->paths = paths_of(offer->local, offer->peer, message.hello.type_of_service);
    offer->request = std::move(*request);
    core_ep_request(&ep_, offer);
}

rp_status Endpoint::adopt(os_request* offer)
{
    const std::unique_ptr<Offer> owned{static_cast<Offer*>(offer)};
    request_ = std::move(owned->request);
    return RP_OK;
}

rp_status Endpoint::create_pair()
{
    RP_TRY(posix_status(pair_.emplace(node_, ep_).create(ep_.send_depth)));
    ep_.qp_number = pair_->number();
    pair_->attributes.send_psn = random_number() & psn_mask;
    pair_->set_state(Pair::State::init);
    if (ep_.is_datagram) {
        ep_.qkey = pair_->attributes.qkey = udp_qkey;
        pair_->set_state(Pair::State::rts);
    }
    return RP_OK;
}

// The core agrees the Read depths, and keeps to them.
void Endpoint::start_pair(const Hello& theirs)
{
    Pair::Attributes& attributes = pair_->attributes;
    attributes.peer_number = theirs.qp_number;
    attributes.receive_psn = theirs.psn;
    attributes.rnr_pause = ep_.retry.rnr_pause;
    attributes.initiator_depth = max_read_depth;
    attributes.rnr_retries = (ep_.flags & RP_CM_RNR_RETRY) != 0 ? 7 : 0;
    attributes.patience_ns = patience_ns;
    pair_->pin(*link());
    pair_->set_state(Pair::State::rtr);
    pair_->set_state(Pair::State::rts);
}

Hello Endpoint::hello_of(const os_hello& ours, uint32_t data_offset)
{
    pair_->attributes.responder_resources = ours.responder_resources;
    Hello hello{.qp_number = pair_->number(),
                .psn = pair_->attributes.send_psn,
                .qkey = ep_.qkey,
                .responder_resources = static_cast<uint8_t>(ours.responder_resources),
                .initiator_depth = static_cast<uint8_t>(ours.initiator_depth),
                .retry_count = 7,
                .rnr_retry_count = 7,
                .has_srq = ep_.srq != nullptr,
                .type_of_service = ep_.type_of_service,
                .is_datagram = ep_.is_datagram};
    std::copy_n(ours.private_data, ours.private_data_bytes, hello.data + data_offset);
    return hello;
}

rp_status Endpoint::connect(const os_hello& ours)
{
    const bool has_port = ep_.service_id == 0;
    Hello hello = hello_of(ours, has_port ? ip_header_bytes : 0);
    if (has_port)
        write_ip_header(ep_.local, ep_.peer, hello);
    const uint64_t service_id = has_port ? service_of(space(), ep_.peer.port) : ep_.service_id;
    const int error = Connection::connect(service_id, ep_.local, ep_.peer, hello);
    if (error != ECONNREFUSED)
        return posix_status(error);
    on_ended(End::refused, nullptr);
    return RP_OK;
}

rp_status Endpoint::accept(const os_hello& ours)
{
    const Hello hello = hello_of(ours, 0), theirs = request_.message.hello;
    if (ep_.is_datagram) {
        request_.resolve(hello);
        on_established();
        return RP_OK;
    }
    const int error = Connection::accept(request_, hello);
    if (error != 0)
        return error == ECONNREFUSED ? RP_E_CONNECTION_LOST : posix_status(error);
    start_pair(theirs);
    node_.flush();
    return RP_OK;
}

void Endpoint::on_reply(const Hello& hello)
{
    if (ep_.is_datagram) {
        ep_.destination = destination_of(ep_.peer, hello.qp_number, hello.qkey);
    } else {
        start_pair(hello);
        confirm();
    }
    const os_hello theirs = to_os_hello(hello, 0, ep_.is_datagram ? sidr_reply_data_bytes : reply_data_bytes);
    core_ep_established(&ep_, &theirs);
}

void Endpoint::on_ended(End end, const Hello* hello)
{
    if (end == End::rejected) {
        const os_hello theirs = to_os_hello(*hello, 0, ep_.is_datagram ? sidr_reply_data_bytes : reject_data_bytes);
        return core_ep_ended(&ep_, RP_E_REJECTED, &theirs);
    }
    const rp_status status = end == End::refused  ? RP_E_REFUSED
                             : end == End::closed ? RP_E_PEER_CLOSED
                                                  : RP_E_CONNECTION_LOST;
    core_ep_ended(&ep_, status, nullptr);
}

void Endpoint::stop()
{
    if (request_)
        request_.reject({});
    if (pair_)
        pair_->shut_down();
    close();
    listener_.close();
    port_.close();
    node_.flush();
}

rp_status Endpoint::join(os_membership& membership)
{
    auto& joined = *new (membership.state) Membership{};
    RP_TRY(posix_status(node_.join(joined, *pair_, gid_of(membership.group))));
    membership.destination = destination_of(membership.group, multicast_number, udp_qkey);
    core_membership_changed(&membership, RP_OK);
    return RP_OK;
}

} // namespace rp::shm
