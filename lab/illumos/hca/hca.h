// SPDX-License-Identifier: MIT OR GPL-2.0-only
// drv/softhca: an InfiniBand HCA and its subnet in software, for tests only. It stands where hermon would, so that the
// real ibtl, ibmf, ibcm and IPoIB run above it.
//
// The subnet has two guests, each with two HCAs of two ports. Posting only queues. The fabric's thread turns requests
// into packets, each a whole message that is addressed by LID and holds no pointer, and delivers them here or over the
// lab's cable. A second thread stands in for the interrupt, and calls completion handlers.
//
// It is as unkind as the drivers are, or worse. Queues have exactly the size asked for, and a slot is free only once
// its completion has been polled. A failed completion has only its id and status. Keys come round as on hermon.
// Freeing a queue pair discards its completions. It has no SQD state, memory windows or user memory regions.
//
// One lock, hca_lock, guards everything. The verbs (verb_*) take it; all else here needs it, unless it says otherwise.
#ifndef RDMAPORT_LAB_ILLUMOS_HCA_HCA_H
#define RDMAPORT_LAB_ILLUMOS_HCA_HCA_H

#include "lab/illumos/lab.h"

#include <sys/ib/ibtl/ibci.h>
#include <sys/list.h>
#include <sys/stdbool.h>
#include <sys/stddef.h>
#include <sys/sysmacros.h>

