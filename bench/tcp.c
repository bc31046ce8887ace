// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The floor: bytes over one TCP connection, with no framing and one buffer at each end.
//   pingpong: SIZE bytes there, then SIZE bytes back.    stream: SIZE bytes at a time, one way.
#include "bench/rig.h"

#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct end {
    int fd;
    int flags;
    size_t bytes;
    char* buffer;
};

static void put(void* context)
{
    const struct end* end = context;
    for (size_t done = 0; done < end->bytes;) {
        const ssize_t count = send(end->fd, end->buffer + done, end->bytes - done, end->flags | MSG_NOSIGNAL);
        if (count < 0 && (errno == EPIPE || errno == ECONNRESET))
            exit(1);
        rig_check(count >= 0 || errno == EAGAIN, "send");
        done += count > 0 ? (size_t)count : 0;
    }
}

static void get(void* context)
{
    const struct end* end = context;
    for (size_t done = 0; done < end->bytes;) {
        const ssize_t count = recv(end->fd, end->buffer + done, end->bytes - done, end->flags);
        if (count == 0 || (count < 0 && errno == ECONNRESET))
            exit(1);
        rig_check(count > 0 || errno == EAGAIN, "recv");
        done += count > 0 ? (size_t)count : 0;
    }
}

static void round_trip(void* end)
{
    put(end);
    get(end);
}

int main(int argc, char** argv)
{
    const struct rig rig = rig_parse(argc, argv, 4, "pingpong|stream SIZE poll|sleep CONGESTION_CONTROL|default");
    const bool is_pingpong = rig_is_first(rig.arguments[0], "pingpong", "stream");
    struct end end = {.bytes = (size_t)rig_number(rig.arguments[1]),
                      .flags = rig_is_first(rig.arguments[2], "poll", "sleep") ? MSG_DONTWAIT : 0};
    const char* control = rig.arguments[3];

    struct sockaddr_in address;
    const int listener = rig_listen(&address), dialer = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (strcmp(control, "default") != 0)
        rig_check(setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, control, strlen(control)) == 0 &&
                      setsockopt(dialer, IPPROTO_TCP, TCP_CONGESTION, control, strlen(control)) == 0,
                  control);
    const bool is_server = rig_fork(&rig) == 0;
    if (is_server)
        close(dialer);
    else
        rig_check(connect(dialer, (struct sockaddr*)&address, sizeof address) == 0, "connect");
    end.fd = is_server ? accept(listener, NULL, NULL) : dialer;
    rig_check(setsockopt(end.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "accept");
    end.buffer = malloc(end.bytes);
    if (end.buffer == NULL)
        err(1, "malloc");
    memset(end.buffer, 'x', end.bytes);

    if (is_server) {
        for (;;) {
            get(&end);
            if (is_pingpong)
                put(&end);
        }
    }
    const double rate = rig_rate(&rig, is_pingpong ? round_trip : put, &end);
    printf("{\"mean_us\": %f, \"mb_per_s\": %f}\n", 1e6 / rate, rate * (double)end.bytes * (is_pingpong ? 2 : 1) / 1e6);
    free(end.buffer);
    return 0;
}
