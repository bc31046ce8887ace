// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A node's sockets and timers, behind one descriptor on which its host sleeps.
#pragma once

#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "soft/shm/descriptor.h"

#include <sys/epoll.h>

namespace rp::shm {

class Poller;

uint64_t now_ns();
uint64_t random_number();

// Calls back for as long as its descriptor is readable or has hung up. It may be destroyed in any callback.
class Watch : Pinned {
public:
    Watch(Poller& poller, rp_callback* on_ready, void* context)
        : poller_{poller}, on_ready_{on_ready}, context_{context}
    {
    }
    ~Watch() { stop(); }

    [[nodiscard]] int start(Descriptor descriptor);
    // Gives the descriptor back.
    Descriptor stop();
    int fd() const { return descriptor_.get(); }

private:
    friend Poller;

    Poller& poller_;
    rp_callback* on_ready_;
    void* context_;
    Descriptor descriptor_;
};

// It may be destroyed in any callback.
class Alarm : public TreeHook<>, Pinned {
public:
    Alarm(Poller& poller, rp_callback* ring, void* context) : poller_{poller}, ring_{ring}, context_{context} {}
    ~Alarm() { stop(); }

    void start(uint64_t delay_ns);
    void stop();
    bool is_running() const { return is_linked(); }

private:
    friend Poller;

    Poller& poller_;
    rp_callback* ring_;
    void* context_;
    uint64_t deadline_ns_ = 0;
};

class Poller : Pinned {
public:
    [[nodiscard]] int open();
    int descriptor() const { return epoll_.get(); }
    // Runs the callbacks of what is ready or due. It does not wait.
    void dispatch();

private:
    friend Watch;
    friend Alarm;

    static constexpr int max_events = 32;

    void set_timer(uint64_t deadline_ns);
    void ring_alarms();

    Descriptor epoll_;
    epoll_event batch_storage_[max_events];
    std::span<epoll_event> batch_; // being dispatched; a watch that stops is struck from it
    Tree<Alarm, &Alarm::deadline_ns_> alarms_;
    uint64_t timer_ns_ = RP_FOREVER;
    Watch timer_{*this, method<&Poller::ring_alarms>, this};
};

} // namespace rp::shm
