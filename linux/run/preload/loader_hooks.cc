// SPDX-License-Identifier: MIT OR GPL-2.0-only
// With RTLD_DEEPBIND rdma-core's libraries would bind to the C library, past our hooks, and find no device.
//
// dlopen searches the RUNPATH of whoever called it, so the hook must end in a jump, and not in a call. This file is
// always optimized for that, and is only for processors where compilers do it.
#include "linux/run/preload/hook.h"

#include <cstring>

#if defined(__x86_64__) || defined(__aarch64__)

namespace {

using Open = void* (*)(const char*, int);

// Returns the flags to open the file with. Any other library may need rdma-core's, so those are loaded before it.
[[gnu::noinline]] int shield_rdma_core(Open next, const char* file, int flags)
{
    const char* slash = std::strrchr(file, '/');
    const char* name = slash != nullptr ? slash + 1 : file;
    if (std::strstr(name, "libibverbs") == name || std::strstr(name, "librdmacm") == name)
        return flags & ~RTLD_DEEPBIND;
    for (const char* library : {"libibverbs.so.1", "librdmacm.so.1"})
        next(library, RTLD_NOW);
    return flags;
}

} // namespace

HOOK(void*, dlopen, const char* file, int flags)
{
    const Open next = NEXT(dlopen);
    if (file != nullptr && (flags & (RTLD_DEEPBIND | RTLD_NOLOAD)) == RTLD_DEEPBIND)
        flags = shield_rdma_core(next, file, flags);
    return next(file, flags);
}

#endif
