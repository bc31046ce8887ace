// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The state and the functions that the files of the rdma-core provider share. provider.c explains the design.
#ifndef RDMAPORT_LINUX_VERBS_VERBS_H
#define RDMAPORT_LINUX_VERBS_VERBS_H

#include "linux/common/cm_event.h"
#include "linux/common/codes.h"
#include "linux/verbs/domain.h"
#include "os/posix/posix.h"
#include "os/provider.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum { VERBS_EVENT_BUDGET = 32 };

// Counted, because an unanswered request may outlive the loop that received it.
struct verbs_channel {
    struct rdma_event_channel* native;
    atomic_uint references;
    LIST_ENTRY(verbs_channel) entry;
};

struct verbs_request {
    struct os_request base;
    struct rdma_cm_id* id;
    struct verbs_channel* channel;
};

// An endpoint's id goes from live to stopped, perhaps to orphan, and to dying. Only a live one reports its events.
enum verbs_link_state {
    VERBS_LIVE,
    VERBS_STOPPED,  // by ep_stop
    VERBS_ORPHAN,   // its endpoint is closed, but its iWARP handshake has yet to end
    VERBS_DYING,    // being destroyed
    VERBS_SENTINEL, // never had an endpoint: bound to a device only to hear of its removal
};

// The context of an rdma_cm_id, and of its queue pair. What events read or write is under the instance's lock.
struct verbs_link {
    enum verbs_link_state state;
    enum rpl_handshake handshake;
    struct os_ep* ep;
    struct rdma_cm_id* id;
    struct ibv_qp* qp;
    struct ibv_pd* pd;                 // null if the queue pair is in the device's
    struct verbs_link* ipv4_twin;      // of a listener on the IPv6 wildcard
    struct verbs_connector* connector; // on siw, from ep_connect until it is established or stopped
    bool is_passive;
    bool has_last_receive;
    atomic_uchar source_gid_index; // of a datagram endpoint
    LIST_ENTRY(verbs_link) entry;  // sentinels and orphans
};

enum { VERBS_RECENT_KEYS = 255, VERBS_PARKED_KEYS = VERBS_RECENT_KEYS + 1 };

// The state of an os_region.
struct verbs_exposure {
    struct ibv_mr* mr;
    LIST_ENTRY(verbs_exposure) entry;
};

struct verbs_exposures {
    LIST_HEAD(, verbs_exposure) live;
    uint32_t serial;
    uint32_t oldest_key;
    uint32_t recent_keys[VERBS_RECENT_KEYS]; // a ring of the last that were revoked
};

enum verbs_stream_state {
    VERBS_STREAM_OPEN,
    VERBS_STREAM_STOPPING, // core_ep_stopped is owed
    VERBS_STREAM_CLOSING,  // core_ep_delivered is owed
};

// The TCP stream under a connection on siw.
struct verbs_stream {
    struct os_ep* ep; // null unless it is watched
    uint64_t due_ns;
    enum verbs_stream_state state;
    uint64_t since_ns; // the start of stopping or closing
    LIST_ENTRY(verbs_stream) entry;
};

struct verbs_streams {
    LIST_HEAD(, verbs_stream) all;
    int diagnostics; // -1 if TCP cannot be seen
    int timer;
    uint64_t due_ns;
};

// The state of an os_ep. Its link may outlive it, as an orphan.
struct verbs_ep {
    struct verbs_link* link;
    struct verbs_domain domain;
    struct verbs_exposures exposures;
    struct verbs_stream stream;
};

struct verbs_membership {
    bool is_attached;
    union ibv_gid gid;
    uint16_t lid;
};

struct verbs_device {
    struct os_device* owner;
    struct ibv_context* context;
    struct ibv_pd* pd;
    struct ibv_comp_channel* completions;
    struct verbs_source {
        struct verbs_device* device;
        void (*read)(struct verbs_device* device);
    } completion_source, async_source, stream_source;
    uint32_t max_srq_segments;
    struct rpl_quirks quirks;
    struct verbs_domains domains;
    struct verbs_streams streams;             // on siw
    struct ibv_mr* parked[VERBS_PARKED_KEYS]; // a ring; see exposure.c
    uint32_t parkings;
    LIST_ENTRY(verbs_device) entry;
};

