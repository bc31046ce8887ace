// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The reliable connected transport. Each message is one packet with one sequence number, and has its own answer.
// The requester goes back to its oldest message after a timeout or an RNR NAK; the responder drops what is out of
// order.
#include "lab/illumos/hca/hca.h"

enum { WINDOW_BYTES = 2 << 20, PSN_MASK = 0xffffff };
// The other guest may be kept off the host's CPUs for a long time.
#define CABLE_TIMEOUT_NS SEC2NSEC(2)

int softhca_migrations, softhca_rdma_requests, softhca_kernel_addresses;

static ibt_qp_rc_attr_t* attr_of(ibc_qp_hdl_t qp)
{
    return &qp->info.qp_transport.rc;
}

static void send_to_peer(ibc_qp_hdl_t qp, struct packet* packet, uint32_t psn)
{
    const ibt_qp_rc_attr_t* attr = attr_of(qp);
    packet->from_lid = qp_lid(qp);
    packet->from_qpn = qp->number;
    packet->to_lid = attr->rc_path.cep_adds_vect.av_dlid;
    packet->to_qpn = attr->rc_dst_qpn;
    packet->psn = psn & PSN_MASK;
    if (attr->rc_mig_state == IBT_STATE_MIGRATED)
        packet->flags |= HAS_MIGRATED;
    fabric_send(packet);
}

static bool migrate(ibc_qp_hdl_t qp)
{
    ibt_qp_rc_attr_t* attr = attr_of(qp);
    if (attr->rc_mig_state != IBT_STATE_REARMED || !is_port(attr->rc_alt_path.cep_hca_port_num))
        return false;
    attr->rc_path = attr->rc_alt_path;
    attr->rc_mig_state = IBT_STATE_MIGRATED;
    qp->retries = 0;
    ++softhca_migrations;
    qp_raise(qp, IBT_EVENT_PATH_MIGRATED_QP);
    return true;
}

static void fail(ibc_qp_hdl_t qp, ibt_wc_status_t status)
{
    cq_complete(qp, &qp->sends, (ibt_wc_t){.wc_status = status}, false);
    qp_break(qp);
}

static void go_back(ibc_qp_hdl_t qp)
{
    qp->transmitted = qp->sends.completed;
    qp->bytes_in_flight = 0;
}

// A timeout of 0 means none.
static void restart_timer(ibc_qp_hdl_t qp)
{
    const ibt_cep_path_t* path = &attr_of(qp)->rc_path;
    const hrtime_t timeout = 4096LL << (path->cep_timeout != 0 ? path->cep_timeout : 31);
    qp->timeout_at =
        gethrtime() + (is_in_this_guest(path->cep_adds_vect.av_dlid) ? timeout : MAX(timeout, CABLE_TIMEOUT_NS));
}

static enum packet_kind kind_of(const ibt_send_wr_t* wr)
{
    if (wr->wr_opcode == IBT_WRC_FADD || wr->wr_opcode == IBT_WRC_CSWAP)
        return wr->wr_opcode == IBT_WRC_FADD ? FETCH_ADD : COMPARE_SWAP;
    return wr->wr_opcode == IBT_WRC_SEND ? SEND : wr->wr_opcode == IBT_WRC_RDMAW ? WRITE : READ;
}

static ibt_wc_status_t transmit(ibc_qp_hdl_t qp, const struct request* request)
{
    const ibt_send_wr_t* wr = &request->wr;
    const enum packet_kind kind = kind_of(wr);
    if (fetches(kind) && attr_of(qp)->rc_rdma_ra_out == 0)
        return IBT_WC_LOCAL_QP_OP_ERR;
    if (is_atomic(kind) && memory_total(wr) != sizeof(uint64_t))
        return IBT_WC_LOCAL_LEN_ERR;
    struct packet* packet = fabric_packet_for(qp, request, kind);
    if (packet == NULL)
        return IBT_WC_LOCAL_PROTECT_ERR;
    const ibt_wr_rdma_t* rdma = &wr->wr.rc.rcwr.rdma;
    if (kind == SEND) {
        packet->immediate = wr->wr.rc.rcwr.send_immed;
    } else if (is_atomic(kind)) {
        packet->key = request->atomic.atom_rkey;
        packet->address = request->atomic.atom_raddr;
        packet->operands[0] = request->atomic.atom_arg1;
        packet->operands[1] = request->atomic.atom_arg2;
        packet->read_bytes = sizeof(uint64_t);
    } else {
        packet->immediate = rdma->rdma_immed;
        packet->key = rdma->rdma_rkey;
        packet->address = rdma->rdma_raddr;
        packet->read_bytes = memory_total(wr);
        ++softhca_rdma_requests;
        softhca_kernel_addresses += packet->address >= _kernelbase;
    }
    qp->bytes_in_flight += memory_total(wr);
    send_to_peer(qp, packet, attr_of(qp)->rc_sq_psn + qp->transmitted++);
    return IBT_WC_SUCCESS;
}

