// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Unreliable datagrams and multicast, on InfiniBand and RoCE. Elsewhere each way in gives RP_E_UNSUPPORTED.
//
// A datagram id binds, listens, resolves, connects and accepts as in cm.h, in the UDP port space. Connecting only asks
// the listener for its queue pair (SIDR): RP_CM_ESTABLISHED brings the active side a destination, and neither side
// hears when the other goes. An established id can send to any destination, and receive from anyone.
//
// Its requests are Sends and receives, each with rp_wr.destination set: a Send reads it, and a receive fills in the
// sender, ready for a reply. A receive needs room for max_datagram_bytes, in at most max_segments - 1 segments.
// A Send whose destination cannot be resolved fails alone.
#ifndef RDMAPORT_DATAGRAM_H
#define RDMAPORT_DATAGRAM_H

#include "rdmaport/cm.h"

// A plain value, good for any id on the same device and local address.
struct rp_destination {
    uint32_t qp_number;
    uint32_t qkey;
    uint8_t gid[16]; // on RoCE v2 the peer's IP address, IPv4 in mapped form. Zeros if not global
    uint32_t flow_label;
    uint16_t lid;
    uint8_t service_level;
    uint8_t traffic_class;
    uint8_t hop_limit;
    bool is_global; // it has a global route header
    uint8_t reserved[14];
};

// On the loop, all of them.
RP_API RP_CHECKED rp_status rp_cm_create_datagram(struct rp_loop* loop, rp_cm_handler* handler, void* context,
                                                  struct rp_cm_id** id);
// After RP_CM_ADDR_RESOLVED, in place of connect: asks nobody, and leads to RP_CM_ESTABLISHED with no destination.
RP_API RP_CHECKED rp_status rp_cm_open(struct rp_cm_id* id, const struct rp_cm_params* params);

// Once established. RP_CM_MULTICAST_JOIN brings the group's destination. RP_CM_MULTICAST_ERROR, then or later, ends
// that membership alone. The port is ignored. RP_E_ADDRESS_IN_USE: already a member.
RP_API RP_CHECKED rp_status rp_cm_join(struct rp_cm_id* id, const struct rp_addr* group);
// No event for the group follows. Ending the id leaves all its groups.
RP_API rp_status rp_cm_leave(struct rp_cm_id* id, const struct rp_addr* group);

#endif
