// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sockets whose connection has ended. Closing with input unread, or yet to come, makes TCP reset the connection and
// discard what it has not delivered. So we half-close, and throw input away until the peer closes too or time is up.
//
// A Send completes when our TCP takes it, so a disconnect is not over until the peer's TCP has acknowledged it. Until
// then the socket has an owner, whose final event waits, and with it rp_loop_destroy. No event marks an
// acknowledgement, so a timer asks. The owner also gives the peer a moment to close in turn, since a Terminate may
// come first.
#include "soft/iwarp/driver.h"

#include <algorithm>

namespace rp::iwarp {
namespace {

constexpr size_t max_closing = 256;
constexpr unsigned discards_per_call = 8;
// How long an owner waits, and how long a peer that has everything gets to close.
constexpr uint64_t patience_ns = 5 * RP_SECOND;
// How long an owner waits for the close of a peer whose TCP has everything.
constexpr uint64_t verdict_ns = 250 * RP_MILLISECOND;
// How long we go on delivering, once the owner has been told that we may fail.
constexpr uint64_t lifetime_ns = 60 * RP_SECOND;
// If the timer is later than this, our loop stood still, and the rest does not count against the peer.
constexpr uint64_t late_ns = 50 * RP_MILLISECOND;

enum class Input : uint8_t { open, closed, broken };
enum class Delivery : uint8_t { done, pending, unknown };

// The last bytes of the output follow it.
struct Closing : ListHook<> {
    os_socket* socket;
    Driver* driver;
    os_ep* owner; // null once told
    rp_timer timer;
    uint64_t due_ns;      // of the timer
    uint64_t age_ns;      // by then
    uint64_t spare_bytes; // the end of the output, which no completed request needs; the FIN counts as one
    bool has_loans;       // perhaps still; the owner's requests then wait for TCP, so it may not go on for long
    bool is_half_closed;
    Input input;
    uint8_t input_tail[IWARP_MAX_TERMINATE_BYTES];
    size_t sent;
    size_t count;
};

Delivery delivery_of(os_socket* socket, uint64_t spare_bytes)
{
    uint64_t count = 0;
    if (!os_socket_ask(socket, OS_SOCKET_UNACKNOWLEDGED, &count))
        return Delivery::unknown;
    return count <= spare_bytes ? Delivery::done : Delivery::pending;
}

// For a connection that ended by itself, with `cause`, before our disconnect took effect.
void tell_cause(const Connection& connection, uint64_t spare_bytes, rp_status cause)
{
    const bool is_lost = cause != RP_E_PEER_CLOSED && delivery_of(connection.socket, spare_bytes) == Delivery::pending;
    core_ep_delivered(connection.ep, is_lost ? RP_E_UNDELIVERED : cause);
}

void tell_owner(Closing& closing, rp_status status)
{
    if (closing.owner != nullptr)
        core_ep_delivered(std::exchange(closing.owner, nullptr), status);
}

void send_rest(Closing& closing)
{
    const os_piece rest{static_cast<uint8_t*>(tail_of(&closing)) + closing.sent, closing.count - closing.sent};
    size_t count = 0;
    const rp_status status = rest.bytes != 0 ? os_socket_write(closing.socket, &rest, 1, nullptr, &count) : RP_OK;
    if (status == RP_OK) {
        closing.sent += count;
        closing.spare_bytes += count;
    } else if (status != RP_E_AGAIN) {
        closing.sent = closing.count;
        closing.input = Input::broken;
    }
    if (closing.sent != closing.count)
        return;
    closing.is_half_closed = true;
    closing.spare_bytes += os_socket_shutdown(closing.socket, false) == RP_OK ? 1 : 0;
}

void keep_tail(Closing& closing, const uint8_t* bytes, size_t count)
{
    const size_t fresh = std::min(count, sizeof closing.input_tail), kept = sizeof closing.input_tail - fresh;
    __builtin_memmove(closing.input_tail, closing.input_tail + fresh, kept);
    copy_bytes(closing.input_tail + kept, bytes + count - fresh, fresh);
}

void discard_input(Closing& closing)
{
    iwarp_io& io = *closing.driver->io;
    const os_piece staging{io.staging, sizeof io.staging};
    for (unsigned round = 0; round < discards_per_call && closing.input == Input::open; ++round) {
        size_t count = 0;
        const rp_status status = os_socket_read(closing.socket, &staging, 1, &count);
        if (status == RP_E_AGAIN)
            return;
        if (status == RP_OK)
            keep_tail(closing, io.staging, count);
        else
            closing.input = status == RP_E_PEER_CLOSED ? Input::closed : Input::broken;
    }
}

void release(Closing* closing)
{
    Driver& driver = *closing->driver;
    tell_owner(*closing, RP_E_UNDELIVERED);
    rp_timer_stop(driver.loop, &closing->timer);
    // The last byte may be the FIN.
    const bool recalls_loans = closing->has_loans && delivery_of(closing->socket, 1) != Delivery::done;
    os_socket_close(closing->socket, recalls_loans ? OS_SOCKET_RESET : OS_SOCKET_FIN);
    erase(driver.closing, *closing);
    deallocate(driver.loop, closing, closing->count);
}

// Where TCP does not say what it has delivered, the peer's close in answer to ours does. A peer that closes
// before it has everything does not want the rest.
void check_delivery(Closing& closing, uint64_t age_ns)
{
    if (closing.owner == nullptr)
        return;
    const Delivery delivery = delivery_of(closing.socket, closing.spare_bytes);
    if (closing.input == Input::open) {
        if (delivery == Delivery::done && age_ns >= verdict_ns)
            tell_owner(closing, RP_OK);
    } else if (iwarp_ends_in_terminate(closing.input_tail)) {
        tell_owner(closing, RP_E_UNDELIVERED);
    } else if (closing.input == Input::closed) {
        tell_owner(closing, delivery == Delivery::pending ? RP_E_PEER_CLOSED : RP_OK);
    } else {
        tell_owner(closing, delivery == Delivery::done ? RP_OK : RP_E_UNDELIVERED);
    }
}

// Releases the socket once there is nothing to wait for.
void on_closing_ready(void* context, unsigned)
{
    auto& closing = *static_cast<Closing*>(context);
    if (!closing.is_half_closed)
        send_rest(closing);
    discard_input(closing);
    check_delivery(closing, 0);
    const unsigned interest =
        (closing.is_half_closed ? 0 : OS_SOCKET_WRITABLE) | (closing.input == Input::open ? OS_SOCKET_READABLE : 0);
    if (interest == 0 || os_socket_watch(closing.socket, interest, on_closing_ready, &closing) != RP_OK)
        release(&closing);
}

void start_timer(Closing& closing, uint64_t delay_ns)
{
    closing.due_ns = rp_now_ns(closing.driver->loop) + delay_ns;
    closing.age_ns += delay_ns;
    rp_timer_start(closing.driver->loop, &closing.timer, delay_ns);
}

void on_closing_timer(void* context)
{
    auto& closing = *static_cast<Closing*>(context);
    const uint64_t age_ns = closing.age_ns += std::min(rp_now_ns(closing.driver->loop) - closing.due_ns, late_ns);
    check_delivery(closing, age_ns);
    if (age_ns < patience_ns)
        return start_timer(closing, closing.owner != nullptr ? RP_MILLISECOND + age_ns / 16 : patience_ns - age_ns);
    tell_owner(closing, RP_E_UNDELIVERED);
    if (age_ns >= lifetime_ns || closing.has_loans ||
        (closing.is_half_closed && delivery_of(closing.socket, 0) == Delivery::done))
        release(&closing);
    else
        start_timer(closing, patience_ns);
}

} // namespace

void linger(Connection& connection, const iwarp_unsent& unsent, rp_status cause)
{
    Driver& driver = connection.driver();
    connection.ep->awaits_delivery = unsent.has_sent;
    // A FIN would pass for an orderly close, so a fault that no Terminate explains ends in a reset.
    const bool is_abort = cause != RP_OK && cause != RP_E_PEER_CLOSED && !unsent.is_terminated;
    Closing* closing = is_abort ? nullptr : allocate<Closing>(driver.loop, unsent.count);
    if (closing == nullptr) {
        if (unsent.has_sent)
            tell_cause(connection, unsent.spare_bytes, cause);
        return os_socket_close(connection.socket, OS_SOCKET_RESET);
    }
    os_socket_watch(connection.socket, 0, nullptr, nullptr);
    *closing = {.socket = connection.socket,
                .driver = &driver,
                .spare_bytes = unsent.spare_bytes,
                .has_loans = connection.oldest_loan != nullptr,
                .count = unsent.count};
    copy_bytes(tail_of(closing), driver.io->staging, unsent.count);
    if (driver.closing.size() >= max_closing)
        drop_closing(driver);
    driver.closing.push_back(*closing);

    // A peer that closed first acknowledges what it then throws away.
    discard_input(*closing);
    if (cause == RP_OK && closing->input != Input::open && !iwarp_ends_in_terminate(closing->input_tail))
        cause = closing->input == Input::closed ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST;
    if (unsent.has_sent && cause != RP_OK)
        tell_cause(connection, unsent.spare_bytes, cause);
    else if (unsent.has_sent)
        closing->owner = connection.ep;
    rp_timer_init(&closing->timer, on_closing_timer, closing);
    start_timer(*closing, RP_MILLISECOND);
    on_closing_ready(closing, 0);
}

bool drop_closing(Driver& driver)
{
    for (ListHook<>& hook : driver.closing) {
        if (auto& closing = static_cast<Closing&>(hook); closing.owner == nullptr) {
            discard_input(closing);
            release(&closing);
            return true;
        }
    }
    return false;
}

} // namespace rp::iwarp
