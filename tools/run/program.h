// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The program that `rdmaport run` starts: where it is, and whether a library can be preloaded into it.
#pragma once

#include "tools/common/output.h"

#include <filesystem>

namespace rp::cli {

// As a shell would find it. Throws a Failure, with a shell's exit status, if it cannot run or is out of our reach.
std::filesystem::path find_program(const std::string& name);
Failure cannot_start(const std::string& name, int error);

} // namespace rp::cli
