// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The CPU time of NULL calls that come on a beat, in the default mode.
#include "bench/calls.h"

#include <stdio.h>

int main(int argc, char** argv)
{
    const struct rig rig = rig_parse(argc, argv, 2, "PROVIDER CALLS_A_SECOND");
    static struct caller caller;
    struct rp_addr address;
    const pid_t server = calls_start_server(&rig, rig.arguments[0], 1, &address);
    calls_dial(&caller, 1, &address);
    printf("{\"cpu_us\": %f}\n", rig_paced_cpu_us(&rig, server, rig_number(rig.arguments[1]), calls_null, &caller));
    rig_end_server(server);
    return 0;
}
