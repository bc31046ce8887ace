// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The environment in which a program finds the device. These change our own, which it inherits, or throw a Failure.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace rp::cli {

// Empty if it is not set.
std::string variable(const char* name);
void set_variable(const char* name, const std::string& value);
// It keeps the empty items.
std::vector<std::string> split_list(const std::string& text, const char* separators);

void preload_device();
// Checks RDMAPORT_FABRIC and RDMAPORT_FABRIC_COPY, and settles what each process could not.
void prepare_fabric();
// Only a warning, since a program may have an rdma-core of its own where we do not look.
void warn_without_rxe_provider(const std::filesystem::path& program);

} // namespace rp::cli
