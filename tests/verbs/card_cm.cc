// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The model's librdmacm. Every address is the card's own, and every peer resolves.
#include "tests/verbs/card.h"

#include <cstring>
#include <linux/netlink.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace rp::test {

namespace {

struct Channel : rdma_event_channel {
    std::list<rdma_cm_event> events;
};

// The library would wait for an event's acknowledgement before it frees the id. Here the event shares the id.
struct Id : rdma_cm_id {
    int references = 1;
    ibv_qp* connected = nullptr;
};

void release(rdma_cm_id* id)
{
    if (--static_cast<Id*>(id)->references == 0)
        delete static_cast<Id*>(id);
}

int report(rdma_cm_id* id, const CmEvent& said)
{
    const std::lock_guard lock{card->mutex};
    rdma_cm_event event{.id = id, .event = said.type, .status = said.status};
    if (id->qp_type == IBV_QPT_UD) {
        event.param.ud = {.ah_attr = {.grh = {.sgid_index = card->routed_gid_index}, .is_global = 1}, .qp_num = 7};
    } else {
        event.param.conn = {.private_data = said.private_data,
                            .private_data_len = static_cast<uint8_t>(std::strlen(said.private_data)),
                            .responder_resources = said.responder_resources,
                            .initiator_depth = said.initiator_depth};
    }
    static_cast<Channel*>(id->channel)->events.push_back(event);
    return eventfd_write(id->channel->fd, 1);
}

int speak(rdma_cm_id* id, const rdma_conn_param& parameters, const CmEvent& answer)
{
    const std::lock_guard lock{card->mutex};
    card->spoken = parameters;
    static_cast<Id*>(id)->connected = card->newest;
    return report(id, answer);
}

} // namespace

// As on an iWARP card, a listener hears one family, whatever its options.
bool Card::request(int family, const CmEvent& event)
{
    const std::lock_guard lock{mutex};
    for (rdma_cm_id* listener : listeners) {
        if (listener->route.addr.src_addr.sa_family != family)
            continue;
        auto* id = new Id{*listener};
        id->route.addr.dst_storage = id->route.addr.src_storage;
        return report(id, event) == 0;
    }
    return false;
}

extern "C" {

// The kernel's socket diagnostics. They answer the first question, a dump, and then find no socket.
int socket(int family, int type, int protocol) noexcept
{
    if (family != AF_NETLINK || protocol != NETLINK_SOCK_DIAG)
        return static_cast<int>(syscall(SYS_socket, family, type, protocol));
    int ends[2];
    errno = EAFNOSUPPORT;
    if (card->forbids_netlink || socketpair(AF_UNIX, type, 0, ends) != 0)
        return -1;
    const struct {
        nlmsghdr header;
        int error;
    } done{{.nlmsg_len = sizeof done, .nlmsg_type = NLMSG_DONE}, card->has_tcp_diag ? 0 : -ENOENT};
    const std::lock_guard lock{card->mutex};
    card->diagnostics.push_back(ends[1]);
    send(ends[1], &done, sizeof done, 0);
    return ends[0];
}

rdma_event_channel* rdma_create_event_channel()
{
    return new Channel{{eventfd(0, EFD_CLOEXEC)}};
}

void rdma_destroy_event_channel(rdma_event_channel* channel)
{
    close(channel->fd);
    delete static_cast<Channel*>(channel);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event)
{
    const std::lock_guard lock{card->mutex};
    auto& events = static_cast<Channel*>(channel)->events;
    if (events.empty()) {
        eventfd_t all = 0;
        eventfd_read(channel->fd, &all);
        errno = EAGAIN;
        return -1;
    }
    *event = new rdma_cm_event{events.front()};
    events.pop_front();
    ++static_cast<Id*>((*event)->id)->references;
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event)
{
    const std::lock_guard lock{card->mutex};
    release(event->id);
    delete event;
    return 0;
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space)
{
    *id = new Id{{.channel = channel, .context = context, .qp_type = space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC}};
    return 0;
}

int rdma_destroy_id(rdma_cm_id* id)
{
    const std::lock_guard lock{card->mutex};
    static_cast<Channel*>(id->channel)->events.remove_if([&](const rdma_cm_event& event) { return event.id == id; });
    card->listeners.remove(id);
    release(id);
    return 0;
}

int rdma_set_option(rdma_cm_id*, int, int, void*, size_t)
{
    return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* local)
{
    std::memcpy(&id->route.addr.src_storage, local,
                local->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    id->verbs = &card->cm_context;
    return 0;
}

int rdma_listen(rdma_cm_id* id, int)
{
    const std::lock_guard lock{card->mutex};
    card->listeners.push_back(id);
    return 0;
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr*, sockaddr* peer, int)
{
    rdma_bind_addr(id, peer);
    return report(id, {RDMA_CM_EVENT_ADDR_RESOLVED});
}

int rdma_resolve_route(rdma_cm_id* id, int)
{
    return report(id, {RDMA_CM_EVENT_ROUTE_RESOLVED});
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int*)
{
    const std::lock_guard lock{card->mutex};
    attributes->qp_access_flags = static_cast<Id*>(id)->connected != nullptr ? IBV_ACCESS_REMOTE_WRITE : 0;
    attributes->max_rd_atomic = attributes->max_dest_rd_atomic = Card::max_read_depth;
    attributes->rnr_retry = card->peers_rnr_retry;
    return 0;
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters)
{
    if (card->blocks_connect.exchange(false))
        pause();
    errno = card->connect_error;
    return errno != 0 ? -1 : speak(id, *parameters, card->answer);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters)
{
    return speak(id, *parameters, {RDMA_CM_EVENT_ESTABLISHED});
}

int rdma_establish(rdma_cm_id*)
{
    return 0;
}

int rdma_reject(rdma_cm_id*, const void*, uint8_t)
{
    return 0;
}

// Only iWARP's connection manager knows the queue pair.
int rdma_disconnect(rdma_cm_id* id)
{
    ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
    if (card->driver.transport == IBV_TRANSPORT_IWARP)
        ibv_modify_qp(static_cast<Id*>(id)->connected, &failed, IBV_QP_STATE);
    return 0;
}

} // extern "C"

} // namespace rp::test
