// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The steps that need no peer.
#include "lab/illumos/programs/rds_calls/calls.h"

// Long enough, as a rule, for a child to go to sleep. If not, a check is weaker but still holds.
enum { SETTLE_MS = 300 };

static char buffer[PAGE];

// On the lab's link, and nobody's.
static uint32_t vacant_ip(void)
{
    return (local_ip & 0x00ffffff) | 99U << 24;
}

static void check_names(long fd)
{
    EXPECT(-ENOTCONN, send_to(fd, name_of(local_ip, 4100), "x", 1, 0));
    EXPECT(-EINVAL, bind_to(fd, 0, 4100));
    EXPECT(-EADDRNOTAVAIL, bind_to(fd, 0x630200c0, 4100)); // 192.0.2.99
    EXPECT(0, bind_to(fd, local_ip, 4100));
    EXPECT(-EINVAL, bind_to(fd, local_ip, 4101));
    EXPECT(name_of(0, 4100).sin_port, name_of_socket(fd).sin_port);
    EXPECT(NAME_FAMILY, name_of_socket(fd).sin_family);
    const long second = open_unbound();
    EXPECT(-EADDRINUSE, bind_to(second, local_ip, 4100));
    EXPECT(0, CALL(close, second));

    struct rds_info_socket row = {0};
    uint32_t bytes = 0;
    EXPECT(-ENOSPC, read_table(fd, RDS_INFO_SOCKETS, &row, &bytes));
    EXPECT(sizeof row, bytes);
    EXPECT(0, read_table(fd, RDS_INFO_SOCKETS, &row, &bytes));
    EXPECT(local_ip, row.bound_addr);
}

// No other socket may be open in the namespace.
void check_basics(void)
{
    const long reader = open_unbound();
    check_names(reader);
    const long writer = open_bound(0);
    const struct sockaddr_in to = name_of_socket(reader);
    struct message got;
    EXPECT(-EAGAIN, receive(reader, &got, buffer, PAGE, MSG_DONTWAIT));
    EXPECT(POLLOUT, poll_for(reader, POLLIN | POLLOUT, 0));
    EXPECT(-EFAULT, send_to(writer, to, NULL, 5, 0));
    EXPECT(-EMSGSIZE, send_to(writer, to, buffer, MIB + 1, 0));
    EXPECT(-EINVAL, send_to(writer, name_of(UINT32_MAX, 1), "x", 1, 0));

    EXPECT(5, send_to(writer, to, "hello", 5, 0));
    EXPECT(POLLIN, poll_for(reader, POLLIN, 60));
    EXPECT(5, receive(reader, &got, buffer, PAGE, MSG_PEEK));
    EXPECT(0, got.header.msg_flags & MSG_TRUNC);
    EXPECT(name_of_socket(writer).sin_port, got.name.sin_port);
    EXPECT(-EFAULT, receive(reader, &got, NULL, PAGE, 0));
    EXPECT(2, receive(reader, &got, buffer + 1, 2, 0));
    EXPECT(MSG_TRUNC, got.header.msg_flags & MSG_TRUNC);
    EXPECT('e', buffer[2]);
    EXPECT(0, poll_for(reader, POLLIN, 0));

    EXPECT(0, send_to(writer, name_of(local_ip, 0), "", 0, 0));
    EXPECT(0, receive(writer, &got, buffer, PAGE, 0));
    EXPECT(local_ip, got.name.sin_addr.s_addr);
    struct rds_info_connection rows[8];
    uint32_t bytes = sizeof rows;
    EXPECT(0, read_table(reader, RDS_INFO_CONNECTIONS, rows, &bytes));
    EXPECT(true, bytes != 0 && bytes % sizeof *rows == 0 && rows[0].laddr != 0);

    EXPECT(0, CALL(connect, writer, (long)&to, sizeof to, VERSION));
    EXPECT(3, CALL(write, writer, (long)"bye", 3));
    EXPECT(0, CALL(close, writer));
    EXPECT(3, CALL(read, reader, (long)buffer, PAGE));
}

