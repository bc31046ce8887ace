// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/report.h"

#include "linux/run/settings.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace rp::run {
namespace {

Report* shared_report;

// Past stdio, whose lock another thread of the program's may hold, and in one piece.
void write_line(const char* text)
{
    char line[sizeof Finding::text + 80];
    const int length =
        std::snprintf(line, sizeof line, "rdmaport: %.40s[%d]: %s\n", program_invocation_short_name, getpid(), text);
    [[maybe_unused]] const ssize_t written = write(findings_descriptor, line, length);
}

} // namespace

bool open_report()
{
    const char* path = std::getenv(report_variable);
    if (shared_report != nullptr || path == nullptr || *path == '\0')
        return true;
    shared_report = map_report(path);
    if (shared_report == nullptr)
        remark("report", "it gets no device, since it cannot reach the report: leave descriptor %d open, or unset %s",
               report_number(path), report_variable);
    return shared_report != nullptr;
}

void remark(const char* topic, const char* format, ...)
{
    static const char* topics[32];
    const char** place = std::ranges::find_if(
        topics, [&](const char* known) { return known == nullptr || std::string_view{known} == topic; });
    if (place == std::end(topics) || std::exchange(*place, topic) != nullptr)
        return;
    char text[sizeof Finding::text];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    write_line(text);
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
    write_line(text);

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
