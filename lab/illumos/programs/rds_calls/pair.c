// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The steps between two machines. One serves: it echoes, or works on a region that a datagram offers.
#include "lab/illumos/programs/rds_calls/calls.h"

enum { ADD_ONE = 0x51000001, ATOMICS, STOP };

// Linux's own module takes 256 pages at most, and a region here starts within one.
enum { MAX_REGION = MIB - 2 * PAGE };

struct order {
    uint32_t kind;
    uint32_t bytes;
};

static uint8_t data[MIB];
static uint8_t memory[MIB] __attribute__((aligned(8)));

static uint8_t byte_at(size_t at, size_t seed)
{
    return (uint8_t)(at * 7 + at / 251 + seed);
}

static void fill(uint8_t* to, size_t bytes)
{
    for (size_t at = 0; at < bytes; ++at)
        to[at] = byte_at(at, bytes);
}

// How many bytes are as `fill` left them, plus `added`.
static long matching(const uint8_t* from, size_t bytes, size_t added)
{
    size_t at = 0;
    while (at < bytes && from[at] == byte_at(at, bytes + added))
        ++at;
    return (long)at;
}

// Sends the control message with an empty datagram for a port that has no socket, and waits for its end.
static void operate(uint32_t ip, int type, const void* args, size_t bytes)
{
    const long fd = open_bound(0);
    struct message message;
    struct rds_rdma_notify notice;
    compose(&message, name_of(ip, 9), "", 0);
    attach(&message, type, args, bytes);
    EXPECT(0, transmit(fd, &message, 0));
    EXPECT(0, receive(fd, &message, NULL, 0, 0));
    EXPECT(true, take_control(&message, RDS_CMSG_RDMA_STATUS, &notice, sizeof notice));
    EXPECT(42, (long)notice.user_token);
    EXPECT(RDS_RDMA_SUCCESS, notice.status);
    EXPECT(0, CALL(close, fd));
}

// Reads into two pieces that are far apart, and writes back from them.
static void add_one(uint32_t ip, uint64_t cookie, uint32_t bytes)
{
    const uint32_t head = bytes / 3;
    const struct rds_iovec parts[] = {{(uintptr_t)memory + MIB - head - 5, head},
                                      {(uintptr_t)memory + 3, bytes - head}};
    struct rds_rdma_args args = {
        cookie, {0, bytes}, (uintptr_t)(parts + (head == 0)), 2U - (head == 0), RDS_RDMA_NOTIFY_ME | RDS_RDMA_FENCE,
        42};
    operate(ip, RDS_CMSG_RDMA_ARGS, &args, sizeof args);
    for (size_t at = 0; at < MIB; ++at)
        ++memory[at];
    args.flags = RDS_RDMA_NOTIFY_ME | RDS_RDMA_READWRITE;
    operate(ip, RDS_CMSG_RDMA_ARGS, &args, sizeof args);
}

#ifndef __sun
// The second word starts as 100.
static void work_atomically(uint32_t ip, uint64_t cookie)
{
    static uint64_t before;
    struct rds_atomic_args args = {.cookie = cookie,
                                   .local_addr = (uintptr_t)&before,
                                   .remote_addr = 8,
                                   .fadd = {5},
                                   .flags = RDS_RDMA_NOTIFY_ME,
                                   .user_token = 42};
    operate(ip, RDS_CMSG_ATOMIC_FADD, &args, sizeof args);
    EXPECT(100, (long)before);
    for (int round = 0; round < 2; ++round) {
        args.cswp.compare = 105;
        args.cswp.swap = 777U + (unsigned)round;
        operate(ip, RDS_CMSG_ATOMIC_CSWP, &args, sizeof args);
        EXPECT(round == 0 ? 105 : 777, (long)before);
    }
}
#endif

