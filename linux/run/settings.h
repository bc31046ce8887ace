// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the command tells the library, through the environment. Both are built with settings.cc.
#pragma once

#include "linux/run/report.h"
#include "soft/sim/profiles.h"

#include <string_view>

namespace rp::run {

constexpr char device_name[] = "rdmaport0";
constexpr uint64_t node_guid = 0x0272'64ff'fe6d'6100; // locally administered

constexpr char profile_variable[] = "RDMAPORT_RUN_PROFILE"; // a name that find_profile knows
constexpr char faults_variable[] = "RDMAPORT_RUN_FAULTS";   // as parse_faults takes them
constexpr char seed_variable[] = "RDMAPORT_RUN_SEED";       // in decimal
constexpr char report_variable[] = "RDMAPORT_RUN_REPORT";   // the path of a Report (report.h)

// The simulator's names, in lower case.
enum class FaultKind : uint8_t { break_link, remove_device, fail_registration, fail_queue, lose_datagram, delay };
constexpr const char* fault_names[] = {"break-link", "remove-device", "fail-registration",
                                       "fail-queue", "lose-datagram", "delay"};

// Names with commas between them, or "all". It sets the bit 1 << FaultKind of each. False for an unknown name.
bool parse_faults(std::string_view text, uint32_t& kinds);
// One of sim::profiles(), or null.
const sim::Profile* find_profile(std::string_view name);

// The report's path ends in a descriptor that the command's processes inherit. This gives that number, or -1.
int report_number(const char* path);
// Whether the descriptor is open on a Report. Safe in a signal handler.
bool is_report(int fd);
// By the descriptor, which outlasts a change of user or of namespace, or else by the path. Null if neither leads to it.
Report* map_report(const char* path);

struct Settings {
    // False if a variable makes no sense.
    bool read_environment();
    bool can(uint32_t capability) const { return (limits.capabilities & capability) != 0; }

    sim::Profile limits; // without a profile, the most that the device can do. `mtu_bytes` is never 0
    uint32_t faults;
    uint64_t seed;
};

} // namespace rp::run
