// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stands in for IBTF's headers, as ddi.h does for the rest: only the names in use, in layouts of our own.
#ifndef RDMAPORT_DECLARATIONS_IBTF_H
#define RDMAPORT_DECLARATIONS_IBTF_H

#include "tests/illumos/declarations/ddi.h"

typedef struct ibtl_clnt_s* ibt_clnt_hdl_t;
typedef struct ibtl_hca_s* ibt_hca_hdl_t;
typedef struct ibtl_channel_s* ibt_channel_hdl_t;
typedef struct ibtl_srq_s* ibt_srq_hdl_t;
typedef struct ibtl_cq_s* ibt_cq_hdl_t;
typedef struct ibcm_svc_info_s* ibt_srv_hdl_t;
typedef struct ibcm_svc_bind_s* ibt_sbind_hdl_t;
typedef struct ibc_pd_s* ibt_pd_hdl_t;
typedef struct ibc_mr_s* ibt_mr_hdl_t;
typedef struct ibt_ud_dest_s* ibt_ud_dest_hdl_t;

typedef uint64_t ib_guid_t, ib_svc_id_t;
typedef uint8_t ibt_priv_data_len_t, ibt_wc_status_t, ibt_wr_flags_t;
typedef struct {
    uint64_t gid_prefix, gid_guid;
} ib_gid_t;

// clang-format off
typedef enum {
    IBT_SUCCESS, IBT_FAILURE, IBT_NOT_SUPPORTED, IBT_INVALID_PARAM, IBT_INSUFF_KERNEL_RESOURCE, IBT_INSUFF_RESOURCE,
    IBT_NO_HCAS_AVAILABLE, IBT_CM_SERVICE_EXISTS, IBT_CM_SERVICE_BUSY, IBT_HCA_CQ_EXCEEDED, IBT_HCA_WR_EXCEEDED,
    IBT_HCA_SGL_EXCEEDED, IBT_HCA_IN_USE, IBT_HCA_RESOURCES_NOT_FREED, IBT_HCA_BUSY_DETACHING, IBT_HCA_INVALID,
    IBT_HCA_PORT_INVALID, IBT_HCA_PORT_NOT_ACTIVE, IBT_CHAN_STATE_INVALID, IBT_CHAN_FULL, IBT_CQ_BUSY, IBT_CQ_EMPTY,
    IBT_MR_VA_INVALID, IBT_MR_LEN_INVALID, IBT_MR_ACCESS_REQ_INVALID, IBT_PD_IN_USE,
    IBT_PD_HDL_INVALID, IBT_SRQ_IN_USE,
} ibt_status_t;

typedef struct {
    ib_gid_t av_dgid, av_sgid; uint32_t av_flow; uint16_t av_dlid; boolean_t av_send_grh;
    uint8_t av_srvl, av_tclass, av_hop, av_port_num, av_src_path;
} ibt_adds_vect_t;

// Clients and HCAs.
typedef enum {
    IBT_HCA_ATTACH_EVENT = 1 << 0, IBT_HCA_DETACH_EVENT = 1 << 1, IBT_EVENT_PORT_UP = 1 << 2,
    IBT_ERROR_PORT_DOWN = 1 << 3, IBT_PORT_CHANGE_EVENT = 1 << 4, IBT_ERROR_LOCAL_CATASTROPHIC = 1 << 5,
    IBT_ERROR_CQ = 1 << 6, IBT_ERROR_CATASTROPHIC_SRQ = 1 << 7, IBT_ERROR_CATASTROPHIC_CHAN = 1 << 8,
    IBT_ERROR_INVALID_REQUEST_CHAN = 1 << 9, IBT_ERROR_ACCESS_VIOLATION_CHAN = 1 << 10, IBT_EVENT_EMPTY_CHAN = 1 << 11,
    IBT_CLNT_REREG_EVENT = 1 << 12,
} ibt_async_code_t;
enum { IBTI_V_CURR = 1, IBT_GENERIC_MISC, IBT_PORT_DOWN, IBT_PORT_ACTIVE };
enum { IBT_HCA_RNR_NAK = 1, IBT_HCA_SRQ = 2, IBT_HCA_UD_MULTICAST = 4, IBT_HCA_AUTO_PATH_MIG = 8 };
enum { IBT_HCA_ATOMICS_HCA = 1 << 8, IBT_HCA_ATOMICS_GLOBAL = 1 << 9 };
enum { IBT_HCA2_MEM_MGT_EXT = 1 };
enum { IB_MTU_1K = 3, IB_MTU_2K };

