// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A probe in a process: one no-op instruction, and an ELF note that says where it is and where its arguments lie.
// The note is SystemTap's, version 3, which bpftrace, perf and gdb read too. Writing it here saves needing <sys/sdt.h>.
#ifndef RDMAPORT_OS_POSIX_PROBE_SITE_H
#define RDMAPORT_OS_POSIX_PROBE_SITE_H

#include "os/probes.h"

#define OS_PROBE_DECLARE(name)

#if defined(__linux__) && defined(__LP64__)

#ifdef __s390__
#define USDT_NOP "nopr %%r0"
#else
#define USDT_NOP "nop"
#endif

// An argument is described as SIZE@OPERAND. It stays where it is: in a register, in memory or in the note.
#define USDT_SIZE_pointer "8"
#define USDT_SIZE_word "8"
#define USDT_SIZE_number "4"
#define USDT_DESCRIBE(kind, argument) " " USDT_SIZE_##kind "@%[" #argument "]"
#define USDT_OPERAND(kind, argument) , [argument] "nor"(argument)

// Tracers compare the address of section .stapsdt.base with the one in the note, to see whether the file was moved.
// The "?" puts a note in its function's section group, so that the linker drops the two together.
// clang-format off
#define OS_PROBE_FIRE(name)                                                                                            \
    __asm__ volatile inline(                                                                                           \
        "1: " USDT_NOP "\n"                                                                                            \
        ".ifndef _.stapsdt.base\n"                                                                                     \
        "  .pushsection .stapsdt.base, \"aG\", \"progbits\", .stapsdt.base, comdat\n"                                  \
        "  .weak _.stapsdt.base\n"                                                                                     \
        "  .hidden _.stapsdt.base\n"                                                                                   \
        "  _.stapsdt.base: .byte 0\n"                                                                                  \
        "  .popsection\n"                                                                                              \
        ".endif\n"                                                                                                     \
        ".pushsection .note.stapsdt, \"?\", \"note\"\n"                                                                \
        "   .balign 4\n"                                                                                               \
        "   .4byte 8, 3f - 2f, 3\n" /* the sizes of owner and description, and the version */                          \
        "   .asciz \"stapsdt\"\n"                                                                                      \
        "2: .8byte 1b, _.stapsdt.base, 0\n" /* no semaphore */                                                         \
        "   .asciz \"rdmaport\", \"" #name "\", \"8@%[id]" OS_PROBE_##name(USDT_DESCRIBE) "\"\n"                       \
        "3: .balign 4\n"                                                                                               \
        ".popsection"                                                                                                  \
        : : [id] "nor"(id) OS_PROBE_##name(USDT_OPERAND))
// clang-format on

#else

// illumos's DTrace wants another format, which only `dtrace -G` writes.
#define USDT_IGNORE(kind, argument) , (void)(argument)
#define OS_PROBE_FIRE(name) ((void)id OS_PROBE_##name(USDT_IGNORE))

#endif
#endif
