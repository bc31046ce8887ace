// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The seam, part two: what shared code asks of an RDMA stack. Valid C and C++; includes no OS header.
//
// A provider is a thin translation. Shared code keeps the state machine, timeouts, queue depths, Read depths, fences,
// cache syncs, pools and the list of outstanding requests, so a provider validates nothing and flushes nothing.
//
// Objects. The core allocates each os_* object below, zeroed, in one block with `state`: as many bytes as the table
//   asks for, aligned to 8, for the provider's own use. The core fills in the fields not marked "out".
// Contexts. A call marked "slow" may wait for the device, though never for a peer. Slow calls of one
//   loop run one at a time, in order, on a worker, while the loop goes on polling and posting for other endpoints.
//   With OS_PROVIDER_NEVER_SLEEPS they run on the loop instead. All other calls run on the loop.
// Upcalls (core_*) only record and wake. They never call back into the provider, or into a protocol.
// The end of an endpoint is always the same, whatever state it reached and whichever call failed:
//   ep_stop; poll until the device has flushed every request, for half a second at most; ep_close and region_destroy;
//   poll until empty; the core fails what is left.
#ifndef RDMAPORT_OS_PROVIDER_H
#define RDMAPORT_OS_PROVIDER_H

#include "os/pages.h"
#include "rdmaport/datagram.h"

// One provider on one loop.
struct os_instance {
    struct rp_loop* loop;
    enum rp_crc crc;
    void (*capture)(void* context, const void* bytes, size_t count); // as in rp_loop_options
    void* capture_context;
    uint32_t completion_vector; // as in rp_loop_options, so 0 leaves it to cq_create
    void* state;
};

// One device on one loop: its protection domain.
struct os_device {
    struct os_instance* instance;
    uint64_t id;                // the provider's name for it, the same on every loop and never reused
    struct rp_device_info info; // out, but for `size` and `provider`
    uint32_t max_cq_entries;    // out
    // Out. As responder it can overlook the first message until more arrives, as Linux's siw does. The core then posts
    // a Read with no segment to make the peer send something.
    bool overlooks_first_message;
    // Out. It may still read an unsignalled request's memory after later ones have completed: siw lends those pages to
    // TCP. The core then has every request signalled.
    bool keeps_unsignalled_memory;
    // Out, with RP_CAN_PAGE_LISTS: the system's page size, if the device reaches lists by DMA. No fragment then crosses
    // a page. 0 for software, which is given only lists whose fragments all have addresses.
    uint32_t page_bytes;
    void* state;
};

struct os_cq {
    struct os_device* device;
    uint32_t entries;
    void* state;
};

struct os_srq {
    struct os_device* device;
    uint32_t depth;
    void* state;
};

// The core pools these, so `state` is zeroed only before its first use.
//
// Only a device with RP_CAN_PAGE_LISTS sees a list. Unless it also has RP_CAN_GAPS, the core copies ranges to its pool
// until a request fits: its segments take max_segments entries at most, with one for each fragment. The
// last segment of a connection's Send or Write may take more, if its fragments meet at page boundaries, so that
// wants_region can ask for a region. Those of a Read or an exposure always do.
struct os_mem {
    struct os_device* device;
    void* addr;
    size_t bytes;
    uint32_t access; // enum rp_mem_access
    void* state;
    // Null unless it is a page list. `addr`, here and in its segments, is then a position and not a pointer.
    struct os_fragment* fragments;
    size_t fragment_count;
};

// The fragment of a list that holds the byte at `position`, and that byte's offset in it.
static inline const struct os_fragment* os_fragment_at(const struct os_mem* mem, const void* position, size_t* offset)
{
    const size_t start = (uintptr_t)position - (uintptr_t)mem->addr;
    const struct os_fragment* found = mem->fragments;
    for (size_t count = mem->fragment_count; count > 1; count -= count / 2) {
        if (found[count / 2].start <= start)
            found += count / 2;
    }
    *offset = start - found->start;
    return found;
}

// What one side says in the handshake. The depths are the speaker's own.
enum { OS_MAX_PRIVATE_DATA = 512 };
struct os_hello {
    uint32_t responder_resources;
    uint32_t initiator_depth;
    uint32_t private_data_bytes;
    uint8_t private_data[OS_MAX_PRIVATE_DATA];
};

