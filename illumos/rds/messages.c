// SPDX-License-Identifier: MIT OR GPL-2.0-only
// sendmsg, recvmsg and poll, and what the library needs of the system to serve them.
#include "illumos/rds/af_rds.h"

#include <sys/file.h>
#include <sys/poll.h>
#include <sys/uio.h>

enum { MAX_NOTICES = 8, NOTICE_BYTES = sizeof(struct cmsghdr) + sizeof(struct rds_rdma_notify) };

struct call {
    uio_t* uio;
    size_t control_bytes;
    uint8_t controls[MAX_NOTICES * NOTICE_BYTES];
};

static bool copy_in(void* to, uint64_t from, size_t bytes)
{
    return copyin((void*)from, to, bytes) == 0;
}

static bool copy_out(uint64_t to, const void* from, size_t bytes)
{
    return copyout(from, (void*)to, bytes) == 0;
}

static bool read_data(void* context, void* to, size_t bytes)
{
    return uiomove(to, bytes, UIO_WRITE, ((struct call*)context)->uio) == 0;
}

static bool write_data(void* context, const void* from, size_t bytes)
{
    return uiomove((void*)from, bytes, UIO_READ, ((struct call*)context)->uio) == 0;
}

// Each of RDS's control messages is a whole number of words, so none needs padding.
static void write_control(void* context, int type, const void* data, size_t bytes)
{
    struct call* call = context;
    const struct cmsghdr header = {(socklen_t)(sizeof header + bytes), SOL_RDS, type};
    VERIFY(call->control_bytes + header.cmsg_len <= sizeof call->controls);
    bcopy(&header, call->controls + call->control_bytes, sizeof header);
    bcopy(data, call->controls + call->control_bytes + sizeof header, bytes);
    call->control_bytes += header.cmsg_len;
}

static void query(void* context, struct rp_afrds_settings* settings)
{
    const struct rprds_socket* socket = context;
    *settings = (struct rp_afrds_settings){.send_bytes = socket->send_bytes, .receive_bytes = socket->receive_bytes};
}

// sockfs answers for POLLOUT, and holds senders back, by what it was last told.
void rprds_update_flow(struct rprds_socket* socket)
{
    mutex_enter(&socket->flow_lock);
    const boolean_t is_full = (rp_afrds_poll(socket->file) & RP_AFRDS_WRITABLE) == 0;
    if (is_full != socket->is_full)
        socket->upcalls->su_txq_full(socket->upper, is_full);
    socket->is_full = is_full;
    mutex_exit(&socket->flow_lock);
}

static void wake(void* context, uint32_t ready)
{
    struct rprds_socket* socket = context;
    int error;
    if ((ready & RP_AFRDS_WRITABLE) != 0)
        rprds_update_flow(socket);
    if ((ready & RP_AFRDS_READABLE) != 0)
        (void)socket->upcalls->su_recv(socket->upper, NULL, 0, 0, &error, NULL);
}

const struct rp_afrds_system rprds_system = {
    .size = sizeof rprds_system,
    .abi = RP_AFRDS_ILLUMOS,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .read_data = read_data,
    .write_data = write_data,
    .write_control = write_control,
    .pin = rprds_pin,
    .unpin = rprds_unpin,
    .query = query,
    .wake = wake,
};

short rprds_poll(sock_lower_handle_t handle, short events, int has_any, cred_t* credentials)
{
    return (rp_afrds_poll(rprds_socket(handle)->file) & RP_AFRDS_READABLE) != 0 ? POLLIN | POLLRDNORM : 0;
}

static boolean_t may_wait(const uio_t* uio, const struct nmsghdr* message)
{
    return (message->msg_flags & MSG_DONTWAIT) == 0 && (uio->uio_fmode & (FNDELAY | FNONBLOCK)) == 0;
}

static int take_controls(const struct nmsghdr* message, struct rp_afrds_call* send)
{
    const uint8_t* const controls = message->msg_control;
    for (size_t at = 0; at + sizeof(struct cmsghdr) <= message->msg_controllen;) {
        const struct cmsghdr* header = (const struct cmsghdr*)(controls + at);
        if (header->cmsg_len < sizeof *header || header->cmsg_len > message->msg_controllen - at)
            return EINVAL;
        at += ROUNDUP_cmsglen(header->cmsg_len);
        if (header->cmsg_level != SOL_RDS)
            continue;
        if (send->control_count == RP_AFRDS_MAX_CONTROLS)
            return EINVAL;
        send->controls[send->control_count++] =
            (struct rp_afrds_control){header->cmsg_type, (uint32_t)CMSG_CONTENTLEN(header), CMSG_CONTENT(header)};
    }
    return 0;
}

int rprds_send(sock_lower_handle_t handle, uio_t* uio, struct nmsghdr* message, cred_t* credentials)
{
    struct rprds_socket* socket = rprds_socket(handle);
    struct call call = {.uio = uio};
    struct rp_afrds_call send = {.size = sizeof send,
                                 .timeout_ns = may_wait(uio, message) ? socket->send_timeout_ns : 0,
                                 .context = &call,
                                 .bytes = (uint64_t)uio->uio_resid};
    const struct sockaddr* name = message->msg_name;
    if (message->msg_namelen != 0 &&
        (!rprds_load_name(name, message->msg_namelen, &send.peer) || name->sa_family != AF_RDS))
        return EINVAL;
    int error = take_controls(message, &send);
    if (error == 0)
        error = rprds_errno(rp_afrds_send(socket->file, &send));
    if (error != 0) // or sockfs would report what was copied as sent
        uio->uio_resid = (ssize_t)send.bytes;
    rprds_update_flow(socket);
    return error;
}

// The message comes with the program's own pointers and lengths. sockfs copies out what it leaves with, and frees that.
int rprds_receive(sock_lower_handle_t handle, uio_t* uio, struct nmsghdr* message, cred_t* credentials)
{
    const struct rprds_socket* socket = rprds_socket(handle);
    const struct nmsghdr given = *message;
    const boolean_t takes_controls = (given.msg_flags & MSG_XPG4_2) != 0 && given.msg_controllen != 0;
    const uint64_t capacity = (uint64_t)uio->uio_resid;
    struct call call = {.uio = uio};
    struct rp_afrds_call receive = {.size = sizeof receive,
                                    .peeks = (given.msg_flags & MSG_PEEK) != 0,
                                    .timeout_ns = may_wait(uio, message) ? socket->receive_timeout_ns : 0,
                                    .context = &call,
                                    .bytes = capacity,
                                    .max_notices = MIN(given.msg_controllen / NOTICE_BYTES, MAX_NOTICES)};
    message->msg_namelen = message->msg_controllen = 0;
    message->msg_flags = 0;
    const int error = rprds_errno(rp_afrds_receive(socket->file, &receive));
    if (error != 0)
        return error;

    if (receive.bytes > capacity)
        message->msg_flags |= MSG_TRUNC;
    if (given.msg_namelen != 0) {
        message->msg_namelen = sizeof(struct sockaddr_in);
        message->msg_name = kmem_alloc(message->msg_namelen, KM_SLEEP);
        rprds_store_name(&receive.peer, message->msg_name);
    }
    if (call.control_bytes != 0 && takes_controls) {
        message->msg_controllen = (socklen_t)call.control_bytes;
        message->msg_control = kmem_alloc(call.control_bytes, KM_SLEEP);
        bcopy(call.controls, message->msg_control, call.control_bytes);
    } else if (call.control_bytes != 0) {
        message->msg_flags |= MSG_CTRUNC;
    }
    return 0;
}