typedef struct {
    ib_guid_t ev_hca_guid; ibt_channel_hdl_t ev_chan_hdl; ibt_cq_hdl_t ev_cq_hdl; ibt_srq_hdl_t ev_srq_hdl; uint8_t ev_port;
} ibt_async_event_t;
typedef struct {
    int mi_ibt_version, mi_clnt_class;
    void (*mi_async_handler)(void*, ibt_hca_hdl_t, ibt_async_code_t, ibt_async_event_t*);
    char* mi_clnt_name;
} ibt_clnt_modinfo_t;
typedef struct {
    uint8_t hca_nports;
    uint_t hca_flags, hca_flags2, hca_max_chan_sz, hca_max_sgl, hca_max_cq_sz, hca_max_srqs_sz, hca_max_srq_sgl;
    uint_t hca_max_cq_handlers;
    uint64_t hca_max_memr_len;
    uint8_t hca_max_rdma_in_chan, hca_max_rdma_out_chan;
} ibt_hca_attr_t;
typedef struct { int p_linkstate, p_mtu; uint16_t p_base_lid; ib_gid_t* p_sgid_tbl; } ibt_hca_portinfo_t;

ibt_status_t ibt_attach(ibt_clnt_modinfo_t*, dev_info_t*, void*, ibt_clnt_hdl_t*);
ibt_status_t ibt_detach(ibt_clnt_hdl_t);
uint_t ibt_get_hca_list(ib_guid_t**);
void ibt_free_hca_list(ib_guid_t*, uint_t);
ibt_status_t ibt_open_hca(ibt_clnt_hdl_t, ib_guid_t, ibt_hca_hdl_t*);
ibt_status_t ibt_close_hca(ibt_hca_hdl_t);
ibt_status_t ibt_query_hca_byguid(ib_guid_t, ibt_hca_attr_t*);
ibt_status_t ibt_query_hca_ports(ibt_hca_hdl_t, uint8_t, ibt_hca_portinfo_t**, uint_t*, uint_t*);
void ibt_free_portinfo(ibt_hca_portinfo_t*, uint_t);
ibt_status_t ibt_pkey2index(ibt_hca_hdl_t, uint8_t, uint16_t, uint16_t*);
ibt_status_t ibt_index2pkey_byguid(ib_guid_t, uint8_t, uint16_t, uint16_t*);

// Memory.
typedef enum { IBT_PD_NO_FLAGS } ibt_pd_flags_t;
enum {
    IBT_MR_NOSLEEP = 1, IBT_MR_ENABLE_LOCAL_WRITE = 2, IBT_MR_ENABLE_REMOTE_READ = 4, IBT_MR_ENABLE_REMOTE_WRITE = 8,
    IBT_MR_PHYS_IOVA = 16, IBT_MR_ENABLE_REMOTE_ATOMIC = 1 << 8,
};
enum { IBT_SYNC_READ = 1, IBT_SYNC_WRITE };

typedef struct { uint64_t mr_vaddr, mr_len; uint_t mr_flags; } ibt_mr_attr_t;
typedef struct { uint64_t mr_vaddr; uint_t mr_flags; } ibt_smr_attr_t;
typedef struct { uint64_t md_vaddr; uint32_t md_lkey, md_rkey; boolean_t md_sync_required; } ibt_mr_desc_t;
typedef struct { ibt_mr_hdl_t ms_handle; uint64_t ms_vaddr, ms_len; uint32_t ms_flags; } ibt_mr_sync_t;

