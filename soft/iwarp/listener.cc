// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Accepts TCP connections and reads their MPA requests. A caller that is slow, silent or wrong costs only itself:
// when callers or descriptors run out, the one that has waited longest makes room.
#include "core/util/report.h"
#include "soft/iwarp/driver.h"

#include <algorithm>

namespace rp::iwarp {

struct Listener {
    os_ep* ep;
    Driver* driver;
    os_socket* socket;
    List<Incoming> waiting; // for their requests; oldest first
    rp_timer resume;
    rp_timer expiry;
};

namespace {

constexpr uint32_t max_waiting = 256, accepts_per_call = 32, tcp_backlog = 4096, ticks_to_timeout = 10;
constexpr uint64_t request_timeout_ns = 5 * RP_SECOND;
// A caller keeps its place at least this long, so that a burst of honest ones does not push itself out.
constexpr uint64_t place_kept_ns = 500 * RP_MILLISECOND;
constexpr uint64_t pause_ns = 50 * RP_MILLISECOND;

constexpr char request_is_late[] = "dropped a caller that sent no MPA request within the fixed limit of 5 s";
constexpr char is_not_mpa[] = "dropped a caller that sent something other than MPA, perhaps a plain TCP client";
constexpr char is_malformed[] = "dropped a caller whose MPA request is malformed, or of an unknown revision";
constexpr char callers_are_full[] =
    "dropped the oldest of 256 callers that have sent no MPA request; that limit is fixed for each listener";
constexpr char backlog_is_full[] = "TCP's backlog of a listener is full, so callers must retry; it is the lower of "
                                   "4096 and net.core.somaxconn, which sysctl raises";
constexpr char descriptors_are_full[] =
    "a listener is out of descriptors; raise the process's limit with ulimit -n, or the system's, fs.file-max";
constexpr char poller_is_full[] = "dropped a caller that epoll cannot watch; raise fs.epoll.max_user_watches";
constexpr char memory_is_full[] = "a listener cannot accept, for lack of memory";

void report(const Listener& listener, const char* limit)
{
    report_limit(listener.driver->loop, limit, listener.ep->local);
}

void stop_waiting(Incoming& incoming)
{
    os_socket_watch(incoming.socket, 0, nullptr, nullptr);
    erase(incoming.listener->waiting, incoming);
}

void drop(Incoming* incoming)
{
    const Driver& driver = *incoming->listener->driver;
    driver.count(COUNT_iwarp_handshakes_dropped);
    stop_waiting(*incoming);
    os_socket_close(incoming->socket, OS_SOCKET_FIN);
    deallocate(driver.loop, incoming);
}

// True if the caller is still waiting; otherwise it has gone, one way or the other.
bool read_request(Incoming& incoming)
{
    const rp_status status = read_frame(incoming.socket, incoming.frame, false, incoming.mpa, incoming.hello).status;
    if (status == RP_E_AGAIN)
        return true;
    if (status == RP_OK) {
        stop_waiting(incoming);
        core_ep_request(incoming.listener->ep, &incoming);
        return false;
    }
    if (status == RP_E_VERSION)
        send_rejection(incoming.socket, incoming.mpa, nullptr);
    if (incoming.frame.count != 0 && (status == RP_E_NOT_IWARP || status == RP_E_PROTOCOL || status == RP_E_VERSION))
        report_limit(incoming.listener->driver->loop, status == RP_E_NOT_IWARP ? is_not_mpa : is_malformed,
                     incoming.peer);
    drop(&incoming);
    return false;
}

void on_request_input(void* context, unsigned)
{
    read_request(*static_cast<Incoming*>(context));
}

// Sees the oldest caller out if it has waited this long. The delay may have been ours, so it gets a last look.
bool retire_oldest(Listener& listener, uint64_t age_ns, const char* limit)
{
    if (listener.waiting.empty() || rp_now_ns(listener.driver->loop) - listener.waiting.front().since_ns < age_ns)
        return false;
    if (Incoming& incoming = listener.waiting.front(); read_request(incoming)) {
        report(listener, limit);
        drop(&incoming);
    }
    return true;
}

void on_expiry(void* context)
{
    auto& listener = *static_cast<Listener*>(context);
    for (Incoming& incoming : listener.waiting)
        ++incoming.ticks;
    while (!listener.waiting.empty() && listener.waiting.front().ticks >= ticks_to_timeout &&
           retire_oldest(listener, request_timeout_ns, request_is_late))
        continue;
    if (!listener.waiting.empty())
        rp_timer_start(listener.driver->loop, &listener.expiry, request_timeout_ns / ticks_to_timeout);
}

void add_incoming(Listener& listener, os_socket* socket, const rp_addr& peer)
{
    rp_loop* loop = listener.driver->loop;
    auto* incoming = allocate<Incoming>(loop);
    if (incoming == nullptr) {
        report(listener, memory_is_full);
        listener.driver->count(COUNT_iwarp_handshakes_dropped);
        return os_socket_close(socket, OS_SOCKET_RESET);
    }
    incoming->device_id = device_id;
    os_socket_address(socket, &incoming->local);
    incoming->peer = peer;
    incoming->socket = socket;
    incoming->listener = &listener;
    incoming->since_ns = rp_now_ns(loop);
    listener.waiting.push_back(*incoming);
    if (!read_request(*incoming))
        return;
    // Its time in TCP's backlog counts, or a backlog of silent callers would pass through our places at 512 a second.
    if (uint64_t silence_ns = 0; os_socket_ask(socket, OS_SOCKET_SILENCE_NS, &silence_ns))
        incoming->since_ns -= std::min(silence_ns, place_kept_ns);
    if (os_socket_watch(socket, OS_SOCKET_READABLE, on_request_input, incoming) != RP_OK) {
        report(listener, poller_is_full);
        drop(incoming);
    } else if (listener.waiting.size() == 1) {
        rp_timer_start(loop, &listener.expiry, request_timeout_ns / ticks_to_timeout);
    }
}

// The socket stays readable while we cannot accept, so watching it would spin.
void pause_accepting(Listener& listener)
{
    listener.driver->count(COUNT_iwarp_accept_pauses);
    os_socket_watch(listener.socket, 0, nullptr, nullptr);
    rp_timer_start(listener.driver->loop, &listener.resume, pause_ns);
}

bool make_room(Listener& listener, rp_status shortage)
{
    if (shortage == RP_E_NO_MEMORY)
        report(listener, memory_is_full);
    if (shortage != RP_E_NO_RESOURCES)
        return false;
    if (retire_oldest(listener, place_kept_ns, descriptors_are_full) || drop_closing(*listener.driver))
        return true;
    report(listener, descriptors_are_full);
    return false;
}

void on_connection(void* context, unsigned)
{
    auto& listener = *static_cast<Listener*>(context);
    if (uint64_t is_full = 0; os_socket_ask(listener.socket, OS_SOCKET_BACKLOG_IS_FULL, &is_full) && is_full != 0)
        report(listener, backlog_is_full);
    if (listener.waiting.size() == max_waiting && !retire_oldest(listener, place_kept_ns, callers_are_full))
        return pause_accepting(listener);
    for (uint32_t round = 0; round < accepts_per_call && listener.waiting.size() < max_waiting; ++round) {
        os_socket* socket = nullptr;
        rp_addr peer{};
        const rp_status status = os_socket_accept(listener.socket, &socket, &peer);
        if (status == RP_OK) {
            add_incoming(listener, socket, peer);
            continue;
        }
        // Only in the first round do we know that someone is waiting: a lack of descriptors is reported regardless.
        if (round == 0 && status != RP_E_AGAIN && !make_room(listener, status))
            pause_accepting(listener);
        return;
    }
}

void on_resume(void* context)
{
    auto& listener = *static_cast<Listener*>(context);
    if (os_socket_watch(listener.socket, OS_SOCKET_READABLE, on_connection, &listener) != RP_OK)
        pause_accepting(listener);
}

} // namespace

// The core's backlog counts unanswered requests, and the core keeps to it.
rp_status ep_listen(os_ep* ep, uint32_t)
{
    Connection& connection = connection_of(ep);
    RP_TRY(os_socket_listen(connection.socket, tcp_backlog));
    auto* listener = allocate<Listener>(connection.loop());
    if (listener == nullptr)
        return RP_E_NO_MEMORY;
    listener->ep = ep;
    listener->driver = &connection.driver();
    listener->socket = connection.socket;
    rp_timer_init(&listener->resume, on_resume, listener);
    rp_timer_init(&listener->expiry, on_expiry, listener);
    connection.listener = listener;
    connection.state = State::listening;
    return os_socket_watch(connection.socket, OS_SOCKET_READABLE, on_connection, listener);
}

void stop_listening(Listener* listener)
{
    rp_loop* loop = listener->driver->loop;
    while (!listener->waiting.empty())
        drop(&listener->waiting.front());
    rp_timer_stop(loop, &listener->resume);
    rp_timer_stop(loop, &listener->expiry);
    deallocate(loop, listener);
}

} // namespace rp::iwarp
