// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/run/report_file.h"

#include "linux/run/settings.h"
#include "tools/run/environment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace rp::cli {
namespace {

constexpr size_t findings_counter = static_cast<size_t>(run::Counter::findings);

// Null on failure.
run::Report* map_report(int descriptor)
{
    void* memory = mmap(nullptr, sizeof(run::Report), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return memory != MAP_FAILED ? static_cast<run::Report*>(memory) : nullptr;
}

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
    : path_{std::move(path)}, outer_{variable(run::report_variable)}, file_{std::fopen(path_.c_str(), "we")}
{
    const int memory = file_ != nullptr ? memfd_create("rdmaport-report", MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
    if (memory < 0 || ftruncate(memory, sizeof(run::Report)) != 0 || fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        throw failure();
    report_ = map_report(memory);
    if (report_ == nullptr)
        throw failure();
    set_variable(run::report_variable, format("/proc/%d/fd/%d", getpid(), memory));
}

Failure ReportFile::failure() const
{
    return {"cannot_write", "cannot write the report '" + path_ + "': " + std::strerror(errno)};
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
    const int memory = open(outer_.c_str(), O_RDWR | O_CLOEXEC);
    run::Report* outer = memory >= 0 && lseek(memory, 0, SEEK_END) == sizeof *outer ? map_report(memory) : nullptr;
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