ibt_status_t ibt_alloc_pd(ibt_hca_hdl_t, ibt_pd_flags_t, ibt_pd_hdl_t*);
ibt_status_t ibt_free_pd(ibt_hca_hdl_t, ibt_pd_hdl_t);
ibt_status_t ibt_register_mr(ibt_hca_hdl_t, ibt_pd_hdl_t, ibt_mr_attr_t*, ibt_mr_hdl_t*, ibt_mr_desc_t*);
ibt_status_t ibt_register_buf(ibt_hca_hdl_t, ibt_pd_hdl_t, ibt_smr_attr_t*, struct buf*, ibt_mr_hdl_t*, ibt_mr_desc_t*);
ibt_status_t ibt_register_shared_mr(ibt_hca_hdl_t, ibt_mr_hdl_t, ibt_pd_hdl_t, ibt_smr_attr_t*, ibt_mr_hdl_t*,
                                    ibt_mr_desc_t*);
ibt_status_t ibt_deregister_mr(ibt_hca_hdl_t, ibt_mr_hdl_t);
ibt_status_t ibt_sync_mr(ibt_hca_hdl_t, ibt_mr_sync_t*, size_t);

// Completion queues.
typedef enum { IBT_NEXT_COMPLETION } ibt_cq_notify_flags_t;
enum { IBT_CQ_HANDLER_IN_THREAD = 1, IBT_CQ_HID = 2, IBT_WC_IMMED_DATA_PRESENT = 1, IBT_WC_GRH_PRESENT = 2 };
enum {
    IBT_WC_SUCCESS, IBT_WC_WR_FLUSHED_ERR, IBT_WC_LOCAL_LEN_ERR, IBT_WC_LOCAL_CHAN_OP_ERR, IBT_WC_LOCAL_PROTECT_ERR,
    IBT_WC_LOCAL_ACCESS_ERR, IBT_WC_BAD_RESPONSE_ERR, IBT_WC_REMOTE_ACCESS_ERR, IBT_WC_REMOTE_INVALID_REQ_ERR,
    IBT_WC_REMOTE_OP_ERR, IBT_WC_TRANS_TIMEOUT_ERR, IBT_WC_RNR_NAK_TIMEOUT_ERR,
};

typedef void (*ibt_cq_handler_t)(ibt_cq_hdl_t, void*);
typedef struct { uint_t cq_size, cq_flags, cq_hid; } ibt_cq_attr_t;
typedef struct {
    uint64_t wc_id; uint32_t wc_bytes_xfer, wc_immed_data, wc_qpn; uint16_t wc_slid;
    uint8_t wc_type, wc_flags, wc_status, wc_sl;
} ibt_wc_t;

ibt_status_t ibt_alloc_cq(ibt_hca_hdl_t, ibt_cq_attr_t*, ibt_cq_hdl_t*, uint_t*);
ibt_status_t ibt_free_cq(ibt_cq_hdl_t);
ibt_status_t ibt_enable_cq_notify(ibt_cq_hdl_t, ibt_cq_notify_flags_t);
ibt_status_t ibt_poll_cq(ibt_cq_hdl_t, ibt_wc_t*, uint_t, uint_t*);
void ibt_set_cq_handler(ibt_cq_hdl_t, ibt_cq_handler_t, void*);
void ibt_set_cq_private(ibt_cq_hdl_t, void*);
void* ibt_get_cq_private(ibt_cq_hdl_t);