// The primary path, and maybe an alternate. `size` is left to the core.
struct os_paths {
    uint32_t count;
    struct rp_cm_path path[2];
};

// InfiniBand's encodings, for the queue pair's attributes.
struct os_retry {
    uint8_t ack_timeout; // 4.096 us << n; 0: the path's
    uint8_t attempts;    // the retry count and one; 0: as the request says, or 8
    uint8_t rnr_pause;   // see os_rnr_pause_ns
};

static inline uint64_t os_rnr_pause_ns(uint8_t code)
{
    const uint32_t step = code != 0 ? code : 32;
    return step == 1 ? 10000 : (step % 2 != 0 ? 15000ULL : 10000ULL) << step / 2;
}

// A listener or one end of a connection, with its queue pair.
struct os_ep {
    struct os_instance* instance;
    struct rp_addr local; // family 0 until bound. Out: after bind, before core_ep_resolved, before established
    struct rp_addr peer;
    bool is_datagram; // the UDP port space, SIDR and a UD queue pair
    bool is_ipv6_only;
    uint64_t service_id;     // not 0: in place of a port, and with no IP header. A listener's `local` is the wildcard
    uint8_t type_of_service; // 0: the system's default
    struct os_paths paths;   // out, before core_ep_routed
    struct rp_destination destination; // out, before core_ep_established of a datagram connect
    // From qp_create on.
    struct os_device* device;
    struct os_cq* cq;   // for both queues
    struct os_srq* srq; // or null
    uint32_t send_depth;
    uint32_t recv_depth;
    uint32_t flags;     // enum rp_cm_flag
    uint32_t qp_number; // out of qp_create; unique on the device
    uint32_t qkey;      // out of qp_create, for datagrams
    struct os_retry retry;
    uint64_t dead_peer_ns; // never 0; see OS_PROVIDER_WATCHES_PEER
    // Out, by the end of ep_stop. Sends have completed before the peer had them, as on iWARP: core_ep_delivered comes.
    bool awaits_delivery;
    void* state;
};

// A peer's connection request. The provider allocates it and fills it in. It belongs to no loop, and may outlive its
// listener: it ends in exactly one ep_adopt or request_reject, perhaps on another loop. Whatever happens to it
// meanwhile is reported after ep_adopt.
struct os_request {
    uint64_t device_id;
    struct rp_addr local; // for a service id, the core takes these two from the path
    struct rp_addr peer;
    struct os_hello hello; // depths that the handshake does not carry are given as the device's limits
    struct os_paths paths;
    uint64_t opaque[16]; // the core's
};

// A reusable slot for one exposure at a time, on one endpoint: a fast-registration MR, or room for a plain one.
struct os_region {
    struct os_ep* ep;
    struct rp_segment segment;
    uint32_t flags; // RP_WR_REMOTE_*, RP_WR_ZERO_BASED; none: for local use only
    uint32_t key;   // out of post_send. Never 0, and not the key of this slot's last use
    uint64_t addr;  // out of post_send: the peer's address for the first byte, aligned as that byte is
    void* state;
};

// The route to a destination, from a datagram endpoint's own port and source GID. Slots are reused.
struct os_address_handle {
    struct os_ep* ep;
    struct rp_destination destination;
    void* state;
};

struct os_membership {
    struct os_ep* ep;
    struct rp_addr group;
    struct rp_destination destination; // out, before core_membership_changed(RP_OK)
    void* state;
};

// Someone wants to know when device_list would say something new.
struct os_device_watch {
    struct os_instance* instance;
    uint64_t state[10]; // the provider's, zeroed
};

// What the IP addresses and the source port take of a request's private data.
enum { OS_IP_HEADER_BYTES = 36 };
enum { OS_DATAGRAM_HEADER_BYTES = 40 };

