// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calls that take a descriptor.
#include "linux/run/arena.h"
#include "linux/run/preload/hook.h"
#include "linux/run/settings.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <semaphore.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdarg>
#include <cstdlib>

using namespace rp::run;

namespace {

constexpr size_t max_command_bytes = 1024;

int report_descriptor = -1;

// It must reach the programs that this one starts.
bool is_report_descriptor(int fd)
{
    return fd == report_descriptor && is_report(fd);
}

bool is_file(int fd)
{
    return role_of(fd) == Role::file || role_of(fd) == Role::inherited;
}

// In the kernel a wait holds its file, so it goes on when another thread closes the descriptor. rping counts on that.
int wait_for_nothing()
{
    sem_t never;
    sem_init(&never, 0, 0);
    sem_wait(&never);
    return errno;
}

int take_over(int fd)
{
    if (!may_enter())
        return EACCES;
    const Locked locked;
    const std::shared_ptr<File> file = inherited_file(fd);
    const int error = file != nullptr ? file->pass_to_child() : 0;
    if (error == EACCES)
        remark("inherited file",
               "a call was refused (EACCES): its channel or id was made before fork, and is the parent's");
    return error;
}

// `call` gives 0 or an errno. While that is EAGAIN it waits, with nothing held, since the thread may be cancelled
// there.
template <class Call>
int with_file(int fd, Call call)
{
    for (const File* awaited = nullptr;;) {
        if (Locked::is_held_here())
            return EDEADLK;
        if (role_of(fd) == Role::inherited)
            SHM_TRY(take_over(fd));
        int error = 0;
        {
            const Locked locked;
            File* file = peek_file(fd);
            if (awaited != nullptr && file != awaited)
                break;
            awaited = file;
            error = file != nullptr ? call(*file) : EBADF;
        }
        if (error != EAGAIN)
            return error;
        if (char byte = 0; recv(fd, &byte, 1, MSG_PEEK) < 0 && (errno == EAGAIN || errno == EINTR || is_file(fd)))
            return errno;
    }
    return wait_for_nothing();
}

// A doorbell's command is in its caller's frame, which cannot be unmapped. That saves it a system call.
int fetch_command(void* to, const void* from, size_t bytes)
{
    if (bytes > max_command_bytes)
        return EINVAL;
    if (address_of(from) - address_of(to) > 2 * max_command_bytes || bytes > 64)
        return copy_from_program(to, address_of(from), bytes);
    rp::copy_bytes(to, from, bytes);
    return 0;
}

// rping closes its channel as soon as another thread has acknowledged the last event, and fails unless that thread is
// back in its wait by then. On a busy host it may not be, so it gets a moment.
void await_absent_waiter(int fd)
{
    const auto is_absent = [&] {
        const Locked locked;
        const File* file = peek_file(fd);
        const pid_t thread = file != nullptr ? file->absent_waiter : 0;
        return thread != 0 && thread != gettid() && (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0 &&
               tgkill(getpid(), thread, 0) == 0;
    };
    for (int pauses = 0; pauses < 10 && is_absent(); ++pauses)
        usleep(1000);
}

void release(int fd)
{
    if (role_of(fd) != Role::none && may_enter()) {
        await_absent_waiter(fd);
        const Locked locked;
        take_role(fd);
    }
}

bool is_kept(int fd)
{
    return (role_of(fd) == Role::kept && may_enter()) || is_report_descriptor(fd);
}

// `call` makes a copy of `fd`, perhaps in the place of `target`.
template <class Call>
int duplicate(int fd, int target, Call call)
{
    if (is_report_descriptor(target))
        return result_of(EBUSY);
    if ((role_of(fd) == Role::none && role_of(target) == Role::none) || !may_enter())
        return call();
    const Locked locked;
    const Role role = role_of(fd);
    if (role == Role::kept || role_of(target) == Role::kept)
        return result_of(role == Role::kept ? EBADF : EBUSY);
    const int copy = call();
    if (copy < 0 || copy == fd)
        return copy;
    take_role(copy);
    if (role == Role::none || give_role(copy, role, role == Role::inherited ? inherited_file(fd) : file_of(fd)) == 0)
        return copy;
    close_file(copy);
    return result_of(EMFILE);
}

template <class Next>
int control(Next next, int fd, int command, void* argument)
{
    const auto call = [&] { return next(fd, command, argument); };
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? duplicate(fd, -1, call) : call();
}

// Closes the program's among those that may have a role, one by one. Returns the first that is left.
unsigned close_known(unsigned first, unsigned last)
{
    if (first >= static_cast<unsigned>(end_of_roles()) || !may_enter())
        return first;
    const Locked locked;
    for (; first <= last && first < static_cast<unsigned>(end_of_roles()); ++first) {
        if (role_of(static_cast<int>(first)) != Role::kept && !is_report_descriptor(static_cast<int>(first)))
            close_file(static_cast<int>(first));
    }
    return first;
}

// Likewise up to the report's descriptor, if that is in the range. It needs no lock.
unsigned close_up_to_report(unsigned first, unsigned last)
{
    const auto report = static_cast<unsigned>(report_descriptor);
    if (report < first || report > last || !is_report(report_descriptor))
        return first;
    if (first < report && close_range(first, report - 1, 0) != 0) {
        for (; first < report; ++first)
            close(static_cast<int>(first));
    }
    return report + 1;
}

} // namespace

HOOK(ssize_t, write, int fd, const void* from, size_t bytes)
{
    if (!is_file(fd))
        return NEXT(write)(fd, from, bytes);
    uint8_t command[max_command_bytes];
    const int error = with_file(fd, [&](File& file) {
        SHM_TRY(fetch_command(command, from, bytes));
        return file.write({command, bytes});
    });
    return error == 0 ? static_cast<ssize_t>(bytes) : result_of(error);
}

HOOK(ssize_t, read, int fd, void* to, size_t bytes)
{
    if (!is_file(fd))
        return NEXT(read)(fd, to, bytes);
    const int error = with_file(fd, [&](File& file) { return file.read(address_of(to), bytes); });
    return error == 0 ? static_cast<ssize_t>(bytes) : result_of(error);
}

HOOK(ssize_t, __read_chk, int fd, void* to, size_t bytes, size_t room)
{
    return is_file(fd) && bytes <= room ? hook_read(fd, to, bytes) : NEXT(__read_chk)(fd, to, bytes, room);
}

// To the program, one of our own is not open.
HOOK(int, close, int fd)
{
    if (is_kept(fd))
        return result_of(EBADF);
    release(fd);
    return NEXT(close)(fd);
}

HOOK(int, close_range, unsigned first, unsigned last, int flags)
{
    if (first > last || (flags & ~CLOSE_RANGE_UNSHARE) != 0)
        return NEXT(close_range)(first, last, flags);
    first = close_up_to_report(close_known(first, last), last);
    return first <= last ? NEXT(close_range)(first, last, flags) : 0;
}

HOOK(void, closefrom, int first)
{
    NEXT(closefrom)(static_cast<int>(close_up_to_report(close_known(std::max(first, 0), INT_MAX), INT_MAX)));
}

HOOK(int, dup, int fd)
{
    return duplicate(fd, -1, [&] { return NEXT(dup)(fd); });
}

HOOK(int, dup2, int fd, int target)
{
    return duplicate(fd, target, [&] { return NEXT(dup2)(fd, target); });
}

HOOK(int, dup3, int fd, int target, int flags)
{
    return duplicate(fd, target, [&] { return NEXT(dup3)(fd, target, flags); });
}

#define FCNTL_HOOK(name)                                                                                               \
    HOOK(int, name, int fd, int command, ...)                                                                          \
    {                                                                                                                  \
        va_list rest;                                                                                                  \
        va_start(rest, command);                                                                                       \
        void* argument = va_arg(rest, void*);                                                                          \
        va_end(rest);                                                                                                  \
        return control(NEXT(name), fd, command, argument);                                                             \
    }

FCNTL_HOOK(fcntl)
FCNTL_HOOK(fcntl64)

// dlsym is not for a signal handler or a child of vfork, and these are what they call.
[[gnu::constructor]] static void find_next_functions()
{
    report_descriptor = report_number(std::getenv(report_variable));
    NEXT(write);
    NEXT(read);
    NEXT(close);
    NEXT(close_range);
    NEXT(dup2);
    NEXT(fcntl);
    NEXT(fcntl64);
}
