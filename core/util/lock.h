// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Owners for the OS's mutex and condition variable.
#pragma once

#include "core/util/objects.h"
#include "rdmaport/os.h"

namespace rp {

// A mutex with one condition. Check valid() after construction.
class Monitor : Pinned {
public:
    Monitor() : mutex_{rp_mutex_create()}, cond_{rp_cond_create()} {}
    ~Monitor()
    {
        if (cond_ != nullptr)
            rp_cond_destroy(cond_);
        if (mutex_ != nullptr)
            rp_mutex_destroy(mutex_);
    }

    bool valid() const { return mutex_ != nullptr && cond_ != nullptr; }
    void lock() { rp_mutex_lock(mutex_); }
    void unlock() { rp_mutex_unlock(mutex_); }
    // All with the mutex held.
    void wait(uint64_t deadline_ns = RP_FOREVER) { rp_cond_wait(cond_, mutex_, deadline_ns); }
    void notify() { rp_cond_broadcast(cond_); }
    // The same on any condition, its own included.
    rp_cond* cond() const { return cond_; }
    void wait_on(rp_cond* cond, uint64_t deadline_ns) { rp_cond_wait(cond, mutex_, deadline_ns); }

private:
    rp_mutex* mutex_;
    rp_cond* cond_;
};

class Lock : Pinned {
public:
    explicit Lock(Monitor& monitor) : monitor_{monitor} { monitor_.lock(); }
    ~Lock() { monitor_.unlock(); }

private:
    Monitor& monitor_;
};

} // namespace rp
