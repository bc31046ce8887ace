// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The connection manager of illumos's sol_ofs. A connection carries one message each way. sol_ofs has no call to post
// work, so that goes to IBTF, as it does from rdsv3.
#include "lab/illumos/peers/native.h"

#include <sys/esunddi.h>
#include <sys/ib/clients/of/rdma/ib_addr.h>
#include <sys/ib/clients/of/rdma/rdma_cm.h>
#include <sys/ib/ibtl/ibti.h>

enum { RESOLVE_MS = 30000, DEPTH = 4, RETRIES = 7 };
enum slot { RECEIVED, SENT, SLOTS };

static struct ib_device* device; // the first HCA, which has the guest's address
static struct ib_pd* domain;
static struct ib_cq* queue;
static struct rdma_cm_id *listener, *connection;
static char greeting[PEER_TEXT_BYTES];
static char (*slots)[PEER_TEXT_BYTES];
static ibt_lkey_t slots_key;
// sol_ofs may report an address before rdma_resolve_addr has finished with the id.
static kmutex_t resolving;

static void on_completion(struct ib_cq* unused, void* context)
{
    ibt_wc_t done;
    (void)ib_req_notify_cq(queue, IB_CQ_NEXT_COMP);
    while (ibt_poll_cq(queue->ibt_cq, &done, 1, NULL) == IBT_SUCCESS) {
        if (done.wc_id == RECEIVED && done.wc_status == IBT_WC_SUCCESS && done.wc_bytes_xfer == PEER_TEXT_BYTES)
            peer_cm_saw(CM_MESSAGE, slots[RECEIVED]);
    }
}

static void ignore_event(struct ib_event* event, void* context)
{
}

static void add_device(struct ib_device* added)
{
    if (device == NULL || ntohll(added->node_guid) < ntohll(device->node_guid))
        device = added;
}

// sol_ofs returns a negated errno in place of a pointer.
static boolean_t is_errno(const void* result)
{
    return (uintptr_t)result > (uintptr_t)-4096;
}

static int set_up(void)
{
    static struct ib_client client = {.name = "lab", .add = add_device};
    if (slots != NULL)
        return 0;
    mutex_init(&resolving, NULL, MUTEX_DRIVER, NULL);
    // IBTF wants a client to be a child of the IB nexus, and any will do.
    client.dip = e_ddi_hold_devi_by_path("/ib/rpcib@0", 0);
    LAB_TRY(-ib_register_client(&client));
    domain = ib_alloc_pd(device);
    queue = ib_create_cq(device, on_completion, ignore_event, NULL, 4 * DEPTH, NULL);
    if (is_errno(domain) || is_errno(queue))
        return ENOMEM;
    LAB_TRY(-ib_req_notify_cq(queue, IB_CQ_NEXT_COMP));
    slots = kmem_zalloc(SLOTS * sizeof *slots, KM_SLEEP);
    ibt_mr_attr_t wanted = {
        .mr_vaddr = (uintptr_t)slots, .mr_len = SLOTS * sizeof *slots, .mr_flags = IBT_MR_ENABLE_LOCAL_WRITE};
    ibt_mr_hdl_t region;
    ibt_mr_desc_t registered;
    LAB_TRY(ibt_register_mr(device->hca_hdl, domain->ibt_pd, &wanted, &region, &registered) == IBT_SUCCESS ? 0 : EIO);
    slots_key = registered.md_lkey;
    return 0;
}

static ibt_wr_ds_t segment_of(enum slot slot)
{
    return (ibt_wr_ds_t){.ds_va = (uintptr_t)slots[slot], .ds_key = slots_key, .ds_len = PEER_TEXT_BYTES};
}