// Returns once it is bound, and goes on in a child.
void serve(void)
{
    const long fd = open_bound(SERVER_PORT);
    if (fork_process() != 0)
        return;
    for (;;) {
        struct message got;
        struct order order = {0};
        uint64_t cookie = 0;
        const long bytes = receive(fd, &got, data, MIB, 0);
        EXPECT(0, bytes < 0 ? bytes : 0);
        if (bytes == sizeof order)
            __builtin_memcpy(&order, data, sizeof order);
        (void)take_control(&got, RDS_CMSG_RDMA_DEST, &cookie, sizeof cookie);
        if (order.kind == STOP)
            leave(0);
        if (order.kind == ADD_ONE && order.bytes <= MAX_REGION)
            add_one(got.name.sin_addr.s_addr, cookie, order.bytes);
#ifndef __sun
        if (order.kind == ATOMICS)
            work_atomically(got.name.sin_addr.s_addr, cookie);
#endif
        if (got.name.sin_port != 0)
            EXPECT(bytes, send_to(fd, got.name, data, (size_t)bytes, 0));
    }
}

// This machine's own. Its port is free when it has gone.
void stop_server(void)
{
    const struct order order = {STOP, 0};
    const long fd = open_bound(0);
    EXPECT(sizeof order, send_to(fd, name_of(local_ip, SERVER_PORT), &order, sizeof order, 0));
    for (const long next = open_unbound(); bind_to(next, local_ip, SERVER_PORT) == -EADDRINUSE;)
        (void)poll_for(fd, POLLIN, 1);
}

void check_echoes(void)
{
    static const uint32_t sizes[] = {0, 1, 100, 4095, 4096, 4097, 65537, MIB};
    const struct sockaddr_in server = name_of(peer_ip, SERVER_PORT);
    const long fd = open_bound(0);
    struct message got;
    for (size_t index = 0; index < COUNT_OF(sizes); ++index) {
        fill(data, sizes[index]);
        EXPECT(sizes[index], send_to(fd, server, data, sizes[index], 0));
        EXPECT(sizes[index], receive(fd, &got, memory, MIB, 0));
        EXPECT(sizes[index], matching(memory, sizes[index], 0));
        EXPECT(peer_ip, got.name.sin_addr.s_addr);
    }
    for (uint32_t number = 0; number < 300; ++number)
        EXPECT(sizeof number, send_to(fd, server, &number, sizeof number, 0));
    for (uint32_t number = 0, back = 0; number < 300; ++number) {
        EXPECT(sizeof back, receive(fd, &got, &back, sizeof back, 0));
        EXPECT(number, back);
    }
}

// The first echo makes the connection, without which Linux's own module maps nothing.
static void have_served(uint32_t kind, void* region, uint32_t bytes)
{
    const struct sockaddr_in server = name_of(peer_ip, SERVER_PORT);
    const long fd = open_bound(0);
    struct message message;
    EXPECT(0, send_to(fd, server, "", 0, 0));
    EXPECT(0, receive(fd, &message, data, MIB, 0));

    const struct order order = {kind, bytes};
    struct rds_free_mr_args freed = {0, RDS_RDMA_INVALIDATE};
    const struct rds_get_mr_args args = {{(uintptr_t)region, bytes}, (uintptr_t)&freed.cookie, RDS_RDMA_READWRITE};
    compose(&message, server, &order, sizeof order);
    attach(&message, RDS_CMSG_RDMA_MAP, &args, sizeof args);
    EXPECT(sizeof order, transmit(fd, &message, 0));
    EXPECT(sizeof order, receive(fd, &message, data, MIB, 0));
    EXPECT(0, set_option(fd, SOL_RDS, RDS_FREE_MR, &freed, sizeof freed));
    EXPECT(0, CALL(close, fd));
}

void check_rdma(void)
{
    static const uint32_t sizes[] = {1, 5000, MAX_REGION};
    for (size_t index = 0; index < COUNT_OF(sizes); ++index) {
        fill(memory + 77, sizes[index]);
        have_served(ADD_ONE, memory + 77, sizes[index]);
        EXPECT(sizes[index], matching(memory + 77, sizes[index], 1));
    }
}

void check_atomics(void)
{
    static uint64_t words[3] = {1, 100, 3};
    have_served(ATOMICS, words, sizeof words);
    EXPECT(777, (long)words[1]);
    EXPECT(true, words[0] == 1 && words[2] == 3);
}