// The head of rp_wr.opaque.
struct os_wr {
    struct rp_wr* next;       // in the batch being posted. The provider may reuse it until it completes the request
    struct os_region* region; // of RP_OP_EXPOSE and RP_OP_REVOKE; or holds the last segment, see wants_region
    struct os_address_handle* address_handle; // of a datagram Send; rp_wr.destination has the queue pair and Q_Key
    const struct rp_buffer* header; // of a datagram receive: scatter the route header here, before the segments
    uint64_t scratch[3];            // the provider's, until it completes the request
    // With OS_PROVIDER_SIGNALS_SELECTIVELY: a Send or Write that needs core_complete only if it fails. The next request
    // of the batch is a Send or Write too, and the core takes its completion for both.
    bool is_unsignalled;
};

static inline struct os_wr* os_wr_of(struct rp_wr* wr)
{
    return (struct os_wr*)wr->opaque;
}

static inline bool os_is_atomic(uint16_t op)
{
    return op == RP_OP_FETCH_ADD || op == RP_OP_COMPARE_SWAP;
}

// The device gets only the first 8 bytes of an atomic's segment, which is rp_wr.bytes, and writes them in host order.
static inline struct rp_operands* os_operands_of(const struct rp_wr* atomic)
{
    return (struct rp_operands*)atomic->segments[0].addr;
}

// An rp_mem starts with its os_mem.
static inline struct os_mem* os_mem_of(const struct rp_segment* segment)
{
    return (struct os_mem*)segment->mem;
}

enum os_provider_flag {
    OS_PROVIDER_NEVER_SLEEPS = 1 << 0,
    // It holds the passive side's Sends itself where it must, so the core does not.
    OS_PROVIDER_HOLDS_PASSIVE = 1 << 1,
    // It sees the wire, and honours os_instance.capture.
    OS_PROVIDER_CAPTURES = 1 << 2,
    // It obeys os_wr.is_unsignalled. A connection's Sends and Writes then complete in order, failed ones too.
    OS_PROVIDER_SIGNALS_SELECTIVELY = 1 << 3,
    // It ends a connection with RP_E_TIMEOUT once the peer's host has not answered for os_ep.dead_peer_ns. Otherwise
    // the core probes a silent peer with empty Writes, and counts on the device to fail them.
    OS_PROVIDER_WATCHES_PEER = 1 << 4,
    // Its ep_stop may return before the peer has answered. It calls core_ep_stopped when done, however late.
    OS_PROVIDER_STOPS_LATER = 1 << 5,
    // "auto" leaves it out, since it speaks on no standard wire.
    OS_PROVIDER_BY_NAME_ONLY = 1 << 6,
    // It obeys os_ep.service_id, on those of its devices that have RP_CAN_SERVICE_ID.
    OS_PROVIDER_SERVICE_IDS = 1 << 12,
};

enum os_region_need {
    OS_REGION_NONE,
    OS_REGION_LOCAL,       // too scattered for the device's gather list
    OS_REGION_REMOTE_SINK, // iWARP places Read Responses under a remotely writable key
};

// Entries marked "optional" may be null. A failed create, open or map leaves nothing to undo.
struct os_provider {
    const char* name;
    uint32_t flags; // enum os_provider_flag
    uint32_t instance_bytes, device_bytes, cq_bytes, srq_bytes, mem_bytes, ep_bytes, region_bytes;

    // Both optional. They may sleep, and run while the loop is not turning. Failing to open drops the provider from
    // an "auto" loop.
    rp_status (*open)(struct os_instance* instance);
    void (*close)(struct os_instance* instance);
    // Optional. The turn has posted all that it will, and the next may be long in coming.
    void (*end_turn)(struct os_instance* instance);
    // Optional. Whether "auto" should pick this provider for a local address (maybe a wildcard) or for a peer.
    bool (*serves)(struct os_instance* instance, const struct rp_addr* addr, bool is_local);
    // Fills in all but `size` and `provider`; no `ports` means one that is always up. RP_E_NO_DEVICE past the last.
    rp_status (*device_list)(struct os_instance* instance, uint32_t index, struct rp_device_info* info);
    // Optional as a pair. Between them, call core_devices_changed after each change of a device or its ports.
    void (*watch_start)(struct os_device_watch* watch);
    void (*watch_stop)(struct os_device_watch* watch);

    // Slow. RP_E_DEVICE_REMOVED if `id` has gone. Close comes after everything on the device has been destroyed.
    rp_status (*device_open)(struct os_device* device);
    void (*device_close)(struct os_device* device);

