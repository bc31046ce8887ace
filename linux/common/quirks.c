// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The one table of drivers. From the sources of Linux 6.12 and rdma-core 65; only rxe and siw have been run.
// cxgb4 has no row: it is the iWARP driver that the others differ from.
#include "linux/common/quirks.h"

static const struct {
    const char* name;
    uint32_t driver_id, vendor_id;
    struct rpl_quirks quirks;
} drivers[] = {
    // The device's flag speaks for the kernel's driver. These libraries do not know the opcode.
    {"bnxt_re", 6, 0x14e4, {.library_no_send_invalidate = true}},
    {"ocrdma", 7, 0x10df, {.library_no_send_invalidate = true}},
    {"vmw_pvrdma", 10, 0x15ad, {.library_no_send_invalidate = true}},
    // Its handshake carries no depths. Only private data tells a rejection from a closed port.
    {"erdma", 19, 0x1ded, {.reply_depths = RPL_DEPTHS_ABSENT, .reset = RPL_RESET_IS_EITHER}},
    // A request has the device's own limit for one depth, and 0 for the other. A reply's are not turned round.
    {"irdma", 9, 0x8086, {.request_depths = RPL_DEPTHS_ABSENT, .reply_depths = RPL_DEPTHS_PEERS}},
    // Its send queue is counted in 64-byte blocks. The depth that it states allows four for each request, which 120
    // inline bytes fill; older kernels allow only one. Its vendor's id would also match mlx4.
    {"mlx5", 1, 0, {.kernel_inline_bytes = 120, .kernel_max_queue_depth = 4096}},
    {"qedr",
     11,
     0x1077,
     {.reply_depths = RPL_DEPTHS_PEERS, // not turned round
      .kernel_inline_bytes = 128,       // these drivers take inline data from CPU addresses
      .kernel_no_datagrams = true,      // it has no UD queue pair but the GSI
      .kernel_no_srq = true}},          // nothing says when a QP has taken its last receive, and polling reads the QP
    {"rxe",
     14,
     0xffffff,
     {.no_last_wqe_event = true,       // it never raises one, so a close must not wait for it
      .srq_needs_qp_pd = true,         // it checks a shared receive's key in the domain of the queue pair
      .seven_retries_never_end = true, // as only RNR retries should, so a dead peer would go unnoticed
      .kernel_inline_bytes = 128}},
    {"siw",
     18,
     0x626d74,
     {.reply_depths = RPL_DEPTHS_PEERS, // not turned round
      .reset = RPL_RESET_IS_REJECTION,  // a closed port fails rdma_connect itself
      .connect_blocks = true,           // rdma_connect waits for TCP's handshake
      .uses_host_tcp = true,            // a Send completes once TCP has queued it
      .no_last_wqe_event = true,        // as rxe
      .overlooks_first_message = true,  // if that comes right behind its MPA reply
      .keeps_unsignalled_memory = true, // it lends those pages to TCP
      .kernel_inline_bytes = 64}},
};

struct rpl_quirks rpl_quirks_of(uint32_t driver_id, uint32_t vendor_id)
{
    for (size_t index = 0; index < sizeof drivers / sizeof *drivers; ++index) {
        if (drivers[index].driver_id == driver_id || (vendor_id != 0 && drivers[index].vendor_id == vendor_id))
            return drivers[index].quirks;
    }
    return (struct rpl_quirks){0};
}

void rpl_set_retries(const struct rpl_quirks* quirks, const struct os_retry* chosen, uint8_t* retry_count,
                     uint8_t* ack_timeout)
{
    enum { ONE_SECOND = 18 }; // the peer's device is software, which a busy host can hold up

    if (chosen->attempts != 0)
        *retry_count = chosen->attempts - 1;
    if (quirks->seven_retries_never_end && *retry_count == 7)
        *retry_count = 6;
    if (chosen->ack_timeout != 0)
        *ack_timeout = chosen->ack_timeout;
    else if (quirks->seven_retries_never_end && *ack_timeout < ONE_SECOND)
        *ack_timeout = ONE_SECOND;
}
