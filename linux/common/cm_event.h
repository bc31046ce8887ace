// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What rdma_cm's events mean, in the kernel and in a process.
//
// librdmacm passes the kernel's events through, so the two Linux providers hear the same things from the same drivers.
// This folder holds what follows from that: the meaning of events (here), of requests and completions (codes.h), the
// drivers' quirks (quirks.c), and what siw's TCP stream says (siw_stream.h). It includes neither ib_core's headers nor
// rdma-core's. A provider copies the fields out of its native structure, and the numbers are the kernel's ABI.
// Context: any. Nothing here has state, takes a lock or allocates.
#ifndef RDMAPORT_LINUX_COMMON_CM_EVENT_H
#define RDMAPORT_LINUX_COMMON_CM_EVENT_H

#include "linux/common/quirks.h"

// enum rdma_cm_event_type
enum rpl_cm_event_type {
    RPL_CM_ADDR_RESOLVED,
    RPL_CM_ADDR_ERROR,
    RPL_CM_ROUTE_RESOLVED,
    RPL_CM_ROUTE_ERROR,
    RPL_CM_CONNECT_REQUEST,
    RPL_CM_CONNECT_RESPONSE,
    RPL_CM_CONNECT_ERROR,
    RPL_CM_UNREACHABLE,
    RPL_CM_REJECTED,
    RPL_CM_ESTABLISHED,
    RPL_CM_DISCONNECTED,
    RPL_CM_DEVICE_REMOVAL,
    RPL_CM_MULTICAST_JOIN,
    RPL_CM_MULTICAST_ERROR,
    RPL_CM_ADDR_CHANGE,
    RPL_CM_TIMEWAIT_EXIT,
};

enum rpl_handshake {
    RPL_HANDSHAKE_NONE,    // the id has neither connected nor accepted: closing a passive one rejects
    RPL_HANDSHAKE_PENDING, // it has, and no event has come since: iw_cm would block a disconnect or a destroy
    RPL_HANDSHAKE_OVER,    // established, or failed
};

struct rpl_cm_event {
    enum rpl_cm_event_type type;
    int status;
    const void* private_data;
    uint8_t private_data_bytes, responder_resources, initiator_depth;
    bool is_passive, is_datagram, is_iwarp;
    uint64_t device_id; // of a resolved address; 0 if the provider does not use that device
    // The device's. Needed only on iWARP.
    struct rpl_quirks quirks;
    uint32_t max_responder_resources, max_initiator_depth;
};

// Whether it ends a pending handshake.
static inline bool rpl_cm_is_outcome(enum rpl_cm_event_type type)
{
    return type != RPL_CM_ADDR_CHANGE && type != RPL_CM_TIMEWAIT_EXIT;
}

// What the peer said in a request, a reply or a rejection.
void rpl_cm_read_hello(const struct rpl_cm_event* event, struct os_hello* hello);
// Why the event ends its id, or RP_OK. Sets `cause` where there is more to say than the status does.
rp_status rpl_cm_failure(const struct rpl_cm_event* event, const char** cause);
// Makes the event's upcall, if it has one. The caller has filled in what that wants of `ep`. For a CONNECT_RESPONSE it
// has also started the queue pair and confirmed, and put the outcome in `status`. Returns as rpl_cm_failure does.
rp_status rpl_cm_report(struct os_ep* ep, const struct rpl_cm_event* event, const char** cause);

#endif
