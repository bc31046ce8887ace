// SPDX-License-Identifier: MIT OR GPL-2.0-only
// --pcap: the one file that all of the process's loops write to.
#pragma once

#include "rdmaport/loop.h"

#include <string>

namespace rp::cli {

// Creates the file at the first call. `on_failure` is called, on any thread, if it cannot be written later.
void capture_to(const std::string& path, rp_loop_options& options, void (*on_failure)());
// Throws if a write has failed.
void check_capture();
// At the end: waits for a FIFO's reader, unless it has paused and `is_in_a_hurry`. Then as check_capture.
void finish_capture(bool (*is_in_a_hurry)());

} // namespace rp::cli
