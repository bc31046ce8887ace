// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/inbox.h"

#include "core/util/assert.h"
#include "core/util/report.h"
#include "rdsv3/counters.h"
#include "rdsv3/link.h"
#include "rdsv3/node.h"

#include <algorithm>

namespace rp::rds {

namespace {

bool is_ack_frame(const Header& header, ConstBytes payload)
{
    return header.source_port == 0 && header.port == 0 && payload.empty();
}

bool same_message(const Header& left, const Header& right)
{
    return left.sequence == right.sequence && left.length == right.length && left.source_port == right.source_port &&
           left.port == right.port;
}

} // namespace

Inbox::Inbox(Node& node, Peer& peer) : node_{node}, peer_{peer}, reorder_{node, peer, method<&Inbox::on_silence>, this}
{
}

void Inbox::describe(rp_rds_peer_info& info) const
{
    info.next_receive_sequence = last_sequence_ + 1;
    info.received = received_;
    info.duplicates = duplicates_;
}

rp_status Inbox::take_frame(Link& link, const Header& header, ConstBytes payload)
{
    if (is_ack_frame(header, payload)) {
        // illumos sends no further ack frame until it has seen this one complete, and looks only when a frame arrives.
        if (!link.theirs().is_native && peer_.outbox().expects_answer())
            peer_.outbox().require_ack();
        return RP_OK;
    }
    if (!link.theirs().is_native && must_hold(header))
        return RP_E_AGAIN;
    if (missing_ == 0)
        RP_TRY(begin_message(header));
    else if (!same_message(header, first_))
        return RP_E_PROTOCOL;
    if (payload.size() != std::min(missing_, fragment_bytes))
        return RP_E_PROTOCOL;
    const uint32_t offset = first_.length - missing_;
    missing_ -= static_cast<uint32_t>(payload.size());
    // illumos frees the slots of its send ring only when a frame arrives, and starts no datagram until it has one for
    // every fragment. Unless it is answered, a large datagram behind a small one, or behind a map, never leaves.
    if (missing_ == 0 && !link.theirs().is_native)
        peer_.outbox().require_ack();

    if (!is_map()) {
        copy_bytes(partial_->payload().data() + offset, payload.data(), payload.size());
        return missing_ == 0 ? end_datagram(link, *std::exchange(partial_, nullptr)) : RP_OK;
    }
    // Each half takes effect at once, so that no new datagram can overtake a parked one.
    peer_.on_ports_recovered(link.remote_map().replace(offset, payload));
    if (missing_ != 0)
        return RP_OK;
    node_.counters().add(Counter::rds_maps_received);
    return peer_.outbox().on_map(link, header.ack);
}

bool Inbox::must_hold(const Header& header)
{
    if (flow_ != Flow::open)
        return flow_ == Flow::holding;
    // A peer that has restarted. If this link ends before its datagram is taken, the repeat is no duplicate.
    if ((header.flags & flag_retransmitted) == 0 && header.sequence != 0)
        last_sequence_ = std::min(last_sequence_, header.sequence - 1);
    const Socket* socket = node_.find_socket(header.port);
    if (socket == nullptr || !socket->is_overflowing())
        return false;
    flow_ = Flow::holding;
    full_port_ = header.port;
    peer_.outbox().require_ack();
    report_overflow(header.port);
    return true;
}

void Inbox::report_overflow(uint16_t port)
{
    node_.find_socket(port)->on_overflow();
    node_.counters().add(Counter::rds_overflows);
    report_limit(node_.loop(), "rds: a peer is held back until a socket is read; raise receive_bytes or overflow_bytes",
                 peer_.remote(), " sends to port ", port);
}

rp_status Inbox::begin_message(const Header& header)
{
    first_ = header;
    if (is_map() ? header.length != CongestionMap::size : header.length > RP_RDS_MAX_BYTES)
        return RP_E_PROTOCOL;
    if (!is_map()) {
        partial_ = make(header.length, header.source_port);
        if (partial_ == nullptr)
            return RP_E_NO_MEMORY;
        partial_->cookie = header.cookie;
    }
    missing_ = header.length;
    return RP_OK;
}

rp_status Inbox::end_datagram(Link& link, Incoming& datagram)
{
    if (flow_ == Flow::skipping) {
        node_.pool().recycle(datagram, datagram.bytes);
        return RP_OK;
    }
    if ((first_.flags & flag_ack_required) != 0)
        peer_.outbox().require_ack();
    const Arrival arrival{&datagram, first_.sequence, first_.used_key, first_.port};
    // An unflagged step back is a peer that has restarted.
    if ((first_.flags & flag_retransmitted) != 0 && arrival.sequence <= last_sequence_) {
        drop_duplicate(datagram);
        acknowledge(std::max(acknowledged_, arrival.sequence));
        return accept_deferred();
    }
    if (link.theirs().is_native)
        return accept(link, arrival);
    RP_TRY(arrival.sequence > last_sequence_ + 1 ? defer(link, arrival) : accept(link, arrival));
    return accept_deferred();
}

void Inbox::drop_duplicate(Incoming& datagram)
{
    ++duplicates_;
    node_.counters().add(Counter::rds_duplicates);
    node_.pool().recycle(datagram, datagram.bytes);
}

void Inbox::acknowledge(uint64_t sequence)
{
    acknowledged_ = sequence;
    peer_.outbox().set_ack(sequence);
}

rp_status Inbox::accept(Link& link, const Arrival& arrival)
{
    reorder_.on_delivered(arrival);
    if (deliver(*arrival.datagram, arrival.port) == RP_E_CONGESTED) {
        report_overflow(arrival.port);
        return RP_E_CONGESTED;
    }
    last_sequence_ = arrival.sequence;
    if (Region* region = arrival.used_key != 0 ? find(link.regions(), arrival.used_key) : nullptr)
        region->on_used();
    peer_.on_progress();
    acknowledge(arrival.sequence);
    return RP_OK;
}

rp_status Inbox::defer(Link& link, const Arrival& arrival)
{
    if (reorder_.has(arrival.sequence)) {
        drop_duplicate(*arrival.datagram);
        return RP_OK;
    }
    deferring_link_ = &link;
    const rp_status status = reorder_.add(arrival);
    if (status != RP_OK)
        node_.pool().recycle(*arrival.datagram, arrival.datagram->bytes);
    return status;
}

rp_status Inbox::accept_deferred()
{
    for (Arrival next{}; reorder_.take_next(last_sequence_, next);)
        RP_TRY(accept(*deferring_link_, next));
    return RP_OK;
}

void Inbox::on_silence()
{
    if (flow_ != Flow::open) // it is we who hold the peer back
        return reorder_.keep_waiting();
    reorder_.stop_waiting();
    if (const rp_status status = accept_deferred(); status != RP_OK)
        return peer_.reset(status);
    peer_.outbox().require_ack();
    peer_.wake();
}

// Takes the datagram, whatever becomes of it.
rp_status Inbox::deliver(Incoming& datagram, uint16_t port)
{
    Socket* socket = node_.find_socket(port);
    const bool is_refused = socket != nullptr && socket->is_overflowing();
    if (!is_refused) {
        ++received_;
        node_.counters().add(Counter::rds_received);
    }
    if (socket != nullptr && !is_refused) {
        socket->push(datagram);
        return RP_OK;
    }
    if (port == RP_RDS_PING_PORT) {
        const bool is_answered =
            datagram.source_port != 0 && peer_.outbox().push_empty(RP_RDS_PING_PORT, datagram.source_port);
        node_.counters().add(is_answered ? Counter::rds_pings_answered : Counter::rds_pings_ignored);
    } else if (socket == nullptr && port != probe_port) {
        node_.counters().add(Counter::rds_no_socket);
    }
    node_.pool().recycle(datagram, datagram.bytes);
    return is_refused ? RP_E_CONGESTED : RP_OK;
}

rp_status Inbox::take_local(Outgoing& datagram)
{
    Incoming* copy = make(datagram.bytes, datagram.source_port);
    if (copy == nullptr)
        return RP_E_NO_MEMORY;
    copy_bytes(copy->payload().data(), datagram.payload().data(), datagram.bytes);
    return deliver(*copy, datagram.port);
}

Incoming* Inbox::make(uint32_t bytes, uint16_t source_port)
{
    return node_.pool().make<Incoming>(bytes, peer_.remote(), peer_.local(), bytes, source_port);
}

void Inbox::on_link_lost()
{
    if (Incoming* partial = std::exchange(partial_, nullptr))
        node_.pool().recycle(*partial, partial->bytes);
    reorder_.clear();
    missing_ = 0;
    acknowledged_ = 0;
    flow_ = Flow::open;
}

} // namespace rp::rds
