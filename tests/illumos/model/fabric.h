// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The inside of the IBTF model. One lock guards all of it, and is dropped around each call into the client.
// Where IBTF's documentation is silent, the model does what the hermon and tavor drivers and the CM do.
#ifndef RDMAPORT_MODEL_FABRIC_H
#define RDMAPORT_MODEL_FABRIC_H

#include "illumos/os/illumos.h"

#include <sys/ib/ibtl/ibti.h>
#include <sys/ib/ibtl/ibvti.h>

#include "tests/illumos/model/host.h"

enum { PORTS = 2, MAX_SEGMENTS = 16, MAX_REGIONS = 1 << 14, PKEY = 0x8123, PKEY_INDEX = 1, PORT_MTU_BYTES = 2048 };
#define REQUEST_TIMEOUT_NS (20 * RP_MILLISECOND)

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a variable
#define FOR_EACH(type, name, list) for (type* name = list_head(list); name != NULL; name = list_next(list, name))
#define LIST_OF(list, type) list_create(list, sizeof(type), offsetof(type, link))

// Holds the lock to the end of the block.
#define FABRIC_LOCKED __attribute__((cleanup(fabric_leave), unused)) const int fabric_guard = fabric_enter()
// Opens an IBTF call that a test can make fail.
#define FALLIBLE(call)                                                                                                 \
    if (host_fails(CALL_##call))                                                                                       \
        return IBT_INSUFF_RESOURCE;                                                                                    \
    FABRIC_LOCKED
#define SLEEPS_AND_FALLIBLE(call)                                                                                      \
    host_may_sleep(#call);                                                                                             \
    FALLIBLE(call)

// Work for the model's threads. A job never runs twice at once, and may free itself.
struct job {
    list_node_t link;
    void (*run)(void* owner);
    void* owner;
    uint64_t due_ns;
};

struct ibtl_hca_s {
    enum { ABSENT, ATTACHED, DETACHING } state;
    enum model_driver driver;
    ibt_hca_attr_t attr;
    bool active[PORTS];
    bool open;
    int objects, numbers_in_timewait, bindings;
    ibt_mr_hdl_t regions[MAX_REGIONS];
    uint8_t key_counter;
};

struct ibc_pd_s {
    ibt_hca_hdl_t hca;
    int users;
};

struct target {
    ibt_adds_vect_t address;
    uint32_t number, qkey;
};

struct request {
    list_node_t link;
    struct target route; // of a datagram
    ibt_send_wr_t wr;    // of a receive, only the id and the count
    ibt_wr_ds_t segments[MAX_SEGMENTS];
    ibt_wr_atomic_t atomic;
};

// A slot is free again only when its completion has been polled or, if it was unsignalled, a later one's.
struct work_queue {
    list_t requests;
    uint_t depth, used, max_segments;
    uint_t unsignalled; // done since the last completion
};

struct ibtl_cq_s {
    list_node_t link;
    ibt_hca_hdl_t hca;
    list_t entries;
    uint_t size, count;
    int users;
    bool armed;
    uint64_t waiting_since_ns; // of the oldest entry, or the last poll
    ibt_cq_handler_t handler;
    void *argument, *private;
    struct job notify;
};

struct ibtl_srq_s {
    list_node_t link;
    ibt_pd_hdl_t pd;
    struct work_queue queue;
    int users;
    void* private;
};

struct ibtl_channel_s {
    list_node_t link;
    ibt_hca_hdl_t hca;
    ibt_pd_hdl_t pd;
    ibt_cq_hdl_t send_cq, receive_cq;
    ibt_srq_hdl_t srq;
    struct work_queue sends, receives;
    enum { INIT, READY_TO_RECEIVE, READY_TO_SEND, BROKEN } state;
    uint32_t number;
    bool is_datagram;
    uint8_t port;
    uint32_t qkey;
    int groups;
    uint_t remote_access;
    bool signals_all, retries_rnr;
    uint8_t reads_out;
    uint8_t timeout, alternate_timeout; // 0: a send is retried for ever. The CM sets only the first
    ibt_rnr_nak_time_t rnr_pause;       // asked of the peer. The CM leaves it at 655 ms
    ibt_channel_hdl_t peer;
    uint64_t unanswered_since_ns;
    void* private;
    struct job pump, events;
    uint_t pending_events;
    // The CM's view.
    struct session* session;
    bool in_handshake, connected, closing, closed, freed;
    int holds; // the client's, the CM's from connection to the end of time-wait, and a running handler's
};

struct ibcm_svc_bind_s {
    list_node_t link;
    ibt_hca_hdl_t hca;
    ib_gid_t gid;
    void* private;
};

struct ibcm_svc_info_s {
    list_node_t link;
    ib_svc_id_t id;
    ibt_cm_handler_t handler;
    ibt_cm_ud_handler_t query_handler;
    list_t bindings;
    int running_handlers;
};

struct fabric {
    struct ibtl_hca_s hcas[MODEL_HCAS];
    list_t cqs, srqs, channels, services, connections, queries, joins, attachments;
    bool hold_lookups, lose_requests, forbid_rnr_retries, hold_peers_closes, lose_closes;
    int closes_under_way;
    uint64_t rearm_limit_ns, time_wait_ns;
    struct model_wire wire;
};
extern struct fabric fabric;

// fabric.c. All but fabric_enter need the lock.
int fabric_enter(void);
void fabric_leave(const int* guard);
void fabric_wait(void);
void fabric_changed(void);
// Around a call into the client. Either may dawdle, to let other threads get in between.
void handler_begin(void);
void handler_end(void);
void fabric_dawdle(void);
// Does nothing if the job is waiting already.
void job_schedule(struct job* job, uint64_t delay_ns);
void job_cancel(struct job* job);
bool job_is_running(const struct job* job);
ibt_status_t refuse(enum model_rule rule, const char* detail, ibt_status_t status);
void* object_create(ibt_hca_hdl_t hca, size_t bytes);
void object_retire(ibt_hca_hdl_t hca);

// ddi.c
void ddi_start(void);

// hca.c
ib_guid_t hca_guid(ibt_hca_hdl_t hca);
ib_gid_t hca_gid(ibt_hca_hdl_t hca, int port);
uint16_t hca_lid(ibt_hca_hdl_t hca, int port);
ibt_adds_vect_t hca_route(ibt_hca_hdl_t from, int from_port, ibt_hca_hdl_t to, int to_port);
// Null unless the port is active.
ibt_hca_hdl_t hca_by_gid(ib_gid_t gid, uint8_t* port);
void client_tell(ibt_hca_hdl_t hca, ibt_async_code_t code, ibt_async_event_t* event);

// memory.c. Moves bytes between a flat buffer and a region, if the key allows `access` to them.
bool region_copy(ibt_pd_hdl_t pd, const ibt_wr_ds_t* range, uint_t access, uint8_t* buffer);

// cq.c
void cq_add(ibt_cq_hdl_t cq, ibt_channel_hdl_t channel, struct work_queue* queue, const ibt_wc_t* completion);
void cq_purge(ibt_cq_hdl_t cq, ibt_channel_hdl_t channel);
void cq_check_rearms(void);

// channel.c
void channel_break(ibt_channel_hdl_t channel);
void channel_raise(ibt_channel_hdl_t channel, ibt_async_code_t code);
void channel_release(ibt_channel_hdl_t channel);
// Completes the first request of one of the channel's queues.
void channel_complete(ibt_channel_hdl_t channel, struct work_queue* queue, ibt_wc_t completion);
ibt_wc_t completion_of(ibt_wc_status_t status);

// transfer.c
void channel_pump(void* channel);
uint32_t total_bytes(const ibt_send_wr_t* wr);
// Moves bytes between a flat buffer and a request's segments.
bool copy_local(ibt_pd_hdl_t pd, const ibt_send_wr_t* wr, uint_t access, uint8_t* buffer, uint32_t bytes);

// datagram.c
void datagram_start(void);
struct target datagram_route(ibt_ud_dest_hdl_t destination);
ibt_wc_status_t datagram_send(ibt_channel_hdl_t channel, const struct request* request);

// sidr.c
void sidr_start(void);
void sidr_audit(ibt_hca_hdl_t hca);

// service.c
ibt_sbind_hdl_t service_find(ib_svc_id_t id, ib_gid_t gid, ibt_srv_hdl_t* service);

// cm.c
void cm_start(void);
// On any HCA if `hca` is null.
void cm_audit(ibt_hca_hdl_t hca);
bool session_is_busy(const struct session* session);

#endif
