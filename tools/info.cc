// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What this build and this host can do, and for each thing that is missing, how to get it.
#include "rdmaport/device.h"
#include "tools/command.h"
#include "tools/loop.h"
#include "tools/parse.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>

namespace rp::cli {
namespace {

constexpr rlim_t ample_memlock_bytes = 64 << 20;

struct Limit {
    const char* key;
    const char* label;
    uint32_t rp_device_info::*field;
};

constexpr Limit limits[] = {
    {"max_queue_depth", "sends or receives on a connection", &rp_device_info::max_queue_depth},
    {"max_segments", "segments in a Send or receive", &rp_device_info::max_segments},
    {"max_inline_bytes", "bytes in an inline Send", &rp_device_info::max_inline_bytes},
    {"max_rdma_bytes", "bytes in a Send, Read or Write", &rp_device_info::max_rdma_bytes},
    {"max_responder_resources", "Reads served at once", &rp_device_info::max_responder_resources},
    {"max_initiator_depth", "Reads issued at once", &rp_device_info::max_initiator_depth},
    {"max_connect_data", "private data bytes to connect", &rp_device_info::max_connect_data},
    {"max_accept_data", "private data bytes to accept", &rp_device_info::max_accept_data},
    {"max_reject_data", "private data bytes to reject", &rp_device_info::max_reject_data},
};

constexpr std::pair<uint32_t, const char*> capabilities[] = {
    {RP_CAN_SEND_INVALIDATE, "send_invalidate"},
    {RP_CAN_BE_INVALIDATED, "be_invalidated"},
    {RP_CAN_IMMEDIATE, "immediate"},
    {RP_CAN_RNR_RETRY, "rnr_retry"},
    {RP_CAN_SHARE_RECEIVES, "share_receives"},
    {RP_CAN_ZERO_BASE, "zero_base"},
    {RP_CAN_PASSIVE_FIRST, "passive_first"},
};

const char* transport_name(uint32_t transport)
{
    return transport == RP_TRANSPORT_IWARP ? "iWARP" : transport == RP_TRANSPORT_ROCE ? "RoCE" : "InfiniBand";
}

// Each fact goes into the text and the JSON together.
class Survey {
public:
    explicit Survey(const Arguments& arguments) : arguments_{arguments}
    {
        const Loop loop{arguments};
        list_providers();
        rp_device_info device{.size = sizeof device};
        while (rp_device_list(loop, devices_.size(), &device) == RP_OK)
            add_device(device);
        check_verbs();
        check_memlock();
    }

    void print() const
    {
        report(arguments_, text_ + advice_,
               {{"providers", providers_}, {"devices", devices_}, {"memlock_bytes", memlock_}, {"missing", missing_}});
    }

private:
    void list_providers()
    {
        text_ = "providers:";
        for (const std::string& name : built_providers()) {
            text_ += " " + name;
            providers_.emplace_back(name);
        }
    }

    void add_device(const rp_device_info& device)
    {
        const char* transport = transport_name(device.transport);
        text_ += format("\n\ndevice %s via %s (%s)", device.name, device.provider, transport);
        Record record{{"name", device.name}, {"provider", device.provider}, {"transport", lower_case(transport)}};
        for (const Limit& limit : limits) {
            text_ += format("\n  %-35s %u", limit.label, device.*limit.field);
            record.emplace_back(limit.key, device.*limit.field);
        }
        text_ += "\n  can:";
        Values able;
        for (const auto& [bit, name] : capabilities) {
            if ((device.capabilities & bit) != 0) {
                text_ += format(" %s", name);
                able.emplace_back(name);
            }
        }
        record.emplace_back("capabilities", able);
        devices_.emplace_back(record);
        has_verbs_device_ = has_verbs_device_ || device.provider == std::string{"verbs"};
    }

    void check_verbs()
    {
        std::error_code absent;
        if (std::ranges::count(built_providers(), "verbs") == 0)
            add_missing("verbs", "rdma-core is not built in, so InfiniBand and RoCE are out of reach",
                        how_to_build_verbs);
        else if (has_verbs_device_ || lower_case(arguments_.value("provider", "auto")) == "iwarp")
            return;
        else if (std::filesystem::is_empty("/sys/class/infiniband", absent) || absent)
            add_missing("device", "no RDMA device; software iWARP needs none, but cannot reach InfiniBand or RoCE",
                        "load the card's driver or, for soft RoCE, run as root: "
                        "rdma link add rxe0 type rxe netdev INTERFACE");
        else
            add_missing("device_access", "the kernel has RDMA devices, but rdma-core can use none of them",
                        "install ibverbs-providers, run modprobe -a ib_uverbs rdma_ucm, and give this user or "
                        "container access to /dev/infiniband");
    }

    void check_memlock()
    {
        rlimit limit{};
        getrlimit(RLIMIT_MEMLOCK, &limit);
        const bool unlimited = limit.rlim_cur == RLIM_INFINITY;
        const std::string amount = unlimited ? "unlimited" : format_size(limit.rlim_cur);
        text_ += "\n\nlocked memory (ulimit -l): " + amount;
        if (unlimited)
            return;
        memlock_ = limit.rlim_cur;
        if (limit.rlim_cur < ample_memlock_bytes)
            add_missing("memlock", "only " + amount + " may be locked; verbs pins its buffers, software iWARP does not",
                        "raise memlock in /etc/security/limits.conf and log in again, or set LimitMEMLOCK= in the "
                        "service; check with ulimit -l");
    }

    void add_missing(const char* what, const std::string& problem, const char* fix)
    {
        advice_ += "\n\nmissing: " + problem + "\n    fix: " + fix;
        missing_.emplace_back(Record{{"what", what}, {"problem", problem}, {"fix", fix}});
    }

    const Arguments& arguments_;
    std::string text_;
    std::string advice_;
    Values providers_;
    Values devices_;
    Values missing_;
    Value memlock_ = nullptr;
    bool has_verbs_device_ = false;
};

void info(const Arguments& arguments)
{
    Survey{arguments}.print();
}

} // namespace

const Command info_command{
    "info", "", "List providers, devices and limits, and what is missing with its fix", 0, 0, {}, info, false};

} // namespace rp::cli
