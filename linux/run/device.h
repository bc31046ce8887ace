// SPDX-License-Identifier: MIT OR GPL-2.0-only
// `rdmaport run` preloads this library into a program, and it plays the kernel beneath the system's own libibverbs,
// librdmacm and rxe provider. They find a RoCE device in sysfs, open its files, write commands to them, and share rings
// with it. Behind that is a node of the same-host fabric (soft/shm/node.h), which has InfiniBand's transport.
//
//   preload/                  libc's calls, and the paths that are ours. All else passes through, without the lock
//   descriptors.h, file.h     the descriptors that are ours
//   context.h                 an open uverbs file: its commands, and the objects that they make
//   qp.h, queues.h, keys.h    those objects
//   cm/                       an open rdma_cm file
//   visit.h, linger.h         two ways to spare a message the progress threads
//
// The way of a Send. ibv_post_send fills an entry of the ring, and writes a command as its doorbell. On that thread the
// queue pair copies the entry, checks its keys, and either visits the peer or gives the request to the link. In the
// second case the peer's progress thread wakes, takes a receive, places the bytes, and completes it; ours wakes for the
// acknowledgement. ibv_post_recv and ibv_poll_cq touch only their rings, so we never hear of them.
//
// Who runs it. Any thread, under one lock (lock.h). The progress thread sleeps until the node has work.
//
// Who owns what. A file lasts as long as its descriptors, and a context owns its objects. The device is made when the
// first file is opened, and is never destroyed. A child of fork abandons all of it, and makes its own if it needs one.
//
// Bad input. Commands and rings are the program's, and are checked as a kernel would. What a card would answer with a
// bare status also gets a finding (report.h).
#pragma once

#include "linux/run/faults.h"
#include "linux/run/host.h"
#include "linux/run/linger.h"
#include "linux/run/visit.h"

#include <unordered_map>

namespace rp::run {

class Context;
class Key;
class Qp;
struct Doomed;
struct Stopped;

class Device : Pinned {
public:
    // Makes `current`, if there is none. Gives 0 or an errno.
    [[nodiscard]] static int open();
    [[nodiscard]] int start_progress_thread();
    static inline Device* current = nullptr;
    // By pthread_exit. The process then ends with its last thread, so the progress thread must see when that is itself.
    static void note_end_of_main_thread();

    // One step of the progress thread. False if the node has gone to sleep.
    bool turn();
    // Does what could not be done inside a callback of the node's.
    void settle();

    // These two take effect in `settle`. The first puts the queue pair in the error state.
    void doom(Qp& qp);
    void remove() { is_leaving_ = true; }
    bool is_removed() const { return is_removed_; }
    // A receive has no doorbell, so one that is posted in the error state must be looked for.
    void watch_stopped(Qp& qp);

    const Settings settings;
    Faults faults{settings};
    Arena arena;
    shm::Node node;
    Hosts hosts;
    Linger linger;
    shm::AutoList<Context, void> contexts;
    std::unordered_map<uint32_t, Qp*> qps; // by number
    std::vector<Key*> keys;                // as in the tables
    uint32_t last_domain = 0;

private:
    explicit Device(const Settings& chosen);
    void look_at_stopped();

    bool has_thread_ = false;
    bool is_leaving_ = false, is_removed_ = false;
    shm::AutoList<Qp, Doomed> doomed_;
    shm::AutoList<Qp, Stopped> stopped_;
    uint64_t look_after_ns_ = 0;
    shm::Alarm look_{node.fabric.poller, method<&Device::look_at_stopped>, this};
};

inline Device& device()
{
    return *Device::current;
}

} // namespace rp::run