    // Optional as a group: a provider may complete requests from its own handlers on the loop.
    rp_status (*cq_create)(struct os_cq* cq); // slow
    void (*cq_destroy)(struct os_cq* cq);     // slow; no core_cq_ready after it
    // Takes up to `budget` entries, calls core_complete for each, and returns how many. Fewer means empty.
    // It runs while slow calls close endpoints, so it may touch the request but not the request's endpoint or region.
    uint32_t (*cq_poll)(struct os_cq* cq, uint32_t budget);
    // Asks for one core_cq_ready at the next completion. The core polls again afterwards, so nothing is missed.
    // It arms only once polling has stopped paying, and may do so while the queue is still armed.
    void (*cq_arm)(struct os_cq* cq);

    // Optional with RP_CAN_SHARE_RECEIVES.
    rp_status (*srq_create)(struct os_srq* srq); // slow
    void (*srq_destroy)(struct os_srq* srq);     // slow
    rp_status (*srq_post)(struct os_srq* srq, struct rp_wr* batch);

    // All optional. Unmapping must not change the memory: the core has synced whatever the device wrote.
    rp_status (*mem_map)(struct os_mem* mem);
    void (*mem_unmap)(struct os_mem* mem);
    void (*mem_sync)(struct os_mem* mem, void* addr, size_t bytes, enum rp_sync direction);

    // An endpoint starts with ep_bind, ep_resolve_addr or ep_adopt. After a failed bind only ep_stop and ep_close come.
    rp_status (*ep_bind)(struct os_ep* ep);
    rp_status (*ep_listen)(struct os_ep* ep, uint32_t backlog);          // then core_ep_request, any number of times
    rp_status (*ep_resolve_addr)(struct os_ep* ep, uint64_t timeout_ns); // then core_ep_resolved or core_ep_ended
    // Optional. Then core_ep_routed or core_ep_ended.
    rp_status (*ep_resolve_route)(struct os_ep* ep, uint64_t timeout_ns);
    // Slow. Owns the request from here on, on failure too. Followed by qp_create and ep_accept; if the accept never
    // comes, ep_stop rejects.
    rp_status (*ep_adopt)(struct os_ep* ep, struct os_request* request);
    // Slow. Sends the private data of `hello` and frees the request.
    void (*request_reject)(struct os_instance* instance, struct os_request* request, const struct os_hello* hello);
    // Optional; asked twice a second of a request that is not yet answered. Whether its caller has gone.
    bool (*request_is_abandoned)(struct os_request* request);
    // Slow. Receives may be posted once it returns.
    rp_status (*qp_create)(struct os_ep* ep);
    // Slow. Then core_ep_established or core_ep_ended.
    rp_status (*ep_connect)(struct os_ep* ep, const struct os_hello* hello);
    rp_status (*ep_accept)(struct os_ep* ep, const struct os_hello* hello);
    // Slow. Tells the peer, and moves the queue pair to the error state. With a shared receive queue, returns only when
    // every receive that it took has reached the completion queue. Nothing is posted to the endpoint from here on.
    void (*ep_stop)(struct os_ep* ep);
    // Slow. Frees everything, and revokes the keys that are still open unless region_destroy will. Afterwards the
    // device touches none of its memory, and only core_ep_delivered names it.
    void (*ep_close)(struct os_ep* ep);

    // Both optional and slow. Destroy comes after ep_close, and ends an exposure that is still valid.
    rp_status (*region_create)(struct os_region* region);
    void (*region_destroy)(struct os_region* region);
    // Optional. In place of RP_OP_REVOKE, for a key that the peer has invalidated: let go of the memory at once.
    void (*region_forget)(struct os_region* region);
    // Optional; asked of each Send, Write and Read with a segment. Unless the answer is OS_REGION_NONE, the core posts
    // an RP_OP_EXPOSE of the last segment just before the request, and an RP_OP_REVOKE once it has completed. The
    // provider then addresses that segment through os_wr.region.
    enum os_region_need (*wants_region)(struct os_ep* ep, const struct rp_wr* wr);

