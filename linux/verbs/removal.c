// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Hearing that a device is going, and letting go of it.
//
// The kernel takes a card away from its processes, but it removes rxe or siw only when they have all closed it. It
// may start that wait before it tells rdma_cm, depending on which module was loaded first. Then the only sign is that
// the device's node has gone, so we listen to the kernel's hot-plug messages as well.
#define _GNU_SOURCE // dup3
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <unistd.h>

enum { KERNEL_UEVENT_GROUP = 1, UEVENT_BUDGET = 64 };

// Only an id that is bound to a device hears of its removal, and a wildcard listener is not. Without a sentinel, a
// server between connections would keep the device open, and the kernel waiting.
void verbs_watch_removal(struct verbs_instance* instance, struct rdma_cm_id* seen)
{
    if (seen->verbs == NULL)
        return;
    struct verbs_link* link = NULL;
    LIST_FOREACH(link, &instance->unowned, entry)
    {
        if (link->state == VERBS_SENTINEL && link->id->verbs == seen->verbs)
            return;
    }
    struct rp_addr local;
    struct sockaddr_storage native;
    posix_from_sockaddr(rdma_get_local_addr(seen), &local);
    local.port = 0;
    rp_addr_to_sockaddr(&local, &native);

    // On failure the next connection tries again.
    link = verbs_link_create(instance, NULL);
    if (link == NULL)
        return;
    link->state = VERBS_SENTINEL;
    if (rdma_bind_addr(link->id, (struct sockaddr*)&native) == 0 && link->id->verbs == seen->verbs)
        LIST_INSERT_HEAD(&instance->unowned, link, entry);
    else
        verbs_link_free(link);
}

// librdmacm never closes its own context. The descriptors are pointed elsewhere, so that its later calls on this
// device fail as they do after the removal of a card.
static void release_context(const struct ibv_context* context)
{
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (nothing < 0)
        return;
    dup3(nothing, context->cmd_fd, O_CLOEXEC);
    dup3(nothing, context->async_fd, O_CLOEXEC);
    close(nothing);
}

void verbs_on_removal(struct verbs_instance* instance, const struct ibv_context* context)
{
    if (context == NULL)
        return;
    struct verbs_device* device = NULL;
    LIST_FOREACH(device, &instance->devices, entry)
    {
        if (device->owner->id == verbs_device_id(context->device))
            core_device_removed(device->owner);
    }
    release_context(context);
}

static bool has_gone(const struct ibv_context* context)
{
    return access(context->device->dev_path, F_OK) != 0 && errno == ENOENT;
}

// A message only says when to look: its content is not needed, and may have been lost.
static void on_hot_plug(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct verbs_instance* instance = VERBS_INSTANCE_OF(watch, hot_plug_watch);
    char ignored = 0;
    for (int count = 0; count < UEVENT_BUDGET && recv(watch->fd, &ignored, sizeof ignored, 0) >= 0; ++count) {
    }
    pthread_mutex_lock(&instance->lock);
    struct verbs_device* device = NULL;
    LIST_FOREACH(device, &instance->devices, entry)
    {
        if (has_gone(device->context))
            core_device_removed(device->owner);
    }
    struct verbs_link* link = NULL;
    LIST_FOREACH(link, &instance->unowned, entry)
    {
        if (link->state == VERBS_SENTINEL && has_gone(link->id->verbs))
            release_context(link->id->verbs);
    }
    pthread_mutex_unlock(&instance->lock);
}

// A sandbox may forbid the socket. Cards are heard of without it.
void verbs_watch_hot_plug(struct verbs_instance* instance)
{
    struct posix_watch* watch = &instance->hot_plug_watch;
    const struct sockaddr_nl kernel = {.nl_family = AF_NETLINK, .nl_groups = KERNEL_UEVENT_GROUP};
    watch->fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    watch->ready = on_hot_plug;
    if (watch->fd >= 0 && bind(watch->fd, (const struct sockaddr*)&kernel, sizeof kernel) == 0)
        posix_watch_set(instance->loop, watch, POSIX_READABLE);
}
