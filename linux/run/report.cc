// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/report.h"

#include "linux/run/settings.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace rp::run {
namespace {

Report* shared_report;

} // namespace

void open_report()
{
    const char* path = std::getenv(report_variable);
    if (shared_report != nullptr || path == nullptr || *path == '\0')
        return;
    const int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat status {};
    void* mapped = MAP_FAILED;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == sizeof(Report))
        mapped = mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd >= 0)
        close(fd);
    if (mapped != MAP_FAILED)
        shared_report = static_cast<Report*>(mapped);
    else
        dprintf(STDERR_FILENO, "rdmaport: %s[%d] cannot reach the report, and will be missing from it\n",
                program_invocation_short_name, getpid());
}

void count(Counter counter, uint64_t amount)
{
    if (shared_report != nullptr)
        shared_report->counters[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
}

void report_finding(const char* cause, uint32_t qp_number, const char* format, ...)
{
    char text[sizeof Finding::text];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    // Past stdio, whose lock another thread of the program's may hold, and in one piece.
    char line[sizeof text + 80];
    const int length =
        std::snprintf(line, sizeof line, "rdmaport: %.40s[%d]: %s\n", program_invocation_short_name, getpid(), text);
    [[maybe_unused]] const ssize_t written = write(findings_descriptor, line, length);

    if (shared_report == nullptr)
        return;
    const uint64_t place = shared_report->counters[static_cast<size_t>(Counter::findings)]++;
    if (place >= std::size(shared_report->findings))
        return;
    Finding& finding = shared_report->findings[place];
    finding.pid = getpid();
    finding.qp_number = qp_number;
    std::snprintf(finding.cause, sizeof finding.cause, "%s", cause);
    std::snprintf(finding.text, sizeof finding.text, "%s", text);
    finding.is_complete = 1;
}

} // namespace rp::run
