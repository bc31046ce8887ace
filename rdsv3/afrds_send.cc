// SPDX-License-Identifier: MIT OR GPL-2.0-only
// sendmsg, and cancelling what it has queued.
#include "rdsv3/afrds_host.h"
#include "rdsv3/node.h"

namespace rp::rds {

rp_status File::send(const rp_afrds_call& call)
{
    const Deadline deadline{call.timeout_ns};
    rp_addr to;
    uint16_t from = 0;
    {
        const Lock lock{monitor_};
        RP_TRY(destination(call, to));
        if (call.bytes > std::min<uint32_t>(RP_RDS_MAX_BYTES, settings().send_bytes))
            return RP_E_TOO_BIG;
        from = info_.local.port;
        has_sent_ = true;
        hints_ = 0;
        RP_TRY(await(deadline, [this] { return has_room(); }));
    }
    const auto bytes = static_cast<uint32_t>(call.bytes);
    auto* datagram = pool_->make<Outgoing>(bytes, bytes, from, to.port);
    if (datagram == nullptr)
        return RP_E_NO_MEMORY;

    Extras extras;
    rp_status status = system().read_data(call.context, datagram->payload().data(), bytes) ? RP_OK : RP_E_BAD_ADDRESS;
    for (uint32_t index = 0; index < call.control_count && status == RP_OK; ++index)
        status = prepare(call.controls[index], extras);
    if (status == RP_OK && extras.operation != nullptr && (bytes != 0 || extras.cookie != 0))
        extras.operation->break_silence();
    if (status == RP_OK)
        status = dispatch(*datagram, to, extras, deadline);
    if (status == RP_OK)
        return RP_OK;

    pool_->recycle(*datagram, bytes);
    if (extras.is_mapped)
        (void)free_region(extras.cookie, Deadline{0});
    if (extras.operation != nullptr)
        extras.operation->discard();
    return status;
}

// With the monitor held.
rp_status File::destination(const rp_afrds_call& call, rp_addr& to) const
{
    if (call.control_count > RP_AFRDS_MAX_CONTROLS || (call.peer.family != 0 && !is_unicast(call.peer)))
        return RP_E_INVALID;
    to = call.peer.family != 0 ? call.peer : info_.peer;
    if (info_.local.family == 0 || to.family == 0)
        return RP_E_STATE;
    if (to.zone != 0 && info_.local.zone != 0 && to.zone != info_.local.zone)
        return RP_E_INVALID;
    return to.family == info_.local.family ? RP_OK : RP_E_UNSUPPORTED;
}

rp_status File::prepare(const rp_afrds_control& control, Extras& extras)
{
    if (control.type != abi::rdma_dest && control.type != abi::rdma_map) {
        const bool reports_errors = describe().reports_errors != 0;
        return extras.operation == nullptr ? Operation::make(*this, control, reports_errors, extras.operation)
                                           : RP_E_INVALID;
    }
    if (extras.cookie != 0)
        return RP_E_INVALID;
    if (control.type == abi::rdma_dest) {
        RP_TRY(abi::load(control.data, control.bytes, extras.cookie));
        return extras.cookie != 0 ? RP_OK : RP_E_INVALID;
    }
    abi::RegionArgs args;
    RP_TRY(abi::load(control.data, control.bytes, args));
    RP_TRY(get_region(args, extras.cookie));
    extras.is_mapped = true;
    return RP_OK;
}

// On success the datagram and its operation are no longer the caller's.
rp_status File::dispatch(Outgoing& datagram, const rp_addr& to, const Extras& extras, const Deadline& deadline)
{
    monitor_.lock();
    const bool is_routine = extras.cookie == 0 && extras.operation == nullptr && same_address(to, route_);
    if (is_routine) {
        unsent_.push_back(datagram);
        unsent_bytes_ += charge_for(datagram.bytes);
    }
    monitor_.unlock();
    if (is_routine) {
        rp_loop_enter(loop_, &task_);
        return RP_OK;
    }

    for (;;) {
        uint64_t seen = 0;
        const rp_status status = call_on(loop_, [&] {
            const rp_status admitted = admit(datagram, to, extras);
            const Lock lock{monitor_};
            seen = changes_;
            if (admitted == RP_E_CONGESTED && !deadline.may_wait)
                refused_ports_ |= port_bit(to.port);
            return admitted;
        });
        if ((status != RP_E_CONGESTED && status != RP_E_AGAIN) || !deadline.may_wait)
            return status;
        const Lock lock{monitor_};
        RP_TRY(await(deadline, [&] { return changes_ != seen; }));
    }
}

// On the loop. RP_E_AGAIN and RP_E_CONGESTED last until `changes_` moves.
rp_status File::admit(Outgoing& datagram, const rp_addr& to, const Extras& extras)
{
    Node& owner = socket_->node();
    if (compare_hosts(to, owner.options().local) != 0 &&
        (!owner.listens() || is_loopback(to) != is_loopback(owner.options().local)))
        return RP_E_UNREACHABLE;
    Peer* peer = nullptr;
    RP_TRY(owner.peer_for(host_.node_at(to), {}, static_cast<uint8_t>(describe().type_of_service), peer));
    RP_TRY(socket_->check_congestion(*peer, to.port));
    if (peer->is_local() && (extras.cookie != 0 || extras.operation != nullptr))
        return RP_E_UNSUPPORTED;

    Region* region = nullptr;
    if (extras.cookie != 0) {
        Offer* offer = find_offer(extras.cookie);
        RP_TRY(offer != nullptr ? offer->region(region) : RP_E_INVALID);
    }
    const rp_rds_transfer* transfer = nullptr;
    if (extras.operation != nullptr)
        RP_TRY(extras.operation->transfer(transfer));
    RP_TRY(socket_->attach(datagram, *peer, region, transfer));

    follow(peer, to);
    socket_->queue(datagram, *peer);
    peer->send_now();
    sync();
    return RP_OK;
}

// On the loop. From now on routine sends are those to `to`. Earlier ones go first, to the peer that they were for.
void File::follow(Peer* peer, const rp_addr& to)
{
    {
        const Lock lock{monitor_};
        route_ = {};
    }
    pass_on();
    if (peer != nullptr)
        peer->hold();
    if (Peer* before = std::exchange(peer_, peer))
        before->release();
    const Lock lock{monitor_};
    route_ = to;
}

// On the loop.
void File::pass_on()
{
    {
        const Lock lock{monitor_};
        if (unsent_.empty())
            return;
        if (peer_->is_congested(route_.port))
            route_ = {};
        while (Outgoing* datagram = take_front(unsent_))
            socket_->queue(*datagram, *peer_);
        unsent_bytes_ = 0;
        sent_bytes_ = socket_->sent_bytes();
    }
    peer_->send_now();
}

rp_status File::cancel(const rp_addr& peer)
{
    if (!is_bound())
        return RP_E_STATE;
    return call_on(loop_, [&] {
        const rp_addr remote = host_.node_at(peer);
        pass_on();
        socket_->cancel(&remote, peer.port);
        sync();
        return RP_OK;
    });
}

} // namespace rp::rds