// Channels and shared receive queues.
typedef enum { IBT_ACHAN_NO_FLAGS, IBT_ACHAN_USES_SRQ } ibt_chan_alloc_flags_t;
typedef enum { IBT_SRQ_NO_FLAGS } ibt_srq_flags_t;
enum { IBT_WR_SIGNALED = 1, IBT_CEP_RDMA_RD = 1, IBT_CEP_RDMA_WR = 2, IBT_CEP_ATOMIC = 4 };

typedef struct { uint_t cs_sq, cs_rq, cs_sq_sgl, cs_rq_sgl; } ibt_chan_sizes_t;
typedef struct { uint_t srq_wr_sz, srq_sgl_sz; } ibt_srq_sizes_t;
typedef struct { uint32_t rc_qpn; } ibt_rc_chan_query_attr_t;
typedef struct {
    uint_t rc_flags, rc_control; uint8_t rc_hca_port_num; ibt_chan_sizes_t rc_sizes;
    ibt_cq_hdl_t rc_scq, rc_rcq; ibt_pd_hdl_t rc_pd; ibt_srq_hdl_t rc_srq;
} ibt_rc_chan_alloc_args_t;

ibt_status_t ibt_alloc_rc_channel(ibt_hca_hdl_t, ibt_chan_alloc_flags_t, ibt_rc_chan_alloc_args_t*, ibt_channel_hdl_t*,
                                  ibt_chan_sizes_t*);
ibt_status_t ibt_query_rc_channel(ibt_channel_hdl_t, ibt_rc_chan_query_attr_t*);
ibt_status_t ibt_flush_channel(ibt_channel_hdl_t);
ibt_status_t ibt_free_channel(ibt_channel_hdl_t);
void ibt_set_chan_private(ibt_channel_hdl_t, void*);
void* ibt_get_chan_private(ibt_channel_hdl_t);
ibt_status_t ibt_alloc_srq(ibt_hca_hdl_t, ibt_srq_flags_t, ibt_pd_hdl_t, ibt_srq_sizes_t*, ibt_srq_hdl_t*,
                           ibt_srq_sizes_t*);
ibt_status_t ibt_free_srq(ibt_srq_hdl_t);
void ibt_set_srq_private(ibt_srq_hdl_t, void*);
void* ibt_get_srq_private(ibt_srq_hdl_t);

// Work requests.
enum { IBT_RC_SRV, IBT_UD_SRV, IBT_WRC_SEND, IBT_WRC_RDMAR, IBT_WRC_RDMAW, IBT_WRC_RECV, IBT_WRC_RECV_RDMAWI };
enum { IBT_WRC_CSWAP = IBT_WRC_RECV_RDMAWI + 1, IBT_WRC_FADD };
enum {
    IBT_WR_SEND_SIGNAL = 1, IBT_WR_SEND_SOLICIT = 2, IBT_WR_SEND_FENCE = 4, IBT_WR_SEND_IMMED = 8,
    IBT_WR_SEND_REMOTE_INVAL = 16,
};

typedef struct { uint64_t ds_va; uint32_t ds_key, ds_len; } ibt_wr_ds_t;
typedef struct { uint64_t wr_id; uint32_t wr_nds; ibt_wr_ds_t* wr_sgl; } ibt_recv_wr_t;
typedef struct { uint64_t rdma_raddr; uint32_t rdma_rkey, rdma_immed; } ibt_wr_rdma_t;
typedef struct { uint64_t atom_raddr, atom_arg1, atom_arg2; uint32_t atom_rkey; } ibt_wr_atomic_t;
typedef struct {
    uint64_t wr_id; uint8_t wr_flags, wr_trans, wr_opcode; uint32_t wr_nds; ibt_wr_ds_t* wr_sgl;
    union {
        struct { union { uint32_t send_immed, send_inval; ibt_wr_rdma_t rdma; ibt_wr_atomic_t* atomic; } rcwr; } rc;
        struct { uint32_t udwr_immed; ibt_ud_dest_hdl_t udwr_dest; } ud;
    } wr;
} ibt_send_wr_t;

