// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What drv/lab offers the other modules of an illumos guest. Link them with -Ndrv/lab.
//
// A scenario's `ask NAME ARG...` calls lab_step_NAME, in whichever loaded module exports it. Steps run one at a time,
// in a system call of init's, and may sleep. argv[0] is NAME. A step returns 0 or an errno.
#ifndef RDMAPORT_LAB_ILLUMOS_LAB_H
#define RDMAPORT_LAB_ILLUMOS_LAB_H

#include <sys/types.h>

#include <sys/cmn_err.h>
#include <sys/ddi.h>
#include <sys/errno.h>
#include <sys/modctl.h>
#include <sys/sunddi.h>
#include <sys/sysmacros.h>

// One line of a step's output. It goes to the system log and stays off the console.
#define lab_say(format, ...) cmn_err(CE_CONT, "!" format "\n", ##__VA_ARGS__)

// Returns from a step with the call's errno, if it has one.
#define LAB_TRY(call)                                                                                                  \
    do {                                                                                                               \
        const int lab_error = (call);                                                                                  \
        if (lab_error != 0) {                                                                                          \
            lab_say("errno %d from %s", lab_error, #call);                                                             \
            return lab_error;                                                                                          \
        }                                                                                                              \
    } while (0)

// All that a module needs if it has only steps.
#define LAB_MISC_MODULE(title)                                                                                         \
    static struct modlmisc misc = {&mod_miscops, title};                                                               \
    static struct modlinkage linkage = {MODREV_1, {&misc, NULL}};                                                      \
    int _init(void)                                                                                                    \
    {                                                                                                                  \
        return mod_install(&linkage);                                                                                  \
    }                                                                                                                  \
    int _fini(void)                                                                                                    \
    {                                                                                                                  \
        return mod_remove(&linkage);                                                                                   \
    }                                                                                                                  \
    int _info(struct modinfo* info)                                                                                    \
    {                                                                                                                  \
        return mod_info(&linkage, info);                                                                               \
    }

// Decimal, or hexadecimal after 0x. Other text gives a warning, which fails the run.
long lab_number(const char* text);

// 0 in a scenario's guest(), 1 in its peer().
extern int lab_guest;

// The cable to the other guest carries messages of up to 2 MiB, in order. It loses them only if that guest does not
// listen, or is 16 MiB behind. Any context but a high-level interrupt.
void lab_wire_send(const void* message, size_t bytes);
// Sleeps. `receive` is called on the cable's thread, with no lock held, until this is called with null.
void lab_wire_listen(void (*receive)(const void* message, size_t bytes));

#endif
