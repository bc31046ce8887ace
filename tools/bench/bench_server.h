// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "echo/echo.h"
#include "tools/common/options.h"

#include <sys/types.h>

namespace rp::cli {

// An echo server on 127.0.0.1 in a child process, which inherits the caller's CPUs and never outlives it.
// It forks, so make it before any loop.
class ServerProcess {
public:
    ServerProcess(const Arguments& arguments, const echo_service* service);
    ServerProcess(const ServerProcess&) = delete;
    ServerProcess& operator=(const ServerProcess&) = delete;
    ~ServerProcess() { stop(); }

    const rp_addr& address() const { return address_; }

private:
    void stop() const;

    pid_t pid_ = 0;
    rp_addr address_{};
};

} // namespace rp::cli