ibt_status_t ibt_post_send(ibt_channel_hdl_t, ibt_send_wr_t*, uint_t, uint_t*);
ibt_status_t ibt_post_recv(ibt_channel_hdl_t, ibt_recv_wr_t*, uint_t, uint_t*);
ibt_status_t ibt_post_srq(ibt_srq_hdl_t, ibt_recv_wr_t*, uint_t, uint_t*);

// IP addressing and paths.
typedef enum { IBT_PATH_NO_FLAGS, IBT_PATH_PKEY } ibt_path_flags_t;

typedef struct {
    uint16_t family; union { uint32_t ip4addr; in6_addr_t ip6addr; } un; uint32_t ip6_scope_id;
} ibt_ip_addr_t;
typedef struct { ibt_ip_addr_t src_addr, dst_addr; in_port_t src_port; } ibt_ip_cm_info_t;
typedef struct { ibt_ip_addr_t ip_primary; } ibt_path_ip_src_t;
typedef struct {
    ibt_ip_addr_t* ipa_dst_ip; ibt_ip_addr_t ipa_src_ip; uint8_t ipa_ndst, ipa_max_paths, ipa_tclass; zoneid_t ipa_zoneid;
} ibt_ip_path_attr_t;
typedef struct { ibt_adds_vect_t cep_adds_vect; uint16_t cep_pkey_ix; uint8_t cep_hca_port_num, cep_timeout; } ibt_cep_path_t;
typedef struct {
    ib_guid_t pi_hca_guid; ib_svc_id_t pi_sid; ibt_cep_path_t pi_prim_cep_path, pi_alt_cep_path;
    uint8_t pi_path_mtu, pi_prim_pkt_lt, pi_alt_pkt_lt;
} ibt_path_info_t;
typedef struct {
    ib_gid_t* pa_dgids; ib_gid_t pa_sgid; ib_guid_t pa_hca_guid; uint8_t pa_num_dgids, pa_tclass; uint16_t pa_pkey;
} ibt_path_attr_t;

ibt_status_t ibt_get_paths(ibt_clnt_hdl_t, ibt_path_flags_t, ibt_path_attr_t*, uint8_t, ibt_path_info_t*, uint8_t*);
ibt_status_t ibt_get_companion_port_gids(ib_gid_t, ib_guid_t, ib_guid_t, ib_gid_t**, uint_t*);
ibt_status_t ibt_get_ip_paths(ibt_clnt_hdl_t, ibt_path_flags_t, ibt_ip_path_attr_t*, ibt_path_info_t*, uint8_t*,
                              ibt_path_ip_src_t*);
ib_svc_id_t ibt_get_ip_sid(uint8_t, in_port_t);
ibt_status_t ibt_format_ip_private_data(ibt_ip_cm_info_t*, ibt_priv_data_len_t, void*);
ibt_status_t ibt_get_ip_data(ibt_priv_data_len_t, void*, ibt_ip_cm_info_t*);

// A channel as a queue pair.
typedef enum { IBT_STATE_RTS = 1 } ibt_cep_state_t;
typedef enum { IBT_CEP_SET_STATE = 1, IBT_CEP_SET_ALT_PATH = 2, IBT_CEP_SET_MIN_RNR_NAK = 4 } ibt_cep_modify_flags_t;
typedef enum { IBT_RNR_NAK_655ms = 0, IBT_RNR_NAK_640us = 12 } ibt_rnr_nak_time_t; // InfiniBand's codes
typedef struct ibt_queue_sizes_s ibt_queue_sizes_t;
typedef struct {
    ibt_cep_state_t qp_state, qp_current_state; uint8_t qp_trans;
    union { struct { ibt_cep_path_t rc_path, rc_alt_path; ibt_rnr_nak_time_t rc_min_rnr_nak; } rc; } qp_transport;
} ibt_qp_info_t;
typedef struct { ibt_qp_info_t qp_info; } ibt_qp_query_attr_t;

