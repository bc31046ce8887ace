// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Owners for the OS's mutex and condition variable.
#pragma once

#include "core/util/objects.h"
#include "rdmaport/lock.h"

namespace rp {

// A mutex with one condition.
class Monitor : Pinned {
public:
    explicit Monitor(const char* name)
    {
        rp_mutex_init(&mutex_, name);
        rp_cond_init(&cond_);
    }
    ~Monitor() { rp_mutex_fini(&mutex_); }

    void lock() { rp_mutex_lock(&mutex_); }
    void unlock() { rp_mutex_unlock(&mutex_); }
    // All with the mutex held.
    void wait(uint64_t deadline_ns = RP_FOREVER) { wait_on(cond_, deadline_ns); }
    void notify() { rp_cond_broadcast(&cond_); }
    rp_status wait_interruptible(uint64_t deadline_ns)
    {
        return rp_cond_wait_interruptible(&cond_, &mutex_, deadline_ns);
    }
    void wait_on(rp_cond& other, uint64_t deadline_ns) { rp_cond_wait(&other, &mutex_, deadline_ns); }

private:
    rp_mutex mutex_;
    rp_cond cond_;
};

class Lock : Pinned {
public:
    explicit Lock(Monitor& monitor) : monitor_{monitor} { monitor_.lock(); }
    ~Lock() { monitor_.unlock(); }

private:
    Monitor& monitor_;
};

} // namespace rp
