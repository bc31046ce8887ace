// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "bench/rig.h"

#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

struct rig rig_parse(int argc, char** argv, int argument_count, const char* usage)
{
    if (argc != 4 + argument_count || strtod(argv[3], NULL) <= 0)
        errx(2, "usage: CLIENT_CPU SERVER_CPU SECONDS %s", usage);
    return (struct rig){(int)rig_number(argv[1]), (int)rig_number(argv[2]), strtod(argv[3], NULL), argv + 4};
}

long rig_number(const char* text)
{
    char* end = NULL;
    const long number = strtol(text, &end, 10);
    if (end == text || *end != '\0' || number < 0)
        errx(2, "'%s' is not a whole number", text);
    return number;
}

void rig_check(bool ok, const char* doing)
{
    if (!ok)
        err(1, "%s", doing);
}

double rig_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int rig_listen(struct sockaddr_in* address)
{
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof *address;
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    rig_check(fd >= 0 && bind(fd, (struct sockaddr*)address, length) == 0 && listen(fd, 1) == 0 &&
                  getsockname(fd, (struct sockaddr*)address, &length) == 0,
              "listen");
    return fd;
}

pid_t rig_fork(const struct rig* rig)
{
    const pid_t client = getpid(), server = fork();
    rig_check(server >= 0, "fork");
    if (server == 0)
        rig_check(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == client, "follow the client");
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(server == 0 ? rig->server_cpu : rig->client_cpu, &set);
    rig_check(sched_setaffinity(0, sizeof set, &set) == 0, "pin to a CPU");
    return server;
}

static double rate_over(double seconds, void (*operation)(void* context), void* context)
{
    const double start = rig_now();
    double count = 0, elapsed = 0;
    while (elapsed < seconds) {
        operation(context);
        ++count;
        elapsed = rig_now() - start;
    }
    return count / elapsed;
}

// The warm-up is that of `rdmaport bench`.
double rig_rate(const struct rig* rig, void (*operation)(void* context), void* context)
{
    rate_over(rig->seconds < 1 ? rig->seconds / 10 : 0.1, operation, context);
    return rate_over(rig->seconds, operation, context);
}
