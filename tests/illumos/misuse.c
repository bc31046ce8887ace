// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One small IBTF client that connects to itself and sends a byte. At each step it can be told to break a rule.
#include "illumos/os/illumos.h"

#include <sys/ib/ibtl/ibti.h>

#include "tests/illumos/misuse.h"

#define MUST(call) ((call) == IBT_SUCCESS ? (void)0 : panic("%s failed", #call))

enum { SERVICE = 0x1060007, DEPTH = 1, SENT_BYTE = 7 };

static struct {
    enum model_rule breaking;
    kmutex_t lock;
    kcondvar_t changed;
    int requests, established, notifications;
    void* session;
    ibt_clnt_hdl_t client;
    ibt_hca_hdl_t hca;
    ibt_pd_hdl_t pd;
    ibt_cq_hdl_t cq;
    ibt_srv_hdl_t service;
    ibt_sbind_hdl_t binding;
    ibt_path_info_t path;
    ibt_channel_hdl_t active, passive;
    ibt_mr_hdl_t mr;
    ibt_mr_desc_t keys;
    uint8_t bytes[2];
} me;

static bool breaking(enum model_rule rule)
{
    return me.breaking == rule;
}

static void bump(int* counter)
{
    mutex_enter(&me.lock);
    ++*counter;
    cv_broadcast(&me.changed);
    mutex_exit(&me.lock);
}

static void await(const int* counter, int value)
{
    mutex_enter(&me.lock);
    while (*counter < value)
        cv_wait(&me.changed, &me.lock);
    mutex_exit(&me.lock);
}

static ibt_cm_status_t cm_handler(void* private, ibt_cm_event_t* event, ibt_cm_return_args_t* reply, void* data,
                                  ibt_priv_data_len_t room)
{
    if (event->cm_type == IBT_CM_EVENT_CONN_EST)
        bump(&me.established);
    if (event->cm_type != IBT_CM_EVENT_REQ_RCV)
        return IBT_CM_ACCEPT;
    if (breaking(RULE_sleep_in_handler))
        kmem_free(kmem_zalloc(8, KM_SLEEP), 8);
    me.session = event->cm_session_id;
    bump(&me.requests);
    return IBT_CM_DEFER;
}

static void cq_handler(ibt_cq_hdl_t cq, void* argument)
{
    bump(&me.notifications);
}

static void ignore_event(void* private, ibt_hca_hdl_t hca, ibt_async_code_t code, ibt_async_event_t* event)
{
}

static ibt_channel_hdl_t make_channel(void)
{
    ibt_rc_chan_alloc_args_t args = {.rc_hca_port_num = 1,
                                     .rc_sizes = {.cs_sq = DEPTH, .cs_rq = DEPTH, .cs_sq_sgl = 1, .cs_rq_sgl = 1},
                                     .rc_scq = me.cq,
                                     .rc_rcq = me.cq,
                                     .rc_pd = me.pd};
    ibt_channel_hdl_t channel;
    ibt_chan_sizes_t sizes;
    MUST(ibt_alloc_rc_channel(me.hca, IBT_ACHAN_NO_FLAGS, &args, &channel, &sizes));
    return channel;
}

