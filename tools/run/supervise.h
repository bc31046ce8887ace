// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Standing between a caller and a child, as unseen as can be, for a parent that has work to do when the child ends.
#pragma once

#include <functional>

namespace rp::cli {

// Calls `exec` in a child, which is killed if we are. Passes signals on until that ends, and returns its wait status.
// `exec` returns only if it has failed, with an errno, which this gives in `error`.
int supervise(const std::function<int()>& exec, int& error);
// With the same exit status, or by the same signal.
[[noreturn]] void end_like(int wait_status);

} // namespace rp::cli
