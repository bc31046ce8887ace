// SPDX-License-Identifier: MIT OR GPL-2.0-only
// ping nfs. It calls only NULL, and COMPOUND with no operations, so it touches no file.
#include "core/util/xdr.h"
#include "rdmaport/rpc.h"
#include "tools/common/job.h"
#include "tools/common/parse.h"
#include "tools/ping/ping.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

namespace rp::cli {
namespace {

// RFC 5531 and RFC 7530.
constexpr uint32_t nfs_program = 100003;
constexpr uint32_t null_procedure = 0;
constexpr uint32_t compound_procedure = 1;
constexpr uint32_t minor_version_mismatch = 10021;

class NfsProbe {
public:
    explicit NfsProbe(const Probe& probe) : probe_{probe}
    {
        const rp_rpc_options options{.size = sizeof options, .connect_timeout_ns = probe.timeout_ns};
        rp_rpc_conn* conn = nullptr;
        check(rp_rpc_connect(probe.loop, &probe.peer, &options, &conn));
        conn_.reset(conn);
        rp_random(probe.loop, &xid_, sizeof xid_);
    }

    // The results, unless the server turned the call down. They last until the next call.
    std::optional<XdrReader> call(uint32_t version, uint32_t procedure, std::initializer_list<uint32_t> arguments = {})
    {
        std::array<uint8_t, 64> request;
        XdrWriter writer{request};
        // A call of RPC version 2, with no credential and no verifier.
        for (uint32_t word : {++xid_, 0U, 2U, nfs_program, version, procedure, 0U, 0U, 0U, 0U})
            writer.u32(word);
        for (uint32_t word : arguments)
            writer.u32(word);
        rp_rpc_call call{.message = {.head = request.data(), .head_bytes = static_cast<uint32_t>(writer.position())},
                         .timeout_ns = probe_.timeout_ns};
        check(rp_rpc_send_wait(conn_.get(), &call, reply_.data(), reply_.size()));
        answered_ = true;
        check(interrupted() ? RP_E_CANCELED : RP_OK);

        XdrReader reader{ConstBytes{reply_}.first(call.reply.head_bytes)};
        reader.fixed(8);
        if (reader.u32() != 0)
            return std::nullopt;
        reader.u32();
        reader.opaque();
        return reader.u32() == 0 && reader.ok() ? std::optional{reader} : std::nullopt;
    }

    rp_rpc_info info() const
    {
        rp_rpc_info info{.size = sizeof info};
        rp_rpc_query(conn_.get(), &info);
        return info;
    }

private:
    void check(rp_status status) const
    {
        if (status == RP_OK)
            return;
        const char* provider = conn_ != nullptr ? info().provider : nullptr;
        const Contact contact{"nfs", probe_.peer, provider != nullptr ? provider : "", probe_.timeout_ns, answered_};
        throw peer_failure(probe_.loop, contact, status, nullptr);
    }

    const Probe& probe_;
    std::unique_ptr<rp_rpc_conn, decltype(&rp_rpc_close)> conn_{nullptr, rp_rpc_close};
    uint32_t xid_ = 0;
    bool answered_ = false;
    std::array<uint8_t, 1024> reply_{};
};

// A server that keeps COMPOUND from strangers is just "4".
std::vector<std::string> versions_served(NfsProbe& server)
{
    std::vector<std::string> versions;
    for (uint32_t version : {2, 3}) {
        if (server.call(version, null_procedure))
            versions.push_back(std::to_string(version));
    }
    if (!server.call(4, null_procedure))
        return versions;
    const size_t before = versions.size();
    for (uint32_t minor : {0, 1, 2}) {
        auto results = server.call(4, compound_procedure, {/* tag */ 0, minor, /* operations */ 0});
        if (results && results->u32() != minor_version_mismatch && results->ok())
            versions.push_back("4." + std::to_string(minor));
    }
    if (versions.size() == before)
        versions.emplace_back("4");
    return versions;
}

} // namespace

void ping_nfs(const Probe& probe)
{
    NfsProbe server{probe};
    const std::vector<std::string> versions = versions_served(server);
    if (versions.empty())
        throw Failure{"not_nfs", format_address(probe.peer) + " speaks RPC-over-RDMA, but serves no NFS", {}, true};

    RoundTrips trips{.min_ns = UINT64_MAX};
    for (; trips.count < probe.count; ++trips.count) {
        const uint64_t start_ns = rp_now_ns(probe.loop);
        server.call(versions.back()[0] - '0', null_procedure);
        const uint64_t time_ns = rp_now_ns(probe.loop) - start_ns;
        trips.min_ns = std::min(trips.min_ns, time_ns);
        trips.max_ns = std::max(trips.max_ns, time_ns);
        trips.total_ns += time_ns;
    }

    std::string listed;
    for (const std::string& version : versions)
        listed += " " + version;
    const rp_rpc_info info = server.info();
    report_ping(probe, info.provider,
                format("versions%s; %u credits; inline %u bytes to the server and %u from it", listed.c_str(),
                       info.credits, info.inline_send_bytes, info.inline_receive_bytes),
                {{"versions", Values(versions.begin(), versions.end())},
                 {"credits", info.credits},
                 {"inline_send_bytes", info.inline_send_bytes},
                 {"inline_receive_bytes", info.inline_receive_bytes}},
                trips);
}

} // namespace rp::cli