ibt_status_t ibt_query_qp(ibt_channel_hdl_t, ibt_qp_query_attr_t*);
ibt_status_t ibt_modify_qp(ibt_channel_hdl_t, ibt_cep_modify_flags_t, ibt_qp_info_t*, ibt_queue_sizes_t*);

// The connection manager. The sizes are InfiniBand's.
enum { IBT_REQ_PRIV_DATA_SZ = 92, IBT_REP_PRIV_DATA_SZ = 196, IBT_REJ_PRIV_DATA_SZ = 148, IBT_IP_HDR_PRIV_DATA_SZ = 36 };
typedef enum { IBT_BLOCKING, IBT_NOCALLBACKS, IBT_NONBLOCKING } ibt_execution_mode_t;
typedef enum { IBT_RNR_NO_RETRY, IBT_RNR_INFINITE_RETRY } ibt_rnr_retry_cnt_t;
typedef enum { IBT_OCHAN_NO_FLAGS } ibt_chan_open_flags_t;
typedef enum { IBT_CM_DELAY_REQ } ibt_cmdelay_flags_t;
typedef enum { IBT_CM_ACCEPT, IBT_CM_REJECT, IBT_CM_DEFER, IBT_CM_NO_CHANNEL, IBT_CM_NO_RESOURCE } ibt_cm_status_t;
typedef enum {
    IBT_CM_EVENT_REQ_RCV = 1, IBT_CM_EVENT_REP_RCV, IBT_CM_EVENT_MRA_RCV, IBT_CM_EVENT_LAP_RCV,
    IBT_CM_EVENT_CONN_EST, IBT_CM_EVENT_CONN_CLOSED, IBT_CM_EVENT_FAILURE,
} ibt_cm_event_type_t;
typedef enum {
    IBT_CM_CONSUMER = 1, IBT_CM_INVALID_SID, IBT_CM_INVALID_CID, IBT_CM_NO_CHAN, IBT_CM_NO_RESC,
    IBT_CM_INSUFF_RESOURCE, IBT_CM_TIMEOUT,
} ibt_cm_reason_t;
enum { IBT_CM_FAILURE_REJ_SENT, IBT_CM_FAILURE_REJ_RCV, IBT_CM_FAILURE_TIMEOUT };
enum {
    IBT_CM_CLOSED_DREQ_RCVD = 1, IBT_CM_CLOSED_DREP_RCVD, IBT_CM_CLOSED_REJ_RCVD, IBT_CM_CLOSED_DUP, IBT_CM_CLOSED_ABORT,
    IBT_CM_CLOSED_DREQ_TIMEOUT,
};
enum { IBT_SRV_NO_FLAGS };

