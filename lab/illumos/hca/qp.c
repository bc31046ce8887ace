// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Queue pairs and shared receive queues: their lives and their states.
#include "lab/illumos/hca/hca.h"

enum { SMI_QPN, GSI_QPN, FIRST_QPN };

int softhca_error_delay_us;

// By number. A number stays taken for as long as the connection manager keeps it in time-wait.
static struct {
    ibc_qp_hdl_t qp;
    bool is_taken;
} numbers[MAX_QPS];
static ib_qpn_t last_number = FIRST_QPN;

static bool is_datagram(ibc_qp_hdl_t qp)
{
    return qp->info.qp_trans == IBT_UD_SRV;
}

ib_lid_t qp_lid(ibc_qp_hdl_t qp)
{
    const uint8_t port =
        is_datagram(qp) ? qp->info.qp_transport.ud.ud_port : qp->info.qp_transport.rc.rc_path.cep_hca_port_num;
    return lid_of(qp->hca->node, port);
}

ibc_qp_hdl_t qp_find(ib_lid_t lid, ib_qpn_t number)
{
    ibc_hca_hdl_t hca = &hca_slots[node_at(lid) % HCAS];
    ibc_qp_hdl_t qp = number == GSI_QPN ? hca->gsi[port_at(lid) - 1] : numbers[number % MAX_QPS].qp;
    return qp != NULL && qp->number == number && qp->hca == hca ? qp : NULL;
}

bool qp_can_receive(ibc_qp_hdl_t qp)
{
    const ibt_cep_state_t state = qp->info.qp_state;
    return state == IBT_STATE_RTR || state == IBT_STATE_RTS || state == IBT_STATE_SQE;
}

void qp_raise(ibc_qp_hdl_t qp, ibt_async_code_t code)
{
    ibc_async_handler(qp->hca->ibtl, code, &(ibc_async_event_t){.ev_qp_hdl = qp->ibtl});
}

void qp_flush(ibc_qp_hdl_t qp)
{
    const ibt_wc_t flushed = {.wc_status = IBT_WC_WR_FLUSHED_ERR};
    fabric_forget(qp);
    while (!is_idle(&qp->sends))
        cq_complete(qp, &qp->sends, flushed, false);
    while (qp->info.qp_state == IBT_STATE_ERROR && !is_idle(&qp->own_receives))
        cq_complete(qp, &qp->own_receives, flushed, false);
}

void qp_break(ibc_qp_hdl_t qp)
{
    if (qp->info.qp_state == IBT_STATE_ERROR)
        return;
    qp->info.qp_state = IBT_STATE_ERROR;
    qp_flush(qp);
    if (qp->made.qp_ibc_srq_hdl != NULL)
        qp_raise(qp, IBT_EVENT_EMPTY_QP);
}

// Like the drivers, it does not say which queue pair took a shared receive.
ibt_wc_status_t qp_receive(ibc_qp_hdl_t qp, const struct packet* packet, uint8_t* data, uint32_t bytes)
{
    const ibt_send_wr_t* wr = &oldest(qp->receives)->wr;
    ibt_wc_t result = {
        .wc_type = data != NULL ? IBT_WRC_RECV : IBT_WRC_RECV_RDMAWI,
        .wc_bytes_xfer = bytes,
        .wc_flags = ((packet->flags & HAS_IMMEDIATE) ? IBT_WC_IMMED_DATA_PRESENT : 0) |
                    ((packet->flags & HAS_GRH) ? IBT_WC_GRH_PRESENT : 0),
        .wc_immed_data = packet->immediate,
        .wc_slid = packet->from_lid,
        .wc_qpn = packet->from_qpn,
        .wc_sl = packet->service_level,
    };
    if (data != NULL && bytes > memory_total(wr))
        result.wc_status = IBT_WC_LOCAL_LEN_ERR;
    else if (data != NULL &&
             !memory_copy(qp->made.qp_pd_hdl, wr->wr_sgl, wr->wr_nds, IBT_MR_ENABLE_LOCAL_WRITE, data, bytes))
        result.wc_status = IBT_WC_LOCAL_PROTECT_ERR;
    cq_complete(qp, qp->receives, result, packet->flags & IS_SOLICITED);
    if (result.wc_status != IBT_WC_SUCCESS)
        qp_break(qp);
    return result.wc_status;
}

