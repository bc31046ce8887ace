// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The C API of rdmaport/rds.h, and its blocking forms.
#include "core/assert.h"
#include "core/loop.h"
#include "core/sized.h"
#include "rdsv3/node.h"

using namespace rp;
using namespace rp::rds;

namespace {

// Lives on the stack of the sleeping thread, and tries its call on the loop until that no longer says "not now".
template <class Attempt>
class Wait : Sleeper, Pinned {
public:
    Wait(Socket& socket, uint64_t timeout_ns, Attempt attempt)
        : Sleeper{.prod = retry}, socket_{socket}, timeout_ns_{timeout_ns}, attempt_{attempt}
    {
        rp_timer_init(&timer_, method<&Wait::expire>, this);
    }

    rp_status sleep() { return rp_loop_await(socket_.node().loop(), start, this); }

private:
    static void start(rp_waiter* waiter, void* context)
    {
        auto& wait = *static_cast<Wait*>(context);
        wait.waiter_ = waiter;
        wait.socket_.sleepers().push_back(wait);
        if (wait.timeout_ns_ != RP_FOREVER)
            rp_timer_start(wait.socket_.node().loop(), &wait.timer_, wait.timeout_ns_);
        retry(wait, false);
    }

    static void retry(Sleeper& sleeper, bool is_closed)
    {
        auto& wait = static_cast<Wait&>(sleeper);
        const rp_status status = is_closed ? RP_E_CLOSED : wait.attempt_();
        if (status != RP_E_AGAIN && status != RP_E_CONGESTED)
            wait.finish(status);
    }

    void expire() { finish(RP_E_TIMEOUT); }

    void finish(rp_status status)
    {
        rp_timer_stop(socket_.node().loop(), &timer_);
        erase(socket_.sleepers(), static_cast<Sleeper&>(*this));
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
    return Wait<Attempt>{*static_cast<Socket*>(socket), timeout_ns, attempt}.sleep();
}

} // namespace

rp_status rp_rds_node_create(rp_loop* loop, const rp_rds_node_options* options, rp_rds_node** node)
{
    if (loop == nullptr || options == nullptr || node == nullptr)
        return RP_E_INVALID;
    Node* made = nullptr;
    const rp_status status = Node::make(loop, options, made);
    *node = made;
    return status;
}

void rp_rds_node_destroy(rp_rds_node* node)
{
    if (node != nullptr)
        static_cast<Node*>(node)->close();
}

rp_status rp_rds_node_query(const rp_rds_node* node, rp_rds_node_info* info)
{
    return node != nullptr ? store_sized(static_cast<const Node*>(node)->describe(), info) : RP_E_INVALID;
}

rp_status rp_rds_peer_next(const rp_rds_node* node, const rp_rds_peer_info* previous, rp_rds_peer_info* info)
{
    if (node == nullptr || (previous != nullptr && previous->size < offsetof(rp_rds_peer_info, uses_credits)))
        return RP_E_INVALID;
    const Peer* peer = static_cast<const Node*>(node)->peer_after(previous);
    if (peer == nullptr)
        return RP_E_AGAIN;
    rp_rds_peer_info described;
    peer->describe(described);
    return store_sized(described, info);
}

void rp_rds_reset(rp_rds_node* node, const rp_addr* peer)
{
    static_cast<Node*>(node)->reset(peer);
}

rp_status rp_rds_open(rp_rds_node* node, const rp_rds_socket_options* options, rp_rds_socket** socket)
{
    if (node == nullptr || socket == nullptr)
        return RP_E_INVALID;
    Socket* made = nullptr;
    const rp_status status = static_cast<Node*>(node)->open_socket(options, made);
    *socket = made;
    return status;
}

void rp_rds_close(rp_rds_socket* socket)
{
    if (auto* open = static_cast<Socket*>(socket))
        destroy(open->node().loop(), open);
}

rp_status rp_rds_query(const rp_rds_socket* socket, rp_rds_socket_info* info)
{
    return socket != nullptr ? store_sized(static_cast<const Socket*>(socket)->describe(), info) : RP_E_INVALID;
}

rp_status rp_rds_send(rp_rds_socket* socket, const rp_rds_message* message)
{
    if (socket == nullptr || message == nullptr)
        return RP_E_INVALID;
    RP_TRY(static_cast<Socket*>(socket)->node().loop()->check_process());
    if (message->size == sizeof *message)
        return static_cast<Socket*>(socket)->send(*message);
    rp_rds_message loaded;
    RP_TRY(load_sized(message, loaded));
    return static_cast<Socket*>(socket)->send(loaded);
}

void rp_rds_cancel(rp_rds_socket* socket, const rp_addr* node, uint32_t port)
{
    static_cast<Socket*>(socket)->cancel(node, port);
}

rp_status rp_rds_receive(rp_rds_socket* socket, void* buffer, size_t capacity, uint32_t flags,
                         rp_rds_datagram* datagram)
{
    if (socket == nullptr || (buffer == nullptr && capacity != 0) || (flags & ~uint32_t{RP_RDS_PEEK}) != 0)
        return RP_E_INVALID;
    return static_cast<Socket*>(socket)->receive({static_cast<uint8_t*>(buffer), capacity}, flags, datagram);
}

rp_status rp_rds_region_create(rp_rds_socket* socket, const rp_rds_region_options* options, rp_rds_region** region)
{
    if (socket == nullptr || region == nullptr)
        return RP_E_INVALID;
    Region* made = nullptr;
    const rp_status status = Region::make(*static_cast<Socket*>(socket), options, made);
    *region = made;
    return status;
}

void rp_rds_region_release(rp_rds_region* region)
{
    if (region != nullptr)
        static_cast<Region*>(region)->release(RP_OK);
}

rp_status rp_rds_send_wait(rp_rds_socket* socket, const rp_rds_message* message, uint64_t timeout_ns)
{
    return wait_for(socket, timeout_ns, [=] { return rp_rds_send(socket, message); });
}

rp_status rp_rds_receive_wait(rp_rds_socket* socket, void* buffer, size_t capacity, uint32_t flags,
                              rp_rds_datagram* datagram, uint64_t timeout_ns)
{
    return wait_for(socket, timeout_ns, [=] { return rp_rds_receive(socket, buffer, capacity, flags, datagram); });
}

rp_status rp_rds_drain_wait(rp_rds_socket* socket, uint64_t timeout_ns)
{
    return wait_for(socket, timeout_ns,
                    [=] { return static_cast<Socket*>(socket)->is_drained() ? RP_OK : RP_E_AGAIN; });
}
