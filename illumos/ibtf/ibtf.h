// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of the IBTF provider share. They are declared here from the bottom up; provider.c has the overview.
#ifndef RDMAPORT_ILLUMOS_IBTF_IBTF_H
#define RDMAPORT_ILLUMOS_IBTF_IBTF_H

#include "illumos/os/illumos.h"

#include <sys/ib/ibtl/ibti.h>
#include <sys/ib/ibtl/ibvti.h> // the names of the LID and route header fields

#include "os/provider.h"

// The count in a handshake governs the peer's Sends, and is all that does: the CM gives it to the channel, and hermon
// cannot change it afterwards. We cannot know whether the peer asked for RP_CM_RNR_RETRY, so we always allow it.
#define IBTF_PEER_RNR_RETRIES IBT_RNR_INFINITE_RETRY

enum {
    IBTF_MAX_PORTS = 4,   // hermon and tavor have at most two
    IBTF_BATCH = 16,      // requests in one post, and completions in one poll
    IBTF_MAX_REPEATS = 3, // of a call in IBTF_RETRY
    IBTF_ALIAS_BUCKETS = 128,
    IBTF_REVOKED_KEYS = 128, // half of what one table index yields on hermon
    IBTF_MAX_CONNECT_DATA = IBT_REQ_PRIV_DATA_SZ - IBT_IP_HDR_PRIV_DATA_SZ,
    IBTF_QKEY = 0x01234567, // of the UDP port space, on illumos and Linux alike
};

// Guards what is marked "(L)" below. ibtf_changed is broadcast when something there that a thread may wait for changes.
extern kmutex_t ibtf_lock;
extern kcondvar_t ibtf_changed;
extern ibt_clnt_hdl_t ibtf_client;
// Of struct ibtf_hca. Changed under both the service lock and ibtf_lock; read under either.
extern list_t ibtf_hcas;
extern list_t ibtf_watches; // (L) of os_device_watch, linked through its state

struct ibtf_port {
    ib_gid_t gid; // zero unless the port is active
    uint16_t lid;
    uint32_t mtu_bytes;
};

// An open HCA, shared by all loops.
struct ibtf_hca {
    list_node_t link;
    ibt_hca_hdl_t handle;
    ib_guid_t guid;
    ibt_hca_attr_t attr;
    struct ibtf_port ports[IBTF_MAX_PORTS]; // locked as the list is
    uint64_t id;                            // (L) 0 once it has failed or is leaving
    list_t devices;                         // (L)
    list_t groups;                          // (L) of struct ibtf_group, while they have a membership
    uint64_t last_close_ns;                 // (L) when a channel that the CM had used was last freed
    uint32_t holds;                         // (L) open devices, unanswered requests, and what waits for the subnet
};

// In order, through os_wr.next.
struct ibtf_requests {
    struct rp_wr *first, *last;
};

struct ibtf_key_thread { // makes and revokes a device's exposures
    struct rpi_runner runner;
    kmutex_t lock;
    kcondvar_t served;
    struct ibtf_requests waiting;
};

struct ibtf_device {
    list_node_t link;
    struct os_device* owner;
    struct ibtf_hca* hca;
    ibt_pd_hdl_t pd; // of mappings and datagrams; nothing in it has remote access
    struct ibtf_key_thread key_thread;
    kmutex_t memory_lock;
    list_t unsynced_regions; // under memory_lock: exposures for which the driver wants ibt_sync_mr
    // The loop's scratch space, too large for a kernel stack.
    ibt_send_wr_t sends[IBTF_BATCH];
    ibt_wr_atomic_t atomics[IBTF_BATCH];
    ibt_recv_wr_t receives[IBTF_BATCH];
    ibt_wr_ds_t segments[IBTF_BATCH][RP_MAX_SEGMENTS];
    ibt_wc_t completions[IBTF_BATCH];
};

struct ibtf_cq {
    ibt_cq_hdl_t handle;
    kmutex_t lock;
    list_t ready_recv_cqs;           // under `lock`
    struct ibtf_requests registered; // under `lock`: what the key thread has finished
};

// Neither driver says which channel took a shared receive. So such a channel gets a receive CQ of its own, which is
// polled as a part of the core's.
struct ibtf_recv_cq {
    list_node_t link;
    ibt_cq_hdl_t handle; // null without a shared receive queue
    struct os_cq* parent;
    uint32_t qp_number;
    bool retired; // under the parent's lock
};

// The protection domain of one connection, or of a shared receive queue and its connections.
struct ibtf_domain {
    struct os_device* device; // null unless open
    ibt_pd_hdl_t pd;
    struct ibtf_alias* aliases[IBTF_ALIAS_BUCKETS]; // changed under the device's memory_lock
    // The key thread's.
    uint64_t addresses_used;
    uint32_t revocations;
    uint32_t revoked_keys[IBTF_REVOKED_KEYS];
};

