// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/reorder.h"

#include "core/util/report.h"
#include "rdsv3/node.h"

namespace rp::rds {

namespace {

constexpr size_t max_overtaking_bytes = 32 << 20; // for all of a node's peers

bool answers_probe(const Arrival& arrival)
{
    return arrival.port == probe_port && arrival.datagram->source_port == RP_RDS_PING_PORT;
}

size_t waiting_charge(const Arrival& arrival)
{
    return size_t{arrival.datagram->bytes} + size_t{2} * RP_RDS_OVERHEAD_BYTES;
}

} // namespace

Reorder::Reorder(Node& node, Peer& peer, rp_callback* on_silence, void* context)
    : node_{node}, peer_{peer}, silence_{node.loop(), on_silence, context}
{
}

rp_status Reorder::add(const Arrival& arrival)
{
    if (is_empty() && !peer_.outbox().push_empty(probe_port, RP_RDS_PING_PORT))
        on_probe_sent(); // with no ping, only silence may end the wait
    auto* waiting = node_.pool().make<Waiting>(0, arrival);
    if (waiting == nullptr)
        return RP_E_NO_MEMORY;
    waiting_.insert(*waiting);
    node_.overtaking_bytes() += waiting_charge(arrival);
    if (answers_probe(arrival) && ++waiting_answers_ >= unanswered_probes_)
        are_gaps_final_ = true;
    if (!are_gaps_final_ && node_.overtaking_bytes() > max_overtaking_bytes) {
        report_limit(node_.loop(), "rds: missing datagrams are given up, as 32 MiB have overtaken them",
                     peer_.remote());
        are_gaps_final_ = true;
    }
    return RP_OK;
}

bool Reorder::take_next(uint64_t last_sequence, Arrival& arrival)
{
    if (is_empty())
        return false;
    if (!are_gaps_final_ && waiting_.begin()->sequence - 1 > last_sequence) {
        keep_waiting();
        return false;
    }
    arrival = take_first();
    return true;
}

void Reorder::keep_waiting()
{
    silence_.start(node_.options().timeout_ns);
}

// The probes that are unanswered by now were lost with a link, or ignored.
void Reorder::stop_waiting()
{
    are_gaps_final_ = true;
    unanswered_probes_ = waiting_answers_;
}

void Reorder::clear()
{
    while (!is_empty()) {
        Incoming& datagram = *take_first().datagram;
        node_.pool().recycle(datagram, datagram.bytes);
    }
}

void Reorder::on_delivered(const Arrival& arrival)
{
    if (unanswered_probes_ != 0 && answers_probe(arrival))
        --unanswered_probes_;
}

Arrival Reorder::take_first()
{
    Waiting& first = *waiting_.begin();
    const Arrival arrival = first.arrival;
    erase(waiting_, first);
    node_.pool().recycle(first);
    node_.overtaking_bytes() -= waiting_charge(arrival);
    waiting_answers_ -= answers_probe(arrival) ? 1 : 0;
    if (is_empty()) {
        silence_.stop();
        are_gaps_final_ = false;
    }
    return arrival;
}

} // namespace rp::rds