void check_congestion(void)
{
    const long reader = open_bound(4102);
    const long writer = open_bound(0);
    const struct sockaddr_in to = name_of_socket(reader);
    set_number(reader, SOL_SOCKET, SO_RCVBUF, 10000);
    set_number(writer, SOL_RDS, RDS_CONG_MONITOR, 1);
    struct message got;
    long sent = 0;
    long result = 0;
    for (; sent < 100 && (result = send_to(writer, to, buffer, 1000, MSG_DONTWAIT)) == 1000; ++sent) {
        EXPECT(0, send_to(writer, name_of(local_ip, 0), "", 0, 0)); // a ping, for the port's state to catch up
        EXPECT(0, receive(writer, &got, buffer, PAGE, 0));
    }
    EXPECT(-ENOBUFS, result);
    set_timeouts(writer, 20000);
    EXPECT(-TIMED_OUT, send_to(writer, to, buffer, 1000, 0));
    for (; sent != 0; --sent)
        EXPECT(1000, receive(reader, &got, buffer, PAGE, MSG_DONTWAIT));
    EXPECT(-EAGAIN, receive(reader, &got, buffer, PAGE, MSG_DONTWAIT));

    uint64_t ports = 0;
    EXPECT(POLLIN, poll_for(writer, POLLIN, 60));
    EXPECT(0, receive(writer, &got, buffer, PAGE, 0));
    EXPECT(true, take_control(&got, RDS_CMSG_CONG_UPDATE, &ports, sizeof ports));
    EXPECT((long)RDS_CONG_MONITOR_MASK(4102), (long)ports);
    EXPECT(1000, send_to(writer, to, buffer, 1000, MSG_DONTWAIT));
}

void check_backlog(void)
{
    const long fd = open_bound(0);
    const struct sockaddr_in to = name_of(vacant_ip(), 4103);
    set_number(fd, SOL_SOCKET, SO_SNDBUF, 20000);
    long result = 0;
    for (int sent = 0; sent < 30 && result >= 0; ++sent)
        result = send_to(fd, to, buffer, 1000, MSG_DONTWAIT);
    EXPECT(-EAGAIN, result);
    EXPECT(0, poll_for(fd, POLLOUT, 0));
    const long child = fork_process();
    if (child == 0)
        leave(send_to(fd, to, buffer, 1000, 0) == 1000 ? 0 : 1);
    sleep_ms(SETTLE_MS);
    EXPECT(0, set_option(fd, SOL_RDS, RDS_CANCEL_SENT_TO, &to, sizeof to));
    EXPECT(POLLOUT, poll_for(fd, POLLOUT, 60));
    EXPECT(0, await_child(child));
}

void check_waits(void)
{
    const long fd = open_bound(0);
    struct message got;
    for (int round = 0; round < 3; ++round) {
        const long child = fork_process();
        if (child == 0)
            leave(round == 0 ? (int)poll_for(fd, POLLIN, 600) : (int)receive(fd, &got, buffer, PAGE, 0));
        sleep_ms(SETTLE_MS);
        if (round < 2)
            EXPECT(7, send_to(fd, name_of_socket(fd), "wake up", 7, 0));
        else
            EXPECT(0, CALL(kill, child, SIGTERM));
        EXPECT(round == 0 ? POLLIN : round == 1 ? 7 : SIGTERM, await_child(child));
        if (round == 0)
            EXPECT(7, receive(fd, &got, buffer, PAGE, 0));
    }
    set_timeouts(fd, 20000);
    EXPECT(-TIMED_OUT, receive(fd, &got, buffer, PAGE, 0));
}

static long get_region(long fd, long addr, uint64_t bytes, uint64_t* cookie)
{
    const struct rds_get_mr_args args = {{(uint64_t)addr, bytes}, (uintptr_t)cookie, 0};
    return set_option(fd, SOL_RDS, RDS_GET_MR, &args, sizeof args);
}

static long map(int protection)
{
    return CALL(mmap, 0, MIB, protection, MAP_PRIVATE | MAP_ANON, -1, 0);
}

static void check_limit(long fd)
{
    const long memory = map(PROT_READ | PROT_WRITE);
    struct rds_free_mr_args first = {0};
    limit_locked_memory(16 * PAGE);
    EXPECT(0, get_region(fd, memory, 10 * PAGE, (uint64_t*)&first.cookie));
    EXPECT(-ENOMEM, get_region(fd, memory, 10 * PAGE, NULL));
    EXPECT(0, set_option(fd, SOL_RDS, RDS_FREE_MR, &first, sizeof first));
    EXPECT(-EINVAL, set_option(fd, SOL_RDS, RDS_FREE_MR, &first, sizeof first));
    EXPECT(0, get_region(fd, memory, 10 * PAGE, NULL));
}

// The child ends with a region on a socket that lives on.
void check_memory(void)
{
    const long fd = open_bound(0);
    const long child = fork_process();
    if (child == 0) {
        check_limit(fd);
        leave(0);
    }
    EXPECT(0, await_child(child));
    lift_locked_memory_limit(16 * PAGE);

    EXPECT(-EFAULT, get_region(fd, 0, PAGE, NULL));
    EXPECT(-EFAULT, get_region(fd, -2 * PAGE, PAGE, NULL));
    EXPECT(-EFAULT, get_region(fd, map(PROT_READ), PAGE, NULL));
    const long memory = map(PROT_READ | PROT_WRITE);
    EXPECT(0, get_region(fd, memory, MIB, NULL));
    EXPECT(0, CALL(munmap, memory, MIB));
}
