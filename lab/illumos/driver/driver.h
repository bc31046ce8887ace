// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of drv/lab share.
#ifndef RDMAPORT_LAB_ILLUMOS_DRIVER_DRIVER_H
#define RDMAPORT_LAB_ILLUMOS_DRIVER_DRIVER_H

#include "lab/illumos/lab.h"

#include <sys/esunddi.h>
#include <sys/kobj.h>

// Maps the cable's memory, which is the device's.
int lab_wire_attach(dev_info_t* device);

// Whether the harness has given up on the run, and wants the stacks. It says so in the cable's last byte.
boolean_t lab_wire_is_timed_out(void);

// Sleeps. Prints the stack of the thread that runs steps, and of each that waits in a module which a step loaded.
void lab_show_stacks(void);

// Sleeps. Unloads a module, then lists the live buffers that its code allocated, and gives ENOTEMPTY if there are any.
int lab_unload_and_find_leaks(const struct modctl* entry);

#endif
