// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the benchmark's own programs share. Most run as a client and a forked server on 127.0.0.1, and each prints one
// JSON object:   PROGRAM CLIENT_CPU SERVER_CPU SECONDS [ARGUMENT...]
#ifndef RDMAPORT_BENCH_RIG_H
#define RDMAPORT_BENCH_RIG_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct rig {
    int client_cpu;
    int server_cpu;
    double seconds;
    char** arguments; // the program's own
};

// Exits with `usage` unless there are `argument_count` of the program's own.
struct rig rig_parse(int argc, char** argv, int argument_count, const char* usage);
long rig_number(const char* text);
// Exits unless `word` is one of the two.
bool rig_is_first(const char* word, const char* first, const char* second);
// Exits with errno's message unless `ok`.
void rig_check(bool ok, const char* doing);
double rig_now(void);
// What this process and its server have used so far, together.
double rig_cpu_seconds(pid_t server);

// A listening socket on a port that the system picks.
int rig_listen(struct sockaddr_in* address);
void rig_pin(int cpu);
// Pins both processes, and returns as fork does. The server dies with the client.
pid_t rig_fork(const struct rig* rig);
// Ahead of the client: the end that closes first keeps TIME_WAIT, and the server's takes up only one port.
void rig_end_server(pid_t server);
// Repeats `operation` through a warm-up and then for the rig's time. Returns how many it did in a second.
double rig_rate(const struct rig* rig, void (*operation)(void* context), void* context);
// Does it `rate` times a second, and sleeps in between. Returns the CPU time for each at both ends, sleeps included.
double rig_paced_cpu_us(const struct rig* rig, pid_t server, long rate, void (*operation)(void* context),
                        void* context);

#endif
