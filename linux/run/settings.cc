// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/settings.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace rp::run {
namespace {

constexpr sim::Profile own_limits{.name = device_name,
                                  .transport = RP_TRANSPORT_ROCE,
                                  .capabilities = UINT32_MAX,
                                  .queue_depth = (1 << 20) - 1,
                                  .cq_entries = (1 << 22) - 1,
                                  .inline_bytes = 1024,
                                  .rdma_bytes = 1U << 31,
                                  .read_depth = 128,
                                  .mtu_bytes = 4096};

// The simulator has what our kernel providers ask for, and a program may ask for all that the card has.
uint32_t inline_bytes_of(std::string_view profile)
{
    constexpr std::pair<std::string_view, uint32_t> known[] = {
        {"qedr-roce", 256}, {"qedr-iwarp", 128}, {"rxe", 512}, {"siw", 80}};
    for (const auto& [name, bytes] : known) {
        if (name == profile)
            return bytes;
    }
    return own_limits.inline_bytes;
}

std::string_view variable(const char* name)
{
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

} // namespace

bool parse_faults(std::string_view text, uint32_t& kinds)
{
    kinds = 0;
    for (;;) {
        const std::string_view name = text.substr(0, text.find(','));
        const auto* found = std::ranges::find(fault_names, name);
        if (name == "all")
            kinds = (1U << std::size(fault_names)) - 1;
        else if (found != std::end(fault_names))
            kinds |= 1U << (found - fault_names);
        else
            return false;
        if (name.size() == text.size())
            return true;
        text.remove_prefix(name.size() + 1);
    }
}

const sim::Profile* find_profile(std::string_view name)
{
    for (const sim::Profile& profile : sim::profiles()) {
        if (profile.name == name)
            return &profile;
    }
    return nullptr;
}

int report_number(const char* path)
{
    const char* slash = path != nullptr ? std::strrchr(path, '/') : nullptr;
    int number = -1;
    if (slash != nullptr)
        std::from_chars(slash + 1, slash + std::strlen(slash), number);
    return number;
}

bool is_report(int fd)
{
    struct stat status {};
    return fstat(fd, &status) == 0 && status.st_size == sizeof(Report) && status.st_nlink == 0 &&
           fcntl(fd, F_GET_SEALS) > 0;
}

Report* map_report(const char* path)
{
    const int inherited = report_number(path);
    const int fd = is_report(inherited) ? fcntl(inherited, F_DUPFD_CLOEXEC, 0)
                                        : open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return nullptr;
    void* mapped =
        is_report(fd) ? mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    close(fd);
    return mapped != MAP_FAILED ? static_cast<Report*>(mapped) : nullptr;
}

bool Settings::read_environment()
{
    *this = {.limits = own_limits};
    if (const std::string_view name = variable(profile_variable); !name.empty()) {
        const sim::Profile* profile = find_profile(name);
        if (profile == nullptr)
            return false;
        limits = *profile;
        limits.inline_bytes = inline_bytes_of(name);
        limits.mtu_bytes = limits.mtu_bytes != 0 ? limits.mtu_bytes : own_limits.mtu_bytes;
    }
    const std::string_view kinds = variable(faults_variable), digits = variable(seed_variable);
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), seed);
    return (kinds.empty() || parse_faults(kinds, faults)) &&
           (digits.empty() || (error == std::errc{} && end == digits.end()));
}

} // namespace rp::run
