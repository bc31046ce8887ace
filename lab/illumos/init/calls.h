// SPDX-License-Identifier: MIT OR GPL-2.0-only
// System calls, for init and the lab's programs, which have no C library.
#ifndef RDMAPORT_LAB_ILLUMOS_INIT_CALLS_H
#define RDMAPORT_LAB_ILLUMOS_INIT_CALLS_H

#include <sys/types.h>

#include <sys/fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

// harness/illumos.py puts the device in this slot.
#define LAB_DEVICE "/devices/pci@0,0/pci1af4,1100@10:steps"

struct result {
    long value; // or an errno, negated
    long second;
};

static inline struct result system_call(long number, const long arguments[static 6])
{
    long first = arguments[0], second = arguments[1], third = arguments[2];
    register long fourth __asm__("r10") = arguments[3];
    register long fifth __asm__("r8") = arguments[4];
    register long sixth __asm__("r9") = arguments[5];
    __asm__ volatile("syscall; jnc 1f; neg %0; 1:"
                     : "+a"(number), "+D"(first), "+S"(second), "+d"(third), "+r"(fourth), "+r"(fifth), "+r"(sixth)
                     :
                     : "rcx", "r11", "memory", "cc");
    return (struct result){number, third};
}

#define CALL(name, ...) system_call(SYS_##name, (const long[6]){__VA_ARGS__}).value

// 0 in the child.
static inline long fork_process(void)
{
    const struct result result = system_call(SYS_forksys, (const long[6]){0});
    return result.value >= 0 && (result.second & 1) != 0 ? 0 : result.value;
}

// Its exit status, or 128 and the signal that ended it.
static inline long await_process(long pid)
{
    static siginfo_t info;
    const long result = CALL(waitid, P_PID, pid, (long)&info, WEXITED);
    return result < 0 ? result : info.si_status + (info.si_code == CLD_EXITED ? 0 : 128);
}

#endif
