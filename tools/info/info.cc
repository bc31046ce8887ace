// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What this build and this host can do, and for each thing that is missing, how to get it.
#include "rdmaport/device.h"
#include "tools/common/command.h"
#include "tools/common/loop.h"
#include "tools/common/parse.h"
#include "tools/info/host.h"

#include <sys/resource.h>

#include <algorithm>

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
    {RP_CAN_DATAGRAM, "datagram"},
    {RP_CAN_MULTICAST, "multicast"},
    {RP_CAN_SERVICE_ID, "service_id"},
    {RP_CAN_PAGE_LISTS, "page_lists"},
    {RP_CAN_GAPS, "gaps"},
    {RP_CAN_EXPOSE_WITH_SEND, "expose_with_send"},
    {RP_CAN_ATOMIC, "atomic"},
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
        list_providers();
        list_devices();
        const Host host = inspect_host();
        add_host(host);
        check_verbs(host);
        check_memlock();
    }

    void print() const
    {
        report(arguments_, text_ + advice_,
               {{"providers", providers_},
                {"devices", devices_},
                {"ports", ports_},
                {"modules", modules_},
                {"memlock_bytes", memlock_},
                {"missing", missing_}});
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

    // `auto` leaves shm out of a loop, but a survey should not.
    void list_devices()
    {
        add_devices(Loop{arguments_});
        if (provider() != "auto" || std::ranges::count(built_providers(), "shm") == 0)
            return;
        Arguments for_shm = arguments_;
        for_shm.options["provider"] = {"shm"};
        try {
            add_devices(Loop{for_shm});
        } catch (const Failure&) {
            add_missing({"fabric", "the shm provider cannot start",
                         "see the cause on stderr; it needs no setting, so try without RDMAPORT_FABRIC and "
                         "RDMAPORT_FABRIC_COPY"});
        }
    }

    std::string provider() const { return lower_case(arguments_.value("provider", "auto")); }

    void add_devices(const Loop& loop)
    {
        rp_device_info device{.size = sizeof device};
        rp_status status = RP_OK;
        for (uint32_t index = 0; (status = rp_device_list(loop, index, &device)) != RP_E_NO_DEVICE; ++index) {
            if (status == RP_OK)
                add_device(device);
            else
                add_missing(
                    {"device_access", loop.failure(status, "cannot open a device").message,
                     "let this user read and write /dev/infiniband/uverbs*, and see dmesg for the driver's errors"});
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
        if (device.remark != nullptr) {
            text_ += format("\n  %s", device.remark);
            record.emplace_back("remark", device.remark);
        }
        devices_.emplace_back(record);
        has_verbs_device_ = has_verbs_device_ || device.provider == std::string{"verbs"};
    }

    void add_host(const Host& host)
    {
        text_ += host.has_device ? "\n" : "";
        for (const HostPort& port : host.ports) {
            text_ += format("\nport %u of %s (%s): %s", port.number, port.device.c_str(), port.link.c_str(),
                            port.state.c_str());
            ports_.emplace_back(
                Record{{"device", port.device}, {"port", port.number}, {"link", port.link}, {"state", port.state}});
        }
        for (const HostModule& known : host.modules) {
            text_ += format("\nmodule %s, for %s: %s", known.name, known.serves,
                            known.loaded ? "loaded" : "not loaded (modprobe loads it)");
            modules_.emplace_back(known.name, known.loaded);
        }
        for (const Problem& problem : host.port_problems)
            add_missing(problem);
    }

    void check_verbs(const Host& host)
    {
        if (std::ranges::count(built_providers(), "verbs") == 0)
            return add_missing(
                {"verbs", "rdma-core is not built in, so InfiniBand and RoCE are out of reach", how_to_build_verbs});
        if (has_verbs_device_ || provider() == "iwarp" || provider() == "shm")
            return;
        if (!host.has_device)
            return add_missing({"device",
                                "no RDMA device; software iWARP needs none, but cannot reach InfiniBand or RoCE",
                                "load the card's driver or, for soft RoCE, run as root: "
                                "rdma link add rxe0 type rxe netdev INTERFACE"});
        for (const Problem& problem : host.access_problems)
            add_missing(problem);
        if (host.access_problems.empty())
            add_missing({"device_access", "the kernel has RDMA devices, but rdma-core can use none of them",
                         "install ibverbs-providers, or the card's own library"});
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
            add_missing({"memlock",
                         "only " + amount + " may be locked; verbs pins its buffers, software iWARP does not",
                         "raise memlock in /etc/security/limits.conf and log in again, or set LimitMEMLOCK= in the "
                         "service or --ulimit memlock=-1 for the container; check with ulimit -l"});
    }

    void add_missing(const Problem& found)
    {
        const auto& [what, problem, fix] = found;
        advice_ += "\n\nmissing: " + problem + "\n    fix: " + fix;
        missing_.emplace_back(Record{{"what", what}, {"problem", problem}, {"fix", fix}});
    }

    const Arguments& arguments_;
    std::string text_;
    std::string advice_;
    Values providers_;
    Values devices_;
    Values ports_;
    Record modules_;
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
