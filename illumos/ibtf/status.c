// SPDX-License-Identifier: MIT OR GPL-2.0-only
// IBTF's three kinds of failure (call, completion, handshake) as rp_status.
#include "illumos/ibtf/ibtf.h"

static rp_status translate(ibt_status_t status)
{
    switch (status) {
    case IBT_INSUFF_KERNEL_RESOURCE:
        return RP_E_NO_MEMORY;
    case IBT_INSUFF_RESOURCE:
    case IBT_HCA_CQ_EXCEEDED:
    case IBT_HCA_WR_EXCEEDED:
    case IBT_HCA_SGL_EXCEEDED:
    case IBT_CHAN_FULL:
        return RP_E_NO_RESOURCES;
    case IBT_INVALID_PARAM:
    case IBT_MR_VA_INVALID:
    case IBT_MR_LEN_INVALID:
        return RP_E_INVALID;
    case IBT_NOT_SUPPORTED:
        return RP_E_UNSUPPORTED;
    case IBT_CM_SERVICE_EXISTS:
        return RP_E_ADDRESS_IN_USE;
    case IBT_HCA_INVALID:
    case IBT_HCA_BUSY_DETACHING:
        return RP_E_DEVICE_REMOVED;
    case IBT_HCA_PORT_NOT_ACTIVE:
        return RP_E_UNREACHABLE;
    default:
        return RP_E_DEVICE_FAULT;
    }
}

rp_status ibtf_status(const struct os_instance* instance, const char* call, ibt_status_t status)
{
    if (status == IBT_SUCCESS)
        return RP_OK;
    char detail[80];
    (void)snprintf(detail, sizeof detail, "%s failed with IBTF status %d", call, (int)status);
    return rp_loop_note(instance->loop, translate(status), detail);
}

rp_status ibtf_completion_status(ibt_wc_status_t status)
{
    switch (status) {
    case IBT_WC_SUCCESS:
        return RP_OK;
    case IBT_WC_WR_FLUSHED_ERR:
        return RP_E_FLUSHED;
    case IBT_WC_LOCAL_LEN_ERR:
        return RP_E_TOO_BIG;
    case IBT_WC_LOCAL_PROTECT_ERR:
    case IBT_WC_LOCAL_ACCESS_ERR:
        return RP_E_BAD_KEY;
    case IBT_WC_BAD_RESPONSE_ERR:
        return RP_E_PROTOCOL;
    case IBT_WC_REMOTE_ACCESS_ERR:
        return RP_E_REMOTE_ACCESS;
    case IBT_WC_REMOTE_INVALID_REQ_ERR:
    case IBT_WC_REMOTE_OP_ERR:
        return RP_E_REMOTE_FAULT;
    case IBT_WC_TRANS_TIMEOUT_ERR:
        return RP_E_CONNECTION_LOST;
    case IBT_WC_RNR_NAK_TIMEOUT_ERR:
        return RP_E_NO_RECEIVE;
    default:
        return RP_E_DEVICE_FAULT;
    }
}

rp_status ibtf_failure_status(const ibt_cm_conn_failed_t* failure)
{
    if (failure->cf_code == IBT_CM_FAILURE_TIMEOUT)
        return RP_E_TIMEOUT;
    if (failure->cf_code == IBT_CM_FAILURE_REJ_SENT)
        return RP_E_DEVICE_FAULT;
    if (failure->cf_code != IBT_CM_FAILURE_REJ_RCV)
        return RP_E_CONNECTION_LOST;
    switch (failure->cf_reason) {
    case IBT_CM_CONSUMER:
        return RP_E_REJECTED;
    case IBT_CM_INVALID_SID:
    case IBT_CM_NO_CHAN:
        return RP_E_REFUSED;
    case IBT_CM_NO_RESC:
    case IBT_CM_INSUFF_RESOURCE:
        return RP_E_REMOTE_FAULT;
    default:
        return RP_E_CONNECTION_LOST;
    }
}
