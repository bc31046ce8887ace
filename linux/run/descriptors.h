// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which descriptors are ours. The hooks ask on every read, write and close, also in signal handlers, so `role_of` is
// one load. All else is under the lock.
#pragma once

#include "linux/run/file.h"

namespace rp::run {

enum class Role : uint8_t {
    none,
    file,      // the program's, and it stands for a File
    directory, // the program's, and it stands for a Directory (sysfs.h)
    inherited, // a File of the parent's. A child may only close it, unless File::pass_to_child agrees
    kept,      // the library's own, which the program must not close
};

Role role_of(int fd);
// No descriptor from here on has a role.
int end_of_roles();

// EMFILE if the number is too high for the table.
[[nodiscard]] int give_role(int fd, Role role, std::shared_ptr<File> file = nullptr);
// The descriptor itself is the caller's to close.
void take_role(int fd);
// The same as file_of, for as long as the lock is held.
File* peek_file(int fd);
// Both at once, for a file that the program never came to know of.
void close_file(int fd);

// In a child of fork.
void disown_descriptors();
// Null unless the descriptor's role is `inherited`.
std::shared_ptr<File> inherited_file(int fd);
// Each descriptor of the parent's file becomes a copy of `source` that stands for `heir`, and keeps its flags.
[[nodiscard]] int replace_inherited(const File& of_parent, int source, const std::shared_ptr<File>& heir);

} // namespace rp::run
