// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our RDS node, on the standard port, with one socket.
#include "lab/illumos/peers/ours.h"

#include "rdmaport/rds.h"

// The region starts within a page, so that its cookie has an offset.
enum { REGION_OFFSET = 100, MEMORY_BYTES = REGION_OFFSET + PEER_MAX_BYTES };

static struct rp_rds_node* node;
static struct rp_rds_socket* the_socket;
static char* memory;

// Set by a scenario. The connection is dropped when that many more datagrams have been sent, or arrivals announced.
int ours_rds_reset_after;

struct opening {
    struct rp_addr local;
    uint32_t receive_bytes;
};

struct sending {
    struct rp_rds_message message;
    const struct rds_datagram* datagram;
};

static void count_towards_reset(void)
{
    if (ours_rds_reset_after > 0 && --ours_rds_reset_after == 0)
        rp_rds_reset(node, NULL);
}

static void on_event(void* unused, const struct rp_rds_event* event)
{
    if (event->flags & RP_RDS_READABLE)
        count_towards_reset();
}

static rp_status open_socket(void* context)
{
    const struct opening* opening = context;
    const struct rp_rds_node_options for_node = {.size = sizeof for_node, .local = opening->local};
    const struct rp_rds_socket_options for_socket = {
        .size = sizeof for_socket, .port = RDS_PORT, .receive_bytes = opening->receive_bytes, .handler = on_event};
    const rp_status status = rp_rds_node_create(ours_loop, &for_node, &node);
    return status != RP_OK ? status : rp_rds_open(node, &for_socket, &the_socket);
}

int peer_rds_open(const char* local, uint32_t receive_bytes)
{
    const struct opening opening = {ours_address(local, RP_RDS_CM_PORT), receive_bytes};
    memory = kmem_alloc(MEMORY_BYTES, KM_SLEEP);
    return ours_call(open_socket, &opening);
}

static rp_status close_node(void* unused)
{
    rp_rds_node_destroy(node);
    node = NULL;
    return RP_OK;
}

// Every region that was offered has been used, and so released.
int peer_rds_close(void)
{
    LAB_TRY(ours_call(close_node, NULL));
    if (memory != NULL)
        kmem_free(memory, MEMORY_BYTES);
    memory = NULL;
    return 0;
}

static void on_released(void* unused, rp_status status)
{
    if (status != RP_OK)
        cmn_err(CE_WARN, "lab: a region ended with %s", rp_status_name(status));
}

static void on_transferred(void* waiter, rp_status status)
{
    rp_waiter_finish(waiter, status);
}

static void start_sending(struct rp_waiter* waiter, void* context)
{
    struct sending* sending = context;
    const struct rds_datagram* datagram = sending->datagram;
    const struct rp_rds_region_options region = {.size = sizeof region,
                                                 .flags = RP_RDS_READ | RP_RDS_WRITE | RP_RDS_USE_ONCE,
                                                 .addr = memory + REGION_OFFSET,
                                                 .bytes = datagram->region_bytes,
                                                 .done = on_released};
    const struct rp_rds_transfer transfer = {.size = sizeof transfer,
                                             .flags = datagram->rdma == READ_REGION ? RP_RDS_READ | RP_RDS_FENCE
                                                                                    : RP_RDS_WRITE,
                                             .cookie = datagram->cookie,
                                             .addr = memory + REGION_OFFSET,
                                             .bytes = datagram->region_bytes,
                                             .done = on_transferred,
                                             .context = waiter};
    rp_status status = RP_OK;
    if (datagram->rdma == OFFER_REGION)
        status = rp_rds_region_create(the_socket, &region, &sending->message.region);
    else if (datagram->rdma != NO_RDMA)
        sending->message.transfer = &transfer;
    if (status == RP_OK)
        status = rp_rds_send(the_socket, &sending->message);
    if (status == RP_OK)
        count_towards_reset();
    if (status != RP_OK || sending->message.transfer == NULL)
        rp_waiter_finish(waiter, status);
}

int peer_rds_send(const char* to, uint16_t port, const struct rds_datagram* datagram)
{
    struct sending sending = {{.size = sizeof sending.message,
                               .port = port,
                               .node = ours_address(to, RP_RDS_CM_PORT),
                               .data = datagram->data,
                               .bytes = datagram->bytes},
                              datagram};
    return ours_errno(rp_loop_await(ours_loop, start_sending, &sending));
}

static rp_status receive(void* context)
{
    struct rds_datagram* datagram = context;
    struct rp_rds_datagram got = {.size = sizeof got};
    const rp_status status = rp_rds_receive(the_socket, datagram->data, PEER_MAX_BYTES, 0, &got);
    datagram->bytes = got.full_bytes;
    datagram->cookie = got.cookie;
    return status;
}

int peer_rds_receive(struct rds_datagram* datagram)
{
    return ours_call(receive, datagram);
}

int peer_rds_set_region(const char* data, size_t bytes)
{
    bcopy(data, memory + REGION_OFFSET, bytes);
    return 0;
}

int peer_rds_get_region(char* data, size_t bytes)
{
    bcopy(memory + REGION_OFFSET, data, bytes);
    return 0;
}

static rp_status describe(void* info)
{
    return rp_rds_peer_next(node, NULL, info);
}

int lab_step_rds_connection(int argc, char** argv)
{
    struct rp_rds_peer_info info = {.size = sizeof info};
    LAB_TRY(ours_call(describe, &info));
    lab_say("version = %x", info.version);
    lab_say("connects = %lu", info.connects);
    lab_say("unacknowledged = %lu", info.unsent + info.unacknowledged);
    return 0;
}
