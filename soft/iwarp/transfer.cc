// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Moves bytes between an established socket and its stream.
#include "core/util/report.h"
#include "soft/iwarp/driver.h"

namespace rp::iwarp {
namespace {

// What one handler call moves before other connections get their turn. Reading outpaces writing, or data would pile up
// in the socket and leave the cache.
constexpr size_t write_bytes_per_call = 1100 << 10, read_bytes_per_call = 4 << 20;
constexpr unsigned reads_per_call = 64;

// How long a responder's output waits for an initiator that has not promised a ready-to-receive message.
constexpr unsigned first_fpdu_ticks = 4;
constexpr uint64_t first_fpdu_tick_ns = 10 * RP_SECOND / first_fpdu_ticks;

void on_stream_ready(void* context, unsigned io);

// The MSS follows the path, and on a new connection it grows with the peer's window.
void follow_mss(Connection& connection)
{
    if (uint64_t mss = 0; os_socket_ask(connection.socket, OS_SOCKET_MSS, &mss) && mss != 0)
        iwarp_stream_set_mss(connection.stream, static_cast<uint32_t>(mss));
}

// Returns whether output is left. A failed write does not end the connection, since input may still be waiting.
bool write_output(Connection& connection)
{
    Driver& driver = connection.driver();
    iwarp_io& io = *driver.io;
    size_t total = 0;
    while (connection.write_error == RP_OK && iwarp_stream_gather(connection.stream, &io)) {
        size_t count = 0;
        os_loan* loan = io.may_lend ? offer_loan(driver) : nullptr;
        const rp_status status = os_socket_write(connection.socket, io.pieces, io.piece_count, loan, &count);
        driver.count(COUNT_iwarp_socket_writes);
        if (loan != nullptr && loan->is_taken)
            record_loan(connection);
        if (status == RP_E_AGAIN)
            return true;
        if (status != RP_OK) {
            connection.write_error = status;
            if (status != RP_E_PEER_CLOSED && status != RP_E_CONNECTION_LOST)
                os_socket_shutdown(connection.socket, true);
            return false;
        }
        const bool is_last = iwarp_stream_sent(connection.stream, &io, count);
        if (io.piece_count > 1)
            follow_mss(connection);
        total += count;
        if (is_last)
            return false;
        if (count < io.bytes || total >= write_bytes_per_call)
            return true;
    }
    return false;
}

rp_status watch_stream(Connection& connection)
{
    const unsigned interest = OS_SOCKET_READABLE | (connection.awaits_room ? OS_SOCKET_WRITABLE : 0);
    return os_socket_watch(connection.socket, interest, on_stream_ready, &connection);
}

void flush(Connection& connection)
{
    const bool is_left = write_output(connection);
    if (is_left == std::exchange(connection.awaits_room, is_left))
        return;
    if (const rp_status status = watch_stream(connection); status != RP_OK)
        end(connection, status);
}

// Unless the socket is known to be full.
void try_flush(Connection& connection)
{
    if (!connection.awaits_room)
        flush(connection);
}

// The timer may first fire in the very turn that hands over the receives, so it runs twice.
void on_held_timer(void* context)
{
    auto& connection = *static_cast<Connection*>(context);
    HeldInput* held = connection.held;
    if (!std::exchange(held->turn_has_begun, true))
        return rp_timer_start(connection.loop(), &held->timer, 1);
    size_t taken = 0;
    const iwarp_flow flow =
        iwarp_stream_parse(connection.stream, static_cast<uint8_t*>(tail_of(held)), held->count, false, &taken);
    free_held(connection);
    if (flow == IWARP_FAILED)
        end_with_fault(connection);
    else
        try_flush(connection);
}

// Receives reach us at the end of a turn, so one may be posted and not yet here. The Send gets that one turn.
RP_SIDE_PATH void hold_input(Connection& connection, const uint8_t* bytes, size_t count)
{
    auto* held = allocate<HeldInput>(connection.loop(), count);
    if (held == nullptr)
        return end(connection, RP_E_NO_MEMORY);
    connection.driver().count(COUNT_iwarp_waits_for_receive);
    held->count = count;
    copy_bytes(tail_of(held), bytes, count);
    rp_timer_init(&held->timer, on_held_timer, &connection);
    rp_timer_start(connection.loop(), &held->timer, 0);
    connection.held = held;
}

RP_SIDE_PATH void end_of_input(Connection& connection, rp_status status)
{
    // A write may have taken the socket's error.
    if (status == RP_E_PEER_CLOSED && connection.write_error != RP_OK)
        status = connection.write_error;
    // When TCP gives up on a peer, it reports the last ICMP error if there was one.
    if (status == RP_E_TIMEOUT || status == RP_E_UNREACHABLE)
        end(connection, RP_E_TIMEOUT, "TCP has given up on reaching it");
    else if (status == RP_E_CONNECTION_LOST)
        end(connection, status, "the connection was reset");
    else if (status != RP_E_PEER_CLOSED)
        end(connection, RP_E_CONNECTION_LOST, rp_status_message(status));
    else if (!iwarp_stream_at_boundary(connection.stream))
        end(connection, RP_E_CONNECTION_LOST, "the peer closed in the middle of an FPDU");
    else
        end(connection, RP_E_PEER_CLOSED);
}

// Returns how many bytes came if another read should follow, else 0. A short read shows that the socket is empty.
size_t read_once(Connection& connection)
{
    const Driver& driver = connection.driver();
    iwarp_io& io = *driver.io;
    const bool is_capped = iwarp_stream_scatter(connection.stream, &io);
    size_t count = 0, taken = 0;
    const rp_status status = os_socket_read(connection.socket, io.pieces, io.piece_count, &count);
    driver.count(COUNT_iwarp_socket_reads);
    if (status != RP_OK) {
        if (status != RP_E_AGAIN)
            end_of_input(connection, status);
        return 0;
    }

    const size_t staged = iwarp_stream_placed(connection.stream, &io, count);
    if (staged != count)
        driver.count(COUNT_iwarp_bytes_placed_directly, count - staged);
    const iwarp_flow flow = iwarp_stream_parse(connection.stream, io.staging, staged, true, &taken);
    if (flow == IWARP_FAILED)
        end_with_fault(connection);
    else if (flow == IWARP_STARVED)
        hold_input(connection, io.staging + taken, staged - taken);
    return flow == IWARP_FLOWING && count == io.bytes && !is_capped ? io.bytes : 0;
}

void read_input(Connection& connection)
{
    size_t total = 0;
    for (unsigned round = 0; round < reads_per_call && total < read_bytes_per_call; ++round) {
        const size_t count = read_once(connection);
        if (count == 0)
            return;
        total += count;
    }
}

void on_stream_ready(void* context, unsigned io)
{
    auto& connection = *static_cast<Connection*>(context);
    if ((io & OS_SOCKET_READABLE) != 0 && connection.held == nullptr)
        read_input(connection);
    if (connection.state == State::ended)
        return;
    if ((io & OS_SOCKET_WRITABLE) != 0)
        flush(connection);
    else
        try_flush(connection);
}

void on_no_first_fpdu(void* context)
{
    auto& connection = *static_cast<Connection*>(context);
    if (!iwarp_stream_is_held(connection.stream))
        return;
    if (++connection.first_fpdu_ticks < first_fpdu_ticks)
        return rp_timer_start(connection.loop(), &connection.first_fpdu, first_fpdu_tick_ns);
    report_limit(connection.loop(), "dropped an iWARP peer that must send first, and has kept us waiting for 10 s",
                 connection.ep->peer);
    end(connection, RP_E_TIMEOUT,
        "it connected without MPA's ready-to-receive, so it must send first, and it has not for 10 s");
}

} // namespace

rp_status start_stream(Connection& connection, const iwarp_terms& terms)
{
    const os_ep* ep = connection.ep;
    connection.stream_bytes = iwarp_stream_bytes(&terms);
    void* block = core_alloc(connection.loop(), connection.stream_bytes);
    if (block == nullptr)
        return RP_E_NO_MEMORY;
    iwarp_host host{.complete = core_complete,
                    .receives =
                        ep->srq != nullptr ? static_cast<iwarp_requests*>(ep->srq->state) : &connection.receives,
                    .qp_number = ep->qp_number,
                    .receive_depth = ep->recv_depth};
    if (uint64_t bytes = 0; os_socket_ask(connection.socket, OS_SOCKET_READ_COST_BYTES, &bytes))
        host.direct_bytes = static_cast<uint32_t>(bytes);
    host.has_atomics = (ep->flags & RP_CM_ATOMICS) != 0;
    rp_random(connection.loop(), &host.secret, sizeof host.secret);
    connection.stream = iwarp_stream_open(block, &terms, &host);
    connection.state = State::established;
    connection.limits_hold = terms.is_responder && terms.rtr == 0;
    rp_timer_init(&connection.first_fpdu, on_no_first_fpdu, &connection);
    RP_TRY(watch_peer(connection));
    follow_mss(connection);
    connection.awaits_room = write_output(connection);
    return watch_stream(connection);
}

rp_status post_send(os_ep* ep, rp_wr* batch)
{
    Connection& connection = connection_of(ep);
    if (connection.state != State::established)
        return RP_OK; // the core has been told of the end, and will fail the batch
    if (iwarp_stream_post(connection.stream, batch) == IWARP_FAILED) {
        end_with_fault(connection);
    } else if (connection.limits_hold && iwarp_stream_is_held(connection.stream)) {
        connection.limits_hold = false;
        rp_timer_start(connection.loop(), &connection.first_fpdu, first_fpdu_tick_ns);
    } else {
        try_flush(connection);
    }
    return RP_OK;
}

void region_forget(os_region* region)
{
    Connection& connection = connection_of(region->ep);
    if (connection.state == State::established && iwarp_stream_revoke(connection.stream, region) == IWARP_FAILED)
        end_with_fault(connection);
}

} // namespace rp::iwarp
