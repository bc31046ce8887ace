// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/loop.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

#include <functional>

namespace rp::cli {

// A loop set up by --provider, --crc, --pcap and -v. Whatever lives on it must be closed before it is destroyed.
// At most one at a time is turned by the main thread; SIGINT and SIGTERM wake that one.
class Loop {
public:
    explicit Loop(const Arguments& arguments, uint32_t flags = 0);
    Loop(const Loop&) = delete;
    Loop& operator=(const Loop&) = delete;
    ~Loop();

    operator rp_loop*() const { return loop_; }

    // Asks `done` before each turn, and sleeps while there is no work. Under --poll it spins.
    void run_until(const std::function<bool()>& done) const;
    // "`doing`: the cause", with all that the loop knows of it.
    Failure failure(rp_status status, const std::string& doing) const;

private:
    rp_loop* loop_ = nullptr;
    bool background_;
    uint64_t patience_ns_;
};

// Whether SIGINT or SIGTERM has come, or the capture has failed.
bool interrupted();

// The names that --provider can take in this build, but for "auto".
std::vector<std::string> built_providers();
extern const char* const how_to_build_verbs;

} // namespace rp::cli
