// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA's exchange of request and reply, from either side. The core keeps the time limits.
#include "core/util/address.h"
#include "soft/iwarp/driver.h"

namespace rp::iwarp {
namespace {

bool wants_crc(const os_ep* ep)
{
    const rp_crc crc = ep->instance->crc;
    return crc == RP_CRC_ON || (crc == RP_CRC_AUTO && !is_loopback(ep->peer));
}

rp_status dial(Connection& connection, uint8_t revision);

// A responder that knows only revision 1 closes on any other (RFC 5044, 7.1). The reset frees our port at once.
void redial(Connection& connection)
{
    os_socket_close(connection.socket, OS_SOCKET_RESET);
    connection.state = State::idle;
    rp_status status = connection.keeps_port ? ep_bind(connection.ep) : RP_OK;
    if (status == RP_OK)
        status = dial(connection, 1);
    if (status != RP_OK)
        end(connection, status);
}

void establish(Connection& connection, const iwarp_mpa& reply, const os_hello& hello)
{
    deallocate(connection.loop(), connection.dial);
    const iwarp_terms terms = iwarp_mpa_terms(&connection.request, &reply, false);
    if (const rp_status status = start_stream(connection, terms); status != RP_OK)
        end(connection, status);
    else if (terms.mismatch != IWARP_MATCHED)
        end_with_fault(connection);
    else
        core_ep_established(connection.ep, &hello);
}

void on_reply(void* context, unsigned)
{
    auto& connection = *static_cast<Connection*>(context);
    StartupFrame& frame = connection.dial->reply;
    iwarp_mpa reply;
    os_hello hello;
    const iwarp_fault fault = read_frame(connection.socket, frame, true, reply, hello);
    if (fault.status == RP_E_AGAIN)
        return;
    if (fault.status == RP_E_NOT_IWARP && frame.count == 0 && connection.request.revision == 2) {
        redial(connection);
    } else if (fault.status != RP_OK) {
        end(connection, fault.status, fault.detail);
    } else if (reply.rejected) {
        stop(connection, RP_OK);
        core_ep_ended(connection.ep, RP_E_REJECTED, &hello);
    } else if (reply.revision > connection.request.revision) {
        end(connection, RP_E_VERSION, "it closed on MPA revision 2, and then answered revision 1 with revision 2");
    } else {
        establish(connection, reply, hello);
    }
}

void fail_to_connect(Connection& connection, rp_status status)
{
    const char* advice = "software iWARP dials that TCP port, and cannot reach InfiniBand or RoCE listeners";
    if (status == RP_E_ADDRESS_NOT_LOCAL)
        end(connection, RP_E_NO_RESOURCES, "no local TCP port is free for a connection to it");
    else
        end(connection, status, status == RP_E_REFUSED ? advice : nullptr);
}

void on_connected(void* context, unsigned)
{
    auto& connection = *static_cast<Connection*>(context);
    rp_status status = os_socket_connected(connection.socket);
    if (status == RP_E_AGAIN)
        return;
    if (status != RP_OK)
        return fail_to_connect(connection, status);
    os_socket_address(connection.socket, &connection.ep->local);
    status = send_frame(connection.socket, connection.request, connection.dial->ours);
    if (status == RP_OK)
        status = os_socket_watch(connection.socket, OS_SOCKET_READABLE, on_reply, &connection);
    if (status != RP_OK)
        end(connection, status);
}

rp_status dial(Connection& connection, uint8_t revision)
{
    os_ep* ep = connection.ep;
    if (connection.state != State::bound)
        RP_TRY(open_socket(connection, ep->peer.family));
    connection.request = iwarp_mpa_offer(&connection.dial->ours, wants_crc(ep), revision);
    connection.state = State::connecting;
    if (const rp_status status = os_socket_connect(connection.socket, &ep->peer); status != RP_OK) {
        fail_to_connect(connection, status);
        return RP_OK;
    }
    return os_socket_watch(connection.socket, OS_SOCKET_WRITABLE, on_connected, &connection);
}

// The initiator should be silent until it has our reply. What it does send is left for the stream.
void on_early_input(void* context, unsigned)
{
    auto& connection = *static_cast<Connection*>(context);
    const rp_status status = os_socket_peek(connection.socket);
    if (status == RP_OK)
        os_socket_watch(connection.socket, 0, nullptr, nullptr);
    else if (status != RP_E_AGAIN)
        end(connection, status == RP_E_PEER_CLOSED ? status : RP_E_CONNECTION_LOST);
}

} // namespace

rp_status ep_connect(os_ep* ep, const os_hello* hello)
{
    Connection& connection = connection_of(ep);
    connection.dial = allocate<Dial>(connection.loop());
    if (connection.dial == nullptr)
        return RP_E_NO_MEMORY;
    connection.dial->ours = *hello;
    return dial(connection, 2);
}

rp_status ep_adopt(os_ep* ep, os_request* request)
{
    auto* incoming = static_cast<Incoming*>(request);
    Connection& connection = connection_of(ep);
    connection = {.socket = incoming->socket, .ep = ep, .state = State::requested, .request = incoming->mpa};
    os_socket_adopt(connection.socket, connection.driver().sockets);
    ep->local = request->local;
    ep->peer = request->peer;
    deallocate(connection.loop(), incoming);
    return os_socket_watch(connection.socket, OS_SOCKET_READABLE, on_early_input, &connection);
}

rp_status ep_accept(os_ep* ep, const os_hello* hello)
{
    Connection& connection = connection_of(ep);
    if (connection.state == State::ended)
        return RP_OK; // the core has been told of the end
    const iwarp_mpa reply = iwarp_mpa_answer(&connection.request, hello, wants_crc(ep), false);
    connection.state = State::accepting;
    RP_TRY(send_frame(connection.socket, reply, *hello));
    RP_TRY(start_stream(connection, iwarp_mpa_terms(&connection.request, &reply, true)));
    core_ep_established(ep, nullptr);
    return RP_OK;
}

bool request_is_abandoned(os_request* request)
{
    const rp_status status = os_socket_peek(static_cast<Incoming*>(request)->socket);
    return status != RP_OK && status != RP_E_AGAIN;
}

void request_reject(os_instance* instance, os_request* request, const os_hello* hello)
{
    auto* incoming = static_cast<Incoming*>(request);
    os_socket_adopt(incoming->socket, driver_of(instance).sockets);
    send_rejection(incoming->socket, incoming->mpa, hello);
    os_socket_close(incoming->socket, OS_SOCKET_FIN);
    deallocate(instance->loop, incoming);
}

} // namespace rp::iwarp
