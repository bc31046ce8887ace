// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reading and writing. ksocket changes the array that it is given, so pieces go to it as copies, a batch at a time.
#include "illumos/ksocket/ksocket.h"

// TCP copies a batch into one message block. This size still comes from a cache, where larger ones need a mapping.
enum { BATCH_PIECES = 32, BATCH_BYTES = 60 << 10 };

typedef int transfer_call(ksocket_t native, struct nmsghdr* message, int flags, size_t* moved, cred_t* cred);

struct cursor {
    const struct os_piece *piece, *end;
    size_t offset; // in `piece`
};

static size_t fill_batch(struct cursor* cursor, struct nmsghdr* message)
{
    size_t total = 0;
    while (cursor->piece != cursor->end && message->msg_iovlen < BATCH_PIECES && total < BATCH_BYTES) {
        const size_t bytes = MIN(cursor->piece->bytes - cursor->offset, BATCH_BYTES - total);
        message->msg_iov[message->msg_iovlen++] = (iovec_t){(caddr_t)cursor->piece->addr + cursor->offset, bytes};
        total += bytes;
        cursor->offset += bytes;
        if (cursor->offset == cursor->piece->bytes)
            *cursor = (struct cursor){cursor->piece + 1, cursor->end, 0};
    }
    return total;
}

// An error that follows some data is given by the next call, as TCP's callback has recorded it.
static rp_status transfer(struct os_socket* socket, enum os_socket_io io, int flags, struct cursor cursor,
                          size_t* moved)
{
    transfer_call* call = io == OS_SOCKET_READABLE ? ksocket_recvmsg : ksocket_sendmsg;
    size_t wanted, count;
    int error;
    *moved = 0;
    rpi_watch_forget(socket, io);
    do {
        iovec_t batch[BATCH_PIECES];
        struct nmsghdr message = {.msg_iov = batch};
        wanted = fill_batch(&cursor, &message);
        count = 0;
        error = call(socket->native, &message, flags | MSG_DONTWAIT, &count, socket->cred);
        *moved += count;
    } while (error == 0 && count == wanted && cursor.piece != cursor.end);
    if (error != EAGAIN)
        rpi_watch_keep(socket, io);
    if (*moved != 0)
        return RP_OK;
    // No event tells of free memory, so the socket stays ready and is tried again.
    if (error == ENOMEM)
        return RP_E_AGAIN;
    return rpi_socket_status(socket, error != 0 ? error : EPIPE);
}

rp_status os_socket_write(struct os_socket* socket, const struct os_piece* pieces, uint32_t count, struct os_loan* loan,
                          size_t* moved)
{
    if (loan != NULL)
        loan->is_taken = false;
    return transfer(socket, OS_SOCKET_WRITABLE, 0, (struct cursor){pieces, pieces + count, 0}, moved);
}

rp_status os_socket_read(struct os_socket* socket, const struct os_piece* pieces, uint32_t count, size_t* moved)
{
    return transfer(socket, OS_SOCKET_READABLE, 0, (struct cursor){pieces, pieces + count, 0}, moved);
}

rp_status os_socket_peek(struct os_socket* socket)
{
    char byte;
    size_t moved;
    const struct os_piece piece = {&byte, sizeof byte};
    return transfer(socket, OS_SOCKET_READABLE, MSG_PEEK, (struct cursor){&piece, &piece + 1, 0}, &moved);
}
