// SPDX-License-Identifier: MIT OR GPL-2.0-only
// --report: the memory to which every process of a run adds (linux/run/report.h), and the JSON that is made of it.
#pragma once

#include "linux/run/report.h"
#include "tools/common/output.h"

#include <cerrno>

namespace rp::cli {

// It lasts as long as the process. Both calls throw a Failure.
class ReportFile {
public:
    // Replaces the file with one that no check passes, and names the memory in our environment. "-" is stdout.
    explicit ReportFile(std::string path);
    // `head` comes first. An outer run's report gets our counts and findings too.
    void write(Record head);

private:
    void add_to_outer() const;
    Failure failure(int error = errno) const;

    std::string path_;
    std::string outer_;
    std::FILE* file_;
    const run::Report* report_ = nullptr;
};

} // namespace rp::cli
