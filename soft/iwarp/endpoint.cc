// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A connection's socket and addresses, and its end.
#include "core/util/address.h"
#include "core/util/report.h"
#include "soft/iwarp/driver.h"

namespace rp::iwarp {
namespace {

// For a call that makes a socket. Those that only linger give up their descriptors for it.
template <class Call>
rp_status with_descriptor(Driver& driver, Call call)
{
    rp_status status = call();
    while (status == RP_E_NO_RESOURCES && drop_closing(driver))
        status = call();
    if (status == RP_E_NO_RESOURCES)
        rp_loop_note(driver.loop, status, "each software iWARP connection takes a descriptor; see ulimit -n");
    return status;
}

void stop_stream(Connection& connection, rp_status cause)
{
    rp_timer_stop(connection.loop(), &connection.liveness);
    rp_timer_stop(connection.loop(), &connection.first_fpdu);
    free_held(connection);
    const iwarp_unsent unsent = iwarp_stream_close(connection.stream, connection.driver().io);
    core_free(connection.loop(), connection.stream, connection.stream_bytes);
    linger(connection, unsent, cause);
}

} // namespace

rp_status open_socket(Connection& connection, uint16_t family)
{
    Driver& driver = connection.driver();
    RP_TRY(with_descriptor(driver, [&] {
        return os_socket_create(driver.sockets, static_cast<rp_family>(family), connection.ep->type_of_service,
                                &connection.socket);
    }));
    connection.state = State::bound;
    return RP_OK;
}

rp_status ep_bind(os_ep* ep)
{
    Connection& connection = connection_of(ep);
    connection.ep = ep;
    RP_TRY(open_socket(connection, ep->local.family));
    RP_TRY(os_socket_bind(connection.socket, &ep->local, ep->is_ipv6_only));
    os_socket_address(connection.socket, &ep->local);
    connection.keeps_port = true;
    return RP_OK;
}

rp_status ep_resolve(os_ep* ep, uint64_t)
{
    Connection& connection = connection_of(ep);
    connection.ep = ep;
    Driver& driver = connection.driver();
    rp_addr peer = ep->peer, source{};
    peer.port = peer.port != 0 ? peer.port : 1;
    const rp_status status = with_descriptor(driver, [&] { return os_sockets_route(driver.sockets, &peer, &source); });
    if (status != RP_OK) {
        end(connection, status);
        return RP_OK;
    }
    if (connection.state == State::idle || is_wildcard(ep->local)) {
        source.port = ep->local.port;
        ep->local = source;
    }
    core_ep_resolved(ep, device_id);
    return RP_OK;
}

void free_held(Connection& connection)
{
    if (connection.held == nullptr)
        return;
    rp_timer_stop(connection.loop(), &connection.held->timer);
    deallocate(connection.loop(), connection.held, connection.held->count);
}

void stop(Connection& connection, rp_status cause)
{
    if (connection.dial != nullptr)
        deallocate(connection.loop(), connection.dial);
    switch (std::exchange(connection.state, State::ended)) {
    case State::idle:
    case State::ended:
        return;
    case State::established:
        return stop_stream(connection, cause);
    case State::listening:
        stop_listening(connection.listener);
        break;
    case State::requested:
        send_rejection(connection.socket, connection.request, nullptr);
        break;
    case State::bound:
    case State::connecting:
    case State::accepting:
        break;
    }
    os_socket_close(connection.socket, OS_SOCKET_FIN);
}

void end(Connection& connection, rp_status status, const char* detail)
{
    if (detail != nullptr)
        fail(connection.loop(), status, connection.ep->peer, ": ", detail);
    core_ep_ended(connection.ep, status, nullptr);
    stop(connection, status);
}

void end_with_fault(Connection& connection)
{
    const iwarp_fault fault = iwarp_stream_fault(connection.stream);
    fail(connection.loop(), fault.status, connection.ep->peer, fault.by_peer ? ": the peer" : ": we",
         " terminated the connection over ", fault.detail);
    connection.driver().count(fault.by_peer ? COUNT_iwarp_terminates_received : COUNT_iwarp_terminates_sent);
    end(connection, fault.status);
}

} // namespace rp::iwarp