typedef struct {
    ib_guid_t req_hca_guid; ibt_adds_vect_t req_prim_addr, req_alt_addr; uint16_t req_pkey;
    uint8_t req_prim_hca_port, req_alt_hca_port, req_rdma_ra_in, req_rdma_ra_out;
} ibt_cm_req_rcv_t;
typedef struct { uint8_t req_path_mtu; } ibt_ofuvcm_req_data_t;
typedef struct { uint8_t cf_code; ibt_cm_reason_t cf_reason; } ibt_cm_conn_failed_t;
typedef struct {
    ibt_cm_event_type_t cm_type; void* cm_session_id; ibt_channel_hdl_t cm_channel;
    void* cm_priv_data; ibt_priv_data_len_t cm_priv_data_len;
    union {
        ibt_cm_req_rcv_t req;
        struct { uint8_t rep_rdma_ra_in, rep_rdma_ra_out; } rep;
        ibt_cm_conn_failed_t failed;
        uint8_t closed;
    } cm_event;
} ibt_cm_event_t;
typedef struct {
    ibt_channel_hdl_t cm_channel; uint8_t cm_rdma_ra_in, cm_rdma_ra_out; ibt_rnr_retry_cnt_t cm_rnr_retry_cnt;
} ibt_cm_ret_rep_t;
typedef struct { ibt_cm_ret_rep_t rep; } ibt_cm_proceed_reply_t;
typedef struct { struct { ibt_cm_ret_rep_t rep; } cm_ret; } ibt_cm_return_args_t;
typedef ibt_cm_status_t (*ibt_cm_handler_t)(void*, ibt_cm_event_t*, ibt_cm_return_args_t*, void*, ibt_priv_data_len_t);
typedef struct ibt_srv_bind_s ibt_srv_bind_t;
typedef struct ibt_rc_returns_s ibt_rc_returns_t;
typedef struct {
    ibt_path_info_t* oc_path; ibt_cm_handler_t oc_cm_handler; void *oc_cm_clnt_private, *oc_priv_data;
    ibt_rnr_retry_cnt_t oc_path_rnr_retry_cnt;
    uint8_t oc_path_retry_cnt, oc_rdma_ra_in, oc_rdma_ra_out, oc_priv_data_len;
} ibt_chan_open_args_t;

// Datagrams and multicast.
enum { IBT_SIDR_REQ_PRIV_DATA_SZ = 216, IBT_SIDR_REP_PRIV_DATA_SZ = 136, IB_MC_QPN = 0xffffff, IB_QPN_MASK = 0xffffff };
enum { IBT_CM_UD_EVENT_SIDR_REQ, IBT_CM_UD_EVENT_SIDR_REP, IB_MC_JSTATE_FULL };
typedef enum { IBT_UD_DEST_NO_FLAGS } ibt_ud_dest_flags_t;
typedef enum {
    IBT_CM_SREP_CHAN_VALID, IBT_CM_SREP_SID_INVALID, IBT_CM_SREP_REJ, IBT_CM_SREP_NO_CHAN, IBT_CM_SREP_TIMEOUT,
} ibt_sidr_status_t;

typedef struct {
    uint_t ud_flags, ud_qkey; uint8_t ud_hca_port_num; uint16_t ud_pkey_ix; ibt_chan_sizes_t ud_sizes;
    ibt_cq_hdl_t ud_scq, ud_rcq; ibt_pd_hdl_t ud_pd;
} ibt_ud_chan_alloc_args_t;
typedef struct { uint32_t ud_qpn; } ibt_ud_chan_query_attr_t;
typedef struct { ib_guid_t sreq_hca_guid; uint8_t sreq_hca_port; uint16_t sreq_pkey; } ibt_cm_sidr_req_t;
typedef struct { ibt_sidr_status_t srep_status; uint32_t srep_remote_qpn, srep_remote_qkey; } ibt_cm_sidr_rep_t;
typedef struct {
    int cm_type; void *cm_session_id, *cm_priv_data; ibt_priv_data_len_t cm_priv_data_len;
    union { ibt_cm_sidr_req_t sidr_req; ibt_cm_sidr_rep_t sidr_rep; } cm_event;
} ibt_cm_ud_event_t;
typedef struct ibt_cm_ud_return_args_s ibt_cm_ud_return_args_t;
typedef struct ibt_ud_returns_s ibt_ud_returns_t;
typedef struct ibt_redirect_info_s ibt_redirect_info_t;
typedef ibt_cm_status_t (*ibt_cm_ud_handler_t)(void*, ibt_cm_ud_event_t*, ibt_cm_ud_return_args_t*, void*,
                                               ibt_priv_data_len_t);