enum {
    GUESTS = 2,
    HCAS = 2, // in each guest
    PORTS = 2,
    SM_LID = 1,
    MAX_SEGMENTS = 16,
    MAX_DEPTH = 16384,
    MAX_CQ_ENTRIES = 1 << 17,
    MAX_READS = 16,
    WINDOW = 64, // messages that await their answers
    MAX_QPS = 4096,
    MAX_REGIONS = 65536,
    MTU_BYTES = 2048,
    GRH_BYTES = 40,
    MAD_BYTES = 256,
    RESERVED_LKEY = 0x100, // takes kernel addresses as they are
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a variable
#define FOR_EACH(type, name, list) for (type* name = list_head(list); name != NULL; name = list_next(list, name))
#define LIST_OF(list, type) list_create(list, sizeof(type), offsetof(type, link))
// Holds hca_lock to the end of the block.
#define LOCKED __attribute__((cleanup(hca_leave), unused)) const int guard = (mutex_enter(&hca_lock), 0)

extern kmutex_t hca_lock;

static inline void hca_leave(const int* guard)
{
    mutex_exit(&hca_lock);
}

struct ibc_hca_s {
    enum { ABSENT, WORKING, FAILED } state;
    unsigned node; // on the subnet
    bool is_down[PORTS];
    ibc_clnt_hdl_t ibtl;
    ibt_hca_attr_t attr;
    struct ibc_qp_s* gsi[PORTS];
    int objects;
};
extern struct ibc_hca_s hca_slots[HCAS];

struct ibc_pd_s {
    int users;
};

struct ibc_ah_s {
    ibc_pd_hdl_t pd;
    ibt_adds_vect_t route;
};

struct request {
    ibt_send_wr_t wr; // of a receive, only the id and the segments
    ibt_wr_ds_t segments[MAX_SEGMENTS];
    ibt_wr_atomic_t atomic;
    ibt_adds_vect_t route; // these three are a datagram's
    ib_qpn_t qpn;
    ib_qkey_t qkey;
};

// The counts never wrap, and polled <= completed <= posted.
struct work_queue {
    struct request* ring;
    uint_t depth, max_segments;
    uint64_t posted, completed, polled;
};

struct ibc_srq_s {
    ibc_pd_hdl_t pd;
    struct work_queue receives;
    int users;
};

struct ibc_cq_s {
    list_node_t link; // while its handler is due
    ibc_hca_hdl_t hca;
    ibt_cq_hdl_t ibtl;
    struct completion* ring;
    uint_t size;
    uint64_t added, taken;
    ibt_cq_notify_flags_t armed; // or 0
    bool has_overflowed;
    int users;
};

struct ibc_qp_s {
    list_node_t link; // while it has sends that have not completed
    ibc_hca_hdl_t hca;
    ibtl_qp_hdl_t ibtl;
    ib_qpn_t number;
    ibt_qp_alloc_attr_t made;
    ibt_qp_info_t info;
    struct work_queue sends, own_receives;
    struct work_queue* receives; // its own or the shared queue's
    // A connection's. Sends from `completed` up to `transmitted` await their answers.
    uint64_t transmitted;
    uint64_t bytes_in_flight;
    hrtime_t resume_at, timeout_at;
    unsigned retries, rnr_retries;
    bool has_heard;
    uint64_t fetched[2 * WINDOW]; // by sequence number: the answers to atomics, which must not run twice
};

enum packet_kind { DATAGRAM, SEND, WRITE, READ, FETCH_ADD, COMPARE_SWAP, ACK, RNR_NAK, NAK };
enum packet_flag { HAS_IMMEDIATE = 1, IS_SOLICITED = 2, INVALIDATES = 4, HAS_GRH = 8, HAS_MIGRATED = 16 };

static inline bool is_atomic(enum packet_kind kind)
{
    return kind == FETCH_ADD || kind == COMPARE_SWAP;
}

// Its answer brings the bytes.
static inline bool fetches(enum packet_kind kind)
{
    return kind == READ || is_atomic(kind);
}

struct packet {
    list_node_t link; // means nothing on the cable
    enum packet_kind kind;
    unsigned flags;
    ib_lid_t from_lid, to_lid;
    ib_qpn_t from_qpn, to_qpn;
    uint32_t psn;
    uint32_t key; // R_Key or Q_Key
    uint64_t address;
    uint64_t operands[2];
    uint32_t read_bytes;
    uint32_t immediate;
    uint32_t syndrome; // of a NAK, the requester's completion status; of an RNR NAK, the timer's code
    uint8_t service_level;
    uint32_t bytes;
    uint8_t grh[GRH_BYTES];
    uint8_t payload[];
};

// What a scenario can `get`, and `set`.
extern int softhca_cm_loss_percent; // of the connection manager's packets
extern int softhca_cm_packets_lost;
extern int softhca_error_delay_us; // a move to the error state first sleeps for up to this long
extern int softhca_migrations;
extern int softhca_rdma_requests, softhca_kernel_addresses; // Reads and Writes sent, and those that named such a one

// Node n has the LIDs 0x10 * (n + 1) + port. These need no lock.
static inline ib_guid_t guid_of(unsigned node, unsigned port)
{
    return 0x0200000000001000ULL + 0x100 * node + port;
}

static inline ib_lid_t lid_of(unsigned node, unsigned port)
{
    return 0x10 * (node + 1) + port;
}

static inline unsigned node_at(ib_lid_t lid)
{
    return lid / 0x10 - 1;
}

static inline unsigned port_at(ib_lid_t lid)
{
    return lid % 0x10;
}

static inline bool is_port(unsigned port)
{
    return port >= 1 && port <= PORTS;
}

static inline bool is_in_this_guest(ib_lid_t lid)
{
    return node_at(lid) / HCAS == (unsigned)lab_guest;
}

// Fields in network order.
static inline uint64_t load(const uint8_t* from, int bytes)
{
    uint64_t value = 0;
    for (int index = 0; index < bytes; ++index)
        value = value << 8 | from[index];
    return value;
}

static inline void store(uint8_t* to, int bytes, uint64_t value)
{
    for (int index = bytes - 1; index >= 0; --index, value >>= 8)
        to[index] = (uint8_t)value;
}

static inline struct request* oldest(const struct work_queue* queue)
{
    return &queue->ring[queue->completed % queue->depth];
}

static inline bool is_idle(const struct work_queue* queue)
{
    return queue->completed == queue->posted;
}

// driver.c. A verb's result must be gone when its HCA detaches.
void* hca_make(ibc_hca_hdl_t hca, size_t bytes);
void hca_unmake(ibc_hca_hdl_t hca, void* object, size_t bytes);
// The other guest's ports count as up.
bool hca_port_is_up(ib_lid_t lid);
unsigned hca_random(unsigned limit);

// Each of these files fills in its own verbs.
void memory_add_verbs(ibc_operations_t* verbs);
void cq_add_verbs(ibc_operations_t* verbs);
void qp_add_verbs(ibc_operations_t* verbs);
void post_add_verbs(ibc_operations_t* verbs);
void datagram_add_verbs(ibc_operations_t* verbs);

// memory.c
uint64_t memory_total(const ibt_send_wr_t* wr);
// Moves bytes between a flat buffer and memory, which it writes if `access` is a kind of write. False if a key does
// not allow that.
bool memory_copy(ibc_pd_hdl_t pd, const ibt_wr_ds_t* segments, uint_t count, uint_t access, uint8_t* flat,
                 size_t bytes);

// cq.c. Start and stop need no lock.
void cq_start(void);
void cq_stop(void);
// Completes the oldest request of one of the queue pair's queues.
void cq_complete(ibc_qp_hdl_t qp, struct work_queue* queue, ibt_wc_t result, bool is_solicited);
void cq_discard(ibc_qp_hdl_t qp);

// qp.c
ib_lid_t qp_lid(ibc_qp_hdl_t qp);
ibc_qp_hdl_t qp_find(ib_lid_t lid, ib_qpn_t number);
bool qp_can_receive(ibc_qp_hdl_t qp);
void qp_raise(ibc_qp_hdl_t qp, ibt_async_code_t code);
void qp_flush(ibc_qp_hdl_t qp);
void qp_break(ibc_qp_hdl_t qp);
// Completes the oldest receive with `data`, or with nothing if that is null. A failure breaks the queue pair.
ibt_wc_status_t qp_receive(ibc_qp_hdl_t qp, const struct packet* packet, uint8_t* data, uint32_t bytes);

// fabric.c. Start, stop and fabric_packet need no lock.
void fabric_start(void);
void fabric_stop(void);
struct packet* fabric_packet(enum packet_kind kind, uint32_t bytes);
// Null if a local key is bad.
struct packet* fabric_packet_for(ibc_qp_hdl_t qp, const struct request* request, enum packet_kind kind);
// Takes the packet.
void fabric_send(struct packet* packet);
void fabric_kick(ibc_qp_hdl_t qp);
void fabric_forget(ibc_qp_hdl_t qp);

// connected.c. Does one step of the queue pair's sending, and says when the next is due (0: at once).
hrtime_t connected_transmit(ibc_qp_hdl_t qp, hrtime_t now);
void connected_receive(struct packet* packet);

// datagram.c
void datagram_start(void);
void datagram_transmit(ibc_qp_hdl_t qp);
void datagram_receive(struct packet* packet);
bool datagram_is_attached(ibc_qp_hdl_t qp);

// sa.c
void sa_receive(const struct packet* packet);
bool sa_is_member(const uint8_t mgid[16], ib_lid_t lid);
// As a subnet manager that has restarted, or has seen the port go down.
void sa_forget_port(ib_lid_t lid);

#endif
