// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sampling the TCP socket under a siw connection, for linux/common/siw_stream.h, through the kernel's socket
// diagnostics. Everything here is under the instance's lock.
#include "linux/common/siw_stream.h"
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

static const uint64_t longest_delayed_ack_ns = 200 * RP_MILLISECOND;

union reply {
    struct nlmsghdr header;
    char bytes[1024];
};

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * RP_SECOND + (uint64_t)now.tv_nsec;
}

// The kernel answers within the request, so this does not wait.
static bool ask(int diagnostics, uint16_t flags, struct inet_diag_req_v2 question, union reply* reply)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST | flags},
                 question};
    if (send(diagnostics, &request, sizeof request, MSG_DONTWAIT) < 0)
        return false;
    const ssize_t bytes = recv(diagnostics, reply, sizeof *reply, MSG_DONTWAIT);
    return bytes > 0 && NLMSG_OK(&reply->header, (size_t)bytes);
}

static struct rpl_tcp_sample sample(const struct os_ep* ep)
{
    struct inet_diag_req_v2 question = {.sdiag_family = ep->peer.family == RP_IPV4 ? AF_INET : AF_INET6,
                                        .sdiag_protocol = IPPROTO_TCP,
                                        .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                                        .id = {.idiag_sport = htobe16(ep->local.port),
                                               .idiag_dport = htobe16(ep->peer.port),
                                               .idiag_if = ep->peer.zone,
                                               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    memcpy(question.id.idiag_src, ep->local.ip, sizeof ep->local.ip);
    memcpy(question.id.idiag_dst, ep->peer.ip, sizeof ep->peer.ip);
    union reply reply;
    const struct inet_diag_msg* found = NLMSG_DATA(&reply.header);
    // The lookup falls back on a listener.
    if (!ask(verbs_device_of(ep->device)->streams.diagnostics, 0, question, &reply) ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || found->idiag_state == TCP_LISTEN)
        return (struct rpl_tcp_sample){.is_closed = true};

    struct tcp_info info = {0};
    int left = (int)NLMSG_PAYLOAD(&reply.header, sizeof *found);
    for (const struct rtattr* each = (const struct rtattr*)(found + 1); RTA_OK(each, left);
         each = RTA_NEXT(each, left)) {
        if (each->rta_type == INET_DIAG_INFO)
            memcpy(&info, RTA_DATA(each), verbs_min(RTA_PAYLOAD(each), sizeof info));
    }
    const bool has_sent_fin = found->idiag_state != TCP_ESTABLISHED && found->idiag_state != TCP_CLOSE_WAIT;
    return (struct rpl_tcp_sample){.is_acknowledged = found->idiag_wqueue <= (has_sent_fin ? 1 : 0),
                                   .retransmits = info.tcpi_retransmits,
                                   .window_probes = info.tcpi_probes,
                                   .silence_ns =
                                       verbs_min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * RP_MILLISECOND};
}

static void wake_by(struct verbs_streams* streams, uint64_t due_ns)
{
    if (due_ns >= streams->due_ns)
        return;
    streams->due_ns = due_ns;
    const struct itimerspec when = {.it_value = {(time_t)(due_ns / RP_SECOND), (long)(due_ns % RP_SECOND)}};
    timerfd_settime(streams->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

static void look_again_in(struct verbs_stream* stream, uint64_t wait_ns)
{
    const uint64_t now = now_ns();
    stream->due_ns = wait_ns < RP_FOREVER - now ? now + wait_ns : RP_FOREVER;
    wake_by(&verbs_device_of(stream->ep->device)->streams, stream->due_ns);
}

static void forget(struct verbs_stream* stream)
{
    LIST_REMOVE(stream, entry);
    stream->ep = NULL;
}

static void conclude(struct verbs_stream* stream, rp_status status)
{
    struct os_ep* ep = stream->ep;
    forget(stream);
    core_ep_delivered(ep, status);
}

static bool is_in_flight(const struct os_ep* ep)
{
    const struct rpl_tcp_sample tcp = sample(ep);
    return !tcp.is_closed && !tcp.is_acknowledged;
}

// The end that closes second vanishes at once, with no word on how. So an acknowledgement that is merely delayed is
// awaited beforehand.
static void disconnect_when_acknowledged(struct verbs_stream* stream)
{
    struct os_ep* ep = stream->ep;
    const bool was_in_flight = is_in_flight(ep);
    if (was_in_flight && now_ns() - stream->since_ns < longest_delayed_ack_ns) {
        look_again_in(stream, RPL_DELIVERY_POLL_NS);
        return;
    }
    rdma_disconnect(verbs_ep_of(ep)->link->id);
    const bool cannot_tell =
        verbs_device_of(ep->device)->streams.diagnostics < 0 && verbs_ep_of(ep)->domain.posted[VERBS_SEND_QUEUE] != 0;
    ep->awaits_delivery = cannot_tell || was_in_flight || is_in_flight(ep); // siw may have sent more meanwhile
    if (ep->awaits_delivery) {
        stream->state = VERBS_STREAM_CLOSING;
        stream->since_ns = now_ns();
        look_again_in(stream, 0);
    } else {
        forget(stream);
    }
    core_ep_stopped(ep);
}

// The end that closes first stays in sight once all is acknowledged, so one that vanishes was most likely reset.
static void check_delivery(struct verbs_stream* stream)
{
    const rp_status status = rpl_delivery(stream->ep, sample(stream->ep), now_ns() - stream->since_ns);
    if (status == RP_E_AGAIN)
        look_again_in(stream, RPL_DELIVERY_POLL_NS);
    else
        conclude(stream, status);
}

void verbs_streams_check(struct verbs_device* device)
{
    struct verbs_streams* streams = &device->streams;
    uint64_t expirations = 0;
    if (read(streams->timer, &expirations, sizeof expirations) < 0)
        return;
    streams->due_ns = RP_FOREVER;
    const uint64_t now = now_ns();
    for (struct verbs_stream *each = LIST_FIRST(&streams->all), *next; each != NULL; each = next) {
        next = LIST_NEXT(each, entry);
        if (each->due_ns > now)
            wake_by(streams, each->due_ns);
        else if (each->state == VERBS_STREAM_OPEN)
            look_again_in(each, rpl_check_peer(each->ep, sample(each->ep)));
        else if (each->state == VERBS_STREAM_STOPPING)
            disconnect_when_acknowledged(each);
        else
            check_delivery(each);
    }
}

void verbs_stream_watch(struct os_ep* ep)
{
    struct verbs_stream* stream = &verbs_ep_of(ep)->stream;
    *stream = (struct verbs_stream){.ep = ep};
    LIST_INSERT_HEAD(&verbs_device_of(ep->device)->streams.all, stream, entry);
    look_again_in(stream, ep->dead_peer_ns);
}

void verbs_stream_stop(struct verbs_stream* stream)
{
    stream->state = VERBS_STREAM_STOPPING;
    stream->since_ns = now_ns();
    disconnect_when_acknowledged(stream);
}

// A sandbox may forbid the socket. A kernel without tcp_diag fails a lookup just as it does for a socket that has gone,
// so this asks for a list of sockets, in no state. Returns -1 if either is so.
static int open_diagnostics(void)
{
    const int diagnostics = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    const struct inet_diag_req_v2 none = {.sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP};
    union reply reply;
    if (diagnostics < 0 || (ask(diagnostics, NLM_F_DUMP, none, &reply) && reply.header.nlmsg_type == NLMSG_DONE &&
                            *(const int*)NLMSG_DATA(&reply.header) == 0))
        return diagnostics;
    close(diagnostics);
    return -1;
}

int verbs_streams_open(struct verbs_streams* streams, struct rp_loop* loop)
{
    *streams = (struct verbs_streams){.due_ns = RP_FOREVER};
    streams->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (streams->timer < 0)
        return errno;
    streams->diagnostics = open_diagnostics();
    if (streams->diagnostics < 0)
        rp_loop_report(loop, "siw's TCP state cannot be read without AF_NETLINK and the kernel's tcp_diag",
                       "no close can confirm a delivery, and only TCP's own timeout finds a dead peer");
    return 0;
}

void verbs_streams_close(struct verbs_streams* streams)
{
    while (!LIST_EMPTY(&streams->all))
        conclude(LIST_FIRST(&streams->all), RP_E_UNDELIVERED);
    close(streams->timer);
    if (streams->diagnostics >= 0)
        close(streams->diagnostics);
}
