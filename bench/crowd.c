// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One busy RPC connection in a crowd of idle ones, all on one loop at each end. Each of the crowd makes one call.
// Both ends then sleep, to show what idling costs, and last they poll while the busy connection echoes 64 bytes.
#include "bench/rig.h"
#include "rdmaport/rpc.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { HEADER_BYTES = 44, ECHO_BYTES = HEADER_BYTES + 64, DIALS_AT_ONCE = 32, SPARE_DESCRIPTORS = 32 };

static struct rp_loop* loop;
static uint64_t patience_ns = RP_FOREVER;
static long calls_in_flight;

static void check(rp_status status, const char* doing)
{
    char text[RP_EXPLANATION_BYTES];
    if (status != RP_OK)
        errx(1, "%s: %s", doing, loop != NULL ? rp_loop_explain(loop, status, text) : rp_status_message(status));
}

static void create_loop(void)
{
    const struct rp_loop_options options = {.size = sizeof options, .provider = "iwarp", .crc = RP_CRC_OFF};
    check(rp_loop_create(&options, &loop), "create a loop");
}

// The reply is the call, but for its direction.
static void answer(void* context, struct rp_rpc_request* request)
{
    (void)context;
    const uint32_t head[2] = {htonl(request->xid), htonl(1)};
    const struct rp_rpc_message reply = {.head = head,
                                         .head_bytes = sizeof head,
                                         .tail = (const char*)request->call + sizeof head,
                                         .tail_bytes = request->bytes - sizeof head};
    if (request->bytes == ECHO_BYTES)
        patience_ns = 0;
    check(rp_rpc_reply(request, &reply), "reply");
}

static void serve(long connections, int pipe)
{
    create_loop();
    const struct rp_addr local = {.family = RP_IPV4, .ip = {127, 0, 0, 1}};
    const struct rp_rpc_options options = {
        .size = sizeof options, .on_request = answer, .max_connections = (uint32_t)connections};
    struct rp_rpc_server* server = NULL;
    struct rp_rpc_server_info info = {.size = sizeof info};
    check(rp_rpc_listen(loop, &local, &options, &server), "listen");
    check(rp_rpc_server_query(server, &info), "listen");
    rig_check(write(pipe, &info.local, sizeof info.local) > 0, "tell the client");
    for (;;)
        rp_loop_run(loop, patience_ns);
}

struct caller {
    struct rp_rpc_conn* conn;
    struct rp_rpc_call call;
    uint32_t words[ECHO_BYTES / 4];
};

static void on_reply(struct rp_rpc_call* call)
{
    check(call->status, "call");
    --calls_in_flight;
}

static void send_call(struct caller* caller, uint32_t bytes)
{
    ++caller->words[0];
    caller->call.done = on_reply;
    caller->call.message = (struct rp_rpc_message){.head = caller->words, .head_bytes = bytes};
    check(rp_rpc_send(caller->conn, &caller->call), "call");
    ++calls_in_flight;
}

static void wait_until_in_flight(long most)
{
    while (calls_in_flight > most)
        rp_loop_run(loop, patience_ns);
}

static void dial(struct caller* callers, long count, const struct rp_addr* server)
{
    for (long index = 0; index < count; ++index) {
        check(rp_rpc_connect(loop, server, NULL, &callers[index].conn), "connect");
        send_call(&callers[index], HEADER_BYTES);
        wait_until_in_flight(DIALS_AT_ONCE - 1);
    }
    wait_until_in_flight(0);
}

static void echo(void* caller)
{
    send_call(caller, ECHO_BYTES);
    wait_until_in_flight(0);
}

static double resident_bytes(pid_t pid)
{
    char path[64];
    long pages = 0;
    (void)snprintf(path, sizeof path, "/proc/%d/statm", (int)pid);
    FILE* file = fopen(path, "r");
    rig_check(file != NULL && fscanf(file, "%*d %ld", &pages) == 1 && fclose(file) == 0, path);
    return (double)pages * (double)sysconf(_SC_PAGESIZE);
}

static double cpu_seconds(pid_t pid)
{
    clockid_t clock = 0;
    struct timespec used = {0};
    rig_check(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0, "read a CPU clock");
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static void sleep_on_loop(double seconds)
{
    const double end = rig_now() + seconds;
    while (rig_now() < end)
        rp_loop_run(loop, (uint64_t)(seconds * 1e9));
}

// Of one CPU, by both ends together. The client's share includes the wake that ends the wait.
static double idle_cpu_percent(double seconds, pid_t server)
{
    sleep_on_loop(0.15); // past the timers of a new connection
    const double before = cpu_seconds(getpid()) + cpu_seconds(server);
    sleep_on_loop(seconds);
    return 100 * (cpu_seconds(getpid()) + cpu_seconds(server) - before) / seconds;
}

static void allow_descriptors(long count)
{
    struct rlimit limit;
    rig_check(getrlimit(RLIMIT_NOFILE, &limit) == 0, "getrlimit");
    if (limit.rlim_max < (rlim_t)count)
        errx(1, "this takes %ld descriptors, and ulimit -Hn allows %ju", count, (uintmax_t)limit.rlim_max);
    limit.rlim_cur = limit.rlim_max;
    rig_check(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
}

int main(int argc, char** argv)
{
    const struct rig rig = rig_parse(argc, argv, 1, "IDLE_CONNECTIONS");
    const long crowd = rig_number(rig.arguments[0]);
    allow_descriptors(crowd + SPARE_DESCRIPTORS);
    int ends[2];
    rig_check(pipe(ends) == 0, "pipe");
    const pid_t server = rig_fork(&rig);
    if (server == 0)
        serve(crowd + 1, ends[1]);
    struct rp_addr address;
    rig_check(close(ends[1]) == 0 && read(ends[0], &address, sizeof address) > 0, "start the server");
    create_loop();
    struct caller* callers = calloc((size_t)crowd + 1, sizeof *callers);
    if (callers == NULL)
        err(1, "calloc");
    dial(callers, 1, &address);

    const double client_before = resident_bytes(getpid()), server_before = resident_bytes(server), start = rig_now();
    dial(callers + 1, crowd, &address);
    const double seconds = rig_now() - start, each = crowd != 0 ? 1.0 / (double)crowd : 0;
    const double client_kib = (resident_bytes(getpid()) - client_before) * each / 1024;
    const double server_kib = (resident_bytes(server) - server_before) * each / 1024;
    const double idle_percent = idle_cpu_percent(rig.seconds, server);
    patience_ns = 0;
    const double mean_us = 1e6 / rig_rate(&rig, echo, callers);
    printf("{\"mean_us\": %f, \"connect_us\": %f, \"client_kib\": %f, \"server_kib\": %f, \"idle_cpu_percent\": %f}\n",
           mean_us, seconds * each * 1e6, client_kib, server_kib, idle_percent);

    // The end that closes first keeps TIME_WAIT, and the server's takes up only one port.
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    (void)fflush(stdout);
    _exit(0);
}
