// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A process's shared memory: one memfd, which holds its tables and then its rings. Each open of the device is a copy of
// that descriptor, so the provider library maps the rings with no hook. Only a process that may ptrace this one can get
// the descriptor. A call that returns an int gives 0 or an errno.
#pragma once

#include "linux/run/tables.h"
#include "soft/shm/poller.h"

#include <deque>

namespace rp::run {

inline void* pointer_to(uint64_t address)
{
    return reinterpret_cast<void*>(address); // NOLINT(performance-no-int-to-ptr)
}

inline uint64_t address_of(const void* pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

size_t page_bytes();
// 0 if it cannot be told, or if /proc shows another.
uint64_t own_pid_namespace();

class Mapping {
public:
    Mapping() = default;
    Mapping(Mapping&& other) noexcept : bytes_{std::exchange(other.bytes_, {})} {}
    Mapping& operator=(Mapping other) noexcept
    {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Mapping();

    // A child of fork does not get it. It is at `base` plus the offset, if a base is given and the place is free.
    [[nodiscard]] int map(int fd, uint64_t offset, size_t bytes, uint64_t base = 0);
    uint8_t* data() const { return bytes_.data(); }

private:
    Bytes bytes_;
};

// Hands out the places of one table. A place rests until `rest` others have been given back, if there is room for that.
class Places {
public:
    Places(uint32_t capacity, uint32_t rest) : capacity_{capacity}, rest_{rest} {}

    [[nodiscard]] int take(uint32_t& place);
    void give_back(uint32_t place) { free_.push_back(place); }
    uint32_t used() const { return used_; }

private:
    uint32_t capacity_, rest_, used_ = 0;
    std::deque<uint32_t> free_;
};

class Arena : Pinned {
public:
    // For as long as this lives, no visitor is inside. It may nest.
    class Alone : Pinned {
    public:
        explicit Alone(Arena& arena) : arena_{arena}
        {
            if (arena_.depth_++ == 0)
                arena_.tables().gate.close();
        }
        ~Alone()
        {
            if (--arena_.depth_ == 0)
                arena_.tables().gate.open();
        }

    private:
        Arena& arena_;
    };

    [[nodiscard]] int open();
    // Returns the advert by which visitors find the arena: its token and its descriptor. 0 if they cannot come.
    uint64_t admit_visitors();

    int descriptor() const { return file_.get(); }
    Tables& tables() const { return *reinterpret_cast<Tables*>(tables_.data()); }

    [[nodiscard]] int allocate(size_t bytes, uint64_t& offset);
    void release(uint64_t offset, size_t bytes);

    Places qps{max_queue_pairs, 0};
    Places queues{max_queues, 0};
    Places keys{max_keys, 1 << 14}; // so that a stale key is known for what it is

private:
    shm::Descriptor file_;
    Mapping tables_;
    uint64_t end_ = 0;
    uint32_t depth_ = 0;
};

} // namespace rp::run
