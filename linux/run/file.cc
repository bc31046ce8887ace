// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/file.h"

#include "linux/run/device.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

namespace rp::run {

// A socket, since a thread can wait for one without taking from it, and we can empty it whatever its flags say.
int EventFile::open(int& fd)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return errno;
    int error = writer_.open([&] { return ends[1]; });
    if (error == 0)
        error = reader_.open([&] { return fcntl(ends[0], F_DUPFD_CLOEXEC, 0); });
    if (error != 0)
        close(ends[0]);
    else
        fd = ends[0];
    return error;
}

void EventFile::set_readable(bool is_readable)
{
    char byte = 0;
    if (is_readable)
        send(writer_.get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (std::exchange(is_readable_, is_readable))
        recv(reader_.get(), &byte, 1, MSG_DONTWAIT);
}

// The kernel does the copy, by way of the arena's file, so a bad address is an error and not a signal.
int copy_to_program(uint64_t to, const void* from, size_t bytes)
{
    const Arena& arena = device().arena;
    for (size_t done = 0; done < bytes;) {
        const size_t step = std::min(bytes - done, sizeof Tables::scratch);
        copy_bytes(arena.tables().scratch, static_cast<const uint8_t*>(from) + done, step);
        if (pread(arena.descriptor(), pointer_to(to + done), step, offsetof(Tables, scratch)) !=
            static_cast<ssize_t>(step))
            return EFAULT;
        done += step;
    }
    return 0;
}

int copy_from_program(void* to, uint64_t from, size_t bytes)
{
    const Arena& arena = device().arena;
    for (size_t done = 0; done < bytes;) {
        const size_t step = std::min(bytes - done, sizeof Tables::scratch);
        if (pwrite(arena.descriptor(), pointer_to(from + done), step, offsetof(Tables, scratch)) !=
            static_cast<ssize_t>(step))
            return EFAULT;
        copy_bytes(static_cast<uint8_t*>(to) + done, arena.tables().scratch, step);
        done += step;
    }
    return 0;
}

} // namespace rp::run
