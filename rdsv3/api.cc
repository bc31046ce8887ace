// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The C API of rdmaport/rds.h, and its blocking forms.
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "rdsv3/node.h"

using namespace rp;
using namespace rp::rds;

namespace {

// Lives on the stack of the sleeping thread, and tries its call on the loop until that no longer says "not now".
template <class Attempt>
class Wait : Sleeper, Pinned {
public:
    Wait(Socket& socket, uint64_t timeout_ns, Attempt attempt)
        : Sleeper{.retry = retry}, socket_{socket}, timeout_ns_{timeout_ns}, attempt_{attempt}
    {
        rp_timer_init(&timer_, method<&Wait::expire>, this);
    }

    // The caller's reference goes on the loop, so that it is gone when the socket's owner destroys that loop.
    rp_status sleep()
    {
        const rp_status status = rp_loop_await(socket_.loop(), start, this);
        if (waiter_ == nullptr)
            socket_.release();
        return status;
    }

private:
    static void start(rp_waiter* waiter, void* context)
    {
        auto& wait = *static_cast<Wait*>(context);
        wait.waiter_ = waiter;
        wait.socket_.sleepers().push_back(wait);
        const rp_status status = wait.socket_.is_closed() ? RP_E_CLOSED : wait.attempt_();
        if (!must_wait(status))
            wait.finish(status);
        else if (wait.timeout_ns_ != RP_FOREVER)
            rp_timer_start(wait.socket_.loop(), &wait.timer_, wait.timeout_ns_);
    }

    static void retry(Sleeper& sleeper, bool is_closed)
    {
        auto& wait = static_cast<Wait&>(sleeper);
        const rp_status status = is_closed ? RP_E_CLOSED : wait.attempt_();
        if (!must_wait(status))
            wait.finish(status);
    }

    static bool must_wait(rp_status status) { return status == RP_E_AGAIN || status == RP_E_CONGESTED; }
    void expire() { finish(RP_E_TIMEOUT); }

    void finish(rp_status status)
    {
        rp_timer_stop(socket_.loop(), &timer_);
        erase(socket_.sleepers(), static_cast<Sleeper&>(*this));
        socket_.release();
        rp_waiter_finish(waiter_, status);
    }

    Socket& socket_;
    uint64_t timeout_ns_;
    Attempt attempt_;
    rp_timer timer_;
    rp_waiter* waiter_ = nullptr;
};

template <class Attempt>
rp_status wait_for(rp_rds_socket* socket, uint64_t timeout_ns, Attempt attempt)
{
    if (socket == nullptr)
        return RP_E_INVALID;
    static_cast<Socket*>(socket)->hold();
    return Wait<Attempt>{*static_cast<Socket*>(socket), timeout_ns, attempt}.sleep();
}

// Opens each call on a node, a socket or a region.
template <class Object, class Handle>
rp_status enter_on(const Handle* handle, const char* call = __builtin_FUNCTION())
{
    const auto* object = static_cast<const Object*>(handle);
    RP_TRY(object != nullptr ? check_context(object->loop(), call) : RP_E_INVALID);
    if constexpr (requires { object->is_closed(); }) {
        if (object->is_closed()) {
            report_limit(object->loop(), "rds: refused a call on a socket or node that has been closed", call);
            return RP_E_CLOSED;
        }
    }
    return RP_OK;
}

rp_status send(Socket& socket, const rp_rds_message* message, bool is_batched)
{
    if (message != nullptr && message->size == sizeof *message)
        return socket.send(*message, is_batched);
    rp_rds_message loaded;
    if (const rp_status status = message != nullptr ? load_sized(message, loaded) : RP_E_INVALID; status != RP_OK)
        return fail(socket.loop(), status, "the message is null, or its size is not set to its sizeof");
    return socket.send(loaded, is_batched);
}

rp_status receive(Socket& socket, Bytes buffer, const rp_pages* pages, uint32_t flags, rp_rds_datagram* datagram)
{
    if ((flags & ~uint32_t{RP_RDS_PEEK}) != 0)
        return fail(socket.loop(), RP_E_INVALID, "RP_RDS_PEEK is the only flag for receiving");
    if (datagram == nullptr || datagram->size < sizeof datagram->size)
        return fail(socket.loop(), RP_E_INVALID, "`datagram` is null, or its size is not set");
    return socket.receive(buffer, pages, flags, datagram);
}

template <class Info>
rp_status store_info(rp_loop* loop, const Info& info, Info* wanted)
{
    return store_sized(info, wanted) == RP_OK ? RP_OK
                                              : fail(loop, RP_E_INVALID, "`info` is null, or its size is not set");
}

} // namespace

rp_status rp_rds_node_create(rp_loop* loop, const rp_rds_node_options* options, rp_rds_node** node)
{
    RP_TRY(check_context(loop));
    if (options == nullptr || node == nullptr)
        return fail(loop, RP_E_INVALID, "rp_rds_node_create needs options with an address, and a place for the node");
    return Node::make(loop, options, *node = nullptr);
}

void rp_rds_node_destroy(rp_rds_node* node)
{
    if (enter_on<Node>(node) == RP_OK)
        static_cast<Node*>(node)->close();
}

