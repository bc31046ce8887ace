// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/info/host.h"
#include "tools/common/output.h"
#include "tools/common/parse.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

namespace rp::cli {
namespace {

namespace fs = std::filesystem;

struct KnownModule {
    const char* name;
    const char* serves;
    const char* evidence; // in sysfs; a built-in module may have no folder under module/
    bool is_needed;
};

constexpr KnownModule known_modules[] = {
    {"ib_uverbs", "verbs in a process", "class/infiniband_verbs", true},
    {"rdma_ucm", "connections from a process", "class/misc/rdma_cm", true},
    {"rpcrdma", "the kernel's own NFS on RDMA", "module/rpcrdma", false},
};

// Empty if the folder is missing.
std::set<std::string> names_in(const fs::path& folder)
{
    std::set<std::string> names;
    std::error_code error;
    for (fs::directory_iterator next{folder, error}, end; next != end; next.increment(error))
        names.insert(next->path().filename());
    return names;
}

// "4: ACTIVE" gives "active".
std::string last_word_of(const fs::path& file)
{
    std::string word;
    for (std::ifstream words{file}; words >> word;)
        continue;
    return lower_case(word);
}

std::string how_to_activate(const HostPort& port, const fs::path& folder)
{
    if (port.link != "infiniband") {
        const std::string interface = last_word_of(folder / "gid_attrs/ndevs/0");
        return "check the cable, and run as root: ip link set " + (interface.empty() ? "INTERFACE" : interface) + " up";
    }
    if (port.state != "down")
        return "the link is up, but no subnet manager has configured it: run opensm on one host, or the switch's";
    if (last_word_of(folder / "phys_state") == "disabled")
        return "the port is disabled: enable it with ibportstate";
    return "check the cable, and the switch's port";
}

void inspect_ports(const fs::path& devices, Host& host)
{
    for (const std::string& device : names_in(devices)) {
        host.has_device = true;
        for (const std::string& number : names_in(devices / device / "ports")) {
            const fs::path folder = devices / device / "ports" / number;
            const HostPort port{device, static_cast<uint32_t>(std::strtoul(number.c_str(), nullptr, 10)),
                                last_word_of(folder / "link_layer"), last_word_of(folder / "state")};
            host.ports.push_back(port);
            if (port.state != "active")
                host.port_problems.push_back(
                    {"port",
                     format("port %u of %s is not active (state: %s)", port.number, device.c_str(), port.state.c_str()),
                     how_to_activate(port, folder)});
        }
    }
}

void inspect_modules(const fs::path& sysfs, Host& host)
{
    for (const KnownModule& known : known_modules) {
        std::error_code error;
        const bool loaded = fs::exists(sysfs / known.evidence, error);
        host.modules.push_back({known.name, known.serves, loaded});
        if (!loaded && known.is_needed)
            host.access_problems.push_back(
                {"module", format("the kernel module %s, for %s, is not loaded", known.name, known.serves),
                 format("run as root: modprobe %s; to keep it, list it in /etc/modules-load.d", known.name)});
    }
}

void inspect_nodes(const fs::path& sysfs, Host& host)
{
    std::set<std::string> names = names_in(sysfs / "class/infiniband_verbs");
    names.erase("abi_version");
    names.insert("rdma_cm");
    for (const std::string& name : names) {
        const std::string node = "/dev/infiniband/" + name;
        if (access(node.c_str(), R_OK | W_OK) == 0)
            continue;
        const int error = errno;
        host.access_problems.push_back(
            {"device_access", "cannot open " + node + ": " + std::strerror(error),
             error == ENOENT ? "give the container the devices, as with docker run --device /dev/infiniband"
                             : "let this user read and write it, as the udev rules of the package rdma-core do"});
        return;
    }
}

} // namespace

Host inspect_host()
{
    const char* chosen = std::getenv("SYSFS_PATH");
    const fs::path sysfs = chosen != nullptr ? chosen : "/sys";
    Host host;
    inspect_ports(sysfs / "class/infiniband", host);
    if (!host.has_device)
        return host;
    inspect_modules(sysfs, host);
    if (host.access_problems.empty())
        inspect_nodes(sysfs, host);
    return host;
}

} // namespace rp::cli
