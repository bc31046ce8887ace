// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What init uses in place of a C library.
#ifndef RDMAPORT_LAB_ILLUMOS_INIT_INIT_H
#define RDMAPORT_LAB_ILLUMOS_INIT_INIT_H

#include <sys/types.h>

#include <sys/fcntl.h>
#include <sys/syscall.h>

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
// The same, for a call without which the guest is of no use.
#define MUST(name, ...) must(CALL(name, __VA_ARGS__), #name "(" #__VA_ARGS__ ")")

// Returns `value`, unless it is an errno: then it warns on the console and ends the guest.
long must(long value, const char* what);
void nap(void);

// The door server never returns. The kernel uses it once the other has returned.
_Noreturn void serve_link_names(void);
void announce_link_names(void);

#endif
