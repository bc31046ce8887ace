// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Watching the TCP stream under a siw connection, through the kernel's socket diagnostics.
//
// siw completes a Send or Write once TCP has queued it. So a completion does not show that the peer has it, and the
// core's probes succeed for the quarter of an hour that TCP takes to give up on a dead host. TCP's own state tells
// both. Everything here is under the instance's lock.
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

enum { LOOKS_AT_A_SILENT_PEER = 8 };

static const uint64_t poll_ns = 10 * RP_MILLISECOND;
static const uint64_t longest_delayed_ack_ns = 200 * RP_MILLISECOND;
static const uint64_t closing_limit_ns = 5 * RP_SECOND;

struct sighting {
    bool exists;
    uint32_t unacknowledged_bytes;
    struct tcp_info info;
};

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * RP_SECOND + (uint64_t)now.tv_nsec;
}

static struct sighting read_sighting(const struct nlmsghdr* reply)
{
    const struct inet_diag_msg* found = NLMSG_DATA(reply);
    // The lookup falls back on a listener.
    if (reply->nlmsg_type != SOCK_DIAG_BY_FAMILY || found->idiag_state == TCP_LISTEN)
        return (struct sighting){0};
    const bool has_sent_fin = found->idiag_state != TCP_ESTABLISHED && found->idiag_state != TCP_CLOSE_WAIT;
    struct sighting seen = {.exists = true, .unacknowledged_bytes = found->idiag_wqueue};
    if (has_sent_fin && seen.unacknowledged_bytes != 0)
        --seen.unacknowledged_bytes;
    int left = (int)NLMSG_PAYLOAD(reply, sizeof *found);
    for (const struct rtattr* each = (const struct rtattr*)(found + 1); RTA_OK(each, left);
         each = RTA_NEXT(each, left)) {
        if (each->rta_type == INET_DIAG_INFO)
            memcpy(&seen.info, RTA_DATA(each), verbs_min(RTA_PAYLOAD(each), sizeof seen.info));
    }
    return seen;
}

// The kernel answers within the request, so this does not wait.
static struct sighting look(const struct os_ep* ep)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = ep->peer.family == RP_IPV4 ? AF_INET : AF_INET6,
         .sdiag_protocol = IPPROTO_TCP,
         .idiag_ext = 1 << (INET_DIAG_INFO - 1),
         .id = {.idiag_sport = htobe16(ep->local.port),
                .idiag_dport = htobe16(ep->peer.port),
                .idiag_if = ep->peer.zone,
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    memcpy(request.body.id.idiag_src, ep->local.ip, sizeof ep->local.ip);
    memcpy(request.body.id.idiag_dst, ep->peer.ip, sizeof ep->peer.ip);
    union {
        struct nlmsghdr header;
        char bytes[1024];
    } reply;

    const struct verbs_streams* streams = &verbs_device_of(ep->device)->streams;
    const ssize_t bytes = send(streams->diagnostics, &request, sizeof request, 0) > 0
                              ? recv(streams->diagnostics, &reply, sizeof reply, MSG_DONTWAIT)
                              : -1;
    return bytes > 0 && NLMSG_OK(&reply.header, (size_t)bytes) ? read_sighting(&reply.header) : (struct sighting){0};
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

// TCP does not note the acknowledgements on a stream that only receives.
static uint64_t silence_ns(const struct tcp_info* info)
{
    return verbs_min(info->tcpi_last_ack_recv, info->tcpi_last_data_recv) * RP_MILLISECOND;
}

// The core's probes see to it that a silent peer has something to acknowledge.
static bool is_dead(const struct os_ep* ep, const struct tcp_info* info)
{
    return silence_ns(info) >= ep->dead_peer_ns && (info->tcpi_retransmits != 0 || info->tcpi_probes > 1);
}

static void check_peer(struct verbs_stream* stream)
{
    const uint64_t limit_ns = stream->ep->dead_peer_ns;
    const struct tcp_info info = look(stream->ep).info;
    const uint64_t silent_ns = silence_ns(&info);
    if (is_dead(stream->ep, &info))
        core_ep_ended(stream->ep, RP_E_TIMEOUT, NULL);
    look_again_in(stream, silent_ns < limit_ns ? limit_ns - silent_ns : limit_ns / LOOKS_AT_A_SILENT_PEER);
}

// The end that closes second vanishes at once, with no word on how. So an acknowledgement that is merely delayed is
// awaited beforehand.
static void disconnect_when_acknowledged(struct verbs_stream* stream)
{
    struct os_ep* ep = stream->ep;
    const bool was_acknowledged = look(ep).unacknowledged_bytes == 0;
    if (!was_acknowledged && now_ns() < stream->deadline_ns) {
        look_again_in(stream, poll_ns);
        return;
    }
    rdma_disconnect(verbs_ep_of(ep)->link->id);
    const struct sighting seen = look(ep); // siw may have sent more meanwhile
    ep->awaits_delivery = !was_acknowledged || seen.unacknowledged_bytes != 0;
    if (ep->awaits_delivery) {
        stream->state = VERBS_STREAM_CLOSING;
        stream->deadline_ns = now_ns() + (is_dead(ep, &seen.info) ? 0 : closing_limit_ns);
        look_again_in(stream, 0);
    } else {
        forget(stream);
    }
    core_ep_stopped(ep);
}

// The end that closes first stays in sight once all is acknowledged, so one that vanishes was most likely reset.
static void check_delivery(struct verbs_stream* stream)
{
    const struct sighting seen = look(stream->ep);
    if (seen.exists && seen.unacknowledged_bytes == 0)
        conclude(stream, RP_OK);
    else if (!seen.exists || now_ns() >= stream->deadline_ns)
        conclude(stream, RP_E_UNDELIVERED);
    else
        look_again_in(stream, poll_ns);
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
            check_peer(each);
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
    stream->deadline_ns = now_ns() + longest_delayed_ack_ns;
    disconnect_when_acknowledged(stream);
}

int verbs_streams_open(struct verbs_streams* streams, struct rp_loop* loop)
{
    *streams = (struct verbs_streams){.due_ns = RP_FOREVER};
    streams->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (streams->timer < 0)
        return errno;
    streams->diagnostics = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (streams->diagnostics < 0) // a sandbox may forbid it
        rp_loop_report(loop, "without a netlink socket, siw's lost messages and dead peers go unnoticed",
                       strerror(errno));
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