struct verbs_instance {
    struct rp_loop* loop;
    struct verbs_channel* channel;
    struct posix_watch cm_watch;
    struct posix_watch device_watch; // an epoll set, since the worker opens devices and may not touch a watch
    struct posix_watch hot_plug_watch;
    pthread_mutex_t lock;
    LIST_HEAD(, verbs_device) devices;
    LIST_HEAD(, verbs_link) unowned;
};

#define VERBS_INSTANCE_OF(watch, member)                                                                               \
    ((struct verbs_instance*)((char*)(watch)-offsetof(struct verbs_instance, member)))

static inline struct verbs_instance* verbs_instance_of(const struct os_instance* instance)
{
    return instance->state;
}

static inline struct verbs_device* verbs_device_of(const struct os_device* device)
{
    return device->state;
}

static inline struct verbs_ep* verbs_ep_of(const struct os_ep* ep)
{
    return ep->state;
}

// The state of a completion queue, shared receive queue or address handle is one pointer.
#define VERBS_HANDLE(type, object) (*(struct type**)(object)->state)

static inline uint32_t verbs_min(uint32_t left, uint32_t right)
{
    return left < right ? left : right;
}

// The kernel's index is not reused soon, as a name or a GUID is when a device comes back.
static inline uint64_t verbs_device_id(struct ibv_device* device)
{
    const int index = ibv_get_device_index(device);
    return index >= 0 ? (uint64_t)index + 1 : ibv_get_device_guid(device);
}

// From enum ibv_mtu.
static inline uint32_t verbs_mtu_bytes(uint32_t code)
{
    return 128U << verbs_min(code, IBV_MTU_4096);
}

// Each file calls only those above it. domain.c comes after errors.c, and has a header of its own.

// errors.c
rp_status verbs_status(int error);
// Notes which call failed, for rp_loop_explain.
rp_status verbs_fail(struct rp_loop* loop, const char* call, int error);
// The same for a call that pins `bytes` of memory; 0 if the library chooses how much.
rp_status verbs_fail_to_pin(struct rp_loop* loop, const char* call, int error, size_t bytes);

// channel.c
// Null with errno set on failure.
struct verbs_channel* verbs_channel_create(void);
void verbs_channel_put(struct verbs_channel* channel);

// link.c
struct verbs_link* verbs_link_create(struct verbs_instance* instance, struct os_ep* ep);
// Waits until the link's events have been acknowledged, so the worker must not hold the lock.
void verbs_link_free(struct verbs_link* link);
// Without the lock. Destroys the orphans that use this queue or, for null, every orphan and sentinel.
void verbs_destroy_unowned(struct verbs_instance* instance, const void* queue);

// watch.c
void verbs_watch_start(struct os_device_watch* owner);
void verbs_watch_stop(struct os_device_watch* owner);

// removal.c
void verbs_watch_hot_plug(struct verbs_instance* instance);
// With the lock. `context` is librdmacm's, or null.
void verbs_on_removal(struct verbs_instance* instance, const struct ibv_context* context);
// With the lock. Makes sure that the removal of the device of `seen` will be heard of.
void verbs_watch_removal(struct verbs_instance* instance, struct rdma_cm_id* seen);

// address.c
bool verbs_serves(struct os_instance* instance, const struct rp_addr* addr, bool is_local);
rp_status verbs_refuse_loopback(struct rp_loop* loop, const struct rp_addr* addr);

// exposure.c
void verbs_exposures_open(struct verbs_exposures* exposures);
// Slow. Ends those that were never revoked.
void verbs_exposures_close(struct verbs_exposures* exposures);
void verbs_release_parked_keys(struct verbs_device* device);
rp_status verbs_region_expose(struct os_region* region);
void verbs_region_revoke(struct os_region* region);
enum os_region_need verbs_wants_region(struct os_ep* ep, const struct rp_wr* wr);

