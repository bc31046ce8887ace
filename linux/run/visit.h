// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A requester that does the responder's work itself, in the responder's memory.
//
// Verbs programs spin on their completion queues, or on plain memory, and never call us while they wait. With a core
// for each of them and no more, a message that must wake the responder's progress thread takes many times as long as
// its copy. So the requester reads the responder's tables (tables.h), checks the key or takes the receive, and with one
// system call places the bytes and the completion. gate.h says how that is kept safe.
//
// A visit only ever succeeds. Whatever is unusual declines it: a bad key, no receive, a queue that is full or that
// owes an event. The request then goes by the link, and the responder deals with it and tells of it.
//
// Trust. The kernel lets us have the tables only if we may ptrace their owner, which runs as our user. We believe them,
// but for what would make us read outside a mapping.
#pragma once

#include "linux/run/ring.h"
#include "soft/shm/queue_pair.h"

#include <map>
#include <optional>

namespace rp::run {

// Another process, or this one, as we have mapped it. All queue pairs that lead there share it.
class Host : Pinned {
public:
    ~Host();
    [[nodiscard]] bool open(pid_t pid, uint64_t advert);

private:
    friend class Visitor;

    Tables& tables() const { return *reinterpret_cast<Tables*>(tables_.data()); }
    // Null if it cannot be mapped. It is valid until the next call of `trim`.
    const RingView* ring_of(const QueueRecord& queue);
    void trim();

    pid_t pid_ = 0;
    shm::Descriptor arena_;
    Mapping tables_;
    Seat* seat_ = nullptr;
    std::map<uint64_t, RingView> rings_; // by offset
};

class Hosts {
public:
    // Null if the link's other end cannot be visited.
    std::shared_ptr<Host> find(const shm::Link& link);

    // Whether this thread may make a visit's system calls. Never under a seccomp filter, even with
    // RDMAPORT_FABRIC_COPY=direct: one that allows process_vm_readv may still kill for pidfd_getfd.
    static bool may_call();

    // The program has done what comes before it sets a seccomp filter.
    static inline std::atomic<bool> expects_filter;
    bool may_visit = false;

private:
    std::map<uint64_t, std::weak_ptr<Host>> known_; // by advert
};

// One queue pair's way to its peer.
class Visitor {
public:
    // Visits of more would keep the host from its own gate for too long.
    static constexpr uint32_t max_bytes = 4 << 20;

    Visitor(std::shared_ptr<Host> host, uint32_t number, uint32_t peer_number)
        : host_{std::move(host)}, number_{number}, peer_number_{peer_number}
    {
    }

    // A Send, a Write or a Read, whose local memory has been checked. False if it must go by the link.
    bool carry_out(const shm::Work& work, const shm::Extents& memory);

private:
    // The receive that a message takes, and what will show of it.
    struct Delivery {
        PostedReceive receive;
        ib_uverbs_wc completion;
        const RingView *receives, *completions;
        Cursor consumer, producer;
    };

    bool visit(const shm::Work& work, const shm::Extents& memory);
    const QpRecord* find_peer();
    bool plan_completion(const QpRecord& peer, const shm::Work& work, Delivery& delivery, Plan& plan);
    bool plan_send(const QpRecord& peer, uint32_t bytes, const PostedReceive& receive, Plan& plan);
    bool plan_remote(const QpRecord& peer, const shm::Work& work, Plan& plan);

    std::shared_ptr<Host> host_;
    uint32_t number_, peer_number_;
    uint32_t place_ = 0; // of the peer's record, when it was last found
};

} // namespace rp::run
