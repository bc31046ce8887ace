// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The echo services as the commands use them.
#pragma once

#include "echo/echo.h"
#include "tools/common/loop.h"

namespace rp::cli {

class EchoServer {
public:
    // Listens on the first of `addresses` that this host has.
    EchoServer(const Loop& loop, const echo_service* service, const std::vector<rp_addr>& addresses);
    // Takes a share of the clients of `first`.
    EchoServer(const Loop& loop, const EchoServer& first);
    EchoServer(const EchoServer&) = delete;
    EchoServer& operator=(const EchoServer&) = delete;
    ~EchoServer() { echo_server_stop(server_); }

    const echo_server_info& info() const { return info_; }
    rp_status status() const { return echo_server_status(server_); } // on the loop

private:
    echo_server* server_ = nullptr;
    echo_server_info info_{};
};

// Turns `loop` until the job is over or a signal comes. `progress` runs between turns.
echo_result run_job(const Loop& loop, const echo_job& job,
                    const std::function<void(const echo_result&)>& progress = {});

// Goes on to a host's next address while `attempt` throws a Failure without having reached the peer.
void try_each(const std::vector<rp_addr>& addresses, const std::function<void(const rp_addr&)>& attempt);

// Whom a client was talking to when it failed.
struct Contact {
    std::string protocol;
    rp_addr peer;
    std::string provider; // empty if none was picked
    uint64_t timeout_ns;
    bool connected;
};

// `problem` is null, or says more than `status` does.
Failure peer_failure(const Loop& loop, const Contact& contact, rp_status status, const char* problem);
Failure job_failure(const Loop& loop, const echo_job& job, const echo_result& result);

} // namespace rp::cli