// queues.c
rp_status verbs_cq_create(struct os_cq* cq);
void verbs_cq_destroy(struct os_cq* cq);
uint32_t verbs_cq_poll(struct os_cq* cq, uint32_t budget);
void verbs_cq_arm(struct os_cq* cq);
rp_status verbs_srq_create(struct os_srq* srq);
void verbs_srq_destroy(struct os_srq* srq);

// post.c
rp_status verbs_srq_post(struct os_srq* srq, struct rp_wr* batch);
rp_status verbs_post_receive(struct os_ep* ep, struct rp_wr* batch);
rp_status verbs_post_send(struct os_ep* ep, struct rp_wr* batch);

// datagram.c
// Takes a UD queue pair from INIT to ready-to-send. Returns 0 or an errno.
int verbs_datagram_start(struct verbs_link* link);
// Also takes the source GID that rdma_cm chose for it.
void verbs_read_destination(struct verbs_link* link, const struct rdma_ud_param* said,
                            struct rp_destination* destination);
rp_status verbs_address_handle_create(struct os_address_handle* handle);
void verbs_address_handle_destroy(struct os_address_handle* handle);
rp_status verbs_group_join(struct os_membership* membership);
void verbs_group_leave(struct os_membership* membership);
// With the lock.
void verbs_on_membership_event(struct verbs_link* link, const struct rdma_cm_event* event);

// qp.c
rp_status verbs_qp_create(struct os_ep* ep);
rp_status verbs_handshake_failure(struct os_ep* ep, const char* call, int error);
// Takes an InfiniBand or RoCE queue pair to ready-to-send, under our own Read depths. Returns 0 or an errno.
int verbs_qp_start(struct verbs_link* link, uint32_t responder_resources, uint32_t initiator_depth);

// siw_connect.c
// As rdma_connect, which it calls on a thread.
int verbs_siw_connect(struct rdma_cm_id* id, struct rdma_conn_param* parameters);
// Both with the lock; the first once the connection is up.
void verbs_siw_finish_connect(struct verbs_link* link);
void verbs_siw_cancel_connect(struct verbs_link* link);

// siw_stream.c
// Returns 0 or an errno.
int verbs_streams_open(struct verbs_streams* streams, struct rp_loop* loop);
// The rest with the lock.
void verbs_streams_close(struct verbs_streams* streams);
void verbs_streams_check(struct verbs_device* device);
void verbs_stream_watch(struct os_ep* ep);
// Takes the place of rdma_disconnect and core_ep_stopped for a watched stream.
void verbs_stream_stop(struct verbs_stream* stream);

// device_events.c
void verbs_devices_ready(struct posix_watch* watch, unsigned io);
// Both with the lock.
void verbs_read_completion_events(struct verbs_device* device);
void verbs_read_async_events(struct verbs_device* device);

// device.c
rp_status verbs_device_list(struct os_instance* instance, uint32_t index, struct rp_device_info* info);
rp_status verbs_device_open(struct os_device* device);
void verbs_device_close(struct os_device* device);

// events.c
void verbs_cm_ready(struct posix_watch* watch, unsigned io);

// endpoint.c
rp_status verbs_ep_bind(struct os_ep* ep);
rp_status verbs_ep_listen(struct os_ep* ep, uint32_t backlog);
rp_status verbs_ep_resolve_addr(struct os_ep* ep, uint64_t timeout_ns);
rp_status verbs_ep_resolve_route(struct os_ep* ep, uint64_t timeout_ns);
rp_status verbs_ep_adopt(struct os_ep* ep, struct os_request* request);
void verbs_request_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* hello);
rp_status verbs_ep_connect(struct os_ep* ep, const struct os_hello* hello);
rp_status verbs_ep_accept(struct os_ep* ep, const struct os_hello* hello);
void verbs_ep_stop(struct os_ep* ep);
void verbs_ep_close(struct os_ep* ep);

#endif
