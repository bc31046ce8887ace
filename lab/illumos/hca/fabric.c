// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The subnet's switch, and the thread that moves packets. It delivers all that has arrived before it looks at a timer,
// so however slow the machine is, a peer in the same guest never seems dead.
#include "lab/illumos/hca/hca.h"

#include <sys/disp.h>

// With kmem_flags, each buffer of 2 KiB or more is mapped by itself, and freeing it waits for every other busy CPU to
// flush its TLB. On a loaded host that takes tens of milliseconds, with hca_lock held. So packets have a plain cache.
enum { CACHED_BYTES = 16 << 10 };

static kmem_cache_t* packets;
static list_t arrived; // of struct packet
static list_t senders; // of struct ibc_qp_s
static kcondvar_t changed;
static ddi_taskq_t* thread;
static bool stopping;

struct packet* fabric_packet(enum packet_kind kind, uint32_t bytes)
{
    const size_t size = sizeof(struct packet) + bytes;
    struct packet* packet = size <= CACHED_BYTES ? kmem_cache_alloc(packets, KM_SLEEP) : kmem_alloc(size, KM_SLEEP);
    *packet = (struct packet){.kind = kind, .bytes = bytes};
    return packet;
}

static void discard(struct packet* packet)
{
    const size_t size = sizeof *packet + packet->bytes;
    if (size <= CACHED_BYTES)
        kmem_cache_free(packets, packet);
    else
        kmem_free(packet, size);
}

struct packet* fabric_packet_for(ibc_qp_hdl_t qp, const struct request* request, enum packet_kind kind)
{
    const ibt_send_wr_t* wr = &request->wr;
    struct packet* packet = fabric_packet(kind, fetches(kind) ? 0 : memory_total(wr));
    if (!memory_copy(qp->made.qp_pd_hdl, wr->wr_sgl, wr->wr_nds, 0, packet->payload, packet->bytes)) {
        discard(packet);
        return NULL;
    }
    packet->from_lid = qp_lid(qp);
    packet->from_qpn = qp->number;
    packet->flags = ((wr->wr_flags & IBT_WR_SEND_IMMED) && !fetches(kind) ? HAS_IMMEDIATE : 0) |
                    ((wr->wr_flags & IBT_WR_SEND_SOLICIT) ? IS_SOLICITED : 0) |
                    ((wr->wr_flags & IBT_WR_SEND_REMOTE_INVAL) ? INVALIDATES : 0);
    return packet;
}

static void arrive(struct packet* packet)
{
    list_insert_tail(&arrived, packet);
    cv_signal(&changed);
}

// Each guest has a subnet administrator of its own.
void fabric_send(struct packet* packet)
{
    const bool is_multicast = packet->to_lid >= IB_LID_MC_FIRST;
    const bool stays = packet->to_lid == SM_LID || is_in_this_guest(packet->to_lid);
    const bool leaves_port = packet->from_lid == SM_LID || hca_port_is_up(packet->from_lid);
    if (leaves_port && !stays)
        lab_wire_send(packet, sizeof *packet + packet->bytes);
    if (leaves_port && (stays || is_multicast))
        arrive(packet);
    else
        discard(packet);
}

static void come_over_cable(const void* message, size_t bytes)
{
    struct packet* packet = fabric_packet(DATAGRAM, bytes - sizeof *packet);
    bcopy(message, packet, bytes);
    VERIFY3U(bytes, ==, sizeof *packet + packet->bytes);
    list_link_init(&packet->link);
    LOCKED;
    arrive(packet);
}

static void deliver(struct packet* packet)
{
    const bool has_port = is_in_this_guest(packet->to_lid) && hca_port_is_up(packet->to_lid);
    if (packet->kind == DATAGRAM && packet->to_lid == SM_LID)
        sa_receive(packet);
    else if (packet->kind == DATAGRAM && (has_port || packet->to_lid >= IB_LID_MC_FIRST))
        datagram_receive(packet);
    else if (has_port)
        connected_receive(packet);
    discard(packet);
}

void fabric_kick(ibc_qp_hdl_t qp)
{
    if (!list_link_active(&qp->link))
        list_insert_tail(&senders, qp);
    cv_signal(&changed);
}

void fabric_forget(ibc_qp_hdl_t qp)
{
    if (list_link_active(&qp->link))
        list_remove(&senders, qp);
}

static hrtime_t transmit(ibc_qp_hdl_t qp, hrtime_t now)
{
    if (is_idle(&qp->sends))
        fabric_forget(qp);
    else if (qp->info.qp_trans == IBT_UD_SRV)
        datagram_transmit(qp);
    else
        return connected_transmit(qp, now);
    return 0;
}

// Lets the first queue pair that has something to do take one step, and sends it to the back.
static hrtime_t serve_senders(hrtime_t now)
{
    hrtime_t next = now + SEC2NSEC(60);
    FOR_EACH(struct ibc_qp_s, qp, &senders)
    {
        const hrtime_t due = transmit(qp, now);
        next = MIN(next, due);
        if (due != 0)
            continue;
        if (list_link_active(&qp->link)) {
            list_remove(&senders, qp);
            list_insert_tail(&senders, qp);
        }
        break;
    }
    return next;
}

static void run(void* unused)
{
    LOCKED;
    while (!stopping) {
        const hrtime_t now = gethrtime();
        hrtime_t next = 0;
        if (!list_is_empty(&arrived))
            deliver(list_remove_head(&arrived));
        else
            next = serve_senders(now);
        if (next != 0) {
            (void)cv_timedwait_hires(&changed, &hca_lock, next - now, USEC2NSEC(10), 0);
        } else {
            mutex_exit(&hca_lock);
            mutex_enter(&hca_lock);
        }
    }
}

void fabric_start(void)
{
    packets = kmem_cache_create("softhca_packet", CACHED_BYTES, 0, NULL, NULL, NULL, NULL, NULL, KMC_NODEBUG);
    LIST_OF(&arrived, struct packet);
    LIST_OF(&senders, struct ibc_qp_s);
    cv_init(&changed, NULL, CV_DRIVER, NULL);
    thread = ddi_taskq_create(NULL, "softhca_fabric", 1, maxclsyspri, 0);
    VERIFY0(ddi_taskq_dispatch(thread, run, NULL, DDI_SLEEP));
    lab_wire_listen(come_over_cable);
}

void fabric_stop(void)
{
    lab_wire_listen(NULL);
    mutex_enter(&hca_lock);
    stopping = true;
    cv_signal(&changed);
    mutex_exit(&hca_lock);
    ddi_taskq_destroy(thread);
    while (!list_is_empty(&arrived))
        discard(list_remove_head(&arrived));
    cv_destroy(&changed);
    kmem_cache_destroy(packets);
}
