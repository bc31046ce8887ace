// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/socket.h"

#include "core/util/assert.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "rdsv3/counters.h"
#include "rdsv3/node.h"

namespace rp::rds {

namespace {

// What stalled peers may add to a full send buffer.
constexpr uint64_t max_stalled_bytes = 32 << 20;

uint64_t list_bytes(const rp_rds_message& message)
{
    return message.pages != nullptr ? message.pages->bytes : 0;
}

} // namespace

Socket::Socket(Node& node, const rp_rds_socket_options& options)
    : port_{static_cast<uint16_t>(options.port)}, loop_{node.loop()}, node_{node}, options_{options}
{
}

void Socket::close()
{
    is_closed_ = true;
    const bool was_told = options_.handler != nullptr && (events_ & RP_RDS_ABANDONED) == 0;
    if (!sent_.empty() || (unreported_loss_ != RP_OK && !was_told))
        node_.note_loss();
    if (!sent_.empty()) {
        count(loop_, Counter::rds_abandoned, sent_.size());
        report_limit(loop_,
                     "rds: a socket was closed with datagrams that may not have arrived; wait for RP_RDS_DRAINED",
                     "port ", port_, " had ", sent_.size());
    }
    while (!sleepers_.empty())
        sleepers_.front().retry(sleepers_.front(), true);
    cancel(nullptr, 0);
    while (!regions_.empty())
        regions_.front().release(RP_E_CANCELED);
    while (Incoming* datagram = take_front(unread_))
        node_.pool().recycle(*datagram, datagram->bytes);
    set_congested(false);
    Watching::unlink();
    node_.forget(*this);
    raise(RP_RDS_DRAINED); // for the turn in which it goes
}

void Socket::release()
{
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1)
        destroy(loop_, this);
}

rp_rds_socket_info Socket::describe() const
{
    return {.port = port_,
            .is_congested = is_congested_,
            .send_queued_bytes = sent_bytes_,
            .receive_queued_bytes = unread_bytes_,
            .overflowed = overflowed_,
            .abandoned = abandoned_};
}

RP_HOT_PATH rp_status Socket::send(const rp_rds_message& message, bool is_batched)
{
    Peer* peer = nullptr;
    RP_TRY(admit(message, peer));
    const auto bytes = static_cast<uint32_t>(message.bytes + list_bytes(message));
    auto* datagram = node_.pool().make<Outgoing>(bytes, bytes, port_, static_cast<uint16_t>(message.port));
    if (datagram == nullptr)
        return RP_E_NO_MEMORY;
    copy_bytes(datagram->payload().data(), message.data, message.bytes);
    rp_status status = RP_OK;
    if (message.pages != nullptr)
        status = rp_pages_read(message.pages, 0, datagram->payload().data() + message.bytes, message.pages->bytes);
    if (status == RP_OK && (message.region != nullptr || message.transfer != nullptr))
        status = attach(*datagram, *peer, static_cast<Region*>(message.region), message.transfer);
    if (status != RP_OK) {
        node_.pool().recycle(*datagram, bytes);
        return status;
    }
    queue(*datagram, *peer);
    is_batched ? peer->wake() : peer->send_now();
    return RP_OK;
}

rp_status Socket::attach(Outgoing& datagram, Peer& peer, Region* region, const rp_rds_transfer* transfer)
{
    if (region != nullptr)
        RP_TRY(region->check_offer(*this, peer));
    if (transfer != nullptr)
        RP_TRY(Transfer::make(node_, transfer, datagram.bytes == 0 && region == nullptr, datagram.transfer));
    if (region != nullptr)
        region->hold(peer);
    datagram.region = region;
    return RP_OK;
}

// A program cannot see an acknowledgement but by its transfer's end, or by the room that it makes.
void Socket::queue(Outgoing& datagram, Peer& peer)
{
    datagram.socket = this;
    sent_.push_back(datagram);
    sent_bytes_ += charge_for(datagram.bytes);
    if (peer.outbox().is_stalled())
        stalled_bytes_ += charge_for(datagram.bytes);
    datagram.is_patient = is_delegated_ && datagram.transfer == nullptr && sent_bytes_ < options_.send_bytes / 2;
    peer.outbox().push(datagram);
}

