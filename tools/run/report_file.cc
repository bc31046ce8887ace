// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/run/report_file.h"

#include "linux/run/settings.h"
#include "soft/shm/ring.h"
#include "tools/run/environment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace rp::cli {
namespace {

constexpr size_t findings_counter = static_cast<size_t>(run::Counter::findings);

template <size_t bytes>
std::string printable(const char (&text)[bytes])
{
    std::string copy{text, strnlen(text, bytes)};
    std::ranges::replace_if(
        copy, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
    return copy;
}

std::span<const run::Finding> findings_of(const run::Report& report)
{
    return {report.findings, std::min<size_t>(report.counters[findings_counter], std::size(report.findings))};
}

} // namespace

ReportFile::ReportFile(std::string path)
    : path_{std::move(path)}, outer_{variable(run::report_variable)}, file_{path_ == "-"
                                                                                ? stdout
                                                                                : std::fopen(path_.c_str(), "we")}
{
    struct stat status {};
    if (file_ == nullptr || fstat(fileno(file_), &status) != 0)
        throw failure();
    // An empty file would pass any check of jq 1.6's. The real report is longer, and overwrites this.
    constexpr std::string_view unfinished = "{\"error\":\"unfinished\"}\n";
    const int memory = memfd_create("rdmaport-report", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (const int error = memory >= 0 ? shm::set_file_size(memory, sizeof(run::Report)) : errno; error != 0)
        throw failure(error);
    if (file_ != stdout && S_ISREG(status.st_mode) &&
        pwrite(fileno(file_), unfinished.data(), unfinished.size(), 0) < 0)
        throw failure();

    // The program inherits it, at a number that is out of its way.
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const int inherited = fcntl(memory, F_DUPFD, static_cast<int>(std::min<rlim_t>(limit.rlim_cur / 2, 1000)));
    if (inherited < 0 || fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        throw failure();
    close(memory);
    const std::string name = format("/proc/%d/fd/%d", getpid(), inherited);
    report_ = run::map_report(name.c_str());
    if (report_ == nullptr)
        throw failure();
    set_variable(run::report_variable, name);
}

Failure ReportFile::failure(int error) const
{
    return {"cannot_write", "cannot write the report '" + path_ + "': " + std::strerror(error) +
                                (error == EFBIG ? "; raise ulimit -f" : "")};
}

void ReportFile::write(Record head)
{
    Record counters;
    for (size_t index = 0; index < std::size(run::counter_names); ++index)
        counters.emplace_back(run::counter_names[index], report_->counters[index].load());
    Values findings;
    for (const run::Finding& finding : findings_of(*report_)) {
        if (finding.is_complete != 0)
            findings.emplace_back(Record{{"cause", printable(finding.cause)},
                                         {"pid", finding.pid},
                                         {"queue_pair", finding.qp_number != 0 ? Value{finding.qp_number} : nullptr},
                                         {"message", printable(finding.text)}});
    }
    head.emplace_back("counters", std::move(counters));
    head.emplace_back("findings", std::move(findings));
    add_to_outer();
    if (std::fprintf(file_, "%s\n", to_json(head).c_str()) < 0 || std::fclose(file_) != 0)
        throw failure();
}

void ReportFile::add_to_outer() const
{
    run::Report* outer = run::map_report(outer_.c_str());
    if (outer == nullptr)
        return;
    uint64_t place = 0;
    for (size_t index = 0; index < std::size(run::counter_names); ++index) {
        const uint64_t before = outer->counters[index].fetch_add(report_->counters[index]);
        place = index == findings_counter ? before : place;
    }
    for (const run::Finding& finding : findings_of(*report_)) {
        if (place >= std::size(outer->findings))
            break;
        run::Finding& copy = outer->findings[place++];
        copy.pid = finding.pid;
        copy.qp_number = finding.qp_number;
        std::ranges::copy(finding.cause, copy.cause);
        std::ranges::copy(finding.text, copy.text);
        copy.is_complete = finding.is_complete.load();
    }
}

} // namespace rp::cli
