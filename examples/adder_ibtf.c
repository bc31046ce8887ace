// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The adder's client as it would be written for illumos alone, on IBTF: one thread, which blocks at each step.
// docs/porting/walkthrough.md ports it. The result is the client in adder.c, and both speak to the same server.
#include "adder_ibtf.h"

#include <sys/ddi.h>
#include <sys/errno.h>
#include <sys/kmem.h>
#include <sys/ksynch.h>
#include <sys/sunddi.h>

struct client {
    kmutex_t lock; // for what the handlers tell the thread
    kcondvar_t changed;
    boolean_t is_up, is_over, has_completions;

    ibt_hca_hdl_t hca;
    ibt_pd_hdl_t pd;
    ibt_cq_hdl_t cq;
    ibt_channel_hdl_t channel;
    ibt_path_info_t path;
    ibt_path_ip_src_t source;
    ibt_mr_hdl_t messages_mr, numbers_mr;
    ibt_mr_desc_t messages_keys, numbers_keys;
    struct {
        uint64_t question[3], answer;
    } messages;
};

static void tell(struct client* client, boolean_t* flag)
{
    mutex_enter(&client->lock);
    *flag = B_TRUE;
    cv_broadcast(&client->changed);
    mutex_exit(&client->lock);
}

// False if the connection ended instead.
static boolean_t await(struct client* client, boolean_t* flag)
{
    boolean_t happened;

    mutex_enter(&client->lock);
    while (!*flag && !client->is_over)
        cv_wait(&client->changed, &client->lock);
    happened = *flag;
    *flag = B_FALSE;
    mutex_exit(&client->lock);
    return happened;
}

static ibt_cm_status_t on_cm_event(void* context, ibt_cm_event_t* event, ibt_cm_return_args_t* reply, void* data,
                                   ibt_priv_data_len_t room)
{
    struct client* client = context;

    if (event->cm_type == IBT_CM_EVENT_CONN_EST)
        tell(client, &client->is_up);
    else if (event->cm_type == IBT_CM_EVENT_CONN_CLOSED || event->cm_type == IBT_CM_EVENT_FAILURE)
        tell(client, &client->is_over);
    return IBT_CM_ACCEPT;
}

static void on_cq_event(ibt_cq_hdl_t cq, void* context)
{
    struct client* client = context;

    tell(client, &client->has_completions);
}

static boolean_t find_path(struct client* client, ibt_clnt_hdl_t ibtf, ibt_ip_addr_t* server, in_port_t port)
{
    ibt_ip_path_attr_t wanted = {.ipa_dst_ip = server, .ipa_ndst = 1, .ipa_max_paths = 1};
    uint8_t found;

    if (ibt_get_ip_paths(ibtf, IBT_PATH_NO_FLAGS, &wanted, &client->path, &found, &client->source) != IBT_SUCCESS)
        return B_FALSE;
    client->path.pi_sid = ibt_get_ip_sid(IPPROTO_TCP, port);
    return B_TRUE;
}

static boolean_t make_channel(struct client* client)
{
    ibt_cq_attr_t cq = {.cq_size = 2, .cq_flags = IBT_CQ_HANDLER_IN_THREAD};
    ibt_rc_chan_alloc_args_t channel = {.rc_control = IBT_CEP_RDMA_RD,
                                        .rc_hca_port_num = client->path.pi_prim_cep_path.cep_hca_port_num,
                                        .rc_sizes = {.cs_sq = 1, .cs_rq = 1, .cs_sq_sgl = 1, .cs_rq_sgl = 1}};
    ibt_chan_sizes_t sizes;
    uint_t entries;

    if (ibt_alloc_pd(client->hca, IBT_PD_NO_FLAGS, &client->pd) != IBT_SUCCESS ||
        ibt_alloc_cq(client->hca, &cq, &client->cq, &entries) != IBT_SUCCESS)
        return B_FALSE;
    ibt_set_cq_handler(client->cq, on_cq_event, client);
    channel.rc_scq = channel.rc_rcq = client->cq;
    channel.rc_pd = client->pd;
    return ibt_alloc_rc_channel(client->hca, IBT_ACHAN_NO_FLAGS, &channel, &client->channel, &sizes) == IBT_SUCCESS;
}

