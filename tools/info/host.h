// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What Linux's sysfs says of RDMA, whether or not rdma-core can use it. Like rdma-core, it honours $SYSFS_PATH.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rp::cli {

struct Problem {
    const char* what; // a stable word
    std::string problem;
    std::string fix;
};

struct HostPort {
    std::string device;
    uint32_t number;
    std::string link;  // "infiniband" or "ethernet"
    std::string state; // "active", "down", "init" or "armed"
};

struct HostModule {
    const char* name;
    const char* serves;
    bool loaded;
};

struct Host {
    bool has_device = false;
    std::vector<HostPort> ports;
    std::vector<HostModule> modules; // empty without a device
    std::vector<Problem> port_problems;
    std::vector<Problem> access_problems; // what keeps a process from the devices
};

Host inspect_host();

} // namespace rp::cli