    // A batch is linked through os_wr.next, and fits the queue if each request takes one entry. Failure ends the
    // connection, so it does not matter how much of the batch went in. Sends come only after core_ep_established.
    // RP_OP_EXPOSE and RP_OP_REVOKE may be done and completed on the spot. An exposure fails alone if it is completed
    // during the call, or later with RP_E_NO_RESOURCES or RP_E_NO_MEMORY; the batch goes on. Its memory is
    // os_region.segment; the request's further segments are the core's business.
    rp_status (*post_receive)(struct os_ep* ep, struct rp_wr* batch);
    rp_status (*post_send)(struct os_ep* ep, struct rp_wr* batch);

    // Optional with RP_CAN_DATAGRAM; all slow. A datagram queue pair is ready to send when qp_create returns, and may
    // never connect or accept. After its ep_accept, call core_ep_established at once. Handles go after ep_close.
    uint32_t address_handle_bytes, membership_bytes;
    rp_status (*address_handle_create)(struct os_address_handle* handle);
    void (*address_handle_destroy)(struct os_address_handle* handle);
    // Optional with RP_CAN_MULTICAST. Join, and attach the queue pair; then core_membership_changed. Leave comes before
    // ep_stop, once for each join that returned RP_OK, whatever was reported; no upcall follows it.
    rp_status (*group_join)(struct os_membership* membership);
    void (*group_leave)(struct os_membership* membership);
};

// On the loop, at most once for each request. For a successful receive the provider first sets `bytes`, `flags`, and
// `remote_key` or `immediate` where the flags say so. `qp_number` is read only for shared receives.
// `bytes` is what lies in the receive's segments, so it is 0 for a Write with immediate data.
// A datagram's `bytes` counts its header; also set qp_number, lid, service_level and is_global in wr->destination.
OS_API void core_complete(struct rp_wr* wr, rp_status status, uint32_t qp_number);

// With RP_CAN_EXPOSE_WITH_SEND, inside post_send: os_region.key and `addr` are set. Call it, or complete the exposure,
// before reading the bytes of any later request, since the core may now write the key there. Such a device's exposure
// with more than one segment never fails alone: post_send fails instead, without posting what is behind it.
OS_API void core_exposure_keyed(struct rp_wr* wr);

// On the loop, when a registration of the provider's own has failed for lack of memory. Unmaps the pool's idle slabs,
// through mem_unmap, and says whether there were any.
OS_API bool core_device_reclaim(struct os_device* device);

// Any context, all of them.
OS_API void core_cq_ready(struct os_cq* cq);
// Between device_open and device_close. The core ends everything on the device and then closes it, without needing
// the application's help; the provider may wait for that, on a thread of its own.
OS_API void core_device_removed(struct os_device* device);
OS_API void core_devices_changed(struct os_device_watch* watch);
OS_API void core_ep_request(struct os_ep* listener, struct os_request* request);
// With OS_PROVIDER_STOPS_LATER: once for each ep_stop, perhaps inside it.
OS_API void core_ep_stopped(struct os_ep* ep);
OS_API void core_ep_address_changed(struct os_ep* ep);
OS_API void core_membership_changed(struct os_membership* membership, rp_status status);
// Of each of the following, only the first call for an endpoint counts. They are ignored once it is ending.
OS_API void core_ep_resolved(struct os_ep* ep, uint64_t device_id);
OS_API void core_ep_routed(struct os_ep* ep);
// `hello` is the peer's reply on the active side, and null on the passive side.
OS_API void core_ep_established(struct os_ep* ep, const struct os_hello* hello);
// Any failure or close, a listener's too. One meaning on every provider: RP_E_REJECTED, the peer's application said
// no (`hello` has its data; otherwise null); RP_E_REFUSED, nothing listens; RP_E_TIMEOUT; RP_E_UNREACHABLE, no route;
// RP_E_NO_DEVICE, no device serves the address; RP_E_PEER_CLOSED, an orderly close; RP_E_DEVICE_REMOVED; or the fault.
OS_API void core_ep_ended(struct os_ep* ep, rp_status status, const struct os_hello* hello);
// Exactly once if os_ep.awaits_delivery, within seconds of ep_stop; the final event waits for it. RP_OK: the peer has
// every Send and Write that completed. Otherwise RP_E_UNDELIVERED, or how the connection had already ended.
OS_API void core_ep_delivered(struct os_ep* ep, rp_status status);

#endif
