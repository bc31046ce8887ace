// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Fork, exit and seccomp, and the library's own descriptors.
#include "linux/run/cm/cm.h"
#include "linux/run/device.h"
#include "linux/run/preload/hook.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdarg>

namespace rp::run {
namespace {

pthread_once_t first_use = PTHREAD_ONCE_INIT;
std::atomic<pid_t> tables_owner;

void start_child()
{
    tables_owner = getpid();
    Device::current = nullptr;
    cm_forget();
    disown_descriptors();
    unlock_after_fork(true);
}

void prepare_process()
{
    tables_owner = getpid();
    pthread_atfork(
        lock_for_fork, [] { unlock_after_fork(false); }, start_child);
}

// A program may end as soon as it sees a Write's last byte, while the progress thread has yet to acknowledge that.
[[gnu::destructor]] void finish_turn()
{
    if (tables_owner == getpid() && !Locked::is_held_here()) {
        const Locked locked;
    }
}

} // namespace

bool may_enter()
{
    if (Locked::is_held_here())
        return false;
    pthread_once(&first_use, prepare_process);
    return tables_owner == getpid();
}

} // namespace rp::run

HOOK(void, pthread_exit, void* result)
{
    using namespace rp::run;
    if (gettid() == getpid() && may_enter()) {
        const Locked locked;
        Device::note_end_of_main_thread();
    }
    NEXT(pthread_exit)(result);
}

// A program without privileges must give up gaining any before it can set a seccomp filter, by whichever call.
HOOK(int, prctl, int option, ...)
{
    va_list rest;
    va_start(rest, option);
    unsigned long words[4];
    for (unsigned long& word : words)
        word = va_arg(rest, unsigned long);
    va_end(rest);
    if (option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP)
        rp::run::Hosts::expects_filter = true;
    return NEXT(prctl)(option, words[0], words[1], words[2], words[3]);
}

// These stand in for os/posix/descriptors.c. The lock is held already, and it is held across fork.
void posix_descriptor_begin()
{
}

// Each moves to a high number, out of the way of select and of a program that picks numbers for dup2.
int posix_descriptor_finish(int fd)
{
    using namespace rp::run;
    if (fd < 0)
        return errno == EINTR ? -EAGAIN : -errno;
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    take_role(fd);
    const int high = fcntl(fd, F_DUPFD_CLOEXEC, static_cast<int>(std::min<rlim_t>(limit.rlim_cur / 2, 1024)));
    if (high >= 0)
        close(std::exchange(fd, high));
    if (give_role(fd, Role::kept) == 0)
        return fd;
    close(fd);
    return -EMFILE;
}

void posix_descriptor_close(int fd)
{
    rp::run::close_file(fd);
}