static void queue_init(struct work_queue* queue, uint_t depth, uint_t max_segments)
{
    *queue = (struct work_queue){.depth = MAX(depth, 1), .max_segments = max_segments};
    queue->ring = kmem_alloc(queue->depth * sizeof *queue->ring, KM_SLEEP);
}

static void queue_fini(struct work_queue* queue)
{
    kmem_free(queue->ring, queue->depth * sizeof *queue->ring);
}

static ibt_status_t check_sizes(uint_t depth, uint_t segments)
{
    if (depth > MAX_DEPTH)
        return IBT_HCA_WR_EXCEEDED;
    return segments > MAX_SEGMENTS ? IBT_HCA_SGL_EXCEEDED : IBT_SUCCESS;
}

static void count_use(const ibt_qp_alloc_attr_t* made, int change)
{
    made->qp_pd_hdl->users += change;
    made->qp_ibc_scq_hdl->users += change;
    made->qp_ibc_rcq_hdl->users += change;
    if (made->qp_ibc_srq_hdl != NULL)
        made->qp_ibc_srq_hdl->users += change;
}

static ibt_status_t create(ibc_hca_hdl_t hca, ibtl_qp_hdl_t ibtl, ibt_tran_srv_t transport, ibt_qp_alloc_attr_t made,
                           ibt_chan_sizes_t* real, ibc_qp_hdl_t* handle)
{
    ibt_chan_sizes_t* sizes = &made.qp_sizes;
    if (made.qp_alloc_flags & IBT_QP_USES_SRQ)
        sizes->cs_rq = sizes->cs_rq_sgl = 0;
    else
        made.qp_ibc_srq_hdl = NULL;
    sizes->cs_inline = 0;
    ibc_srq_hdl_t srq = made.qp_ibc_srq_hdl;
    if (made.qp_pd_hdl == NULL || (srq != NULL && srq->pd != made.qp_pd_hdl))
        return IBT_PD_HDL_INVALID;
    if (made.qp_ibc_scq_hdl == NULL || made.qp_ibc_rcq_hdl == NULL)
        return IBT_CQ_HDL_INVALID;
    const ibt_status_t status = check_sizes(MAX(sizes->cs_sq, sizes->cs_rq), MAX(sizes->cs_sq_sgl, sizes->cs_rq_sgl));
    if (status != IBT_SUCCESS)
        return status;

    ibc_qp_hdl_t qp = *handle = hca_make(hca, sizeof *qp);
    qp->hca = hca;
    qp->ibtl = ibtl;
    qp->made = made;
    qp->info.qp_trans = transport;
    qp->info.qp_sq_sz = sizes->cs_sq;
    qp->info.qp_rq_sz = sizes->cs_rq;
    queue_init(&qp->sends, sizes->cs_sq, sizes->cs_sq_sgl);
    queue_init(&qp->own_receives, sizes->cs_rq, sizes->cs_rq_sgl);
    qp->receives = srq != NULL ? &srq->receives : &qp->own_receives;
    count_use(&made, 1);
    if (real != NULL)
        *real = *sizes;
    return IBT_SUCCESS;
}

static ibt_status_t verb_alloc(ibc_hca_hdl_t hca, ibtl_qp_hdl_t ibtl, ibt_qp_type_t type, ibt_qp_alloc_attr_t* attr,
                               ibt_chan_sizes_t* real, ib_qpn_t* number, ibc_qp_hdl_t* handle)
{
    LOCKED;
    if (type != IBT_RC_RQP && type != IBT_UD_RQP)
        return IBT_QP_SRV_TYPE_INVALID;
    for (int tried = 0; numbers[++last_number % MAX_QPS].is_taken; ++tried) {
        if (tried == MAX_QPS)
            return IBT_INSUFF_RESOURCE;
    }
    const ibt_status_t status = create(hca, ibtl, type == IBT_UD_RQP ? IBT_UD_SRV : IBT_RC_SRV, *attr, real, handle);
    if (status != IBT_SUCCESS)
        return status;
    (*handle)->number = last_number;
    numbers[last_number % MAX_QPS].qp = *handle;
    numbers[last_number % MAX_QPS].is_taken = true;
    if (number != NULL)
        *number = last_number;
    return IBT_SUCCESS;
}

