// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/output.h"

#include <poll.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <memory>

namespace rp::cli {

void print_line(const std::string& line)
{
    if (std::puts(line.c_str()) == EOF || std::fflush(stdout) == EOF)
        throw Failure{"output", std::string{"cannot write the result: "} + std::strerror(errno)};
}

void print_diagnostic(const std::string& line)
{
    std::string safe;
    for (const unsigned char letter : line)
        safe += std::iscntrl(letter) != 0 ? format("\\x%02x", letter) : std::string(1, static_cast<char>(letter));
    std::fprintf(stderr, "%s\n", safe.c_str());
}

void log_line(const std::string& line)
{
    static unsigned dropped; // under stderr's lock, which the library's log takes too
    flockfile(stderr);
    const std::unique_ptr<FILE, void (*)(FILE*)> lock{stderr, funlockfile};
    if (dropped != 0 && !is_full(STDERR_FILENO))
        std::fprintf(stderr, "rdmaport: lines dropped while stderr was full: %u\n", std::exchange(dropped, 0));
    if (is_full(STDERR_FILENO))
        ++dropped;
    else
        print_diagnostic(line);
}

bool is_full(int descriptor)
{
    pollfd watched{.fd = descriptor, .events = POLLOUT};
    return poll(&watched, 1, 0) == 0;
}

std::string format(const char* pattern, ...)
{
    va_list values;
    va_start(values, pattern);
    std::string text(std::vsnprintf(nullptr, 0, pattern, values), '\0');
    va_end(values);
    va_start(values, pattern);
    std::vsnprintf(text.data(), text.size() + 1, pattern, values);
    va_end(values);
    return text;
}

std::string format_size(uint64_t bytes)
{
    const char* unit = bytes == 1 ? "byte" : "bytes";
    for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
        if (bytes == 0 || bytes % 1024 != 0)
            break;
        bytes /= 1024;
        unit = larger;
    }
    return format("%" PRIu64 " %s", bytes, unit);
}

std::string format_time(uint64_t time_ns)
{
    const auto ns = static_cast<double>(time_ns);
    if (ns < 1e6)
        return format("%.1f us", ns / 1e3);
    return ns < 1e9 ? format("%.1f ms", ns / 1e6) : format("%.2f s", ns / 1e9);
}

} // namespace rp::cli