typedef struct { ibt_cm_handler_t sd_handler; ibt_cm_ud_handler_t sd_ud_handler; int sd_flags; } ibt_srv_desc_t;
typedef struct {
    ib_svc_id_t ud_sid; ibt_adds_vect_t* ud_addr; uint16_t ud_pkey_ix; uint8_t ud_pkt_lt, ud_priv_data_len;
    ibt_cm_ud_handler_t ud_cm_handler; void *ud_cm_private, *ud_priv_data;
} ibt_ud_dest_attr_t;
typedef struct { ib_gid_t mc_mgid; uint32_t mc_qkey; uint16_t mc_pkey; uint8_t mc_join_state; } ibt_mcg_attr_t;
typedef struct { ibt_adds_vect_t mc_adds_vect; uint32_t mc_qkey; } ibt_mcg_info_t;
typedef void (*ibt_mcg_handler_t)(void*, ibt_status_t, ibt_mcg_info_t*);
// clang-format on

ibt_status_t ibt_alloc_ud_channel(ibt_hca_hdl_t, ibt_chan_alloc_flags_t, ibt_ud_chan_alloc_args_t*, ibt_channel_hdl_t*,
                                  ibt_chan_sizes_t*);
ibt_status_t ibt_query_ud_channel(ibt_channel_hdl_t, ibt_ud_chan_query_attr_t*);
ibt_status_t ibt_alloc_ud_dest(ibt_hca_hdl_t, ibt_ud_dest_flags_t, ibt_pd_hdl_t, ibt_ud_dest_hdl_t*);
ibt_status_t ibt_modify_ud_dest(ibt_ud_dest_hdl_t, uint32_t, uint32_t, ibt_adds_vect_t*);
ibt_status_t ibt_free_ud_dest(ibt_ud_dest_hdl_t);
ibt_status_t ibt_ud_get_dqpn(ibt_ud_dest_attr_t*, ibt_execution_mode_t, ibt_ud_returns_t*);
ibt_status_t ibt_cm_ud_proceed(void*, ibt_channel_hdl_t, ibt_cm_status_t, ibt_redirect_info_t*, void*,
                               ibt_priv_data_len_t);
ibt_status_t ibt_join_mcg(ib_gid_t, ibt_mcg_attr_t*, ibt_mcg_info_t*, ibt_mcg_handler_t, void*);
ibt_status_t ibt_leave_mcg(ib_gid_t, ib_gid_t, ib_gid_t, uint8_t);
ibt_status_t ibt_attach_mcg(ibt_channel_hdl_t, ibt_mcg_info_t*);
ibt_status_t ibt_detach_mcg(ibt_channel_hdl_t, ibt_mcg_info_t*);

ibt_status_t ibt_register_service(ibt_clnt_hdl_t, ibt_srv_desc_t*, ib_svc_id_t, int, ibt_srv_hdl_t*, ib_svc_id_t*);
ibt_status_t ibt_deregister_service(ibt_clnt_hdl_t, ibt_srv_hdl_t);
ibt_status_t ibt_bind_service(ibt_srv_hdl_t, ib_gid_t, ibt_srv_bind_t*, void*, ibt_sbind_hdl_t*);
ibt_status_t ibt_unbind_service(ibt_srv_hdl_t, ibt_sbind_hdl_t);
ibt_status_t ibt_open_rc_channel(ibt_channel_hdl_t, ibt_chan_open_flags_t, ibt_execution_mode_t, ibt_chan_open_args_t*,
                                 ibt_rc_returns_t*);
ibt_status_t ibt_close_rc_channel(ibt_channel_hdl_t, ibt_execution_mode_t, void*, ibt_priv_data_len_t, uint8_t*, void*,
                                  ibt_priv_data_len_t*);
ibt_status_t ibt_ofuvcm_get_req_data(void*, ibt_ofuvcm_req_data_t*);
ibt_status_t ibt_cm_delay(ibt_cmdelay_flags_t, void*, clock_t, void*, ibt_priv_data_len_t);
ibt_status_t ibt_cm_proceed(ibt_cm_event_type_t, void*, ibt_cm_status_t, ibt_cm_proceed_reply_t*, void*,
                            ibt_priv_data_len_t);

#endif
