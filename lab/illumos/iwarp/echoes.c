// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Echo servers and verifying clients, as Linux's self-test module has them.
#include "lab/illumos/iwarp/steps.h"

#include "echo/echo.h"

enum { MAX_SERVERS = 16, MAX_FLOWS = 4, FLOW_BYTES = 9001, FLOW_DEPTH = 2, ECHOES_OF_A_FLOW = 10 };

// Echoes that go on while the scenario breaks something.
struct flow {
    struct echo_job job;
    struct echo_result result;
    struct echo_client* volatile client;
};

static struct echo_server* servers[MAX_SERVERS];
static unsigned server_count;
static struct flow flows[MAX_FLOWS];
static unsigned flow_count;

static int parse(char** argv, const struct echo_service** service, struct rp_addr* addr)
{
    *service = echo_service_find(argv[1]);
    return *service != NULL && rp_addr_parse(argv[2], echo_service_port(*service), addr) == RP_OK ? 0 : EINVAL;
}

static int explain(rp_status status)
{
    char text[RP_EXPLANATION_BYTES];
    if (status != RP_OK)
        lab_say("error %s: %s", rp_status_name(status), rp_loop_explain(session, status, text));
    return status == RP_OK ? 0 : EIO;
}

// serve SERVICE ADDR[:PORT]
int lab_step_serve(int argc, char** argv)
{
    const struct echo_service* service;
    struct rp_addr local;
    struct echo_server_info info;
    char text[RP_ADDR_TEXT_BYTES];
    if (argc != 3 || server_count == MAX_SERVERS || parse(argv, &service, &local) != 0)
        return EINVAL;
    const rp_status status = echo_server_start(session, service, &local, &servers[server_count], &info);
    if (status == RP_OK) {
        ++server_count;
        lab_say("listening on %s via %s", rp_addr_format(&info.local, text), info.provider);
    }
    return explain(status);
}

// ping SERVICE ADDR[:PORT] BYTES COUNT DEPTH
int lab_step_ping(int argc, char** argv)
{
    struct echo_job job = {.timeout_ns = PATIENCE_NS};
    struct echo_result result = {0};
    if (argc != 6 || parse(argv, &job.service, &job.peer) != 0)
        return EINVAL;
    job.bytes = lab_number(argv[3]);
    job.count = lab_number(argv[4]);
    job.depth = lab_number(argv[5]);
    const rp_status status = echo_run(session, &job, &result);
    lab_say("%lu echoes, %lu bytes verified via %s", result.echoes, result.bytes, result.provider);
    if (result.problem != NULL)
        lab_say("%s", result.problem);
    return explain(status);
}

static void on_flow_done(void* flow)
{
    ((struct flow*)flow)->client = NULL;
}

static rp_status start_flow(void* context)
{
    struct flow* flow = context;
    struct echo_client* client = NULL;
    const rp_status status = echo_client_start(session, &flow->job, &flow->result, on_flow_done, flow, &client);
    flow->client = client;
    return status;
}

static rp_status cancel_flow(void* context)
{
    const struct flow* flow = context;
    if (flow->client != NULL)
        echo_client_cancel(flow->client);
    return RP_OK;
}

static uint64_t echoes(const struct flow* flow)
{
    return *(const volatile uint64_t*)&flow->result.echoes;
}

// flow SERVICE ADDR[:PORT]
int lab_step_flow(int argc, char** argv)
{
    if (argc != 3 || flow_count == MAX_FLOWS)
        return EINVAL;
    struct flow* flow = &flows[flow_count];
    *flow = (struct flow){
        .job = {.bytes = FLOW_BYTES, .depth = FLOW_DEPTH, .count = UINT64_MAX, .timeout_ns = PATIENCE_NS}};
    LAB_TRY(parse(argv, &flow->job.service, &flow->job.peer));
    MUST(rp_loop_call(session, start_flow, flow));
    ++flow_count;
    return 0;
}

// Waits until each flow has had more echoes than were in flight.
int lab_step_flows_advance(int argc, char** argv)
{
    for (struct flow* flow = flows; flow < flows + flow_count; ++flow) {
        const uint64_t enough = echoes(flow) + ECHOES_OF_A_FLOW;
        AWAIT(flow->client == NULL || echoes(flow) >= enough)
        if (flow->client == NULL) {
            lab_say("%s has ended after %lu echoes", echo_service_name(flow->job.service), echoes(flow));
            return explain(flow->result.status);
        }
    }
    return flow_count != 0 ? 0 : ENOENT;
}

int lab_step_flows_count(int argc, char** argv)
{
    uint64_t total = 0;
    for (const struct flow* flow = flows; flow < flows + flow_count; ++flow)
        total += echoes(flow);
    lab_say("%lu echoes", total);
    return 0;
}

int lab_step_flows_stop(int argc, char** argv)
{
    for (; flow_count != 0; --flow_count) {
        struct flow* flow = &flows[flow_count - 1];
        MUST(rp_loop_call(session, cancel_flow, flow));
        AWAIT(flow->client == NULL)
        if (flow->result.mismatch)
            return EILSEQ;
    }
    return 0;
}

void stop_echoes(void)
{
    if (lab_step_flows_stop(0, NULL) != 0)
        cmn_err(CE_WARN, "lab: a flow of echoes did not stop, or was damaged");
    while (server_count != 0)
        echo_server_stop(servers[--server_count]);
}
