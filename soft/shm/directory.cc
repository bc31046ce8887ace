// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/directory.h"

#include "soft/shm/poller.h"
#include "soft/shm/socket.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>

#define KNOCK_FILE "rdmaport-%016" PRIx64 "-%016" PRIx64

namespace rp::shm {
namespace {

int lock_byte(int fd, int command, short type, Name name, short* found = nullptr)
{
    flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(name), .l_len = 1};
    if (fcntl(fd, command, &range) != 0)
        return errno;
    if (found != nullptr)
        *found = range.l_type;
    return 0;
}

// By any open file but this one.
bool is_locked(int fd, Name name)
{
    short found = F_UNLCK;
    lock_byte(fd, F_OFD_GETLK, F_WRLCK, name, &found);
    return found != F_UNLCK;
}

int reopen(int directory, Descriptor& again)
{
    return again.open([&] { return openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
}

// Through /proc, since the directory's own path may be too long for a socket, or relative.
SocketAddress address_in(int directory, const char* file)
{
    SocketAddress address;
    std::snprintf(address.native.sun_path, sizeof address.native.sun_path, "/proc/thread-self/fd/%d/%.48s", directory,
                  file);
    return address;
}

} // namespace

void Directory::Knock::end()
{
    if (lock_)
        unlinkat(directory_, file_, 0);
    lock_.close();
}

int Directory::open(const char* path)
{
    return directory_.open([&] { return ::open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
}

// A directory takes only shared locks. Two that lock at once both see a rival, so each steps back and tries again.
int Directory::claim(Name name, Descriptor& lock) const
{
    constexpr int attempts = 8;
    constexpr uint64_t max_pause_us = 200;
    for (int attempt = 0; attempt < attempts && !is_claimed(name); ++attempt) {
        Descriptor mine;
        SHM_TRY(reopen(directory_.get(), mine));
        SHM_TRY(lock_byte(mine.get(), F_OFD_SETLK, F_RDLCK, name));
        if (!is_locked(mine.get(), name)) {
            lock = std::move(mine);
            return 0;
        }
        mine.close();
        usleep(random_number() % max_pause_us);
    }
    return EADDRINUSE;
}

bool Directory::is_claimed(Name name) const
{
    return is_locked(directory_.get(), name);
}

int Directory::knock(Name name, Knock& knock, Descriptor& listener) const
{
    const uint64_t serial = random_number();
    knock.directory_ = directory_.get();
    std::snprintf(knock.file_, sizeof knock.file_, KNOCK_FILE, static_cast<uint64_t>(name), serial);
    SHM_TRY(claim(make_name(Space::knock, serial), knock.lock_));
    SHM_TRY(open_socket(SOCK_SEQPACKET, listener));
    // The file starts private. Its final mode lets in those whom the directory lets in, and tells the watchers.
    struct stat directory {};
    if (fchmod(listener.get(), S_IRUSR | S_IWUSR) != 0 || fstat(directory_.get(), &directory) != 0)
        return errno;
    SHM_TRY(address_in(directory_.get(), knock.file_).bind(listener));
    const mode_t mode = S_IRUSR | S_IWUSR | (directory.st_mode & (S_IWGRP | S_IWOTH));
    if (listen(listener.get(), 1) != 0)
        return errno;
    return fchmodat(directory_.get(), knock.file_, mode, 0) == 0 || errno == ENOENT ? 0 : errno; // answered already
}

int Directory::watch(Descriptor& events) const
{
    SHM_TRY(events.open([] { return inotify_init1(IN_CLOEXEC | IN_NONBLOCK); }));
    const SocketAddress path = address_in(directory_.get(), ".");
    return inotify_add_watch(events.get(), path.native.sun_path, IN_CREATE | IN_ATTRIB) < 0 ? errno : 0;
}

int Directory::answer(Answerer& answerer) const
{
    int error = lseek(directory_.get(), 0, SEEK_SET) == 0 ? 0 : errno;
    alignas(dirent64) char entries[4096];
    for (ssize_t bytes = 0; (bytes = getdents64(directory_.get(), entries, sizeof entries)) > 0;) {
        for (const char* next = entries; next < entries + bytes;) {
            const auto* entry = reinterpret_cast<const dirent64*>(next);
            if (const int failure = answer_one(entry->d_name, answerer); failure != 0)
                error = failure;
            next += entry->d_reclen;
        }
    }
    return error;
}

int Directory::answer_one(const char* file, Answerer& answerer) const
{
    uint64_t name = 0, serial = 0;
    if (std::sscanf(file, KNOCK_FILE, &name, &serial) != 2)
        return 0;
    if (is_claimed(make_name(Space::knock, serial))) {
        if (!answerer.holds(Name{name}))
            return 0;
        Descriptor socket;
        SHM_TRY(open_socket(SOCK_SEQPACKET, socket));
        SHM_TRY(address_in(directory_.get(), file).connect(socket));
        answerer.on_caller(Name{name}, std::move(socket));
    }
    unlinkat(directory_.get(), file, 0);
    return 0;
}

} // namespace rp::shm