rp_status rp_rds_node_query(const rp_rds_node* node, rp_rds_node_info* info)
{
    RP_TRY(enter_on<Node>(node));
    const auto& self = *static_cast<const Node*>(node);
    return store_info(self.loop(), self.describe(), info);
}

rp_status rp_rds_peer_next(const rp_rds_node* node, const rp_rds_peer_info* previous, rp_rds_peer_info* info)
{
    RP_TRY(enter_on<Node>(node));
    const auto& self = *static_cast<const Node*>(node);
    if (previous != nullptr && previous->size < offsetof(rp_rds_peer_info, uses_credits))
        return fail(self.loop(), RP_E_INVALID, "`previous` must be null, or an earlier answer");
    const Peer* peer = self.peer_after(previous);
    if (peer == nullptr)
        return RP_E_AGAIN;
    rp_rds_peer_info described;
    peer->describe(described);
    return store_info(self.loop(), described, info);
}

void rp_rds_reset(rp_rds_node* node, const rp_addr* peer)
{
    if (enter_on<Node>(node) == RP_OK)
        static_cast<Node*>(node)->reset(peer);
}

rp_status rp_rds_open(rp_rds_node* node, const rp_rds_socket_options* options, rp_rds_socket** socket)
{
    RP_TRY(enter_on<Node>(node));
    auto& self = *static_cast<Node*>(node);
    if (socket == nullptr)
        return fail(self.loop(), RP_E_INVALID, "rp_rds_open needs a place for the socket");
    return self.open_socket(options, *socket = nullptr);
}

void rp_rds_close(rp_rds_socket* socket)
{
    if (enter_on<Socket>(socket) == RP_OK)
        static_cast<Socket*>(socket)->close();
}

rp_status rp_rds_query(const rp_rds_socket* socket, rp_rds_socket_info* info)
{
    RP_TRY(enter_on<Socket>(socket));
    const auto& self = *static_cast<const Socket*>(socket);
    return store_info(self.loop(), self.describe(), info);
}

rp_status rp_rds_send(rp_rds_socket* socket, const rp_rds_message* message)
{
    RP_TRY(enter_on<Socket>(socket));
    return send(*static_cast<Socket*>(socket), message, true);
}

void rp_rds_cancel(rp_rds_socket* socket, const rp_addr* node, uint32_t port)
{
    if (enter_on<Socket>(socket) == RP_OK)
        static_cast<Socket*>(socket)->cancel(node, port);
}

rp_status rp_rds_receive(rp_rds_socket* socket, void* buffer, size_t capacity, uint32_t flags,
                         rp_rds_datagram* datagram)
{
    RP_TRY(enter_on<Socket>(socket));
    auto& self = *static_cast<Socket*>(socket);
    if (buffer == nullptr && capacity != 0)
        return fail(self.loop(), RP_E_INVALID, "`buffer` is null, but `capacity` is not 0");
    return receive(self, {static_cast<uint8_t*>(buffer), capacity}, nullptr, flags, datagram);
}

rp_status rp_rds_receive_pages(rp_rds_socket* socket, const rp_pages* pages, uint32_t flags, rp_rds_datagram* datagram)
{
    RP_TRY(enter_on<Socket>(socket));
    auto& self = *static_cast<Socket*>(socket);
    if (pages == nullptr)
        return fail(self.loop(), RP_E_INVALID, "`pages` is null");
    return receive(self, {}, pages, flags, datagram);
}

rp_status rp_rds_region_create(rp_rds_socket* socket, const rp_rds_region_options* options, rp_rds_region** region)
{
    RP_TRY(enter_on<Socket>(socket));
    auto& self = *static_cast<Socket*>(socket);
    if (region == nullptr)
        return fail(self.loop(), RP_E_INVALID, "rp_rds_region_create needs a place for the region");
    return Region::make(self, options, *region = nullptr);
}

void rp_rds_region_release(rp_rds_region* region)
{
    if (enter_on<Region>(region) == RP_OK)
        static_cast<Region*>(region)->release(RP_OK);
}

rp_status rp_rds_send_wait(rp_rds_socket* socket, const rp_rds_message* message, uint64_t timeout_ns)
{
    return wait_for(socket, timeout_ns, [=] { return send(*static_cast<Socket*>(socket), message, false); });
}

rp_status rp_rds_receive_wait(rp_rds_socket* socket, void* buffer, size_t capacity, uint32_t flags,
                              rp_rds_datagram* datagram, uint64_t timeout_ns)
{
    return wait_for(socket, timeout_ns, [=] { return rp_rds_receive(socket, buffer, capacity, flags, datagram); });
}

rp_status rp_rds_receive_pages_wait(rp_rds_socket* socket, const rp_pages* pages, uint32_t flags,
                                    rp_rds_datagram* datagram, uint64_t timeout_ns)
{
    return wait_for(socket, timeout_ns, [=] { return rp_rds_receive_pages(socket, pages, flags, datagram); });
}

rp_status rp_rds_drain_wait(rp_rds_socket* socket, uint64_t timeout_ns)
{
    return wait_for(socket, timeout_ns, [=] { return static_cast<Socket*>(socket)->check_drained(); });
}
