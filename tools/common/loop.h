// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/loop.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

#include <functional>

namespace rp::cli {

// A loop set up by --provider, --crc, --pcap and -v. Whatever lives on it must be closed before it is destroyed.
class Loop {
public:
    enum class TurnedBy {
        main_thread, // at most one at a time, which SIGINT and SIGTERM wake
        this_thread,
        library,
    };

    explicit Loop(const Arguments& arguments, TurnedBy turned_by = TurnedBy::main_thread);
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
    bool is_main_;
    uint64_t patience_ns_;
};

inline constexpr Option threads_option{"threads", "N", "serve clients on this many threads (1)"};
uint32_t chosen_threads(const Arguments& arguments);

// Whether SIGINT or SIGTERM has come, or the capture has failed.
bool interrupted();

// The names that --provider can take in this build, but for "auto".
std::vector<std::string> built_providers();
extern const char* const how_to_build_verbs;

} // namespace rp::cli
