// SPDX-License-Identifier: MIT OR GPL-2.0-only
// From a failed call to a status, and to an explanation that names the call.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

rp_status verbs_status(int error)
{
    // EIO is what every call gives once the kernel has taken the device away.
    return error == EIO ? RP_E_DEVICE_REMOVED : rpl_status(error);
}

rp_status verbs_fail(struct rp_loop* loop, const char* call, int error)
{
    char detail[RP_EXPLANATION_BYTES];
    snprintf(detail, sizeof detail, "%s: %s", call, strerror(error));
    const rp_status status = verbs_status(error);
    if (status == RP_E_NO_MEMORY || status == RP_E_NO_RESOURCES)
        rp_loop_report(loop, "rdma-core is out of resources; see `ulimit -n` and `rdma resource`", detail);
    return rp_loop_note(loop, status, detail);
}

rp_status verbs_fail_to_pin(struct rp_loop* loop, const char* call, int error, size_t bytes)
{
    struct rlimit limit;
    // A limit of 0 gives EPERM.
    if ((error != ENOMEM && error != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
        limit.rlim_cur == RLIM_INFINITY)
        return verbs_fail(loop, call, error);

    char wanted[64] = "a queue";
    if (bytes != 0)
        snprintf(wanted, sizeof wanted, "%zu more bytes", bytes);
    char detail[RP_EXPLANATION_BYTES];
    snprintf(detail, sizeof detail,
             "%s could not pin %s, and `ulimit -l` is %llu KiB in this process; raise it (systemd: LimitMEMLOCK)", call,
             wanted, (unsigned long long)limit.rlim_cur / 1024);
    rp_loop_report(loop, "the locked-memory limit is too low", detail);
    return rp_loop_note(loop, RP_E_LOCKED_MEMORY, detail);
}
