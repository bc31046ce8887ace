// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdmaport/os.h"

void planted()
{
    char line[2048]{};
    rp_log(RP_LOG_INFO, line);
}
