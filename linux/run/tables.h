// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a visitor (visit.h) must know of a process: its keys, and how its queue pairs receive. These lie at the start of
// its arena. Only the owner writes them, with the gate closed.
#pragma once

#include "linux/run/gate.h"
#include "soft/shm/fault.h"

namespace rp::run {

// Changes with anything in this file or in gate.h.
constexpr uint32_t tables_version = 1;

constexpr uint32_t max_keys = 1 << 18, max_queue_pairs = 1 << 16, max_queues = 1 << 17;

// A key's upper 24 bits pick its record.
struct KeyRecord {
    enum class State : uint8_t { unused, region, window, unbound_window, ended };

    uint32_t key;
    uint32_t former_key; // of a window, before it was last bound
    uint32_t domain;
    uint32_t qp_number; // to which a window of type 2 is bound, or 0
    uint32_t access;
    State state;
    uint64_t first; // as requests name it
    uint64_t bytes;
    uint64_t address;
};

// One use of a key.
struct KeyUse {
    uint32_t key;
    uint32_t domain;
    uint32_t qp_number;
    uint32_t access; // the one right that it needs: 0 and local_write are for local use
    uint64_t first;
    uint64_t bytes;
};

struct RingShape {
    uint64_t offset; // in the arena; never used again
    uint32_t mask;   // of an index
    uint32_t shift;  // log2 of an entry's size
};

// A completion queue or a receive queue.
struct QueueRecord {
    enum Notice : uint32_t { none, if_solicited, always };

    RingShape shape;
    uint64_t address; // of the owner's mapping
    // When the owner has an event to give: a completion queue's Notice, or a shared receive queue's limit.
    uint32_t trigger;
};

struct QpRecord {
    uint32_t number;
    uint32_t peer_number;
    uint32_t domain;
    uint32_t receive_domain;
    uint32_t access;
    uint32_t receives, completions; // in `queues`
    uint32_t receive_segments;
    bool is_open; // to visits
};

struct Tables {
    const KeyRecord& record_of(uint32_t key) const { return keys[((key >> 8) - key_base) % max_keys]; }
    // Gives the owner's address of `use.first`.
    shm::Fault check(const KeyUse& use, uint64_t& address) const;

    uint32_t version;
    uint32_t token; // also in the node's advert
    uint64_t pid_namespace;
    // Where the owner has these tables, and if it can each ring, at its offset from here. It is random, and a visit
    // touches something there first. So it fails if the pid has come to mean another program.
    uint64_t base;
    uint32_t key_base; // random, so that another process's keys are unknown here
    uint32_t qps_used;
    alignas(64) uint8_t doormat;       // for a visit that has nothing else to touch
    alignas(64) uint8_t scratch[1024]; // for file.cc
    Gate gate;
    QpRecord qps[max_queue_pairs];
    // Whether each of `qps` has requests that have not completed. It alone is written with the gate open.
    std::atomic<bool> is_sending[max_queue_pairs];
    QueueRecord queues[max_queues];
    KeyRecord keys[max_keys];
};

} // namespace rp::run
