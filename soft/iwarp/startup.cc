// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA's two startup frames, the request and the reply, on a socket.
#include "soft/iwarp/driver.h"

namespace rp::iwarp {

// It is the first thing sent, so the socket has room for all of it.
rp_status send_frame(os_socket* socket, const iwarp_mpa& mpa, const os_hello& hello)
{
    uint8_t frame[IWARP_MAX_STARTUP_BYTES];
    const os_piece piece{frame, iwarp_mpa_encode(&mpa, &hello, frame)};
    size_t count = 0;
    const rp_status status = os_socket_write(socket, &piece, 1, nullptr, &count);
    if (status != RP_OK && status != RP_E_AGAIN)
        return status;
    return count == piece.bytes ? RP_OK : RP_E_NO_MEMORY;
}

void send_rejection(os_socket* socket, const iwarp_mpa& request, const os_hello* hello)
{
    static constexpr os_hello nothing{};
    const iwarp_mpa reply = iwarp_mpa_answer(&request, &nothing, false, true);
    send_frame(socket, reply, hello != nullptr ? *hello : nothing); // the close that follows says no as well
}

iwarp_fault read_frame(os_socket* socket, StartupFrame& frame, bool is_reply, iwarp_mpa& mpa, os_hello& hello)
{
    for (;;) {
        size_t wanted = 0, count = 0;
        const iwarp_fault fault = iwarp_mpa_decode(frame.bytes, frame.count, is_reply, &wanted, &mpa, &hello);
        if (fault.status != RP_E_AGAIN)
            return fault;
        const os_piece rest{frame.bytes + frame.count, wanted - frame.count};
        const rp_status status = os_socket_read(socket, &rest, 1, &count);
        if (status == RP_OK)
            frame.count += count;
        else if (status != RP_E_PEER_CLOSED && status != RP_E_CONNECTION_LOST)
            return {status};
        else if (frame.count != 0)
            return {RP_E_CONNECTION_LOST, "it closed in the middle of its MPA frame"};
        else
            return {RP_E_NOT_IWARP, "it closed the connection on our MPA request, so this may be a plain TCP service, "
                                    "or one that has just stopped"};
    }
}

} // namespace rp::iwarp
