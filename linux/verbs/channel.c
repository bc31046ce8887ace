// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Event channels of rdma_cm. The kernel ends a channel's listeners and connections when its last descriptor is closed,
// so a child of fork must not keep one: they would outlive the process that serves them.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t channels_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, verbs_channel) channels;
static int fork_error;

static void lock_channels(void)
{
    pthread_mutex_lock(&channels_lock);
}

static void unlock_channels(void)
{
    pthread_mutex_unlock(&channels_lock);
}

static void start_child(void)
{
    const struct verbs_channel* channel = NULL;
    LIST_FOREACH(channel, &channels, entry)
    {
        close(channel->native->fd);
    }
    LIST_INIT(&channels);
    unlock_channels();
    verbs_disown_domains();
}

static void watch_for_fork(void)
{
    fork_error = pthread_atfork(lock_channels, unlock_channels, start_child);
}

struct verbs_channel* verbs_channel_create(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_fork);
    errno = fork_error;
    struct verbs_channel* channel = fork_error == 0 ? malloc(sizeof *channel) : NULL;
    if (channel == NULL)
        return NULL;
    lock_channels();
    channel->native = rdma_create_event_channel();
    if (channel->native != NULL)
        LIST_INSERT_HEAD(&channels, channel, entry);
    unlock_channels();
    if (channel->native == NULL) {
        free(channel);
        return NULL;
    }
    fcntl(channel->native->fd, F_SETFL, O_NONBLOCK);
    atomic_init(&channel->references, 1);
    return channel;
}

void verbs_channel_put(struct verbs_channel* channel)
{
    if (atomic_fetch_sub(&channel->references, 1) != 1)
        return;
    lock_channels();
    LIST_REMOVE(channel, entry);
    rdma_destroy_event_channel(channel->native);
    unlock_channels();
    free(channel);
}
