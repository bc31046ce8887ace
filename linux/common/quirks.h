// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How drivers differ where no attribute says so. Zeros describe one that does not. quirks.c gives each one's reason.
#ifndef RDMAPORT_LINUX_COMMON_QUIRKS_H
#define RDMAPORT_LINUX_COMMON_QUIRKS_H

#include "os/provider.h"

// Whose the Read depths in an event are. Ours: `initiator_depth` is how many Reads the peer serves.
enum rpl_depths { RPL_DEPTHS_OURS, RPL_DEPTHS_PEERS, RPL_DEPTHS_ABSENT };

// What ECONNRESET means as the answer to an iWARP connect. Where it is a refusal, a rejection is ECONNREFUSED.
enum rpl_reset { RPL_RESET_IS_REFUSAL, RPL_RESET_IS_REJECTION, RPL_RESET_IS_EITHER };

struct rpl_quirks {
    enum rpl_depths request_depths, reply_depths;
    enum rpl_reset reset;
    bool connect_blocks; // siw_connect.c, in each provider
    bool uses_host_tcp;  // siw_stream.h
    bool no_last_wqe_event, srq_needs_qp_pd;
    bool seven_retries_never_end;
    bool overlooks_first_message, keeps_unsignalled_memory; // as in os_device
    // For the kernel alone. A process has the driver's library instead, which it can probe.
    uint32_t kernel_inline_bytes, kernel_max_queue_depth;
    bool kernel_no_datagrams, kernel_no_srq;
    bool library_no_send_invalidate;
};

// The kernel knows a device's enum rdma_driver_id, and a process only its vendor. The other is 0.
struct rpl_quirks rpl_quirks_of(uint32_t driver_id, uint32_t vendor_id);

// Sets what the application chose in a queue pair's attributes, which come with the handshake's values.
void rpl_set_retries(const struct rpl_quirks* quirks, const struct os_retry* chosen, uint8_t* retry_count,
                     uint8_t* ack_timeout);

#endif