// Nothing ever comes for the subnet management interface.
static ibt_status_t verb_alloc_special(ibc_hca_hdl_t hca, uint8_t port, ibtl_qp_hdl_t ibtl, ibt_sqp_type_t type,
                                       ibt_qp_alloc_attr_t* attr, ibt_chan_sizes_t* real, ibc_qp_hdl_t* handle)
{
    LOCKED;
    if (!is_port(port))
        return IBT_HCA_PORT_INVALID;
    if (type == IBT_GSI_SQP && hca->gsi[port - 1] != NULL)
        return IBT_QP_IN_USE;
    const ibt_status_t status = create(hca, ibtl, IBT_UD_SRV, *attr, real, handle);
    if (status != IBT_SUCCESS)
        return status;
    (*handle)->number = type == IBT_GSI_SQP ? GSI_QPN : SMI_QPN;
    (*handle)->info.qp_transport.ud.ud_port = port;
    (*handle)->info.qp_transport.ud.ud_qkey = IB_GSI_QKEY;
    if (type == IBT_GSI_SQP)
        hca->gsi[port - 1] = *handle;
    return IBT_SUCCESS;
}

static void reset(ibc_qp_hdl_t qp)
{
    fabric_forget(qp);
    cq_discard(qp);
    qp->sends.posted = qp->sends.completed = qp->sends.polled = 0;
    qp->own_receives.posted = qp->own_receives.completed = qp->own_receives.polled = 0;
    qp->transmitted = qp->bytes_in_flight = 0;
    qp->resume_at = qp->retries = qp->rnr_retries = 0;
    qp->has_heard = false;
    qp->info.qp_state = IBT_STATE_RESET;
}

static ibt_status_t verb_free(ibc_hca_hdl_t hca, ibc_qp_hdl_t qp, ibc_free_qp_flags_t how, ibc_qpn_hdl_t* number)
{
    LOCKED;
    if (datagram_is_attached(qp))
        return IBT_QP_IN_USE;
    if (qp->number == GSI_QPN)
        hca->gsi[port_at(qp_lid(qp)) - 1] = NULL;
    if (qp->number >= FIRST_QPN) {
        numbers[qp->number % MAX_QPS].qp = NULL;
        numbers[qp->number % MAX_QPS].is_taken = how == IBC_FREE_QP_ONLY;
    }
    if (how == IBC_FREE_QP_ONLY)
        *number = (ibc_qpn_hdl_t)(uintptr_t)qp->number;
    reset(qp);
    count_use(&qp->made, -1);
    queue_fini(&qp->sends);
    queue_fini(&qp->own_receives);
    hca_unmake(hca, qp, sizeof *qp);
    return IBT_SUCCESS;
}

static ibt_status_t verb_release_number(ibc_hca_hdl_t hca, ibc_qpn_hdl_t number)
{
    LOCKED;
    numbers[(uintptr_t)number % MAX_QPS].is_taken = false;
    return IBT_SUCCESS;
}

static ibt_status_t verb_query(ibc_hca_hdl_t hca, ibc_qp_hdl_t qp, ibt_qp_query_attr_t* attr)
{
    LOCKED;
    *attr = (ibt_qp_query_attr_t){
        .qp_sq_cq = qp->made.qp_scq_hdl,
        .qp_rq_cq = qp->made.qp_rcq_hdl,
        .qp_qpn = qp->number,
        .qp_sq_sgl = qp->sends.max_segments,
        .qp_rq_sgl = qp->own_receives.max_segments,
        .qp_info = qp->info,
        .qp_srq = qp->made.qp_ibc_srq_hdl != NULL ? qp->made.qp_srq_hdl : NULL,
        .qp_flags = qp->made.qp_flags,
    };
    return IBT_SUCCESS;
}

