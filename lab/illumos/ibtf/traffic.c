// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Verified echoes over one of the protocols, which go on while the scenario breaks something.
#include "lab/illumos/ibtf/steps.h"

#include "echo/echo.h"
#include "tests/illumos/rds_rdma.h"

enum { ECHO_BYTES = 9001, ECHO_DEPTH = 4, ECHOES_OF_A_FLOW = 10, NAP_US = 200000 };

static struct echo_server* server;
static struct echo_job job;
static struct echo_result result;
static struct echo_client* volatile client;
static struct rp_timer throttle;

static void on_done(void* unused)
{
    client = NULL;
}

static rp_status start(void* unused)
{
    struct echo_client* started = NULL;
    const rp_status status = echo_client_start(client_loop, &job, &result, on_done, NULL, &started);
    client = started;
    return status;
}

static rp_status cancel(void* unused)
{
    if (client != NULL)
        echo_client_cancel(client);
    return RP_OK;
}

static uint64_t echoes(void)
{
    return *(volatile uint64_t*)&result.echoes;
}

// Waits for more echoes than were in flight. If the traffic ends instead, so does its server.
int lab_step_traffic_flows(int argc, char** argv)
{
    const uint64_t enough = echoes() + ECHOES_OF_A_FLOW;
    AWAIT(client == NULL || echoes() >= enough)
    if (client != NULL)
        return 0;
    lab_say("%s after %lu echoes", rp_status_name(result.status), result.echoes);
    echo_server_stop(server);
    return EIO;
}

// traffic_start PROTOCOL ADDRESS SECONDS: returns once echoes flow. One that takes SECONDS ends the traffic.
int lab_step_traffic_start(int argc, char** argv)
{
    if (argc != 4)
        return EINVAL;
    job = (struct echo_job){.service = echo_service_find(argv[1]),
                            .bytes = ECHO_BYTES,
                            .depth = ECHO_DEPTH,
                            .count = UINT64_MAX,
                            .timeout_ns = lab_number(argv[3]) * RP_SECOND};
    struct echo_server_info info;
    MUST(rp_addr_parse(argv[2], 0, &job.peer));
    MUST(echo_server_start(server_loop, job.service, &job.peer, &server, &info));
    job.peer = info.local;
    MUST(rp_loop_call(client_loop, start, NULL));
    return lab_step_traffic_flows(argc, argv);
}

static void nap(void* unused)
{
    delay(drv_usectohz(NAP_US));
    rp_timer_start(client_loop, &throttle, RP_MILLISECOND);
}

static rp_status slow_down(void* unused)
{
    rp_timer_init(&throttle, nap, NULL);
    rp_timer_start(client_loop, &throttle, 0);
    return RP_OK;
}

static rp_status speed_up(void* unused)
{
    rp_timer_stop(client_loop, &throttle);
    return RP_OK;
}

// traffic_throttle on|off. While it is on, the client's loop mostly sleeps, and leaves the CPU to a long step.
int lab_step_traffic_throttle(int argc, char** argv)
{
    MUST(rp_loop_call(client_loop, strcmp(argv[argc - 1], "on") == 0 ? slow_down : speed_up, NULL));
    return 0;
}

// Waits for the traffic to end by itself, and says how it did.
int lab_step_traffic_await(int argc, char** argv)
{
    AWAIT(client == NULL)
    echo_server_stop(server);
    lab_say("ended: %s, after %lu echoes", rp_status_name(result.status), result.echoes);
    return result.mismatch ? EILSEQ : 0;
}

int lab_step_traffic_stop(int argc, char** argv)
{
    MUST(rp_loop_call(client_loop, cancel, NULL));
    return lab_step_traffic_await(argc, argv);
}

// rds_rdma OWNER_ADDRESS USER_ADDRESS BYTES
int lab_step_rds_rdma(int argc, char** argv)
{
    struct rp_addr owner, user;
    if (argc != 4)
        return EINVAL;
    MUST(rp_addr_parse(argv[1], 0, &owner));
    MUST(rp_addr_parse(argv[2], 0, &user));
    MUST(rds_rdma_run(client_loop, &owner, &user, lab_number(argv[3]), PATIENCE_NS));
    return 0;
}
