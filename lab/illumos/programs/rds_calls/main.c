// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rds_calls LOCAL PEER STEP [NUMBER [NUMBER]]: an AF_RDS program for Linux and illumos, which uses nothing of rdmaport.
// It sends only to LOCAL, to PEER, and to a vacant address on their link. The scenario bounds its time.
#include "lab/illumos/programs/rds_calls/calls.h"

uint32_t local_ip;
uint32_t peer_ip;
long step_numbers[2];

void expect_equal(long wanted, long actual, const char* complaint)
{
    if (wanted == actual)
        return;
    say(complaint, actual);
    say("wanted %", wanted);
    leave(1);
}

struct sockaddr_in name_of(uint32_t ip, uint16_t port)
{
    return (struct sockaddr_in){.sin_family = NAME_FAMILY, .sin_port = __builtin_bswap16(port), .sin_addr.s_addr = ip};
}

struct sockaddr_in name_of_socket(long fd)
{
    struct sockaddr_in name = {0};
    socklen_t bytes = sizeof name;
    EXPECT(0, CALL(getsockname, fd, (long)&name, (long)&bytes, VERSION));
    EXPECT(sizeof name, bytes);
    return name;
}

long open_unbound(void)
{
    const long fd = CALL(socket, AF_RDS, SOCK_SEQPACKET, 0, 0, VERSION);
    EXPECT(0, fd < 0 ? fd : 0);
    return fd;
}

long bind_to(long fd, uint32_t ip, uint16_t port)
{
    const struct sockaddr_in name = name_of(ip, port);
    return CALL(bind, fd, (long)&name, sizeof name, VERSION);
}

long open_bound(uint16_t port)
{
    const long fd = open_unbound();
    set_number(fd, SOL_SOCKET, SEND_BUFFER, 2 * MIB);
    set_number(fd, SOL_SOCKET, RECEIVE_BUFFER, 2 * MIB);
    EXPECT(0, bind_to(fd, local_ip, port));
    return fd;
}

long set_option(long fd, int level, int name, const void* value, size_t bytes)
{
    return CALL(setsockopt, fd, level, name, (long)value, (long)bytes, VERSION);
}

void set_number(long fd, int level, int name, int value)
{
    EXPECT(0, set_option(fd, level, name, &value, sizeof value));
}

void set_timeouts(long fd, long microseconds)
{
    const struct timeval time = {0, microseconds};
    EXPECT(0, set_option(fd, SOL_SOCKET, SO_SNDTIMEO, &time, sizeof time));
    EXPECT(0, set_option(fd, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time));
}

long poll_for(long fd, short events, long seconds)
{
    struct pollfd entry = {(int)fd, events, 0};
    struct timespec time = {seconds, 0};
    const long result = CALL(ppoll, (long)&entry, 1, (long)&time);
    return result < 0 ? result : entry.revents;
}

void compose(struct message* message, struct sockaddr_in to, const void* data, size_t bytes)
{
    *message = (struct message){.header = {.msg_name = &message->name,
                                           .msg_namelen = sizeof to,
                                           .msg_iov = &message->data,
                                           .msg_iovlen = 1,
                                           .msg_control = message->controls},
                                .name = to,
                                .data = {(void*)data, bytes}};
}

void attach(struct message* message, int type, const void* control, size_t bytes)
{
    struct cmsghdr* header = (struct cmsghdr*)((char*)message->controls + message->header.msg_controllen);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_RDS, .cmsg_type = type};
    __builtin_memcpy(CMSG_DATA(header), control, bytes);
    message->header.msg_controllen += CMSG_SPACE(bytes);
}

long transmit(long fd, struct message* message, int flags)
{
    return CALL(sendmsg, fd, (long)&message->header, flags | MESSAGE_FLAGS);
}

long send_to(long fd, struct sockaddr_in to, const void* data, size_t bytes, int flags)
{
    struct message message;
    compose(&message, to, data, bytes);
    return transmit(fd, &message, flags);
}

long receive(long fd, struct message* message, void* data, size_t capacity, int flags)
{
    compose(message, name_of(0, 0), data, capacity);
    message->header.msg_controllen = CMSG_SPACE(sizeof(struct rds_rdma_notify));
    return CALL(recvmsg, fd, (long)&message->header, flags | MESSAGE_FLAGS);
}

bool take_control(const struct message* message, int type, void* control, size_t bytes)
{
    const struct cmsghdr* header = (const struct cmsghdr*)message->controls;
    if (message->header.msg_controllen == 0 || header->cmsg_level != SOL_RDS || header->cmsg_type != type)
        return false;
    EXPECT((long)CMSG_LEN(bytes), (long)header->cmsg_len);
    __builtin_memcpy(control, CMSG_DATA(header), bytes);
    return true;
}

#ifdef __sun
// What `soconfig 30 6 0 rdmaport_rds` does.
static void configure(void)
{
    enum { ADD_SOCKET };
    EXPECT(0, CALL(sockconfig, ADD_SOCKET, AF_RDS, SOCK_SEQPACKET, 0, (long)"rdmaport_rds"));
}
#endif

static void try_bind(void)
{
    const long result = bind_to(open_unbound(), local_ip, 0);
    say(result == -EADDRNOTAVAIL ? "not available" : "bind gives %", result);
}

int main(int argc, char** argv)
{
    static const struct {
        const char* name;
        void (*run)(void);
    } steps[] = {
#ifdef __sun
        {"configure", configure},
        {"interfaces", check_interfaces},
#else
        {"atomics", check_atomics},
#endif
        {"bind", try_bind},
        {"basics", check_basics},
        {"congestion", check_congestion},
        {"backlog", check_backlog},
        {"waits", check_waits},
        {"memory", check_memory},
        {"serve", serve},
        {"stop", stop_server},
        {"echoes", check_echoes},
        {"rdma", check_rdma},
        {"random", make_random_calls},
    };
    for (size_t index = 0; argc >= 4 && argc <= 6 && index < COUNT_OF(steps); ++index) {
        if (!same(argv[3], steps[index].name))
            continue;
        local_ip = ipv4_address(argv[1]);
        peer_ip = ipv4_address(argv[2]);
        for (int at = 4; at < argc; ++at)
            step_numbers[at - 4] = number(argv[at]);
        steps[index].run();
        return 0;
    }
    say("usage: rds_calls LOCAL PEER STEP [NUMBER [NUMBER]]", 0);
    return 2;
}