// A special queue pair keeps its port and its Q_Key.
static ibt_status_t modify_datagram(ibc_qp_hdl_t qp, uint_t flags, const ibt_qp_ud_attr_t* wanted)
{
    ibt_qp_ud_attr_t* ours = &qp->info.qp_transport.ud;
    if (qp->number < FIRST_QPN)
        return IBT_SUCCESS;
    if ((flags & IBT_CEP_SET_PORT) && !is_port(wanted->ud_port))
        return IBT_HCA_PORT_INVALID;
    if ((flags & IBT_CEP_SET_PKEY_IX) && wanted->ud_pkey_ix != 0)
        return IBT_PKEY_IX_ILLEGAL;
    if (flags & IBT_CEP_SET_PORT)
        ours->ud_port = wanted->ud_port;
    if (flags & IBT_CEP_SET_QKEY)
        ours->ud_qkey = wanted->ud_qkey;
    return IBT_SUCCESS;
}

static void set_access(ibc_qp_hdl_t qp, bool is_set, uint_t access, uint_t wanted)
{
    if (is_set)
        qp->info.qp_flags = (qp->info.qp_flags & ~access) | (wanted & access);
}

static ibt_status_t modify_connected(ibc_qp_hdl_t qp, uint_t flags, const ibt_qp_info_t* info)
{
    const ibt_qp_rc_attr_t* wanted = &info->qp_transport.rc;
    ibt_qp_rc_attr_t* ours = &qp->info.qp_transport.rc;
    if ((flags & IBT_CEP_SET_PORT) && !is_port(wanted->rc_path.cep_hca_port_num))
        return IBT_HCA_PORT_INVALID;
    if (((flags & IBT_CEP_SET_INIT_RTR) && wanted->rc_rdma_ra_in > MAX_READS) ||
        ((flags & IBT_CEP_SET_RTR_RTS) && wanted->rc_rdma_ra_out > MAX_READS))
        return IBT_INVALID_PARAM;
    set_access(qp, flags & IBT_CEP_SET_RDMA_R, IBT_CEP_RDMA_RD, info->qp_flags);
    set_access(qp, flags & IBT_CEP_SET_RDMA_W, IBT_CEP_RDMA_WR, info->qp_flags);
    set_access(qp, flags & IBT_CEP_SET_ATOMIC, IBT_CEP_ATOMIC, info->qp_flags);
    if (flags & IBT_CEP_SET_PORT)
        ours->rc_path.cep_hca_port_num = wanted->rc_path.cep_hca_port_num;
    if (flags & IBT_CEP_SET_INIT_RTR) {
        ours->rc_path.cep_adds_vect = wanted->rc_path.cep_adds_vect;
        ours->rc_path_mtu = wanted->rc_path_mtu;
        ours->rc_dst_qpn = wanted->rc_dst_qpn;
        ours->rc_rq_psn = wanted->rc_rq_psn;
        ours->rc_rdma_ra_in = wanted->rc_rdma_ra_in;
    }
    if (flags & IBT_CEP_SET_RTR_RTS) {
        ours->rc_path.cep_timeout = wanted->rc_path.cep_timeout;
        ours->rc_sq_psn = wanted->rc_sq_psn;
        ours->rc_retry_cnt = wanted->rc_retry_cnt;
        ours->rc_rnr_retry_cnt = wanted->rc_rnr_retry_cnt;
        ours->rc_rdma_ra_out = wanted->rc_rdma_ra_out;
    }
    if (flags & (IBT_CEP_SET_INIT_RTR | IBT_CEP_SET_MIN_RNR_NAK))
        ours->rc_min_rnr_nak = wanted->rc_min_rnr_nak;
    if (flags & IBT_CEP_SET_ALT_PATH)
        ours->rc_alt_path = wanted->rc_alt_path;
    if (flags & IBT_CEP_SET_MIG)
        ours->rc_mig_state = wanted->rc_mig_state;
    return IBT_SUCCESS;
}

static ibt_cep_state_t target(ibc_qp_hdl_t qp, uint_t flags, const ibt_qp_info_t* info)
{
    if (flags & IBT_CEP_SET_RESET_INIT)
        return IBT_STATE_INIT;
    if (flags & IBT_CEP_SET_INIT_RTR)
        return IBT_STATE_RTR;
    if (flags & IBT_CEP_SET_RTR_RTS)
        return IBT_STATE_RTS;
    return (flags & IBT_CEP_SET_STATE) ? info->qp_state : qp->info.qp_state;
}

