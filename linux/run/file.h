// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a descriptor of the program's stands for, when it is one of the kernel's RDMA files. Each is also a real
// descriptor, so poll, epoll, mmap and O_NONBLOCK need no hook.
//
// Everything here runs under the lock (lock.h). A call that returns an int gives 0 or an errno.
#pragma once

#include "core/util/objects.h"
#include "soft/shm/descriptor.h"

#include <sys/types.h>

#include <cerrno>
#include <memory>

namespace rp::run {

// It ends with its last descriptor. A child of fork never changes those of its parent, and never destroys them.
class File : Pinned {
public:
    virtual ~File() = default;

    // `command` is our own copy. Neither call may sleep: on EAGAIN the caller waits until the descriptor is readable,
    // as far as O_NONBLOCK and signals let it, and then calls again.
    virtual int write(ConstBytes /*command*/) { return EINVAL; }
    // `bytes` is the room at the program's address `to`, and then the count.
    virtual int read(uint64_t /*to*/, size_t& /*bytes*/) { return EINVAL; }

    // In a child of fork: puts a file of the child's own behind the descriptors of this one.
    virtual int pass_to_child() const { return EACCES; }

    pid_t absent_waiter = 0; // the thread that last took an event, until it asks for the next
    dev_t device_number = 0; // if it was opened under /dev/infiniband
};

// A file that the program can wait for.
class EventFile : public File {
public:
    // Makes the program's descriptor, with O_CLOEXEC.
    [[nodiscard]] int open(int& fd);
    // Say true for each new event, since that is an edge for epoll, and false when the last one has gone.
    void set_readable(bool is_readable);

private:
    shm::Descriptor reader_, writer_;
    bool is_readable_ = false;
};

// Null unless the descriptor is one of these.
std::shared_ptr<File> file_of(int fd);

// Both give EFAULT where the kernel would.
[[nodiscard]] int copy_to_program(uint64_t to, const void* from, size_t bytes);
[[nodiscard]] int copy_from_program(void* to, uint64_t from, size_t bytes);

} // namespace rp::run