rp_status Socket::check_congestion(Peer& peer, uint16_t port)
{
    if (!peer.is_congested(port))
        return RP_OK;
    awaited_ports_ |= port_bit(port);
    node_.watch_congestion(*this);
    peer.await_recovery();
    return RP_E_CONGESTED;
}

rp_status Socket::admit(const rp_rds_message& message, Peer*& peer)
{
    if (message.port > UINT16_MAX)
        return fail(loop_, RP_E_INVALID, "an RDS port is at most 65535");
    if (message.data == nullptr && message.bytes != 0)
        return fail(loop_, RP_E_INVALID, "the message's `data` is null, but its `bytes` is not 0");
    const uint32_t limit = std::min<uint32_t>(RP_RDS_MAX_BYTES, options_.send_bytes);
    if (message.bytes > limit || list_bytes(message) > limit - message.bytes)
        return fail(loop_, RP_E_TOO_BIG, "a datagram holds at most 1 MiB, and at most the socket's send_bytes");
    RP_TRY(node_.peer_for(message.node, message.local, 0, peer));
    RP_TRY(check_congestion(*peer, static_cast<uint16_t>(message.port)));
    if (sent_bytes_ >= options_.send_bytes && !make_room(*peer)) {
        wants_room_ = true;
        return RP_E_AGAIN;
    }
    return RP_OK;
}

// The peers that keep up share one send_bytes, and each stalled peer has one of its own. An answer to a stalled peer
// may exceed that, since the requests behind it would wait too.
bool Socket::make_room(Peer& peer)
{
    const Outbox& outbox = peer.outbox();
    const bool is_answer = outbox.is_stalled() && !unread_.empty() && same_address(last_sender_, peer.remote());
    const uint64_t share = outbox.is_stalled() ? outbox.charged_bytes() : sent_bytes_ - stalled_bytes_;
    if (share >= options_.send_bytes && !is_answer)
        return false;

    // When all stalled peers together hold too much, the unreachable give way, but only if a live one gains by it.
    const auto is_unreachable = [](const Outgoing& datagram) { return datagram.outbox->peer().is_unreachable(); };
    const auto is_other = [&](const Incoming& datagram) { return !same_address(datagram.node, peer.remote()); };
    while (sent_bytes_ >= options_.send_bytes + max_stalled_bytes) {
        const bool may_evict =
            node_.has_unreachable_peer() &&
            (!peer.is_unreachable() || (is_answer && std::any_of(unread_.rbegin(), unread_.rend(), is_other)));
        const auto oldest = may_evict ? std::find_if(sent_.begin(), sent_.end(), is_unreachable) : sent_.end();
        if (oldest == sent_.end()) {
            report_limit(loop_, "rds: a send must wait, as stalled peers hold 32 MiB beyond send_bytes; raise that",
                         "port ", port_);
            return false;
        }
        oldest->outbox->peer().give_up(
            "rds: datagrams for an unreachable peer are abandoned, as others need the room; raise send_bytes");
    }
    return true;
}

void Socket::offer_room()
{
    if (wants_room_ && sent_bytes_ - stalled_bytes_ < options_.send_bytes) {
        wants_room_ = false;
        raise(RP_RDS_WRITABLE);
    }
}

void Socket::cancel(const rp_addr* node, uint32_t port)
{
    for (auto next = sent_.begin(); next != sent_.end();) {
        Outgoing& datagram = *next++;
        if (node == nullptr || (datagram.port == port && same_address(datagram.outbox->peer().remote(), *node)))
            datagram.outbox->cancel(datagram);
    }
}

void Socket::cancel_transfer(const void* context)
{
    for (Outgoing& datagram : sent_) {
        if (datagram.transfer != nullptr && datagram.transfer->has_context(context))
            return datagram.outbox->cancel(datagram);
    }
}

void Socket::uncharge(Outgoing& datagram)
{
    erase(sent_, datagram);
    sent_bytes_ -= charge_for(datagram.bytes);
    if (datagram.outbox->is_stalled())
        stalled_bytes_ -= charge_for(datagram.bytes);
    offer_room();
    if (is_delegated_)
        raise(RP_RDS_WRITABLE);
    else if (sent_.empty())
        raise(RP_RDS_DRAINED);
}

