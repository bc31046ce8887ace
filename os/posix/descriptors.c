// SPDX-License-Identifier: MIT OR GPL-2.0-only
// In a child of fork, copies of our sockets would keep the parent's ports bound, and hide its death from its peers.
// Locks: `lock` is held around each system call and around fork, so the child's table is exact. Nothing is taken
// under it.
#include "os/posix/descriptors.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t hook_once = PTHREAD_ONCE_INIT;
static int hook_error;
static bool* is_ours; // by descriptor; freed with the last one
static size_t table_size;
static size_t open_count;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

// The child's copies of the loops are dead (RP_E_FORKED), so nothing uses these numbers again.
static void close_in_child(void)
{
    for (size_t fd = 0; fd < table_size; ++fd) {
        if (is_ours[fd])
            close((int)fd);
        is_ours[fd] = false;
    }
    open_count = 0;
    drop_lock();
}

static void install_hook(void)
{
    hook_error = pthread_atfork(take_lock, drop_lock, close_in_child);
}

void posix_descriptor_begin(void)
{
    pthread_once(&hook_once, install_hook);
    take_lock();
}

static bool make_room(size_t fd)
{
    if (fd < table_size)
        return true;
    const size_t size = 2 * fd + 64;
    bool* grown = realloc(is_ours, size * sizeof *grown);
    if (grown == NULL)
        return false;
    memset(grown + table_size, 0, (size - table_size) * sizeof *grown);
    is_ours = grown;
    table_size = size;
    return true;
}

int posix_descriptor_finish(int fd)
{
    if (fd < 0) {
        fd = errno == EINTR ? -EAGAIN : -errno;
    } else if (hook_error == 0 && make_room((size_t)fd)) {
        is_ours[fd] = true;
        ++open_count;
    } else {
        close(fd);
        fd = -ENOMEM;
    }
    drop_lock();
    return fd;
}

void posix_descriptor_close(int fd)
{
    take_lock();
    close(fd);
    is_ours[fd] = false;
    if (--open_count == 0) {
        free(is_ours);
        is_ours = NULL;
        table_size = 0;
    }
    drop_lock();
}
