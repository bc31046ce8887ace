// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Echo servers and verifying clients, in the kernel subset and on the public API alone. The rdmaport command and
// the kernel self-test modules share them, so either end of a test can be a process or a kernel.
//
// A service is one protocol's server and client, and a row in echo.cc. Its server sends back what it gets, within
// bounds of its own. Its client only carries payloads: echo_client (service.h) makes them, compares each echo, keeps
// time and decides when the job is over, so every protocol is judged alike.
//
// All of it runs on the caller's loop; the calls that sleep only carry a request there. A server is its starter's until
// it is stopped. A client frees itself once its connection has drained, just before `done`.
#ifndef RDMAPORT_TOOLS_ECHO_ECHO_H
#define RDMAPORT_TOOLS_ECHO_ECHO_H

#include "rdmaport/loop.h"

enum { ECHO_MAX_BYTES = 1 << 20, ECHO_MAX_DEPTH = 16, ECHO_PROVIDER_BYTES = 16, ECHO_RPING_PORT = 7174 };
enum { ECHO_MAX_TIMED_DEPTH = 4096, ECHO_SEND_PORT = 7175, ECHO_SEND_SERVER_BYTES = 256 << 20 };

// One protocol's pair of server and client.
struct echo_service;

// Any context. The protocols' services are numbered from 0 ("cm", "rpc", ...); null past the last, or for an unknown
// name. "send" has no number, since it is no protocol and takes only timed jobs.
RP_LINKAGE const struct echo_service* echo_service_at(uint32_t index);
RP_LINKAGE const struct echo_service* echo_service_find(const char* name);
RP_LINKAGE const char* echo_service_name(const struct echo_service* service);
RP_LINKAGE uint16_t echo_service_port(const struct echo_service* service);   // the customary CM port
RP_LINKAGE bool echo_service_can_spread(const struct echo_service* service); // over several loops

struct echo_server;

struct echo_server_info {
    struct rp_addr local; // with the port that was picked
    char provider[ECHO_PROVIDER_BYTES];
};

// Sleeps. Port 0 picks one.
RP_LINKAGE RP_CHECKED rp_status echo_server_start(struct rp_loop* loop, const struct echo_service* service,
                                                  const struct rp_addr* local, struct echo_server** server,
                                                  struct echo_server_info* info);
// Sleeps. A server on `loop` that takes a share of the clients of `first`. RP_E_UNSUPPORTED if the service cannot
// spread.
RP_LINKAGE RP_CHECKED rp_status echo_server_join(struct rp_loop* loop, const struct echo_server* first,
                                                 struct echo_server** server);
// On the loop. RP_OK, or why the server no longer listens (its device was removed, say).
RP_LINKAGE rp_status echo_server_status(const struct echo_server* server);
// Sleeps. Drops every client; rp_loop_destroy waits for them to go. Takes null.
RP_LINKAGE void echo_server_stop(struct echo_server* server);

// On the loop. Copies `*bytes` of a stream from `offset`, and lowers `*bytes` at its end. Each block is read twice:
// to send it, and to compare it with its echo.
typedef rp_status echo_reader(void* context, uint64_t offset, void* data, uint32_t* bytes);

// On the loop, for each echo that came back at `now_ns`. After it has returned false, no more are sent.
typedef bool echo_timer(void* context, uint64_t now_ns, uint64_t trip_ns);

struct echo_job {
    const struct echo_service* service;
    struct rp_addr peer;
    uint32_t bytes;      // in each echo, up to ECHO_MAX_BYTES; a stream's blocks shrink to what the device can carry
    uint32_t depth;      // echoes in flight where the protocol allows several, up to ECHO_MAX_DEPTH (0: 1)
    uint64_t count;      // of echoes of generated text, which differs in each (0: 1)
    uint64_t timeout_ns; // for the connection, and then for each echo (0: 10 s)
    echo_reader* read;   // if set, the job is this whole stream and `count` is ignored
    void* read_context;
    // If set, the job runs until this stops it, and spends its time on the transport: payloads are windows into one
    // text, and once `depth` echoes have been compared whole, only their first and last 8 bytes are. For send, rpc and
    // rds, with a depth up to ECHO_MAX_TIMED_DEPTH.
    echo_timer* timer;
    void* timer_context;
};

struct echo_result {
    rp_status status;    // RP_E_AGAIN while the job runs
    const char* problem; // null, or static words that say more than a failed `status` does
    bool connected;
    bool mismatch;                      // an echo differed from what was sent; `status` is then RP_E_PROTOCOL
    char provider[ECHO_PROVIDER_BYTES]; // empty until one was picked
    uint64_t echoes;                    // that came back intact
    uint64_t bytes;                     // in those echoes, counted once
    uint64_t min_ns, max_ns, total_ns;  // of their round trips
};

// Sleeps until the job is over. Returns result->status.
RP_LINKAGE rp_status echo_run(struct rp_loop* loop, const struct echo_job* job, struct echo_result* result);

// The same without sleeping.
struct echo_client;

// On the loop. `result` is kept up to date, and must last until `done`. That is called exactly once, if and only if
// this returns RP_OK; the client is then gone.
RP_LINKAGE RP_CHECKED rp_status echo_client_start(struct rp_loop* loop, const struct echo_job* job,
                                                  struct echo_result* result, rp_callback* done, void* context,
                                                  struct echo_client** client);
// On the loop, before `done`. Ends the job with RP_E_CANCELED.
RP_LINKAGE void echo_client_cancel(struct echo_client* client);

#endif
