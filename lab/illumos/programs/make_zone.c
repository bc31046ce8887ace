// SPDX-License-Identifier: MIT OR GPL-2.0-only
// make_zone NAME: a zone that shares the global zone's network stack, and has neither an address nor a process.
#include "lab/illumos/programs/program.h"

#include <sys/zone.h>

int main(int argc, char** argv)
{
    static uint32_t privileges[32];
    memset(privileges, 0xff, sizeof privileges);
    const zone_def zone = {.zone_name = argv[argc - 1],
                           .zone_root = SCRATCH "/zone",
                           .zone_privs = (const struct priv_set*)privileges,
                           .zone_privssz = sizeof privileges};
    TRY(mkdir, (long)zone.zone_root, 0700);
    say("zone %", TRY(zone, ZONE_CREATE, (long)&zone));
    return 0;
}
