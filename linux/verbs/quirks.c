// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Where drivers differ and no query says so. From the sources of Linux 6.12 and rdma-core 65.
#include "linux/verbs/verbs.h"

// Intel and Marvell also make RoCE cards, whose events come from the kernel's common connection manager.
static const struct {
    uint32_t vendor;
    struct verbs_quirks quirks;
} table[] = {
    // iWARP drivers each make their own events.
    {0x1425 /* cxgb4 */, {0}},
    {0x8086 /* irdma */, {.request_depths = VERBS_DEPTHS_ABSENT, .reply_depths = VERBS_DEPTHS_CROSSED}},
    {0x1077 /* qedr */, {.reply_depths = VERBS_DEPTHS_CROSSED}},
    {0x1ded /* erdma */, {.reply_depths = VERBS_DEPTHS_ABSENT, .reset = VERBS_RESET_IS_EITHER}},
    {0x626d74 /* siw */, {.reply_depths = VERBS_DEPTHS_CROSSED, .reset = VERBS_RESET_IS_REJECTION, .is_siw = true}},

    // The device flag speaks for the kernel's driver. These libraries do not know the opcode.
    {0x14e4 /* bnxt_re */, {.lacks_send_invalidate = true}},
    {0x10df /* ocrdma */, {.lacks_send_invalidate = true}},
    {0x15ad /* vmw_pvrdma */, {.lacks_send_invalidate = true}},

    {0xffffff /* rxe */, {.ignores_srq_domain = true}},
};

struct verbs_quirks verbs_quirks_of(const struct ibv_device* device, const struct ibv_device_attr* attributes)
{
    struct verbs_quirks quirks = {0};
    for (size_t index = 0; index < sizeof table / sizeof *table; ++index) {
        if (table[index].vendor == attributes->vendor_id)
            quirks = table[index].quirks;
    }
    if (device->transport_type != IBV_TRANSPORT_IWARP)
        quirks.request_depths = quirks.reply_depths = VERBS_DEPTHS_USUAL;
    return quirks;
}