static void open_device(void)
{
    static ibt_clnt_modinfo_t info = {.mi_ibt_version = IBTI_V_CURR,
                                      .mi_clnt_class = IBT_GENERIC_MISC,
                                      .mi_async_handler = ignore_event,
                                      .mi_clnt_name = "misuse"};
    MUST(ibt_attach(&info, NULL, NULL, &me.client));
    ibt_ip_addr_t ip = {.family = AF_INET};
    bcopy((uint8_t[]){192, 0, 2, 1}, &ip.un, 4);
    ibt_ip_path_attr_t wanted = {.ipa_dst_ip = &ip, .ipa_ndst = 1, .ipa_max_paths = 1};
    ibt_path_ip_src_t source;
    uint8_t found;
    MUST(ibt_get_ip_paths(me.client, IBT_PATH_NO_FLAGS, &wanted, &me.path, &found, &source));
    MUST(ibt_open_hca(me.client, me.path.pi_hca_guid, &me.hca));
    if (breaking(RULE_hca_left_open) && model_detach(0))
        panic("an open HCA was detached");

    MUST(ibt_alloc_pd(me.hca, IBT_PD_NO_FLAGS, &me.pd));
    uint_t size;
    MUST(ibt_alloc_cq(me.hca, &(ibt_cq_attr_t){.cq_size = 4, .cq_flags = IBT_CQ_HANDLER_IN_THREAD}, &me.cq, &size));
    ibt_set_cq_handler(me.cq, cq_handler, NULL);
    ibt_mr_attr_t range = {.mr_vaddr = (uintptr_t)me.bytes, .mr_len = 2, .mr_flags = IBT_MR_ENABLE_REMOTE_WRITE};
    if (breaking(RULE_bad_argument))
        (void)ibt_register_mr(me.hca, me.pd, &range, &me.mr, &me.keys);
    range.mr_flags = IBT_MR_ENABLE_LOCAL_WRITE;
    MUST(ibt_register_mr(me.hca, me.pd, &range, &me.mr, &me.keys));
    me.active = make_channel();
    me.passive = make_channel();
}

static ibt_status_t send_byte(uint32_t key)
{
    ibt_wr_ds_t segment = {.ds_va = (uintptr_t)&me.bytes[0], .ds_key = key, .ds_len = 1};
    ibt_send_wr_t wr = {.wr_trans = IBT_RC_SRV, .wr_opcode = IBT_WRC_SEND, .wr_nds = 1, .wr_sgl = &segment};
    return ibt_post_send(me.active, &wr, 1, NULL);
}

static void request_connection(void)
{
    MUST(ibt_register_service(me.client, &(ibt_srv_desc_t){.sd_handler = cm_handler}, SERVICE, 1, &me.service, NULL));
    MUST(ibt_bind_service(me.service, me.path.pi_prim_cep_path.cep_adds_vect.av_dgid, NULL, NULL, &me.binding));
    me.path.pi_sid = SERVICE;
    ibt_chan_open_args_t args = {.oc_path = &me.path, .oc_cm_handler = cm_handler};
    MUST(ibt_open_rc_channel(me.active, IBT_OCHAN_NO_FLAGS, IBT_NONBLOCKING, &args, NULL));
    await(&me.requests, 1);
}

static ibt_status_t answer(ibt_cm_status_t verdict)
{
    ibt_cm_proceed_reply_t reply = {.rep = {.cm_channel = me.passive}};
    return ibt_cm_proceed(IBT_CM_EVENT_REQ_RCV, me.session, verdict, &reply, NULL, 0);
}

static void accept_connection(void)
{
    if (breaking(RULE_send_before_ready))
        (void)send_byte(me.keys.md_lkey);
    if (breaking(RULE_unanswered_request))
        model_audit();
    MUST(answer(IBT_CM_ACCEPT));
    if (breaking(RULE_answered_twice))
        (void)answer(IBT_CM_REJECT);
    await(&me.established, 2);
}

static void sync_byte(int index, uint32_t direction)
{
    ibt_mr_sync_t range = {
        .ms_handle = me.mr, .ms_vaddr = (uintptr_t)&me.bytes[index], .ms_len = 1, .ms_flags = direction};
    MUST(ibt_sync_mr(me.hca, &range, 1));
}

static void exchange(void)
{
    ibt_wr_ds_t segment = {.ds_va = (uintptr_t)&me.bytes[1], .ds_key = me.keys.md_lkey, .ds_len = 1};
    ibt_recv_wr_t wr = {.wr_nds = 1, .wr_sgl = &segment};
    MUST(ibt_post_recv(me.passive, &wr, 1, NULL));
    if (breaking(RULE_queue_overflow))
        (void)ibt_post_recv(me.passive, &wr, 1, NULL);
    if (breaking(RULE_missed_rearm))
        model_set_rearm_limit(RP_MILLISECOND);
    else
        MUST(ibt_enable_cq_notify(me.cq, IBT_NEXT_COMPLETION));
    MUST(send_byte(me.keys.md_lkey + breaking(RULE_bad_key)));

    while (breaking(RULE_missed_rearm) && model_breaches(RULE_missed_rearm) == 0)
        delay(10);
    await(&me.notifications, !breaking(RULE_missed_rearm));
    ibt_wc_t completions[2];
    uint_t count;
    MUST(ibt_poll_cq(me.cq, completions, 2, &count));
}

