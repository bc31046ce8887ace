// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Log, panic, clock and thread identity.
#include "illumos/os/illumos.h"

void rp_log(enum rp_log_level level, const char* line)
{
    // A leading '!' keeps the line off the console.
    if (level == RP_LOG_INFO)
        cmn_err(CE_NOTE, "!rdmaport: %s", line);
    else
        cmn_err(CE_WARN, "rdmaport: %s", line);
}

void os_panic(const char* what, const char* file, int line)
{
    panic("rdmaport: %s (%s:%d)", what, file, line);
}

uint64_t rp_clock_ns(void)
{
    return (uint64_t)gethrtime();
}

uintptr_t os_thread_id(void)
{
    return (uintptr_t)curthread;
}
