// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA's two startup frames, the request and the reply, on a socket.
#include "soft/iwarp/driver.h"

#include <errno.h>

// It is the first thing sent, so the socket has room for all of it.
rp_status iwarp_send_frame(struct iwarp_socket* socket, const struct iwarp_mpa* mpa, const struct os_hello* param)
{
    uint8_t frame[IWARP_MAX_STARTUP_BYTES];
    const struct iwarp_piece piece = {frame, iwarp_mpa_encode(mpa, param, frame)};
    const ssize_t count = iwarp_write(socket, &piece, 1);
    if (count < 0)
        return posix_status((int)-count);
    return (size_t)count == piece.bytes ? RP_OK : RP_E_NO_RESOURCES;
}

void iwarp_send_rejection(struct iwarp_socket* socket, const struct iwarp_mpa* request, const struct os_hello* param)
{
    static const struct os_hello nothing;
    const struct iwarp_mpa reply = iwarp_mpa_answer(request, &nothing, false, true);
    iwarp_send_frame(socket, &reply, param != NULL ? param : &nothing); // the close that follows says no as well
}

struct iwarp_fault iwarp_read_frame(struct iwarp_socket* socket, struct iwarp_frame* frame, bool is_reply,
                                    struct iwarp_mpa* mpa, struct os_hello* param)
{
    for (;;) {
        size_t wanted = 0;
        const struct iwarp_fault fault = iwarp_mpa_decode(frame->bytes, frame->count, is_reply, &wanted, mpa, param);
        if (fault.status != RP_E_AGAIN)
            return fault;
        const struct iwarp_piece rest = {frame->bytes + frame->count, wanted - frame->count};
        const ssize_t count = iwarp_read(socket, &rest, 1);
        if (count > 0)
            frame->count += (size_t)count;
        else if (count == -EAGAIN)
            return fault;
        else if (count < 0 && count != -ECONNRESET)
            return (struct iwarp_fault){posix_status((int)-count)};
        else if (frame->count != 0)
            return (struct iwarp_fault){RP_E_CONNECTION_LOST, "it closed in the middle of its MPA frame"};
        else
            return (struct iwarp_fault){RP_E_NOT_IWARP, "it closed the connection on our MPA request, so this may be a "
                                                        "plain TCP service, or one that has just stopped"};
    }
}
