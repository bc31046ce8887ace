// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of drv/lab share.
#ifndef RDMAPORT_LAB_ILLUMOS_DRIVER_DRIVER_H
#define RDMAPORT_LAB_ILLUMOS_DRIVER_DRIVER_H

#include "lab/illumos/lab.h"

#include <sys/esunddi.h>
#include <sys/kobj.h>

// Maps the cable's memory, which is the device's.
int lab_wire_attach(dev_info_t* device);

// Sleeps. Lists the live buffers that were allocated by the code in [text, text + bytes), and returns their number.
unsigned lab_find_leaks(uintptr_t text, size_t bytes);

#endif
