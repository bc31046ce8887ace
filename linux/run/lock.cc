// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/lock.h"

#include "linux/run/device.h"

#include <pthread.h>

namespace rp::run {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
std::atomic<uint32_t> waiters;
[[gnu::tls_model("initial-exec")]] thread_local volatile bool is_holder;
[[gnu::tls_model("initial-exec")]] thread_local bool took_for_fork;

void take_lock()
{
    is_holder = true;
    if (pthread_mutex_trylock(&mutex) == 0)
        return;
    ++waiters;
    pthread_mutex_lock(&mutex);
    --waiters;
}

void drop_lock()
{
    pthread_mutex_unlock(&mutex);
    is_holder = false;
}

} // namespace

Locked::Locked()
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
    take_lock();
}

Locked::~Locked()
{
    const int error = errno;
    if (Device::current != nullptr)
        Device::current->settle();
    drop_lock();
    pthread_setcancelstate(cancel_state_, nullptr);
    errno = error;
}

bool Locked::is_held_here()
{
    return is_holder;
}

bool Locked::is_awaited()
{
    return waiters.load(std::memory_order_relaxed) != 0;
}

void lock_for_fork()
{
    took_for_fork = !is_holder;
    if (took_for_fork)
        take_lock();
}

void unlock_after_fork(bool is_child)
{
    if (is_child)
        waiters = 0;
    if (took_for_fork)
        drop_lock();
}

} // namespace rp::run
