// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef RDMAPORT_LAB_ILLUMOS_PROGRAMS_RDS_CALLS_CALLS_H
#define RDMAPORT_LAB_ILLUMOS_PROGRAMS_RDS_CALLS_CALLS_H

#include "lab/illumos/programs/rds_calls/system.h"

enum { SERVER_PORT = 4300, MIB = 1 << 20, PAGE = 4096 };

#define TEXT_OF(value) #value
#define LINE_OF(value) TEXT_OF(value)
// Ends the program unless `actual` is `wanted`.
#define EXPECT(wanted, actual) expect_equal(wanted, actual, __FILE_NAME__ ":" LINE_OF(__LINE__) ": got %")
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// A message with room for control messages, to send or to receive.
struct message {
    struct msghdr header;
    struct sockaddr_in name;
    struct iovec data;
    uint64_t controls[32];
};

// In network order.
extern uint32_t local_ip;
extern uint32_t peer_ip;
extern long step_numbers[2];

void expect_equal(long wanted, long actual, const char* complaint);
struct sockaddr_in name_of(uint32_t ip, uint16_t port);
struct sockaddr_in name_of_socket(long fd);
long open_unbound(void);
long bind_to(long fd, uint32_t ip, uint16_t port);
// With buffers of 2 MiB.
long open_bound(uint16_t port);
long set_option(long fd, int level, int name, const void* value, size_t bytes);
void set_number(long fd, int level, int name, int value);
void set_timeouts(long fd, long microseconds);
// The events that are ready, after at most that long.
long poll_for(long fd, short events, long seconds);

void compose(struct message* message, struct sockaddr_in to, const void* data, size_t bytes);
void attach(struct message* message, int type, const void* control, size_t bytes);
long transmit(long fd, struct message* message, int flags);
long send_to(long fd, struct sockaddr_in to, const void* data, size_t bytes, int flags);
long receive(long fd, struct message* message, void* data, size_t capacity, int flags);
// Copies the first control message out, if it has this type.
bool take_control(const struct message* message, int type, void* control, size_t bytes);

// The steps. alone.c:
void check_basics(void);
void check_congestion(void);
void check_backlog(void);
void check_waits(void);
void check_memory(void);
// pair.c:
void serve(void);
void stop_server(void);
void check_echoes(void);
void check_rdma(void);
void check_atomics(void);
// interfaces.c:
void check_interfaces(void);
// random.c:
void make_random_calls(void);

#endif
