// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/fabric.h"

#include "soft/shm/socket.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <memory>

namespace rp::shm {
namespace {

constexpr uint64_t look_again_ns = 200 * RP_MILLISECOND;
constexpr uint64_t max_silence_ns = 60 * RP_SECOND;

SocketAddress abstract_address(Name name)
{
    SocketAddress address;
    char* text = address.native.sun_path + 1;
    const int length = std::snprintf(text, sizeof address.native.sun_path - 1, "rdmaport/%u/%016" PRIx64, geteuid(),
                                     static_cast<uint64_t>(name));
    address.bytes = offsetof(sockaddr_un, sun_path) + 1 + length;
    return address;
}

Name door_name(Name name)
{
    return make_name(Space::door, static_cast<uint64_t>(name));
}

} // namespace

Door::Caller::Caller(Door& owner)
    : door{owner}, watch{owner.fabric_.poller, method<&Caller::on_speech>, this}, silence{owner.fabric_.poller,
                                                                                          method<&Caller::on_silence>,
                                                                                          this}
{
    door.callers_.push_back(*this);
}

void Door::Caller::on_speech()
{
    const Door& owner = door;
    Descriptor socket = watch.stop();
    delete this;
    owner.on_caller_(owner.context_, &socket);
}

Door::Door(Fabric& fabric, Handler* on_caller, void* context)
    : fabric_{fabric}, on_caller_{on_caller}, context_{context}, listener_{fabric.poller, method<&Door::accept>, this},
      pause_{fabric.poller, method<&Door::resume>, this}
{
}

int Door::open(Name name)
{
    name_ = name;
    if (fabric_.is_named()) {
        SHM_TRY(fabric_.claim(door_name(name), held_));
        fabric_.doors_.push_back(*this);
        return 0;
    }
    Descriptor socket;
    SHM_TRY(open_socket(SOCK_SEQPACKET, socket));
    SHM_TRY(abstract_address(door_name(name)).bind(socket));
    return listen(socket.get(), SOMAXCONN) == 0 ? listener_.start(std::move(socket)) : errno;
}

void Door::close()
{
    if (is_linked())
        erase(fabric_.doors_, *this);
    listener_.stop();
    held_.close();
    pause_.stop();
    while (!callers_.empty())
        delete &callers_.front();
}

void Door::accept()
{
    Descriptor socket;
    const int error = accept_socket(listener_.fd(), socket);
    if (error == 0)
        return await_speech(std::move(socket));
    // Short of descriptors or memory, the listener would stay readable and the host would spin.
    if (error != EAGAIN && error != ECONNABORTED) {
        fabric_.complain(cannot_take_peer, error);
        held_ = listener_.stop();
        pause_.start(look_again_ns);
    }
}

void Door::resume()
{
    Descriptor socket;
    if (socket.open([&] { return fcntl(held_.get(), F_DUPFD_CLOEXEC, 0); }) != 0 ||
        listener_.start(std::move(socket)) != 0)
        return pause_.start(look_again_ns);
    held_.close();
}

void Door::await_speech(Descriptor socket)
{
    auto* caller = fabric_.admits(socket) ? new (std::nothrow) Caller{*this} : nullptr;
    if (caller != nullptr)
        caller->silence.start(caller->watch.start(std::move(socket)) == 0 ? max_silence_ns : 0);
}

Line::Line(Fabric& fabric, Owner& owner)
    : fabric_{fabric}, owner_{owner}, watch_{fabric.poller, method<&Line::on_ready>, this},
      patience_{fabric.poller, method<&Line::check_door>, this}
{
}

int Line::dial(Name name)
{
    name_ = name;
    Descriptor socket;
    if (fabric_.is_named()) {
        if (!fabric_.is_claimed(door_name(name)))
            return ECONNREFUSED;
        SHM_TRY(fabric_.directory_.knock(name, knock_, socket));
        SHM_TRY(watch_.start(std::move(socket)));
        patience_.start(look_again_ns);
        return 0;
    }
    SHM_TRY(open_socket(SOCK_SEQPACKET, socket));
    SHM_TRY(abstract_address(door_name(name)).connect(socket));
    if (!fabric_.admits(socket))
        return ECONNREFUSED;
    SHM_TRY(watch_.start(std::move(socket)));
    owner_.on_connected();
    return 0;
}

void Line::close()
{
    watch_.stop();
    patience_.stop();
    knock_.end();
}

void Line::on_ready()
{
    if (!patience_.is_running())
        return owner_.on_readable();
    Descriptor socket;
    const int error = accept_socket(watch_.fd(), socket);
    if (error == EAGAIN)
        return;
    fabric_.complain(cannot_take_peer, error);
    close();
    if (error == 0 && fabric_.admits(socket) && watch_.start(std::move(socket)) == 0)
        owner_.on_connected();
    else
        owner_.on_refused();
}

void Line::check_door()
{
    if (fabric_.is_claimed(door_name(name_)))
        return patience_.start(look_again_ns);
    close();
    owner_.on_refused();
}

int Fabric::open(const char* directory, bool admits_other_users)
{
    SHM_TRY(poller.open());
    if (directory == nullptr)
        return open_socket(SOCK_DGRAM, probe_);
    admits_other_users_ = admits_other_users;
    SHM_TRY(complain("cannot open the directory that RDMAPORT_FABRIC names", directory_.open(directory)));
    SHM_TRY(complain("a named fabric needs /proc", access("/proc/thread-self/fd", X_OK) == 0 ? 0 : errno));
    Directory::Knock trial;
    Descriptor listener, events;
    SHM_TRY(complain("cannot make a socket in the directory that RDMAPORT_FABRIC names",
                     directory_.knock(Name{}, trial, listener)));
    trial.end();
    listener.close();
    SHM_TRY(complain("cannot watch the named fabric; see fs.inotify.max_user_instances", directory_.watch(events)));
    SHM_TRY(knocks_.start(std::move(events)));
    answer_knocks(); // removes those of the dead
    return 0;
}

int Fabric::complain(const char* what, int error) const
{
    if (error != 0 && on_complaint != nullptr)
        on_complaint(complaint_context, what, error);
    return error;
}

int Fabric::claim(Name name, Descriptor& held) const
{
    if (is_named())
        return directory_.claim(name, held);
    Descriptor socket;
    SHM_TRY(open_socket(SOCK_DGRAM, socket));
    SHM_TRY(abstract_address(name).bind(socket));
    shutdown(socket.get(), SHUT_RD); // anyone could otherwise queue datagrams on it
    held = std::move(socket);
    return 0;
}

bool Fabric::is_claimed(Name name) const
{
    return is_named() ? directory_.is_claimed(name) : abstract_address(name).connect(probe_) != ECONNREFUSED;
}

bool Fabric::admits(const Descriptor& socket) const
{
    return admits_other_users_ || peer_of(socket.get()).uid == geteuid();
}

void Fabric::answer_knocks()
{
    char events[4096];
    [[maybe_unused]] const ssize_t got = read(knocks_.fd(), events, sizeof events);
    const int error = directory_.answer(*this);
    if (error != 0)
        second_look_.start(look_again_ns);
    if (error == EMFILE || error == ENFILE) // otherwise the caller is not ready yet
        complain(cannot_take_peer, error);
}

Door* Fabric::door_of(Name name)
{
    for (Door& door : doors_) {
        if (door.name_ == name)
            return &door;
    }
    return nullptr;
}

} // namespace rp::shm