// A transition sets some attributes whatever the flags say.
static ibt_status_t advance(ibc_qp_hdl_t qp, ibt_cep_state_t to, uint_t flags, const ibt_qp_info_t* info)
{
    const ibt_cep_state_t from = qp->info.qp_state;
    if (from == IBT_STATE_RESET && to == IBT_STATE_INIT)
        flags |= IBT_CEP_SET_PORT | IBT_CEP_SET_PKEY_IX | IBT_CEP_SET_QKEY | IBT_CEP_SET_RDMA_R | IBT_CEP_SET_RDMA_W |
                 IBT_CEP_SET_ATOMIC;
    else if (from == IBT_STATE_INIT && to == IBT_STATE_RTR)
        flags |= IBT_CEP_SET_INIT_RTR;
    else if (from == IBT_STATE_RTR && to == IBT_STATE_RTS)
        flags |= IBT_CEP_SET_RTR_RTS;
    else if (to == IBT_STATE_RTR || (to != from && !(from == IBT_STATE_SQE && to == IBT_STATE_RTS)))
        return IBT_QP_STATE_INVALID;
    const ibt_status_t status =
        is_datagram(qp) ? modify_datagram(qp, flags, &info->qp_transport.ud) : modify_connected(qp, flags, info);
    if (status == IBT_SUCCESS)
        qp->info.qp_state = to;
    return status;
}

// As if the caller had been preempted on its way into the driver.
static void dawdle(void)
{
    kcondvar_t never;
    cv_init(&never, NULL, CV_DRIVER, NULL);
    (void)cv_timedwait_hires(&never, &hca_lock, USEC2NSEC(1 + hca_random(softhca_error_delay_us)), 1, 0);
    cv_destroy(&never);
}

static ibt_status_t verb_modify(ibc_hca_hdl_t hca, ibc_qp_hdl_t qp, ibt_cep_modify_flags_t flags, ibt_qp_info_t* info,
                                ibt_queue_sizes_t* real)
{
    LOCKED;
    const ibt_cep_state_t to = target(qp, flags, info);
    if (to == IBT_STATE_ERROR && softhca_error_delay_us > 0)
        dawdle();
    VERIFY3P(qp->hca, ==, hca); // kmem fills a freed one with a pattern
    if (to == IBT_STATE_ERROR)
        qp_break(qp);
    else if (to == IBT_STATE_RESET)
        reset(qp);
    else
        return advance(qp, to, flags, info);
    return IBT_SUCCESS;
}

static ibt_status_t verb_alloc_srq(ibc_hca_hdl_t hca, ibt_srq_flags_t flags, ibt_srq_hdl_t ibtl, ibc_pd_hdl_t pd,
                                   ibt_srq_sizes_t* sizes, ibc_srq_hdl_t* handle, ibt_srq_sizes_t* real)
{
    LOCKED;
    const ibt_status_t status = check_sizes(sizes->srq_wr_sz, sizes->srq_sgl_sz);
    if (status != IBT_SUCCESS)
        return status;
    ibc_srq_hdl_t srq = *handle = hca_make(hca, sizeof *srq);
    srq->pd = pd;
    ++pd->users;
    queue_init(&srq->receives, sizes->srq_wr_sz, sizes->srq_sgl_sz);
    if (real != NULL)
        *real = *sizes;
    return IBT_SUCCESS;
}

static ibt_status_t verb_free_srq(ibc_hca_hdl_t hca, ibc_srq_hdl_t srq)
{
    LOCKED;
    if (srq->users != 0)
        return IBT_SRQ_IN_USE;
    --srq->pd->users;
    queue_fini(&srq->receives);
    hca_unmake(hca, srq, sizeof *srq);
    return IBT_SUCCESS;
}

void qp_add_verbs(ibc_operations_t* verbs)
{
    verbs->ibc_alloc_qp = verb_alloc;
    verbs->ibc_alloc_special_qp = verb_alloc_special;
    verbs->ibc_free_qp = verb_free;
    verbs->ibc_release_qpn = verb_release_number;
    verbs->ibc_query_qp = verb_query;
    verbs->ibc_modify_qp = verb_modify;
    verbs->ibc_alloc_srq = verb_alloc_srq;
    verbs->ibc_free_srq = verb_free_srq;
}