static boolean_t register_memory(struct client* client, const uint64_t* numbers, size_t bytes)
{
    ibt_mr_attr_t local = {.mr_vaddr = (uintptr_t)&client->messages,
                           .mr_len = sizeof client->messages,
                           .mr_flags = IBT_MR_ENABLE_LOCAL_WRITE};
    ibt_mr_attr_t remote = {.mr_vaddr = (uintptr_t)numbers, .mr_len = bytes, .mr_flags = IBT_MR_ENABLE_REMOTE_READ};

    if (ibt_register_mr(client->hca, client->pd, &local, &client->messages_mr, &client->messages_keys) != IBT_SUCCESS ||
        ibt_register_mr(client->hca, client->pd, &remote, &client->numbers_mr, &client->numbers_keys) != IBT_SUCCESS)
        return B_FALSE;
    client->messages.question[0] = htonll((uintptr_t)numbers);
    client->messages.question[1] = htonll(client->numbers_keys.md_rkey);
    client->messages.question[2] = htonll(bytes);
    return B_TRUE;
}

static boolean_t open_channel(struct client* client, const ibt_ip_addr_t* server)
{
    ibt_ip_cm_info_t addresses = {.src_addr = client->source.ip_primary, .dst_addr = *server};
    uint8_t header[IBT_IP_HDR_PRIV_DATA_SZ];
    ibt_chan_open_args_t args = {.oc_path = &client->path,
                                 .oc_cm_handler = on_cm_event,
                                 .oc_cm_clnt_private = client,
                                 .oc_path_retry_cnt = 7,
                                 .oc_rdma_ra_in = 1,
                                 .oc_priv_data = header,
                                 .oc_priv_data_len = sizeof header};

    return ibt_format_ip_private_data(&addresses, sizeof header, header) == IBT_SUCCESS &&
           ibt_open_rc_channel(client->channel, IBT_OCHAN_NO_FLAGS, IBT_NONBLOCKING, &args, NULL) == IBT_SUCCESS &&
           await(client, &client->is_up);
}

static boolean_t await_completion(struct client* client)
{
    ibt_wc_t completion;
    uint_t count;

    do {
        (void)ibt_enable_cq_notify(client->cq, IBT_NEXT_COMPLETION);
        if (ibt_poll_cq(client->cq, &completion, 1, &count) == IBT_SUCCESS)
            return completion.wc_status == IBT_WC_SUCCESS;
    } while (await(client, &client->has_completions));
    return B_FALSE;
}

static boolean_t ask(struct client* client)
{
    const uint32_t key = client->messages_keys.md_lkey;
    ibt_wr_ds_t question = {.ds_va = (uintptr_t)client->messages.question, .ds_key = key, .ds_len = 24};
    ibt_wr_ds_t answer = {.ds_va = (uintptr_t)&client->messages.answer, .ds_key = key, .ds_len = 8};
    ibt_send_wr_t send = {.wr_trans = IBT_RC_SRV, .wr_opcode = IBT_WRC_SEND, .wr_nds = 1, .wr_sgl = &question};
    ibt_recv_wr_t receive = {.wr_nds = 1, .wr_sgl = &answer};

    if (ibt_post_recv(client->channel, &receive, 1, NULL) != IBT_SUCCESS ||
        ibt_post_send(client->channel, &send, 1, NULL) != IBT_SUCCESS || !await_completion(client))
        return B_FALSE;
    return await_completion(client);
}

static void release(struct client* client)
{
    if (client->channel != NULL) {
        (void)ibt_close_rc_channel(client->channel, IBT_BLOCKING, NULL, 0, NULL, NULL, NULL);
        (void)ibt_free_channel(client->channel);
    }
    if (client->numbers_mr != NULL)
        (void)ibt_deregister_mr(client->hca, client->numbers_mr);
    if (client->messages_mr != NULL)
        (void)ibt_deregister_mr(client->hca, client->messages_mr);
    if (client->cq != NULL)
        (void)ibt_free_cq(client->cq);
    if (client->pd != NULL)
        (void)ibt_free_pd(client->hca, client->pd);
    cv_destroy(&client->changed);
    mutex_destroy(&client->lock);
    kmem_free(client, sizeof *client);
}

int adder_ibtf_ask(ibt_clnt_hdl_t ibtf, ibt_hca_hdl_t hca, ibt_ip_addr_t* server, in_port_t port,
                   const uint64_t* numbers, size_t bytes, uint64_t* sum)
{
    struct client* client = kmem_zalloc(sizeof *client, KM_SLEEP);
    int error = EIO;

    mutex_init(&client->lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&client->changed, NULL, CV_DRIVER, NULL);
    client->hca = hca;
    if (find_path(client, ibtf, server, port) && make_channel(client) && register_memory(client, numbers, bytes) &&
        open_channel(client, server) && ask(client)) {
        *sum = htonll(client->messages.answer);
        error = 0;
    }
    release(client);
    return error;
}
