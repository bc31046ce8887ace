// SPDX-License-Identifier: MIT OR GPL-2.0-only
// System calls, alike on Linux and in the lab's illumos guest, which has no C library.
// CALL gives a result or a negated errno. A call's last argument may be illumos's VERSION, which Linux ignores.
#ifndef RDMAPORT_LAB_ILLUMOS_PROGRAMS_RDS_CALLS_SYSTEM_H
#define RDMAPORT_LAB_ILLUMOS_PROGRAMS_RDS_CALLS_SYSTEM_H

#ifdef __sun
#define _XOPEN_SOURCE 600
#define __EXTENSIONS__
#include "lab/illumos/programs/program.h"

#include <netinet/in.h>
#include <sys/errno.h>
#include <sys/rds.h>
#include <sys/stdbool.h>
#include <sys/stdint.h>
#include <sys/uio.h>

#define SYS_socket SYS_so_socket
#define SYS_ppoll SYS_pollsys
enum { VERSION = 4, MESSAGE_FLAGS = MSG_XPG4_2, NAME_FAMILY = AF_RDS, TIMED_OUT = EAGAIN, SEND_BUFFER = SO_SNDBUF };
enum { RECEIVE_BUFFER = SO_RCVBUF };
#else
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// After the C library's addresses, which it then does not define again.
#include <linux/rds.h>

static inline long system_call(long number, const long arguments[static 6])
{
    const long result =
        syscall(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
    return result != -1 ? result : -errno;
}

#define CALL(name, ...) system_call(SYS_##name, (const long[6]){__VA_ARGS__})
enum { VERSION, MESSAGE_FLAGS = 0, NAME_FAMILY = AF_INET, TIMED_OUT = ETIMEDOUT, SEND_BUFFER = SO_SNDBUFFORCE };
enum { RECEIVE_BUFFER = SO_RCVBUFFORCE };

// What this program uses of program.h.
#define same(left, right) (strcmp(left, right) == 0)
#define number(text) strtol(text, NULL, 10)
#define ipv4_address inet_addr
#define sleep_ms(milliseconds) usleep((milliseconds)*1000)
#define fork_process fork
void say(const char* text, long value);
#endif

#include <sys/errno.h>
#include <sys/mman.h>
#include <sys/poll.h>
#include <sys/signal.h>
#include <sys/time.h>
#include <sys/wait.h>

_Noreturn void leave(int status);
// The child's exit status, or the number of the signal that ended it.
int await_child(long pid);
// Limits what this process may lock. On illumos that binds its whole project, until it is lifted.
void limit_locked_memory(uint64_t bytes);
void lift_locked_memory_limit(uint64_t bytes);
// One of RDS_INFO_*. Gives 0 or a negated errno, and sets `bytes` to the table's length.
long read_table(long fd, int name, void* rows, uint32_t* bytes);

#endif
