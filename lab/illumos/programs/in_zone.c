// SPDX-License-Identifier: MIT OR GPL-2.0-only
// in_zone NAME PROGRAM ARG...: runs another of the lab's programs in that zone, as zlogin would.
#include "lab/illumos/programs/program.h"

#include <sys/ctfs.h>
#include <sys/zone.h>

int main(int argc, char** argv)
{
    if (argc < 3)
        return EINVAL;
    const long zone = TRY(zone, ZONE_LOOKUP, (long)argv[1]);
    // Only a process that is alone in its contract may enter.
    TRY(ioctl, TRY(open, (long)CTFS_ROOT "/process/template", O_RDWR), CT_TACTIVATE);
    const long child = succeeded(fork_process(), "fork");
    if (child != 0)
        return (int)await_process(child);

    // The zone's own root is empty.
    const long root = TRY(open, (long)"/", O_RDONLY);
    TRY(zone, ZONE_ENTER, zone);
    TRY(fchroot, root);
    TRY(chdir, (long)"/sbin");
    return (int)TRY(execve, (long)argv[2], (long)&argv[2], (long)&argv[argc]);
}
