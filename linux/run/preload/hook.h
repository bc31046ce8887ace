// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How a function of the C library's is replaced. A hook may run before any constructor, in a signal handler, or in a
// child of vfork, so on its way past us it takes no lock and allocates nothing.
#pragma once

#include "linux/run/descriptors.h"
#include "linux/run/lock.h"

#include <dlfcn.h>

#include <atomic>

// It has its own name in C++, so that the headers' attributes and redirections do not apply.
#define HOOK(Result, name, ...)                                                                                        \
    extern "C" [[gnu::visibility("default")]] Result hook_##name(__VA_ARGS__) asm(#name);                              \
    Result hook_##name(__VA_ARGS__)

// What it has replaced.
#define NEXT(name) rp::run::next_function<hook_##name>(#name)

namespace rp::run {

template <auto hook>
auto next_function(const char* name)
{
    static constinit std::atomic<void*> next;
    if (next.load(std::memory_order_relaxed) == nullptr)
        next.store(dlsym(RTLD_NEXT, name), std::memory_order_relaxed);
    return reinterpret_cast<decltype(hook)>(next.load(std::memory_order_relaxed));
}

// From an errno, or 0, to the C library's way.
inline int result_of(int error)
{
    if (error == 0)
        return 0;
    errno = error;
    return -1;
}

// Whether this thread may take the lock and change the tables. Not if it has the lock already. Nor in a child of vfork
// or clone, which has its own descriptors, but its parent's memory or a copy that nobody has put in order.
bool may_enter();

} // namespace rp::run
