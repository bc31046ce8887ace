// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Noticing that devices and ports come and go.
//
// Only a process that has a device open hears of its ports, and that would hold up the removal of rxe or siw. So we
// look at sysfs, twice a second, and only while someone is watching.
#include "linux/verbs/verbs.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>

#define PERIOD_NS (RP_SECOND / 2)

struct watch {
    struct rp_timer timer;
    uint64_t seen, seen_before;
};

_Static_assert(sizeof(struct watch) <= sizeof((struct os_device_watch){0}.state), "it fits");

// A device that is made again under its old name has new inodes.
static uint64_t digest_of_ports(void)
{
    uint64_t digest = 0;
    glob_t found;
    if (glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found) != 0)
        return 0;
    for (size_t index = 0; index < found.gl_pathc; ++index) {
        struct stat status;
        FILE* file = fopen(found.gl_pathv[index], "re");
        if (file == NULL)
            continue;
        if (fstat(fileno(file), &status) == 0)
            digest = (digest * 1000003 + status.st_ino) * 1000003 + (uint64_t)fgetc(file);
        fclose(file);
    }
    globfree(&found);
    return digest;
}

static void look(void* context)
{
    struct os_device_watch* owner = context;
    struct watch* watch = (struct watch*)owner->state;
    const uint64_t digest = digest_of_ports();
    // Twice for each change, since a new device's ports appear before rdma-core can open it.
    if (digest != watch->seen || digest != watch->seen_before)
        core_devices_changed(owner);
    watch->seen_before = watch->seen;
    watch->seen = digest;
    rp_timer_start(owner->instance->loop, &watch->timer, PERIOD_NS);
}

void verbs_watch_start(struct os_device_watch* owner)
{
    rp_timer_init(&((struct watch*)owner->state)->timer, look, owner);
    look(owner);
}

void verbs_watch_stop(struct os_device_watch* owner)
{
    rp_timer_stop(owner->instance->loop, &((struct watch*)owner->state)->timer);
}
