// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "lab/illumos/programs/rds_calls/system.h"

#ifdef __sun
#include <sys/rctl.h>
#include <sys/rctl_impl.h>

// setrctl(2).
static void change_limit(uint64_t bytes, int action)
{
    rctl_opaque_t limit = {
        .rcq_value = bytes, .rcq_privilege = RCPRIV_PRIVILEGED, .rcq_local_flagaction = RCTL_LOCAL_DENY};
    TRY(rctlsys, 1, (long)"project.max-locked-memory", 0, (long)&limit, 0, action);
}

void limit_locked_memory(uint64_t bytes)
{
    change_limit(bytes, RCTL_INSERT);
}

void lift_locked_memory_limit(uint64_t bytes)
{
    change_limit(bytes, RCTL_DELETE);
}

long read_table(long fd, int name, void* rows, uint32_t* bytes)
{
    struct rds_info_arg where = {(uintptr_t)bytes, (uintptr_t)rows};
    return CALL(ioctl, fd, name, (long)&where);
}
#else
#include <stdio.h>

void say(const char* text, long value)
{
    for (; *text != '\0'; ++text)
        *text == '%' ? printf("%ld", value) : putchar(*text);
    putchar('\n');
    fflush(stdout);
}

// Root has no limit.
void limit_locked_memory(uint64_t bytes)
{
    const struct rlimit limit = {bytes, bytes};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || setuid(65534) != 0)
        leave(1);
}

void lift_locked_memory_limit(uint64_t bytes)
{
    (void)bytes;
}

long read_table(long fd, int name, void* rows, uint32_t* bytes)
{
    const long result = CALL(getsockopt, fd, SOL_RDS, name, (long)rows, (long)bytes);
    return result < 0 ? result : 0;
}
#endif

void leave(int status)
{
    for (;;)
        (void)CALL(exit, status);
}

int await_child(long pid)
{
    siginfo_t info = {0};
    return CALL(waitid, P_PID, pid, (long)&info, WEXITED) == 0 ? info.si_status : -1;
}
