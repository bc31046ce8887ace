// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How processes find each other: one holds a name and answers at its door, another dials, and both get a socket.
//
// By default a name is an abstract Unix socket with the user's id in it, so it belongs to one network namespace, and
// ends with its process. RDMAPORT_FABRIC names a directory instead (directory.h).
// A call that returns an int gives 0 or an errno.
#pragma once

#include "soft/shm/directory.h"
#include "soft/shm/poller.h"

namespace rp::shm {

class Fabric;

constexpr const char* cannot_take_peer = "the shm fabric cannot take a peer's call";

// Answers the calls to a name. It hands a caller's socket on once that has something to read.
class Door : public ListHook<>, Pinned {
public:
    // It may move the socket away.
    using Handler = void(void* context, Descriptor* socket);

    Door(Fabric& fabric, Handler* on_caller, void* context);
    ~Door() { close(); }

    // The owner has claimed the name.
    [[nodiscard]] int open(Name name);
    void close();

private:
    friend Fabric;

    // One that has not spoken yet.
    struct Caller : ListHook<> {
        explicit Caller(Door& owner);
        ~Caller() { erase(door.callers_, *this); }
        void on_speech();
        void on_silence() { delete this; }

        Door& door;
        Watch watch;
        Alarm silence;
    };

    void accept();
    void resume();
    void await_speech(Descriptor socket);

    Fabric& fabric_;
    Handler* on_caller_;
    void* context_;
    Name name_{};
    Watch listener_;
    Descriptor held_; // in a directory its lock; otherwise the listener, while that is not watched
    Alarm pause_;
    List<Caller> callers_;
};

// One end of a SOCK_SEQPACKET connection.
class Line : Pinned {
public:
    struct Owner {
        // After dial, perhaps inside it. It must not destroy the line.
        virtual void on_connected() = 0;
        // There is a message, or the peer has gone.
        virtual void on_readable() = 0;
        // Nobody has answered, and nobody will.
        virtual void on_refused() = 0;

    protected:
        ~Owner() = default;
    };

    Line(Fabric& fabric, Owner& owner);

    // ECONNREFUSED if the name has no door.
    [[nodiscard]] int dial(Name name);
    [[nodiscard]] int adopt(Descriptor socket) { return watch_.start(std::move(socket)); }
    void close();
    // -1 while it is not connected.
    int fd() const { return patience_.is_running() ? -1 : watch_.fd(); }

private:
    void on_ready();
    void check_door();

    Fabric& fabric_;
    Owner& owner_;
    Watch watch_;
    Name name_{};
    Directory::Knock knock_;
    Alarm patience_; // runs while it knocks
};

class Fabric final : Pinned, Directory::Answerer {
public:
    // `directory` may be null. Only there can other users be met, and only if `admits_other_users`.
    [[nodiscard]] int open(const char* directory, bool admits_other_users);
    bool is_named() const { return static_cast<bool>(directory_); }

    // The name is ours for as long as `held` is open. EADDRINUSE if it is someone's already.
    [[nodiscard]] int claim(Name name, Descriptor& held) const;
    bool is_claimed(Name name) const;

    // Tells the host of a failure that no caller would hear of, or whose errno says too little. Returns the errno.
    int complain(const char* what, int error) const;

    Poller poller;
    void (*on_complaint)(void* context, const char* what, int error) = nullptr;
    void* complaint_context = nullptr;

private:
    friend Door;
    friend Line;

    bool admits(const Descriptor& socket) const;
    void answer_knocks();
    Door* door_of(Name name);
    bool holds(Name name) override { return door_of(name) != nullptr; }
    void on_caller(Name name, Descriptor socket) override { door_of(name)->await_speech(std::move(socket)); }

    bool admits_other_users_ = false;
    Descriptor probe_; // connects to claims, to see whether they are there
    Directory directory_;
    List<Door> doors_; // in a directory
    Watch knocks_{poller, method<&Fabric::answer_knocks>, this};
    Alarm second_look_{poller, method<&Fabric::answer_knocks>, this};
};

} // namespace rp::shm
