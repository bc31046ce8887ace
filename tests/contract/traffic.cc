// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Verified exchanges over each protocol, between the echo server and client that the rdmaport command uses too.
// The two ends have a loop each, so that they really run side by side.
#include "echo/echo.h"
#include "tests/contract/steps.h"

#include <algorithm>

namespace rp::contract {
namespace {

class Traffic : public Verdict {
public:
    Traffic(const contract_config& given, const char* name) : config{given}, service_{echo_service_find(name)} {}

    void run(void (*body)(Traffic&), contract_result& result)
    {
        if (service_ == nullptr)
            return fail_setup(result, "finding the echo service", RP_E_UNSUPPORTED);
        server_loop_ = open_loop(config, result);
        client_loop_ = open_loop(config, result);
        if (server_loop_ != nullptr && client_loop_ != nullptr)
            body(*this);
        for (echo_server* server : servers_)
            echo_server_stop(server);
        merge(result, this->result());
        for (rp_loop* loop : {client_loop_, server_loop_}) {
            if (loop != nullptr)
                close_loop(loop, result);
        }
    }

    // Returns a job for the new server.
    echo_job serve(const rp_addr& local)
    {
        echo_server_info info{};
        echo_server*& server = servers_[servers_[0] != nullptr ? 1 : 0];
        check_status(RP_OK, echo_server_start(server_loop_, service_, &local, &server, &info), "echo_server_start");
        return {.service = service_, .peer = info.local, .timeout_ns = config.patience_ns};
    }

    void echo(const echo_job& job, uint64_t total_bytes, Place place = {})
    {
        echo_result outcome{};
        if (!open())
            return;
        if (echo_run(client_loop_, &job, &outcome) != RP_OK) {
            char what[64];
            fail(place, (Text{what} << "echoing " << job.bytes << " bytes: ").c_str(),
                 outcome.problem != nullptr ? outcome.problem : rp_status_name(outcome.status));
        }
        check_equal(total_bytes, outcome.bytes, "the count of verified bytes", place);
        check(job.read != nullptr || outcome.echoes == job.count, "every echo came back", place);
    }

    const contract_config& config;

private:
    const echo_service* service_;
    rp_loop* server_loop_ = nullptr;
    rp_loop* client_loop_ = nullptr;
    echo_server* servers_[2] = {};
};

// Around the RPC inline thresholds, the RDS fragment and the page.
void sizes(Traffic& t)
{
    echo_job job = t.serve(t.config.local);
    job.count = 2;
    for (const uint32_t bytes : {0, 1, 3, 953, 1025, 4095, 4096, 4097, 16385, 100003}) {
        job.bytes = bytes;
        t.echo(job, job.count * bytes);
    }
}

void many_in_flight(Traffic& t)
{
    echo_job job = t.serve(t.config.local);
    job.depth = ECHO_MAX_DEPTH;
    job.count = 100;
    for (const uint32_t bytes : {200, 9001}) {
        job.bytes = bytes;
        t.echo(job, job.count * bytes);
    }
}

// In blocks of 1 MiB, or the most that the connection carries.
void megabytes(Traffic& t)
{
    static constexpr uint32_t stream_bytes = ECHO_MAX_BYTES + 70001;
    echo_job job = t.serve(t.config.local);
    job.bytes = ECHO_MAX_BYTES;
    job.depth = 2;
    job.read = [](void*, uint64_t offset, void* data, uint32_t* bytes) {
        *bytes = std::min<uint64_t>(*bytes, stream_bytes - std::min<uint64_t>(offset, stream_bytes));
        fill({static_cast<uint8_t*>(data), *bytes}, 1, offset);
        return RP_OK;
    };
    t.echo(job, stream_bytes);
}

void two_devices(Traffic& t)
{
    if (t.config.second.family == 0)
        return t.skip("no address on a second device was given");
    for (echo_job job : {t.serve(t.config.local), t.serve(t.config.second)}) {
        job.count = 4;
        job.bytes = 20001;
        t.echo(job, job.count * job.bytes);
    }
}

template <const char* service, void (*body)(Traffic&)>
void over(const contract_config& config, contract_result& result)
{
    Traffic{config, service}.run(body, result);
}

constexpr char cm[] = "cm", rpc[] = "rpc", rds[] = "rds", p9[] = "9p";

constexpr Case traffic_table[] = {
    {"traffic/cm_sizes", over<cm, sizes>},           {"traffic/cm_many_in_a_row", over<cm, many_in_flight>},
    {"traffic/cm_megabytes", over<cm, megabytes>},   {"traffic/cm_two_devices", over<cm, two_devices>},
    {"traffic/rpc_sizes", over<rpc, sizes>},         {"traffic/rpc_many_in_flight", over<rpc, many_in_flight>},
    {"traffic/rpc_megabytes", over<rpc, megabytes>}, {"traffic/rpc_two_devices", over<rpc, two_devices>},
    {"traffic/rds_sizes", over<rds, sizes>},         {"traffic/rds_many_in_flight", over<rds, many_in_flight>},
    {"traffic/rds_megabytes", over<rds, megabytes>}, {"traffic/rds_two_devices", over<rds, two_devices>},
    {"traffic/9p_sizes", over<p9, sizes>},           {"traffic/9p_many_in_flight", over<p9, many_in_flight>},
    {"traffic/9p_megabytes", over<p9, megabytes>},   {"traffic/9p_two_devices", over<p9, two_devices>},
};

} // namespace

constinit const Table traffic_cases{traffic_table};

} // namespace rp::contract