void Socket::on_stalled(const Outgoing& datagram, bool is_stalled)
{
    if (is_stalled) {
        stalled_bytes_ += charge_for(datagram.bytes);
        offer_room();
    } else {
        stalled_bytes_ -= charge_for(datagram.bytes);
    }
}

void Socket::on_abandoned(rp_status why)
{
    ++abandoned_;
    count(loop_, Counter::rds_abandoned);
    if (unreported_loss_ == RP_OK)
        unreported_loss_ = why;
    raise(RP_RDS_ABANDONED);
}

rp_status Socket::check_drained()
{
    return sent_.empty() ? std::exchange(unreported_loss_, RP_OK) : RP_E_AGAIN;
}

RP_HOT_PATH rp_status Socket::receive(Bytes buffer, const rp_pages* pages, uint32_t flags, rp_rds_datagram* wanted)
{
    if (unread_.empty())
        return RP_E_AGAIN;
    Incoming& datagram = unread_.front();
    const size_t capacity = pages != nullptr ? pages->bytes : buffer.size();
    const auto bytes = static_cast<uint32_t>(std::min<size_t>(datagram.bytes, capacity));
    const rp_rds_datagram described{.port = datagram.source_port,
                                    .node = datagram.node,
                                    .local = datagram.local,
                                    .bytes = bytes,
                                    .full_bytes = datagram.bytes,
                                    .cookie = datagram.cookie};
    RP_TRY(store_sized(described, wanted));
    if (pages != nullptr)
        RP_TRY(rp_pages_write(pages, 0, datagram.payload().data(), bytes));
    else
        copy_bytes(buffer.data(), datagram.payload().data(), bytes);
    last_sender_ = datagram.node;
    if ((flags & RP_RDS_PEEK) != 0)
        return RP_OK;

    unread_.pop_front();
    unread_bytes_ -= charge_for(datagram.bytes);
    node_.pool().recycle(datagram, datagram.bytes);
    if (2 * unread_bytes_ < options_.receive_bytes)
        set_congested(false);
    return RP_OK;
}

void Socket::push(Incoming& datagram)
{
    unread_.push_back(datagram);
    unread_bytes_ += charge_for(datagram.bytes);
    if (unread_bytes_ > options_.receive_bytes && !is_delegated_)
        set_congested(true);
    raise(RP_RDS_READABLE);
    offer_room();
}

uint64_t Socket::hand_over(List<Incoming>& to)
{
    uint64_t bytes = 0;
    for (const Incoming& datagram : unread_)
        bytes += charge_for(datagram.bytes);
    to.splice(to.end(), unread_);
    return bytes;
}

void Socket::set_books(uint32_t send_limit, uint32_t receive_limit, uint64_t unread_bytes, bool is_congested)
{
    options_.send_bytes = send_limit;
    options_.receive_bytes = receive_limit;
    unread_bytes_ = unread_bytes;
    set_congested(is_congested);
}

void Socket::set_congested(bool is_congested)
{
    if (std::exchange(is_congested_, is_congested) != is_congested)
        node_.flip_congestion(port_);
}

bool Socket::on_ports_recovered(uint64_t ports)
{
    if (const uint64_t wanted = is_monitoring() ? ports : ports & awaited_ports_; wanted != 0) {
        recovered_ports_ |= wanted;
        raise(RP_RDS_UNCONGESTED);
    }
    awaited_ports_ &= ~ports;
    return is_monitoring() || awaited_ports_ != 0;
}

void Socket::raise(uint32_t events)
{
    if (std::exchange(events_, events_ | events) == 0)
        node_.wake(*this);
}

void Socket::dispatch()
{
    if (is_closed_)
        return release();
    rp_rds_event event{this, std::exchange(events_, 0), std::exchange(recovered_ports_, 0)};
    for (auto next = sleepers_.begin(); next != sleepers_.end();) {
        Sleeper& sleeper = *next++;
        sleeper.retry(sleeper, false);
    }
    if (!sent_.empty())
        event.flags &= ~uint32_t{RP_RDS_DRAINED};
    if (event.flags != 0 && options_.handler != nullptr)
        options_.handler(options_.context, &event);
}

} // namespace rp::rds