hrtime_t connected_transmit(ibc_qp_hdl_t qp, hrtime_t now)
{
    const uint64_t in_flight = qp->transmitted - qp->sends.completed;
    const struct request* next = &qp->sends.ring[qp->transmitted % qp->sends.depth];
    if (now < qp->resume_at)
        return qp->resume_at;
    if (in_flight == 0) {
        restart_timer(qp);
        const ibt_wc_status_t status = transmit(qp, next);
        if (status != IBT_WC_SUCCESS)
            fail(qp, status);
        return 0;
    }
    // A request that cannot be sent fails only once it is the oldest.
    if (qp->transmitted < qp->sends.posted && in_flight < WINDOW && qp->bytes_in_flight < WINDOW_BYTES &&
        !(next->wr.wr_flags & IBT_WR_SEND_FENCE) && transmit(qp, next) == IBT_WC_SUCCESS)
        return 0;
    if (now < qp->timeout_at)
        return qp->timeout_at;
    if (qp->retries++ < attr_of(qp)->rc_retry_cnt || migrate(qp))
        go_back(qp);
    else
        fail(qp, IBT_WC_TRANS_TIMEOUT_ERR);
    return 0;
}

// Close to InfiniBand's table, in which code 0 is the longest.
static hrtime_t rnr_delay_ns(unsigned code)
{
    return code == 0 ? USEC2NSEC(655360) : USEC2NSEC((code % 2 ? 15 : 10) << code / 2);
}

static void take_rnr_nak(ibc_qp_hdl_t qp, const struct packet* packet)
{
    const unsigned allowed = attr_of(qp)->rc_rnr_retry_cnt;
    if (allowed != IBT_RNR_INFINITE_RETRY && qp->rnr_retries++ >= allowed) {
        fail(qp, IBT_WC_RNR_NAK_TIMEOUT_ERR);
        return;
    }
    go_back(qp);
    qp->resume_at = gethrtime() + rnr_delay_ns(packet->syndrome);
}

static void take_answer(ibc_qp_hdl_t qp, struct packet* packet)
{
    if (qp->info.qp_state != IBT_STATE_RTS || qp->transmitted == qp->sends.completed ||
        packet->psn != ((attr_of(qp)->rc_sq_psn + qp->sends.completed) & PSN_MASK))
        return;
    const ibt_send_wr_t* wr = &oldest(&qp->sends)->wr;
    qp->retries = 0;
    if (packet->kind == RNR_NAK) {
        take_rnr_nak(qp, packet);
    } else if (packet->kind == NAK) {
        fail(qp, packet->syndrome);
    } else if (!memory_copy(qp->made.qp_pd_hdl, wr->wr_sgl, wr->wr_nds, IBT_MR_ENABLE_LOCAL_WRITE, packet->payload,
                            packet->bytes)) {
        fail(qp, IBT_WC_LOCAL_PROTECT_ERR);
    } else {
        qp->rnr_retries = 0;
        qp->bytes_in_flight -= memory_total(wr);
        restart_timer(qp);
        cq_complete(qp, &qp->sends, (ibt_wc_t){.wc_bytes_xfer = packet->bytes}, false);
    }
}

static ibt_wc_status_t refuse(ibc_qp_hdl_t qp, ibt_wc_status_t status)
{
    qp_raise(qp, status == IBT_WC_REMOTE_ACCESS_ERR ? IBT_ERROR_ACCESS_VIOLATION_QP : IBT_ERROR_INVALID_REQUEST_QP);
    qp_break(qp);
    return status;
}

static uint64_t* fetched_by(ibc_qp_hdl_t qp, const struct packet* atomic)
{
    return &qp->fetched[atomic->psn % ARRAY_SIZE(qp->fetched)];
}

