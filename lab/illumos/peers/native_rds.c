// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A socket of illumos's rdsv3. Its RDMA works only on a process's memory, so the region is mapped into init.
#include "lab/illumos/peers/native.h"

#include <sys/socket.h>

#include <sys/ksocket.h>
#include <sys/mman.h>
#include <sys/rds.h>
#include <sys/socketvar.h>
#include <sys/systm.h>

// The mapping starts with a transfer's iovec. The region starts within a page, so that its cookie has an offset.
enum { REGION_OFFSET = 200, SEND_BUFFER_BYTES = 4 << 20, POLL_US = 10000 };

caddr_t smmap64(caddr_t address, size_t bytes, int protection, int flags, int descriptor, off_t offset);

static ksocket_t the_socket;
static char* memory;

// The value follows the header with no pad. rdsv3 copies a header's length more than it has.
union control {
    struct cmsghdr header;
    char room[2 * sizeof(struct cmsghdr) + sizeof(struct rds_rdma_args)];
};

// What soconfig and the first use of the driver would do.
static int set_up(void)
{
    int error = 0;
    struct sockparams* entry =
        sockparams_create(AF_RDS, SOCK_SEQPACKET, 0, ddi_strdup("sockrds", KM_SLEEP), NULL, 0, 0, KM_SLEEP, &error);
    LAB_TRY(entry != NULL ? sockparams_add(entry) : error);
    memory = smmap64(NULL, REGION_OFFSET + PEER_MAX_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return memory != (caddr_t)-1 ? 0 : ENOMEM;
}

int peer_rds_open(const char* local, uint32_t receive_bytes)
{
    struct sockaddr_in address = native_address(AF_RDS, local, RDS_PORT);
    const uint32_t send_bytes = SEND_BUFFER_BYTES;
    if (memory == NULL)
        LAB_TRY(set_up());
    LAB_TRY(ksocket_socket(&the_socket, AF_RDS, SOCK_SEQPACKET, 0, KSOCKET_SLEEP, kcred));
    LAB_TRY(ksocket_setsockopt(the_socket, SOL_SOCKET, SO_SNDBUF, &send_bytes, sizeof send_bytes, kcred));
    LAB_TRY(ksocket_setsockopt(the_socket, SOL_SOCKET, SO_RCVBUF, &receive_bytes, sizeof receive_bytes, kcred));
    return ksocket_bind(the_socket, (struct sockaddr*)&address, sizeof address, kcred);
}

int peer_rds_close(void)
{
    return ksocket_close(the_socket, kcred);
}

static void attach_control(struct nmsghdr* message, union control* control, int type, const void* value, size_t bytes)
{
    control->header = (struct cmsghdr){sizeof control->header + bytes, SOL_RDS, type};
    bcopy(value, &control->header + 1, bytes);
    message->msg_control = control;
    message->msg_controllen = control->header.cmsg_len;
}

// Takes a datagram or a notification. If that has a control message of `type`, copies it to `value`.
static int receive(struct iovec* buffer, size_t* received, int type, void* value, size_t bytes)
{
    struct nmsghdr message = {.msg_iov = buffer, .msg_iovlen = 1, .msg_controllen = sizeof(union control)};
    const int error = ksocket_recvmsg(the_socket, &message, MSG_DONTWAIT, received, kcred);
    const struct cmsghdr* control = message.msg_control;
    if (control != NULL) {
        if (control->cmsg_type == type)
            bcopy(control + 1, value, bytes);
        kmem_free(message.msg_control, message.msg_controllen);
    }
    return error;
}

static int await_transfer(void)
{
    struct rds_rdma_notify outcome = {.status = -1};
    int error = EAGAIN;
    for (int poll = 0; error == EAGAIN && poll < PEER_PATIENCE_S * (MICROSEC / POLL_US); ++poll) {
        char byte;
        size_t received;
        delay(drv_usectohz(POLL_US));
        error = receive(&(struct iovec){&byte, 1}, &received, RDS_CMSG_RDMA_STATUS, &outcome, sizeof outcome);
    }
    if (error == 0 && outcome.status == RDS_RDMA_SUCCESS)
        return 0;
    lab_say("the transfer ended with errno %d and status %d", error, outcome.status);
    return EIO;
}

int peer_rds_send(const char* node, uint16_t port, const struct rds_datagram* datagram)
{
    struct sockaddr_in address = native_address(AF_RDS, node, port);
    struct iovec payload = {datagram->data, datagram->bytes};
    struct nmsghdr message = {
        .msg_name = &address, .msg_namelen = sizeof address, .msg_iov = &payload, .msg_iovlen = 1};
    const struct rds_iovec region = {(uintptr_t)memory + REGION_OFFSET, datagram->region_bytes};
    const boolean_t transfers = datagram->rdma == READ_REGION || datagram->rdma == WRITE_REGION;
    union control control;
    if (datagram->rdma == OFFER_REGION) {
        const struct rds_get_mr_args offer = {.vec = region, .flags = RDS_RDMA_READWRITE | RDS_RDMA_USE_ONCE};
        attach_control(&message, &control, RDS_CMSG_RDMA_MAP, &offer, sizeof offer);
    } else if (transfers) {
        const struct rds_rdma_args transfer = {
            .cookie = datagram->cookie,
            .remote_vec = {0, region.bytes},
            .local_vec_addr = (uintptr_t)memory,
            .nr_local = 1,
            .flags = RDS_RDMA_NOTIFY_ME | (datagram->rdma == WRITE_REGION ? RDS_RDMA_READWRITE : RDS_RDMA_FENCE)};
        LAB_TRY(copyout(&region, memory, sizeof region) == 0 ? 0 : EFAULT);
        attach_control(&message, &control, RDS_CMSG_RDMA_ARGS, &transfer, sizeof transfer);
    }
    size_t sent;
    const int error = ksocket_sendmsg(the_socket, &message, MSG_DONTWAIT | MSG_XPG4_2, &sent, kcred);
    return error == 0 && transfers ? await_transfer() : error;
}

int peer_rds_receive(struct rds_datagram* datagram)
{
    return receive(&(struct iovec){datagram->data, PEER_MAX_BYTES}, &datagram->bytes, RDS_CMSG_RDMA_DEST,
                   &datagram->cookie, sizeof datagram->cookie);
}

int peer_rds_set_region(const char* data, size_t bytes)
{
    return copyout(data, memory + REGION_OFFSET, bytes) == 0 ? 0 : EFAULT;
}

int peer_rds_get_region(char* data, size_t bytes)
{
    return copyin(memory + REGION_OFFSET, data, bytes) == 0 ? 0 : EFAULT;
}
