// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdmaport/os.h"

extern const uint64_t planted = rp_clock_ns();