struct ibtf_srq {
    ibt_srq_hdl_t handle;
    struct ibtf_domain domain;
};

struct ibtf_mr {
    ibt_mr_hdl_t handle;
    ibt_mr_desc_t desc;
};

struct ibtf_mem {
    struct ibtf_mr mr;
    list_t aliases; // under the device's memory_lock
};

struct ibtf_region {
    list_node_t link; // in its endpoint, while it is registered
    list_node_t unsynced_link;
    struct ibtf_mr mr;
    struct buf buf; // the exposed bytes
    bool is_atomic;
};

// The endpoints that are bound to one port number, or the one that listens on a service id. Under the service lock.
struct ibtf_service {
    list_node_t link;
    ib_svc_id_t id;
    uint16_t port; // or 0
    ibt_srv_hdl_t handle;
    list_t members; // of struct ibtf_ep; changed under ibtf_lock too
    list_t bindings;
    uint32_t listeners;
};

// A connection request that we have deferred. It must be answered exactly once.
struct ibtf_request {
    void* session; // null once answered
    struct ibtf_hca* hca;
    uint8_t port;
    uint16_t pkey;
    bool is_datagram;
};

struct ibtf_address_handle {
    ibt_ud_dest_hdl_t handle;
};

struct ibtf_membership {
    struct ibtf_group* group;
};

// What the CM has told us of a channel.
enum ibtf_cm_state { IBTF_UNUSED, IBTF_OPENING, IBTF_OPEN, IBTF_OVER };

struct ibtf_ep {
    struct os_ep* owner;
    list_node_t link;             // in its service
    struct ibtf_service* service; // once bound
    struct rp_addr address;       // as bound; resolving may narrow the owner's
    bool listening;               // (L)
    struct ibtf_lookup* lookup;   // (L) while the path is being found
    struct ibtf_query* query;     // (L) while a datagram listener is being asked
    ibt_path_info_t path;
    uint8_t port; // of the HCA; this and `pkey` come from the path or the request
    uint16_t pkey;
    struct ibtf_request request;
    bool passive;
    ibt_channel_hdl_t channel;
    struct ibtf_domain* domain; // its own or its shared queue's; null for datagrams
    struct ibtf_domain own_domain;
    list_t exposures;       // while it has a domain; the key thread's until ep_close
    uint32_t at_key_thread; // requests, under the key thread's lock
    struct ibtf_recv_cq recv_cq;
    enum ibtf_cm_state cm_state; // (L)
    bool drained;                // (L) the channel will take no more shared receives
    struct os_hello reply;       // (L) from the peer, kept until the connection is up
};

static inline struct ibtf_device* ibtf_device_of(const struct os_device* device)
{
    return device->state;
}

static inline void ibtf_requests_add(struct ibtf_requests* requests, struct rp_wr* wr)
{
    os_wr_of(wr)->next = NULL;
    *(requests->first != NULL ? &os_wr_of(requests->last)->next : &requests->first) = wr;
    requests->last = wr;
}

// Null if there is none.
static inline struct rp_wr* ibtf_requests_take(struct ibtf_requests* requests)
{
    struct rp_wr* wr = requests->first;
    if (wr != NULL)
        requests->first = os_wr_of(wr)->next;
    return wr;
}

static inline uint32_t ibtf_mtu_bytes(uint32_t code)
{
    return 128U << code;
}

static inline ibt_hca_hdl_t ibtf_handle_of(const struct os_device* device)
{
    return ibtf_device_of(device)->hca->handle;
}

