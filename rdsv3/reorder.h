// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The datagrams that have overtaken others, which wait here, unacknowledged, for the length of one link at most.
//
// After a reconnect illumos sends what it had never sent, and only then what was unacknowledged. Taken in that order,
// the latter would look like duplicates. But a gap in the numbers may also be a cancelled datagram, which never comes.
// So the first datagram to wait makes us ping the peer: its answer queues behind all that it still has to repeat.
#pragma once

#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "rdsv3/datagram.h"

namespace rp::rds {

class Node;
class Peer;

// A whole datagram, with what its header said.
struct Arrival {
    Incoming* datagram;
    uint64_t sequence;
    uint32_t used_key;
    uint16_t port;
};

class Reorder : Pinned {
public:
    // `on_silence` is called when datagrams wait, and none has come for the node's timeout_ns.
    Reorder(Node& node, Peer& peer, rp_callback* on_silence, void* context);

    bool is_empty() const { return waiting_.empty(); }
    bool has(uint64_t sequence) const { return waiting_.find(sequence) != waiting_.end(); }
    // Takes the datagram, unless there is no memory.
    [[nodiscard]] rp_status add(const Arrival& arrival);
    // The first that waits, if it follows `last_sequence`, or if nothing is left to wait for.
    [[nodiscard]] bool take_next(uint64_t last_sequence, Arrival& arrival);
    void keep_waiting();
    void stop_waiting();
    void clear();

    // An answer to an earlier probe may itself have overtaken others, so all are counted.
    void on_probe_sent() { ++unanswered_probes_; }
    void on_delivered(const Arrival& arrival);

private:
    struct Waiting : TreeHook<> {
        explicit Waiting(const Arrival& whole) : sequence{whole.sequence}, arrival{whole} {}
        uint64_t sequence;
        Arrival arrival;
    };

    Arrival take_first();

    Node& node_;
    Peer& peer_;
    Tree<Waiting, &Waiting::sequence> waiting_;
    PeerTimeout silence_;
    uint64_t unanswered_probes_ = 0; // with those whose answers wait here
    uint64_t waiting_answers_ = 0;
    bool are_gaps_final_ = false;
};

} // namespace rp::rds
