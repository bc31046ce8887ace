// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An owned file descriptor. Each is in the table of os/posix/descriptors.c, so that a child of fork closes its copy:
// that would otherwise hold the parent's names, and hide its death.
#pragma once

#include "os/posix/descriptors.h"

#include <utility>

namespace rp::shm {

class Descriptor {
public:
    Descriptor() = default;
    Descriptor(Descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
    Descriptor& operator=(Descriptor other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor() { close(); }

    // `call` is a system call that returns a descriptor with O_CLOEXEC. Returns 0 or its errno.
    template <class Call>
    [[nodiscard]] int open(Call call)
    {
        close();
        posix_descriptor_begin();
        const int result = posix_descriptor_finish(call());
        fd_ = result < 0 ? -1 : result;
        return result < 0 ? -result : 0;
    }

    void close()
    {
        if (fd_ >= 0)
            posix_descriptor_close(std::exchange(fd_, -1));
    }

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

} // namespace rp::shm

// Returns an errno to the caller.
#define SHM_TRY(call)                                                                                                  \
    do {                                                                                                               \
        if (const int shm_try_error = (call); shm_try_error != 0)                                                      \
            return shm_try_error;                                                                                      \
    } while (false)
