// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One busy RPC connection in a crowd of idle ones, all on one loop at each end. Each of the crowd makes one call.
// Both ends then sleep, to show what idling costs, and last they poll while the busy connection echoes 64 bytes.
#include "bench/calls.h"
#include "bench/loop.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { SPARE_DESCRIPTORS = 32 };

static double resident_bytes(pid_t pid)
{
    char path[64];
    long pages = 0;
    (void)snprintf(path, sizeof path, "/proc/%d/statm", (int)pid);
    FILE* file = fopen(path, "r");
    rig_check(file != NULL && fscanf(file, "%*d %ld", &pages) == 1 && fclose(file) == 0, path);
    return (double)pages * (double)sysconf(_SC_PAGESIZE);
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
    const double before = rig_cpu_seconds(server);
    sleep_on_loop(seconds);
    return 100 * (rig_cpu_seconds(server) - before) / seconds;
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
    const struct rig rig = rig_parse(argc, argv, 2, "PROVIDER IDLE_CONNECTIONS");
    const long crowd = rig_number(rig.arguments[1]);
    allow_descriptors(crowd + SPARE_DESCRIPTORS);
    struct rp_addr address;
    const pid_t server = calls_start_server(&rig, rig.arguments[0], crowd + 1, &address);
    struct caller* callers = calloc((size_t)crowd + 1, sizeof *callers);
    if (callers == NULL)
        err(1, "calloc");
    calls_dial(callers, 1, &address);

    const double client_before = resident_bytes(getpid()), server_before = resident_bytes(server), start = rig_now();
    calls_dial(callers + 1, crowd, &address);
    const double seconds = rig_now() - start, each = crowd != 0 ? 1.0 / (double)crowd : 0;
    const double client_kib = (resident_bytes(getpid()) - client_before) * each / 1024;
    const double server_kib = (resident_bytes(server) - server_before) * each / 1024;
    const double idle_percent = idle_cpu_percent(rig.seconds, server);
    const double mean_us = 1e6 / rig_rate(&rig, calls_echo, callers);
    printf("{\"mean_us\": %f, \"connect_us\": %f, \"client_kib\": %f, \"server_kib\": %f, \"idle_cpu_percent\": %f}\n",
           mean_us, seconds * each * 1e6, client_kib, server_kib, idle_percent);
    rig_end_server(server);
    (void)fflush(stdout);
    _exit(0);
}
