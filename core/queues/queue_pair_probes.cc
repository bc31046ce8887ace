// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a queue pair sends of its own accord to a silent peer: at the start of an iWARP connection, and to learn whether
// the peer's host is still there. A probe is an empty Write, which needs no receive, no credit and no valid key (RFC
// 5041), and of which the peer's application sees nothing.
#include "core/queues/device.h"
#include "core/queues/queue_pair.h"

namespace rp {

namespace {

constexpr uint64_t first_nudge_ns = 100 * RP_MILLISECOND;
constexpr uint8_t max_nudges = 6;
// MPA has the responder wait for a first frame, but the device does not show us a Write. Our initiator has sent one by
// now, and any other has long left streaming mode.
constexpr uint64_t max_hold_ns = 250 * RP_MILLISECOND;
// A siw initiator fails an empty Read that comes while it is sending. So that waits until a slow initiator has spoken,
// and falls between an initiator's own nudges.
constexpr uint64_t responder_nudge_ns = 1100 * RP_MILLISECOND;

} // namespace

void QueuePair::start_probes(bool is_passive)
{
    if (ep_.is_datagram)
        return;
    const rp_device_info& info = device().info;
    const bool may_speak_first =
        (info.capabilities & RP_CAN_PASSIVE_FIRST) != 0 || (provider_.flags & OS_PROVIDER_HOLDS_PASSIVE) != 0;
    if (is_passive && !may_speak_first && !heard_)
        enter(Opening::holding, max_hold_ns);
    else if (!is_passive && info.transport == RP_TRANSPORT_IWARP)
        enter(Opening::nudging, first_nudge_ns);
    if ((provider_.flags & OS_PROVIDER_WATCHES_PEER) == 0 && ep_.dead_peer_ns != RP_FOREVER)
        watch_timer_.start(ep_.dead_peer_ns / 2);
}

void QueuePair::enter(Opening opening, uint64_t duration_ns)
{
    opening_ = opening;
    opening_timer_.start(duration_ns);
}

// The peer has spoken, so it has nothing of ours to overlook, and is ready for more.
void QueuePair::end_opening()
{
    opening_ = Opening::over;
    opening_timer_.stop();
    schedule_flush();
}

// Linux's siw can overlook what arrives right behind its MPA reply, until more arrives. So an initiator nudges a silent
// responder. If the responder is our own siw, the initiator may not do that, so one empty Read draws an answer from it.
void QueuePair::on_opening_timer()
{
    switch (std::exchange(opening_, Opening::over)) {
    case Opening::nudging:
        nudge(RP_OP_WRITE);
        if (++nudges_ < max_nudges)
            enter(Opening::nudging, first_nudge_ns << nudges_);
        break;
    case Opening::holding:
        schedule_flush();
        if (device().overlooks_first_message && read_depth_ != 0)
            enter(Opening::listening, responder_nudge_ns - max_hold_ns);
        break;
    case Opening::listening:
        if (!spoke_)
            nudge(RP_OP_READ);
        break;
    case Opening::over:
        break;
    }
}

void QueuePair::nudge(rp_op op)
{
    if (probe(op))
        loop_->count(Counter::first_message_nudges);
}

// The peer's device acknowledges a probe whatever its application is doing, and ours fails one that stays unanswered.
// The probe leaves between a half of dead_peer_ns and the whole after the peer was last heard.
void QueuePair::on_watch_timer()
{
    if (!std::exchange(heard_, false) && opening_ != Opening::holding && probe(RP_OP_WRITE))
        loop_->count(Counter::peer_probes);
    watch_timer_.start(ep_.dead_peer_ns / 2);
}

// False while the last one is still out.
bool QueuePair::probe(rp_op op)
{
    if (Request::of(probe_).holder != Request::Holder::owner)
        return false;
    probe_.remote_key = 1; // some cards refuse key 0 even so
    queue_first(probe_, op, nullptr);
    return true;
}

} // namespace rp
