// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The wire between two nodes: a segment (ring.h) and a socket. All their queue pairs share it.
//
// The socket brings the segment, then serves as the doorbell, and its end tells of the peer's. A link is awake, and
// polled, or asleep, and rung. A reader always consumes, whatever becomes of the packet, so one queue pair cannot hold
// up another, and two full rings cannot deadlock.
#pragma once

#include "soft/shm/fabric.h"
#include "soft/shm/payload.h"

namespace rp::shm {

class Link;
struct OfLink;
struct WaitingForRoom;
struct Awake;
struct Unflushed;

template <class T, class Tag>
using AutoList = LightList<T, AutoHook<Tag>>;

// One who sends on a link, and must know when it ends.
class LinkUser : public AutoHook<OfLink>, public AutoHook<WaitingForRoom>, Pinned {
public:
    Link* link() const { return link_; }
    void use(Link* link);

protected:
    ~LinkUser() = default;

private:
    friend Link;

    virtual void on_room() {}
    // link() is null by then.
    virtual void on_link_ended() = 0;

    Link* link_ = nullptr;
};

// What links need of their node.
struct LinkSet {
    virtual void on_packet(Link& link, const Packet& packet, Payload& payload) = 0;

    Fabric fabric;
    CopyMode copy_mode = CopyMode::automatic;
    uint64_t advert = 0;
    Totals totals{};
    AutoList<Link, OfLink> links;
    AutoList<Link, Awake> awake;
    AutoList<Link, Unflushed> unflushed; // their peers may need a bell

protected:
    ~LinkSet() = default;
};

// It belongs to its set, and destroys itself, though only from the poller.
class Link final : public AutoHook<OfLink>, public AutoHook<Awake>, public AutoHook<Unflushed>, Line::Owner, Pinned {
public:
    // Gives 0 or an errno. Packets may be sent at once.
    [[nodiscard]] static int dial(LinkSet& set, Name name, Link*& link);
    static void accept(LinkSet& set, Descriptor socket);
    ~Link();

    // False if there is no room. `user` is then told when there is.
    bool send(const Packet& packet, const Extents& payload, LinkUser& user);
    // The same, with a list of the memory in place of its bytes. The memory must hold them until the peer has answered.
    bool lend(Packet packet, const Extents& memory, LinkUser& user);
    bool can_lend() const { return peer_pid() != 0 && peer_->pulls.load(std::memory_order_relaxed) != 0; }
    void withdraw(uint32_t number, bool only_responses) { writer_.withdraw(number, only_responses); }
    // For a packet that cannot wait, with inline_bytes at most. It is queued if need be.
    void tell(const Packet& packet, ConstBytes payload = {});

    // Handles a bounded number of packets. False if nothing has happened.
    bool poll();
    // Rings the peer's bell, if it needs that.
    void flush();
    // Goes to sleep, unless there is something to poll for.
    bool arm();
    void wake();

    bool was_dialed_as(Name name) const { return name_ == name && !is_broken_; }
    // The peer has made no room for a long while, so datagrams do not wait for it. Cleared when it does.
    bool is_stalled = false;

    // 0 unless the peer is a process of our user that we can see.
    pid_t peer_pid() const { return loan_.puller.peer_pid(); }
    // It polls, so a packet would need no bell. That may end at any time.
    bool is_peer_awake() const { return peer_->is_asleep.load(std::memory_order_relaxed) == 0; }
    uint64_t peer_advert() const { return peer_->advert.load(); }

private:
    friend LinkUser;
    struct Queued;

    explicit Link(LinkSet& set);
    void attach(int side);
    void introduce(int side);
    bool write(const Packet& packet, std::span<const iovec> payload, uint32_t bytes);
    bool wait_for_room(LinkUser& user);
    bool resume();
    bool read_packets();
    void owe_flush();
    void trim();
    void sever();
    void end();

    void on_connected() override;
    void on_readable() override;
    void on_refused() override { end(); }

    LinkSet& set_;
    Status* own_ = nullptr;
    Status* peer_ = nullptr;
    RingReader reader_;
    uint32_t idle_polls_ = 0;
    uint32_t flushed_ = 0; // packets written, at the last flush
    uint32_t trimmed_ = 0; // likewise, at the last look by `trimmer_`
    bool is_blocked_ = false;
    bool is_broken_ = false;
    List<Queued> queued_;
    AutoList<LinkUser, OfLink> users_;
    AutoList<LinkUser, WaitingForRoom> waiting_;
    Alarm trimmer_;
    RingWriter writer_;
    Payload::Loan loan_{.ring = &reader_};
    Name name_{};
    Segment segment_;
    Descriptor file_; // until it has been sent
    Line line_;
    Alarm ending_;
};

} // namespace rp::shm