static int shake_hands(int (*step)(struct rdma_cm_id*, struct rdma_conn_param*), const char* text)
{
    struct ib_qp_init_attr attributes = {
        .event_handler = ignore_event,
        .send_cq = queue,
        .recv_cq = queue,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .sq_sig_type = IB_SIGNAL_ALL_WR,
        .qp_type = IB_QPT_RC};
    struct rdma_conn_param parameters = {.private_data = text,
                                         .private_data_len = PEER_TEXT_BYTES,
                                         .responder_resources = 1,
                                         .initiator_depth = 1,
                                         .retry_count = RETRIES,
                                         .rnr_retry_count = RETRIES};
    ibt_wr_ds_t segment = segment_of(RECEIVED);
    ibt_recv_wr_t receive = {.wr_id = RECEIVED, .wr_nds = 1, .wr_sgl = &segment};
    LAB_TRY(-rdma_create_qp(connection, domain, &attributes));
    LAB_TRY(ibt_post_recv(ib_get_ibt_channel_hdl(connection), &receive, 1, NULL) == IBT_SUCCESS ? 0 : EIO);
    return step(connection, &parameters);
}

static int on_event(struct rdma_cm_id* id, struct rdma_cm_event* event)
{
    const char* text = event->param.conn.private_data_len >= PEER_TEXT_BYTES ? event->param.conn.private_data : NULL;
    int error = 0;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        mutex_enter(&resolving);
        error = rdma_resolve_route(id, RESOLVE_MS);
        mutex_exit(&resolving);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        error = shake_hands(rdma_connect, greeting);
        break;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        connection = id;
        peer_cm_saw(CM_REQUEST, text);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        peer_cm_saw(CM_ESTABLISHED, text);
        break;
    case RDMA_CM_EVENT_REJECTED:
        lab_say("rejected for reason %d", event->status);
        peer_cm_saw(event->status == IBT_CM_CONSUMER ? CM_REJECTED : CM_REFUSED, text);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        peer_cm_saw(CM_DISCONNECTED, NULL);
        break;
    default:
        error = EPROTO;
    }
    if (error != 0)
        cmn_err(CE_WARN, "lab: errno %d at sol_ofs's event %d, of status %d", error, event->event, event->status);
    return 0;
}

int peer_cm_listen(const char* local, uint16_t port)
{
    struct sockaddr_in address = native_address(AF_INET, local, port);
    LAB_TRY(set_up());
    listener = rdma_create_id(on_event, NULL, RDMA_PS_TCP);
    LAB_TRY(rdma_bind_addr(listener, (struct sockaddr*)&address));
    return rdma_listen(listener, DEPTH);
}

int peer_cm_connect(const char* local, const char* server, uint16_t port, const char* text)
{
    struct sockaddr_in from = native_address(AF_INET, local, 0), to = native_address(AF_INET, server, port);
    LAB_TRY(set_up());
    bcopy(text, greeting, sizeof greeting);
    connection = rdma_create_id(on_event, NULL, RDMA_PS_TCP);
    mutex_enter(&resolving);
    const int error = rdma_resolve_addr(connection, (struct sockaddr*)&from, (struct sockaddr*)&to, RESOLVE_MS);
    mutex_exit(&resolving);
    return error;
}

int peer_cm_accept(const char* text)
{
    return shake_hands(rdma_accept, text);
}

int peer_cm_reject(const char* text)
{
    return rdma_reject(connection, text, PEER_TEXT_BYTES);
}

int peer_cm_send(const char* text)
{
    ibt_wr_ds_t segment = segment_of(SENT);
    ibt_send_wr_t send = {
        .wr_id = SENT, .wr_trans = IBT_RC_SRV, .wr_opcode = IBT_WRC_SEND, .wr_nds = 1, .wr_sgl = &segment};
    bcopy(text, slots[SENT], PEER_TEXT_BYTES);
    return ibt_post_send(ib_get_ibt_channel_hdl(connection), &send, 1, NULL) == IBT_SUCCESS ? 0 : EIO;
}

int peer_cm_disconnect(void)
{
    return rdma_disconnect(connection);
}

int peer_cm_forget(void)
{
    if (connection == NULL)
        return 0;
    if (connection->qp != NULL)
        rdma_destroy_qp(connection);
    rdma_destroy_id(connection);
    connection = NULL;
    return 0;
}