// Makes a call that must not fail, such as one that gives something back, and leaves the outcome in `status`. It tries
// a few times and then warns. A failure that took long is not repeated: that is a dead card, which takes 3 s a command.
#define IBTF_RETRY(status, call)                                                                                       \
    for (struct ibtf_attempts attempts = {rp_clock_ns(), 0};                                                           \
         ((status) = (call)) != IBT_SUCCESS && ibtf_again(#call, status, &attempts);)                                  \
    ++attempts.repeats

struct ibtf_attempts {
    uint64_t started_ns;
    uint32_t repeats;
};

static inline bool ibtf_again(const char* call, ibt_status_t status, const struct ibtf_attempts* attempts)
{
    if (attempts->repeats < IBTF_MAX_REPEATS && rp_clock_ns() - attempts->started_ns < RP_SECOND)
        return true;
    cmn_err(CE_WARN, "rdmaport: %s keeps failing with IBTF status %d", call, (int)status);
    return false;
}

// status.c
// Any thread. Translates the outcome of `call`, and notes a failure for rp_loop_explain.
rp_status ibtf_status(const struct os_instance* instance, const char* call, ibt_status_t status);
rp_status ibtf_completion_status(ibt_wc_status_t status);
rp_status ibtf_failure_status(const ibt_cm_conn_failed_t* failure);

// address.c
void ibtf_to_ip(const struct rp_addr* addr, ibt_ip_addr_t* ip);
void ibtf_from_ip(const ibt_ip_addr_t* ip, uint16_t port, struct rp_addr* addr);
bool ibtf_is_wildcard(const struct rp_addr* addr);
// Whether a listener on `bound` would get requests for `addr`. Ports are not compared.
bool ibtf_covers(const struct ibtf_ep* bound, const struct rp_addr* addr);
rp_status ibtf_check_local(const struct os_ep* ep);
rp_status ibtf_refuse_loopback(const struct os_instance* instance, const struct rp_addr* addr);
ib_svc_id_t ibtf_service_id(uint16_t port, bool is_datagram);
void ibtf_gid_to_bytes(ib_gid_t gid, uint8_t bytes[16]);
ib_gid_t ibtf_gid_from_bytes(const uint8_t bytes[16]);
void ibtf_describe_route(const ibt_adds_vect_t* route, struct rp_destination* destination);
// Any thread. The next port of the dynamic range, in rotation.
uint16_t ibtf_next_port(void);
// Writes the IP CM header and then the private data.
rp_status ibtf_format_request(const struct os_ep* ep, const struct os_hello* hello, uint8_t* data);
void ibtf_keep_data(struct os_hello* hello, const void* data, uint32_t bytes);

// hca.c. With ibtf_lock.
struct ibtf_hca* ibtf_hca_by_guid(ib_guid_t guid);
void ibtf_watch_start(struct os_device_watch* watch);
void ibtf_watch_stop(struct os_device_watch* watch);
void ibtf_tell_watches(void); // with ibtf_lock
void ibtf_hca_release(struct ibtf_hca* hca);
// Empty for a port that the HCA lacks.
struct ibtf_port ibtf_port_of(const struct ibtf_hca* hca, uint8_t port);

// domain.c. Open and close are slow; close takes a domain that was never opened.
rp_status ibtf_domain_open(struct ibtf_domain* domain, struct os_device* device);
void ibtf_domain_close(struct ibtf_domain* domain);
// On the loop. A null `domain` is the device's own.
rp_status ibtf_local_key(struct ibtf_domain* domain, const struct os_mem* mapping, uint32_t* key);
rp_status ibtf_deregister(struct os_device* device, struct ibtf_mr* mr);
void ibtf_sync(struct os_device* device, const struct ibtf_mr* mr, size_t offset, size_t bytes, enum rp_sync direction);
uint32_t ibtf_local_access(const struct os_mem* mem);
void ibtf_aliases_init(struct ibtf_mem* mem);
void ibtf_aliases_fini(struct ibtf_device* device, struct ibtf_mem* mem);

// exposure.c. The first two are the key thread's.
rp_status ibtf_expose(struct os_region* region);
rp_status ibtf_revoke(struct os_region* region);
// Slow, once the channel is gone.
void ibtf_revoke_all(struct os_ep* ep);
// The peer reaches exposed bytes through registrations of their own.
void ibtf_sync_exposures(struct os_device* device, uintptr_t start, uintptr_t end, enum rp_sync direction);

// memory.c
rp_status ibtf_mem_map(struct os_mem* mem);
void ibtf_mem_unmap(struct os_mem* mem);
void ibtf_mem_sync(struct os_mem* mem, void* addr, size_t bytes, enum rp_sync direction);

// cq.c
rp_status ibtf_cq_create(struct os_cq* cq);
void ibtf_cq_destroy(struct os_cq* cq);
uint32_t ibtf_cq_poll(struct os_cq* cq, uint32_t budget);
void ibtf_cq_arm(struct os_cq* cq);
// Any thread. The next poll completes the request.
void ibtf_cq_add(struct os_cq* cq, struct rp_wr* wr, rp_status status);
rp_status ibtf_recv_cq_create(struct ibtf_recv_cq* recv_cq, struct os_cq* parent, uint32_t entries);
// Any thread. The parent's next poll looks at the receive CQ.
void ibtf_recv_cq_mark(struct ibtf_recv_cq* recv_cq);
void ibtf_recv_cq_destroy(struct ibtf_recv_cq* recv_cq);

// key_thread.c. All but submit sleep.
bool ibtf_key_thread_start(struct ibtf_key_thread* key_thread);
void ibtf_key_thread_stop(struct ibtf_key_thread* key_thread);
void ibtf_key_thread_submit(struct os_ep* ep, struct rp_wr* wr);
// Until it has none of the endpoint's requests.
void ibtf_key_thread_wait(struct os_ep* ep);

// device.c
rp_status ibtf_device_list(struct os_instance* instance, uint32_t index, struct rp_device_info* info);
rp_status ibtf_device_open(struct os_device* device);
void ibtf_device_close(struct os_device* device);

// post.c
rp_status ibtf_post_receive(struct os_ep* ep, struct rp_wr* batch);
rp_status ibtf_post_send(struct os_ep* ep, struct rp_wr* batch);
rp_status ibtf_srq_post(struct os_srq* srq, struct rp_wr* batch);

// channel.c
rp_status ibtf_srq_create(struct os_srq* srq);
void ibtf_srq_destroy(struct os_srq* srq);
rp_status ibtf_channel_create(struct os_ep* ep);
void ibtf_set_cm_state(struct ibtf_ep* state, enum ibtf_cm_state cm_state);
void ibtf_channel_flush(struct os_ep* ep);
void ibtf_channel_free(struct os_ep* ep);
void ibtf_channel_event(ibt_channel_hdl_t channel, ibt_async_code_t code);

// alternate.c. Finding waits for the subnet, and leaves `path` as it is if there is none.
void ibtf_find_alternate(ibt_path_info_t* path, uint16_t pkey);
// Once the channel is ready to send.
rp_status ibtf_time_alternate(const struct os_ep* ep, ibt_channel_hdl_t channel);

// path.c
bool ibtf_paths_init(void);
void ibtf_paths_wait(void);
void ibtf_paths_fini(void);
// Any thread. Runs `run` where it may wait for the subnet.
bool ibtf_dispatch(void (*run)(void*), void* argument);
// With ibtf_lock. Adds a path, unless `port` is 0. Its MTU is left to the caller.
void ibtf_add_path(struct os_paths* paths, const struct ibtf_hca* hca, uint8_t port, uint16_t pkey,
                   const ibt_adds_vect_t* route);
rp_status ibtf_resolve(struct os_ep* ep, uint64_t timeout_ns);
void ibtf_resolve_abandon(struct os_ep* ep);

// close.c
bool ibtf_closes_init(void);
void ibtf_closes_fini(void);
// Slow. Closes and flushes the channel, if there is one, and then calls core_ep_stopped.
void ibtf_close(struct os_ep* ep);

// datagram.c
rp_status ibtf_query(struct os_ep* ep, const struct os_hello* hello);
void ibtf_query_abandon(struct os_ep* ep);
rp_status ibtf_address_handle_create(struct os_address_handle* handle);
void ibtf_address_handle_destroy(struct os_address_handle* handle);

// multicast.c
void ibtf_groups_init(struct ibtf_hca* hca);
// With ibtf_lock. The subnet has forgotten the port's memberships.
void ibtf_groups_lost(struct ibtf_hca* hca, uint8_t port);
rp_status ibtf_join(struct os_membership* membership);
void ibtf_leave(struct os_membership* membership);

// request.c
ibt_cm_status_t ibtf_request_arrived(struct ibtf_service* service, ibt_cm_event_t* event);
ibt_cm_status_t ibtf_query_arrived(void* service, ibt_cm_ud_event_t* event, ibt_cm_ud_return_args_t* reply,
                                   void* reply_data, ibt_priv_data_len_t reply_room);
rp_status ibtf_adopt(struct os_ep* ep, struct os_request* request);
void ibtf_request_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* hello);
rp_status ibtf_accept(struct os_ep* ep, const struct os_hello* hello);
// Rejects the endpoint's request, if it is still unanswered.
void ibtf_request_drop(struct os_ep* ep);

// connection.c
ibt_cm_status_t ibtf_cm_handler(void* service, ibt_cm_event_t* event, ibt_cm_return_args_t* reply, void* reply_data,
                                ibt_priv_data_len_t reply_room);
rp_status ibtf_connect(struct os_ep* ep, const struct os_hello* hello);

// service.c
void ibtf_services_init(void);
void ibtf_services_fini(void);
rp_status ibtf_bind(struct os_ep* ep);
rp_status ibtf_listen(struct os_ep* ep, uint32_t backlog);
void ibtf_unbind(struct os_ep* ep);
// They sleep. Publishing lists the HCA, unless it is listed, and brings listeners to its active ports.
void ibtf_publish_hca(struct ibtf_hca* hca, const struct ibtf_port ports[IBTF_MAX_PORTS]);
void ibtf_withdraw_hca(struct ibtf_hca* hca);

// client.c. They return an errno.
int ibtf_init(void);
int ibtf_fini(void);

// provider.c
extern const struct os_provider ibtf_provider;

#endif
