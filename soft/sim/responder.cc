// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a device does with its peer's packets: in order, without its host's help, and with every check of a real one.
// Reads and atomics are the exception to the order: they are served when packets behind them may have been delivered.
#include "core/util/assert.h"
#include "soft/sim/host.h"

#include <cinttypes>

namespace rp::sim {

ReceiveQueue& Endpoint::receive_queue()
{
    return ep->srq != nullptr ? *state_of<ReceiveQueue>(ep->srq) : receives_;
}

void Endpoint::take_in()
{
    while (!inbound_.empty() && inbound_.front()->arrival_ns <= sim().now_ns() && state_ != State::connecting) {
        const WorkPtr work = inbound_.front();
        if (is_cut || peer->is_cut || !nic->reaches(*remote))
            return retry_later(*work, true);
        if (const Work& last = *inbound_.back(); last.arrival_ns < overlooks_until_ns_ && !last.is_close())
            return;
        overlooks_until_ns_ = 0;
        if (!is_connected())
            take_in_late(*work);
        else if (!deliver(work))
            return retry_later(*work, false);
        inbound_.pop_front();
    }
}

// A sender retries a lost packet up to its time limit, and one that found no receive for as long as it lives.
void Endpoint::retry_later(const Work& work, bool was_lost)
{
    const uint64_t waited_ns = sim().now_ns() - work.arrival_ns;
    if (was_lost ? waited_ns >= peer->retry_limit_ns_ : peer->is_over()) {
        inbound_.clear();
        return peer->fail(RP_E_CONNECTION_LOST, &work);
    }
    if (std::exchange(is_retrying_, true))
        return;
    // A long wait for a receive takes longer steps than a device's, which would only cost events.
    const uint64_t pause_ns =
        was_lost ? peer->retry_limit_ns_ / 8
                 : std::max(os_rnr_pause_ns(retry_.rnr_pause), std::min<uint64_t>(waited_ns, 500'000'000));
    sim().after(pause_ns, [this] {
        is_retrying_ = false;
        take_in();
    });
}

// Nothing is acknowledged any more, but until the queue pair is destroyed a Write may still land.
void Endpoint::take_in_late(const Work& work)
{
    peer->report_delivery(RP_E_PEER_CLOSED);
    if (has_gap_)
        return;
    const Key* key = state_ == State::stopped && work.op == RP_OP_WRITE ? find_key(work.remote_key) : nullptr;
    if (key != nullptr && check_key(work, key).empty())
        place_write(work, *key);
    else
        has_gap_ = true;
    peer->time_out();
}

// False if it must wait for a receive.
bool Endpoint::deliver(const WorkPtr& work)
{
    if (work->is_close()) {
        on_end(RP_E_PEER_CLOSED);
    } else if (work->is_answered()) {
        RP_ASSERT(reads_ < max_reads_);
        ++reads_;
        last_read_ns_ = std::max(last_read_ns_, sim().now_ns() + host.draw_delay(Stage::device));
        sim().after(last_read_ns_ - sim().now_ns(), [this, work] { serve_read(work); });
    } else if (work->op == RP_OP_SEND || (work->flags & RP_WR_IMMEDIATE) != 0) {
        return deliver_message(work);
    } else if (write(work)) {
        acknowledge(work);
    }
    return true;
}

bool Endpoint::deliver_message(const WorkPtr& work)
{
    Works& posted = receive_queue().posted;
    if (posted.empty()) {
        if (peer->retries_receiver_)
            return false;
        if (!receive_queue().has_refused)
            sim().report(RP_SIM_NO_RECEIVE, host, work->wr,
                         describe() + " has no receive posted for " + work->describe());
        refuse(work, RP_E_NO_RECEIVE, RP_E_NO_RECEIVE);
        return true;
    }
    const WorkPtr receive = posted.front();
    if (work->op == RP_OP_SEND && work->bytes > receive->bytes) {
        sim().report(RP_SIM_SHORT_RECEIVE, host, work->wr,
                     receive->describe() + ", is too short for " + work->describe());
        receive->endpoint = this;
        posted.pop_front();
        cq().push(receive, RP_E_TOO_BIG);
        refuse(work, RP_E_TOO_BIG, RP_E_REMOTE_FAULT);
        return true;
    }
    if (work->op == RP_OP_WRITE && !write(work))
        return true;
    if ((work->flags & RP_WR_INVALIDATE) != 0) {
        Key* key = open_key(work);
        if (key == nullptr)
            return true;
        key->is_valid = false;
        key->fate = "was invalidated by the peer";
        key->ended_ns = sim().now_ns();
    }
    receive->endpoint = this;
    if (work->op == RP_OP_SEND)
        receive->scatter(work->payload);
    receive->bytes = work->op == RP_OP_SEND ? work->bytes : 0;
    receive->flags = work->flags & (RP_WR_INVALIDATE | RP_WR_IMMEDIATE);
    receive->remote_key = work->remote_key;
    receive->immediate = work->immediate;
    posted.pop_front();
    cq().push(receive, RP_OK);
    acknowledge(work);
    return true;
}

// The payload is what the word holds.
static void update_word(const Work& atomic, const Piece& piece)
{
    uint64_t word = 0;
    copy_bytes(&word, atomic.payload.data(), sizeof word);
    if (atomic.op == RP_OP_FETCH_ADD)
        word += atomic.operands.value;
    else if (word == atomic.operands.compare)
        word = atomic.operands.value;
    piece.mapping->write(piece.offset, {reinterpret_cast<const uint8_t*>(&word), sizeof word});
}

void Endpoint::serve_read(const WorkPtr& work)
{
    --reads_;
    if (!is_connected())
        return peer->time_out();
    if (work->bytes != 0) {
        const Key* key = open_key(work);
        if (key == nullptr)
            return;
        const Piece piece = reach(*work, *key);
        work->payload.assign(piece.mapping->read(piece.offset), piece.mapping->read(piece.offset) + piece.bytes);
        if (os_is_atomic(work->op))
            update_word(*work, piece);
    }
    acknowledge(work);
}

// Nobody checks the key of an empty Write (RFC 5041).
bool Endpoint::write(const WorkPtr& work)
{
    if (work->bytes == 0)
        return true;
    const Key* key = open_key(work);
    if (key != nullptr)
        place_write(*work, *key);
    return key != nullptr;
}

void Endpoint::place_write(const Work& work, const Key& key)
{
    const Piece piece = reach(work, key);
    piece.mapping->write(piece.offset, work.payload);
}

// The memory that the request names.
Piece Endpoint::reach(const Work& work, const Key& key)
{
    const Piece& whole = key.exposure->pieces[0];
    Piece piece{whole.mapping, whole.offset + (work.remote_addr - key.exposure->remote_addr), work.bytes};
    if (piece.mapping->has_cpu_written(piece.offset, piece.bytes)) {
        sim().report(RP_SIM_UNSYNCED, host, work.wr,
                     host.name + " changed exposed memory without a sync, under " + work.describe());
    }
    return piece;
}

// Keys are those of this connection alone.
Key* Endpoint::find_key(uint32_t value)
{
    const auto found = std::find_if(keys_.begin(), keys_.end(), [&](Key& key) { return key.value >> 8 == value >> 8; });
    return found != keys_.end() ? &*found : nullptr;
}

// Empty, or what is wrong with the key.
std::string Endpoint::check_key(const Work& work, const Key* key) const
{
    if (key == nullptr)
        return "is not one of this connection";
    if (key->value != work.remote_key)
        return print("is stale, and its slot has moved on to %#x", key->value);
    if (!key->is_valid)
        return print("is stale: it %s at %s", key->fate, print_time(key->ended_ns).c_str());
    if (work.op == RP_OP_SEND)
        return host.profile.registers_plainly() ? "cannot be invalidated on this device" : "";
    const Work& exposure = *key->exposure;
    const uint32_t right = os_is_atomic(work.op)   ? RP_WR_REMOTE_ATOMIC
                           : work.op == RP_OP_READ ? RP_WR_REMOTE_READ
                                                   : RP_WR_REMOTE_WRITE;
    if ((exposure.flags & right) == 0)
        return "does not give that access";
    const uint64_t offset = work.remote_addr - exposure.remote_addr;
    if (offset > exposure.bytes || work.bytes > exposure.bytes - offset)
        return print("covers only %u bytes at %#" PRIx64, exposure.bytes, exposure.remote_addr);
    return {};
}

// Null once the request has been refused.
Key* Endpoint::open_key(const WorkPtr& work)
{
    Key* key = find_key(work->remote_key);
    const std::string problem = check_key(*work, key);
    if (problem.empty())
        return key;
    sim().report(RP_SIM_BAD_KEY, host, work->wr, host.name + "'s key " + problem + ": " + work->describe());
    refuse(work, RP_E_BAD_KEY, RP_E_REMOTE_ACCESS);
    return nullptr;
}

void Endpoint::refuse(const WorkPtr& work, rp_status ours, rp_status theirs)
{
    carry([work, theirs] { work->endpoint->fail(theirs, work.get()); }, [this] { peer->fail(RP_E_CONNECTION_LOST); });
    fail(ours);
}

void Endpoint::acknowledge(const WorkPtr& work)
{
    if (is_iwarp() && !work->is_answered())
        return work->endpoint->on_arrived(*work);
    const auto on_arrival = [work] {
        Endpoint& requester = *work->endpoint;
        requester.finish(*work);
        if (std::exchange(requester.overlooks_until_ns_, 0) != 0)
            requester.take_in();
    };
    carry(on_arrival, [this] { peer->fail(RP_E_CONNECTION_LOST); });
}

} // namespace rp::sim