static void close_channel(ibt_channel_hdl_t channel, ibt_execution_mode_t mode)
{
    MUST(ibt_close_rc_channel(channel, mode, NULL, 0, NULL, NULL, NULL));
}

static void free_under_cm(void)
{
    model_hold_peers_closes(true);
    close_channel(me.active, IBT_NOCALLBACKS);
    for (struct model_wire wire = {0}; wire.closes_held == 0; model_read_wire(&wire))
        delay(1);
    close_channel(me.passive, IBT_NOCALLBACKS);
    MUST(ibt_free_channel(me.passive));
    me.passive = NULL;
    model_hold_peers_closes(false);
}

static void close_device(void)
{
    if (breaking(RULE_freed_in_use))
        (void)ibt_free_cq(me.cq);
    MUST(ibt_free_channel(me.active));
    if (me.passive != NULL)
        MUST(ibt_free_channel(me.passive));
    MUST(ibt_unbind_service(me.service, me.binding));
    MUST(ibt_deregister_service(me.client, me.service));
    MUST(ibt_deregister_mr(me.hca, me.mr));
    MUST(ibt_free_cq(me.cq));
    MUST(ibt_free_pd(me.hca, me.pd));
    while (ibt_close_hca(me.hca) != IBT_SUCCESS)
        delay(10);
    MUST(ibt_detach(me.client));
}

static bool converse(enum model_rule rule, bool sync_for_device, bool sync_for_cpu)
{
    bzero(&me, sizeof me);
    me.breaking = rule;
    me.bytes[0] = SENT_BYTE;
    mutex_init(&me.lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&me.changed, NULL, CV_DRIVER, NULL);
    open_device();
    request_connection();
    if (breaking(RULE_early_silent_close)) {
        close_channel(me.active, IBT_NOCALLBACKS);
        MUST(answer(IBT_CM_REJECT));
    } else if (breaking(RULE_freed_under_cm)) {
        accept_connection();
        free_under_cm();
    } else {
        accept_connection();
        if (sync_for_device)
            sync_byte(0, IBT_SYNC_READ);
        exchange();
        if (sync_for_cpu)
            sync_byte(1, IBT_SYNC_WRITE);
        if (breaking(RULE_channel_not_closed))
            (void)ibt_free_channel(me.active);
        close_channel(me.active, IBT_BLOCKING);
        close_channel(me.passive, IBT_BLOCKING);
    }
    close_device();
    cv_destroy(&me.changed);
    mutex_destroy(&me.lock);
    return me.bytes[1] == SENT_BYTE;
}

bool misuse_send_byte(bool sync_for_device, bool sync_for_cpu)
{
    return converse(MODEL_RULE_COUNT, sync_for_device, sync_for_cpu);
}

static void nap(void* unused)
{
    delay(1);
}

static void misuse_ddi(enum model_rule rule)
{
    void* block = kmem_zalloc(24, KM_SLEEP);
    if (rule == RULE_leak)
        model_audit();
    kmem_free(block, rule == RULE_wrong_free_size ? 16 : 24);

    kmutex_t mutex;
    mutex_init(&mutex, NULL, MUTEX_DRIVER, NULL);
    if (rule == RULE_lock_not_held)
        mutex_exit(&mutex);
    if (rule == RULE_undestroyed_lock)
        model_audit();
    mutex_destroy(&mutex);

    const char* name = rule == RULE_sleep_on_loop ? "rdmaport_loop" : "other";
    ddi_taskq_t* taskq = ddi_taskq_create(NULL, name, 1, TASKQ_DEFAULTPRI, 0);
    (void)ddi_taskq_dispatch(taskq, nap, NULL, DDI_SLEEP);
    if (rule == RULE_name_in_use)
        ddi_taskq_destroy(ddi_taskq_create(NULL, name, 1, TASKQ_DEFAULTPRI, 0));
    ddi_taskq_destroy(taskq);
}

void misuse_break(enum model_rule rule)
{
    misuse_ddi(rule);
    (void)converse(rule, true, true);
}