static ibt_wc_status_t execute_atomic(ibc_qp_hdl_t qp, const struct packet* packet)
{
    uint64_t word;
    if (!(qp->info.qp_flags & IBT_CEP_ATOMIC) || attr_of(qp)->rc_rdma_ra_in == 0 || packet->address % sizeof word != 0)
        return refuse(qp, IBT_WC_REMOTE_INVALID_REQ_ERR);
    const ibt_wr_ds_t range = {.ds_va = packet->address, .ds_key = packet->key, .ds_len = sizeof word};
    ibc_pd_hdl_t pd = qp->made.qp_pd_hdl;
    if (!memory_copy(pd, &range, 1, IBT_MR_ENABLE_REMOTE_ATOMIC, (uint8_t*)&word, sizeof word))
        return refuse(qp, IBT_WC_REMOTE_ACCESS_ERR);
    *fetched_by(qp, packet) = word;
    if (packet->kind == FETCH_ADD)
        word += packet->operands[0];
    else if (word == packet->operands[0])
        word = packet->operands[1];
    (void)memory_copy(pd, &range, 1, IBT_MR_ENABLE_LOCAL_WRITE, (uint8_t*)&word, sizeof word);
    return IBT_WC_SUCCESS;
}

// Gives the status for the requester. No key here can be invalidated.
static ibt_wc_status_t execute(ibc_qp_hdl_t qp, struct packet* packet, struct packet* answer)
{
    if (packet->flags & INVALIDATES)
        return refuse(qp, IBT_WC_REMOTE_ACCESS_ERR);
    if (packet->kind == SEND) {
        const ibt_wc_status_t status = qp_receive(qp, packet, packet->payload, packet->bytes);
        if (status == IBT_WC_LOCAL_LEN_ERR)
            return IBT_WC_REMOTE_INVALID_REQ_ERR;
        return status == IBT_WC_SUCCESS ? status : IBT_WC_REMOTE_OP_ERR;
    }
    if (is_atomic(packet->kind))
        return execute_atomic(qp, packet);
    const bool is_read = packet->kind == READ;
    if (!(qp->info.qp_flags & (is_read ? IBT_CEP_RDMA_RD : IBT_CEP_RDMA_WR)) ||
        (is_read && attr_of(qp)->rc_rdma_ra_in == 0))
        return refuse(qp, IBT_WC_REMOTE_INVALID_REQ_ERR);
    struct packet* carrier = is_read ? answer : packet;
    const ibt_wr_ds_t range = {.ds_va = packet->address, .ds_key = packet->key, .ds_len = carrier->bytes};
    const uint_t access = is_read ? IBT_MR_ENABLE_REMOTE_READ : IBT_MR_ENABLE_REMOTE_WRITE;
    if (!memory_copy(qp->made.qp_pd_hdl, &range, 1, access, carrier->payload, carrier->bytes))
        return refuse(qp, IBT_WC_REMOTE_ACCESS_ERR);
    return (packet->flags & HAS_IMMEDIATE) ? qp_receive(qp, packet, NULL, packet->bytes) : IBT_WC_SUCCESS;
}

// A duplicate is acknowledged again, and run again only if it is a Read.
static void take_request(ibc_qp_hdl_t qp, struct packet* packet)
{
    ibt_qp_rc_attr_t* attr = attr_of(qp);
    const uint32_t age = (attr->rc_rq_psn - packet->psn) & PSN_MASK;
    if (age > WINDOW)
        return;
    if (qp->info.qp_state == IBT_STATE_RTR && !qp->has_heard)
        qp_raise(qp, IBT_EVENT_COM_EST_QP);
    qp->has_heard = true;

    struct packet* answer = fabric_packet(ACK, fetches(packet->kind) ? packet->read_bytes : 0);
    if (age == 0 && (packet->kind == SEND || (packet->flags & HAS_IMMEDIATE)) && is_idle(qp->receives)) {
        answer->kind = RNR_NAK;
        answer->syndrome = attr->rc_min_rnr_nak;
    } else if (age == 0 || packet->kind == READ) {
        answer->syndrome = execute(qp, packet, answer);
        answer->kind = answer->syndrome == IBT_WC_SUCCESS ? ACK : NAK;
        attr->rc_rq_psn = (attr->rc_rq_psn + (age == 0)) & PSN_MASK;
    }
    if (is_atomic(packet->kind))
        bcopy(fetched_by(qp, packet), answer->payload, answer->bytes);
    send_to_peer(qp, answer, packet->psn);
}

void connected_receive(struct packet* packet)
{
    ibc_qp_hdl_t qp = qp_find(packet->to_lid, packet->to_qpn);
    if (qp == NULL || qp->info.qp_trans != IBT_RC_SRV || !qp_can_receive(qp) ||
        attr_of(qp)->rc_dst_qpn != packet->from_qpn)
        return;
    const ibt_cep_path_t* alternate = &attr_of(qp)->rc_alt_path;
    if ((packet->flags & HAS_MIGRATED) && packet->from_lid == alternate->cep_adds_vect.av_dlid &&
        port_at(packet->to_lid) == alternate->cep_hca_port_num)
        (void)migrate(qp);
    if (packet->kind >= ACK)
        take_answer(qp, packet);
    else
        take_request(qp, packet);
}
