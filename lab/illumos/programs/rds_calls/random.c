// SPDX-License-Identifier: MIT OR GPL-2.0-only
// random SEED COUNT: two processes each make COUNT calls on shared sockets. Most arguments are right, so that the calls
// go deep, and the rest are spoiled. The peer must be serving. A seed fixes the calls, but not how they interleave.
//
// It fails on an errno that no call documents, or if some kind of call never worked. The kernel's own checks, and the
// module's unloading afterwards, judge the rest.
#include "lab/illumos/programs/rds_calls/calls.h"

enum { SOCKETS = 6, FIRST_PORT = 4200, ARENA_BYTES = 64 << 10 };
enum { SENT, RECEIVED, OFFERED, MOVED, NOTIFIED, LISTED, KINDS };

static uint64_t state;
static long sockets[SOCKETS];
static uint8_t arena[ARENA_BYTES] __attribute__((aligned(PAGE)));
static uint64_t cookies[4]; // the latest, of ours and of others
static long successes[KINDS];

static uint64_t draw(void)
{
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

static uint64_t below(uint64_t bound)
{
    return (draw() >> 16) % bound;
}

// `value`, as a rule.
static uint64_t spoiled(uint64_t value)
{
    static const uint64_t edges[] = {0, 1, 7, 1025, MIB + 1, INT32_MAX, UINT32_MAX, 1ULL << 63, UINT64_MAX - 7};
    return below(16) != 0 ? value : edges[below(COUNT_OF(edges))];
}

static size_t spoiled_length(size_t bytes)
{
    return below(16) != 0 ? bytes : below(bytes + 9);
}

// What a call may write to: never beyond the arena, or else nowhere at all.
static struct rds_iovec some_range(void)
{
    const uint64_t bytes = 1 + below(below(4) == 0 ? ARENA_BYTES / 2 : 200);
    if (below(16) == 0)
        return (struct rds_iovec){below(2) == 0 ? below(PAGE) : UINT64_MAX - below(PAGE), spoiled(bytes)};
    return (struct rds_iovec){(uintptr_t)arena + below(ARENA_BYTES / 2), bytes};
}

static struct sockaddr_in some_name(void)
{
    const uint32_t refused[] = {0, UINT32_MAX, 0x010000e0};
    const bool is_remote = below(3) == 0;
    struct sockaddr_in name = name_of(is_remote ? peer_ip : local_ip, (uint16_t)(FIRST_PORT + below(SOCKETS + 1)));
    if (is_remote || below(16) == 0)
        name.sin_port = name_of(0, below(4) != 0 ? SERVER_PORT * is_remote : (uint16_t)below(3)).sin_port;
    if (below(32) == 0)
        name.sin_addr.s_addr = refused[below(COUNT_OF(refused))];
    if (below(32) == 0)
        name.sin_family = (sa_family_t)below(3);
    return name;
}

static uint64_t some_cookie(void)
{
    return spoiled(cookies[below(COUNT_OF(cookies))]);
}

static struct rds_get_mr_args some_region(void)
{
    return (struct rds_get_mr_args){some_range(), below(16) != 0 ? (uintptr_t)&cookies[below(4)] : below(9), draw()};
}

static void judge(long result, int kind)
{
    static const int documented[] = {EAGAIN,  ENOBUFS,     EINVAL,       EFAULT,       EMSGSIZE, ENOTCONN,
                                     ENOMEM,  ENOPROTOOPT, EOPNOTSUPP,   ETIMEDOUT,    ENOSPC,   ECONNRESET,
                                     ENOTSUP, EADDRINUSE,  EAFNOSUPPORT, EADDRNOTAVAIL};
    for (size_t index = 0; index < COUNT_OF(documented); ++index) {
        if (result == -documented[index])
            return;
    }
    EXPECT(0, result < 0 ? result : 0);
    if (kind != KINDS)
        ++successes[kind];
}

// Returns the kind of send that this makes it.
static int attach_something(struct message* message)
{
    static struct rds_iovec parts[3];
    for (size_t index = 0; index < COUNT_OF(parts); ++index)
        parts[index] = some_range();
    const struct rds_get_mr_args region = some_region();
    const struct rds_rdma_args transfer = {spoiled(below(4) != 0 ? 1 + below(999) : some_cookie()),
                                           {spoiled(0), spoiled(MIB)},
                                           spoiled((uintptr_t)parts),
                                           below(16) != 0 ? 1 + below(3) : spoiled(0) * 1025,
                                           draw(),
                                           draw()};
    const uint64_t atomic[9] = {
        some_cookie() | 1, some_range().addr & ~7ULL, spoiled(0), draw(), spoiled(0), 0, 0, draw()};
    switch (below(5)) {
    case 0:
        attach(message, RDS_CMSG_RDMA_MAP, &region, spoiled_length(sizeof region - 8) + 8 * (below(16) != 0));
        return OFFERED;
    case 1:
        attach(message, RDS_CMSG_RDMA_DEST, &cookies[below(3)], spoiled_length(sizeof *cookies));
        return OFFERED;
    case 2:
        attach(message, (int)(6 + below(9)), atomic, sizeof atomic - below(2) * below(9));
        return KINDS;
    default:
        attach(message, RDS_CMSG_RDMA_ARGS, &transfer, sizeof transfer - (below(16) == 0 ? below(50) : 0));
        return MOVED;
    }
}

static void send_something(long fd)
{
    const struct rds_iovec range = some_range();
    struct message message;
    int kind = SENT;
    compose(&message, some_name(), (void*)(uintptr_t)range.addr, below(8) != 0 ? range.bytes % (2 * MIB) : 0);
    for (uint64_t left = below(3) != 0 ? 0 : below(8) != 0 ? 1 : 2; left != 0; --left)
        kind = attach_something(&message);
    if (below(16) == 0)
        message.header.msg_namelen = (socklen_t)below(sizeof message.name);
    if (below(32) == 0)
        ((struct cmsghdr*)message.controls)->cmsg_len = (socklen_t)draw() >> below(32);
    judge(transmit(fd, &message, below(16) != 0 ? MSG_DONTWAIT : below(4) != 0 ? 0 : MSG_OOB), kind);
}

static void receive_something(long fd)
{
    const int flags[] = {0, MSG_DONTWAIT | MSG_PEEK, MSG_DONTWAIT | MSG_WAITALL, MSG_OOB};
    const struct rds_iovec range = some_range();
    struct message message;
    compose(&message, name_of(0, 0), (void*)(uintptr_t)range.addr, range.bytes % (2 * MIB));
    message.header.msg_namelen = (socklen_t)below(sizeof message.name + 1);
    message.header.msg_controllen = (socklen_t)below(sizeof message.controls);
    const int chosen = below(8) != 0 ? MSG_DONTWAIT : flags[below(COUNT_OF(flags))];
    const long result = CALL(recvmsg, fd, (long)&message.header, chosen | MESSAGE_FLAGS);
    judge(result, ((struct cmsghdr*)message.controls)->cmsg_type == RDS_CMSG_RDMA_STATUS ? NOTIFIED : RECEIVED);
}

static void set_something(long fd)
{
    union {
        int number;
        struct sockaddr_in name;
        struct rds_get_mr_args region;
        struct rds_free_mr_args freed;
        struct rds_get_mr_for_dest_args for_peer;
        uint8_t slack[sizeof(struct rds_get_mr_for_dest_args) + 16];
    } value = {.slack = {0}};
    const int name = (int)below(10);
    size_t bytes = sizeof value.number;
    if (name == RDS_CANCEL_SENT_TO) {
        value.name = some_name();
        bytes = sizeof value.name;
    } else if (name == RDS_GET_MR) {
        value.region = some_region();
        bytes = sizeof value.region;
    } else if (name == RDS_FREE_MR) {
        value.freed = (struct rds_free_mr_args){some_cookie(), draw()};
        bytes = sizeof value.freed;
    } else if (name == RDS_GET_MR_FOR_DEST) {
        value.for_peer.vec = some_range();
        bytes = sizeof value.for_peer;
    } else {
        value.number = (int)below(2);
    }
    judge(set_option(fd, SOL_RDS, name, below(32) != 0 ? &value : (void*)8, spoiled_length(bytes)), KINDS);
}

static void list_something(long fd)
{
    uint32_t bytes = (uint32_t)below(ARENA_BYTES);
    judge(read_table(fd, RDS_INFO_FIRST + (int)below(20), below(8) != 0 ? arena : NULL, &bytes), LISTED);
}

static void reopen(size_t index)
{
    sockets[index] = open_unbound();
    set_timeouts(sockets[index], 2000);
    if (below(8) != 0)
        judge(bind_to(sockets[index], local_ip, below(4) != 0 ? (uint16_t)(FIRST_PORT + index) : 0), KINDS);
}

static void call_something(void)
{
    const size_t index = below(SOCKETS);
    const long fd = sockets[index];
    const struct sockaddr_in name = some_name();
    const uint64_t lot = below(100);
    if (lot < 42) {
        send_something(fd);
    } else if (lot < 76) {
        receive_something(fd);
    } else if (lot < 86) {
        set_something(fd);
    } else if (lot < 89) {
        list_something(fd);
    } else if (lot < 92) {
        set_number(fd, SOL_SOCKET, below(2) == 0 ? SO_SNDBUF : SO_RCVBUF, 1 + (int)below(100000));
    } else if (lot < 94) {
        judge(poll_for(fd, POLLIN | POLLOUT, 0), KINDS);
    } else if (lot < 96) {
        judge(CALL(connect, fd, (long)&name, (long)below(2) * 4 + 12, VERSION), KINDS);
    } else if (lot < 98) {
        judge(CALL(bind, fd, (long)&name, (long)below(2) * 4 + 12, VERSION), KINDS);
    } else {
        EXPECT(0, CALL(close, fd));
        reopen(index);
    }
}

void make_random_calls(void)
{
    say("seed %", step_numbers[0]);
    state = 0x9e3779b97f4a7c15 * ((uint64_t)step_numbers[0] + 1);
    for (size_t index = 0; index < SOCKETS; ++index)
        reopen(index);
    const long child = fork_process();
    state += child == 0 ? 1 : 0;
    for (long left = step_numbers[1]; left != 0; --left)
        call_something();
    if (child == 0)
        leave(0);
    EXPECT(0, await_child(child));

    static const char* const names[KINDS] = {"% sent",      "% received",      "% offers",
                                             "% transfers", "% notifications", "% tables"};
    for (int kind = 0; kind < KINDS; ++kind) {
        say(names[kind], successes[kind]);
        EXPECT(true, successes[kind] != 0);
    }
}
