// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "bench/rig.h"

#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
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

bool rig_is_first(const char* word, const char* first, const char* second)
{
    if (strcmp(word, first) != 0 && strcmp(word, second) != 0)
        errx(2, "'%s' is neither %s nor %s", word, first, second);
    return strcmp(word, first) == 0;
}

void rig_check(bool ok, const char* doing)
{
    if (!ok)
        err(1, "%s", doing);
}

static double seconds_on(clockid_t clock)
{
    struct timespec now = {0};
    rig_check(clock_gettime(clock, &now) == 0, "read a clock");
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double rig_now(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

double rig_cpu_seconds(pid_t server)
{
    clockid_t clock = 0;
    rig_check(clock_getcpuclockid(server, &clock) == 0, "find the server's CPU clock");
    return seconds_on(clock) + seconds_on(CLOCK_PROCESS_CPUTIME_ID);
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

void rig_pin(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    rig_check(sched_setaffinity(0, sizeof set, &set) == 0, "pin to a CPU");
}

pid_t rig_fork(const struct rig* rig)
{
    const pid_t client = getpid(), server = fork();
    rig_check(server >= 0, "fork");
    if (server == 0)
        rig_check(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == client, "follow the client");
    rig_pin(server == 0 ? rig->server_cpu : rig->client_cpu);
    return server;
}

void rig_end_server(pid_t server)
{
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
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

double rig_paced_cpu_us(const struct rig* rig, pid_t server, long rate, void (*operation)(void* context), void* context)
{
    enum { WARM_UP = 20 };
    if (rate == 0)
        errx(2, "a rate starts at 1");
    const long count = 1 + (long)(rig->seconds * (double)rate);
    double due = rig_now(), before = 0;
    for (long index = -WARM_UP; index < count; ++index) {
        if (index == 0)
            before = rig_cpu_seconds(server);
        operation(context);
        due += 1.0 / (double)rate;
        const struct timespec until = {(time_t)due, (long)((due - (double)(time_t)due) * 1e9)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
    return (rig_cpu_seconds(server) - before) * 1e6 / (double)count;
}
