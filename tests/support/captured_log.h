// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the library logs while this object lives. It takes over the process's stderr.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

namespace rp::test {

class CapturedLog {
public:
    CapturedLog() { dup2(fileno(file_), STDERR_FILENO); }
    CapturedLog(const CapturedLog&) = delete;

    ~CapturedLog()
    {
        dup2(saved_, STDERR_FILENO);
        close(saved_);
        std::fclose(file_);
    }

    // How often these words have been logged.
    size_t count(const std::string& words) const
    {
        std::string all(64 << 10, '\0');
        all.resize(std::max<ssize_t>(pread(fileno(file_), all.data(), all.size(), 0), 0));
        size_t found = 0;
        for (size_t at = all.find(words); at != std::string::npos; at = all.find(words, at + 1))
            ++found;
        return found;
    }

private:
    FILE* const file_ = std::tmpfile();
    const int saved_ = dup(STDERR_FILENO);
};

} // namespace rp::test
