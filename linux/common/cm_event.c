// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/common/cm_event.h"
#include "linux/common/codes.h"

// InfiniBand's reasons for a REJ, and the status of a SIDR reply in which the application said no.
enum { REJ_TIMEOUT = 4, REJ_NO_SERVICE = 8, REJ_STALE = 10, REJ_BY_CONSUMER = 28, SIDR_REJECTED = 2 };

void rpl_cm_read_hello(const struct rpl_cm_event* event, struct os_hello* hello)
{
    const enum rpl_depths quirk =
        event->type == RPL_CM_CONNECT_REQUEST ? event->quirks.request_depths : event->quirks.reply_depths;
    // Intel's and Marvell's drivers also run RoCE, where ib_cm makes the event.
    const enum rpl_depths depths = event->is_iwarp ? quirk : RPL_DEPTHS_OURS;

    if (event->is_datagram) {
        hello->responder_resources = hello->initiator_depth = 0;
    } else if (depths == RPL_DEPTHS_ABSENT) {
        hello->responder_resources = event->max_initiator_depth;
        hello->initiator_depth = event->max_responder_resources;
    } else {
        hello->responder_resources = depths == RPL_DEPTHS_PEERS ? event->responder_resources : event->initiator_depth;
        hello->initiator_depth = depths == RPL_DEPTHS_PEERS ? event->initiator_depth : event->responder_resources;
    }
    hello->private_data_bytes = event->private_data != NULL ? event->private_data_bytes : 0;
    if (hello->private_data_bytes != 0)
        __builtin_memcpy(hello->private_data, event->private_data, hello->private_data_bytes);
}

static rp_status iwarp_rejection(const struct rpl_cm_event* event, const char** cause)
{
    if (event->quirks.reset == RPL_RESET_IS_REFUSAL)
        return event->status == -ECONNRESET ? RP_E_REFUSED : RP_E_REJECTED;
    if (event->status == -ECONNREFUSED) {
        *cause = "the peer wants MPA options that the device lacks";
        return RP_E_PROTOCOL;
    }
    return event->quirks.reset == RPL_RESET_IS_EITHER && event->private_data_bytes == 0 ? RP_E_REFUSED : RP_E_REJECTED;
}

static rp_status rejection(const struct rpl_cm_event* event, const char** cause)
{
    if (event->is_passive)
        return RP_E_PEER_CLOSED;
    if (event->is_datagram)
        return event->status == SIDR_REJECTED ? RP_E_REJECTED : RP_E_REFUSED;
    if (event->is_iwarp)
        return iwarp_rejection(event, cause);
    switch (event->status) {
    case REJ_BY_CONSUMER:
        return RP_E_REJECTED;
    case REJ_NO_SERVICE:
        return RP_E_REFUSED;
    case REJ_TIMEOUT:
        return RP_E_TIMEOUT;
    case REJ_STALE:
        *cause = "the peer still holds an old connection";
        return RP_E_CONNECTION_LOST;
    default:
        *cause = "the peer's connection manager sent a REJ";
        return RP_E_PROTOCOL;
    }
}

rp_status rpl_cm_failure(const struct rpl_cm_event* event, const char** cause)
{
    const int error = -event->status;

    switch (event->type) {
    case RPL_CM_ADDR_RESOLVED:
        return event->device_id != 0 ? RP_OK : RP_E_NO_DEVICE;
    case RPL_CM_ADDR_ERROR:
    case RPL_CM_ROUTE_ERROR: // librdmacm gives -1 when its own query about the new address fails
        return error > 1 ? rpl_status(error) : RP_E_UNREACHABLE;
    case RPL_CM_CONNECT_RESPONSE: // EINVAL: the peer has withdrawn its reply
        return error == EINVAL ? RP_E_PEER_CLOSED : rpl_status(error);
    case RPL_CM_CONNECT_ERROR:
        // EINVAL from siw and erdma: a reply that is cut short or not MPA. EIO from cxgb4 and erdma: TCP failed.
        if (error <= 0 || error == EINVAL || error == EIO)
            return RP_E_CONNECTION_LOST;
        return error == EBUSY ? RP_E_TIMEOUT : rpl_status(error); // qedr's word for it
    case RPL_CM_UNREACHABLE:
        if (event->status > 0) // a SIDR reply that says no
            return rejection(event, cause);
        return error == ETIMEDOUT ? RP_E_TIMEOUT : RP_E_UNREACHABLE;
    case RPL_CM_REJECTED:
        return rejection(event, cause);
    case RPL_CM_DISCONNECTED:
        return error == 0 ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST;
    case RPL_CM_DEVICE_REMOVAL:
        return RP_E_DEVICE_REMOVED;
    default:
        return RP_OK;
    }
}

rp_status rpl_cm_report(struct os_ep* ep, const struct rpl_cm_event* event, const char** cause)
{
    const rp_status failure = rpl_cm_failure(event, cause);
    const bool is_up = event->type == RPL_CM_CONNECT_RESPONSE || event->type == RPL_CM_ESTABLISHED;
    const bool has_reply = failure == RP_E_REJECTED || (failure == RP_OK && is_up && !event->is_passive);
    struct os_hello hello;

    if (has_reply)
        rpl_cm_read_hello(event, &hello);
    if (failure != RP_OK)
        core_ep_ended(ep, failure, has_reply ? &hello : NULL);
    else if (is_up)
        core_ep_established(ep, has_reply ? &hello : NULL);
    else if (event->type == RPL_CM_ADDR_RESOLVED)
        core_ep_resolved(ep, event->device_id);
    else if (event->type == RPL_CM_ROUTE_RESOLVED)
        core_ep_routed(ep);
    else if (event->type == RPL_CM_ADDR_CHANGE)
        core_ep_address_changed(ep);
    return failure;
}
