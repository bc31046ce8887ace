// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The paths that we answer for: RDMA's folders in /sys/class, and /dev/infiniband. They exist only in the hooks, so
// nothing is left behind, and whatever the host has there is hidden. Under the lock, but for `may_be_ours`.
#pragma once

#include "linux/run/file.h"

#include <dirent.h>
#include <sys/stat.h>

#include <string>

namespace rp::run {

// A quick look at an argument of the program's.
bool may_be_ours(int directory_fd, const char* path);

// A path, made absolute and plain.
class Path {
public:
    Path(int directory_fd, const char* path);

    // If not, the C library gets `text`.
    bool is_ours() const;
    const std::string& text() const { return text_; }

    // These give 0 or an errno.
    [[nodiscard]] int stat(struct stat& status) const;
    [[nodiscard]] int access(int mode) const;
    [[nodiscard]] int open(int flags, int& fd) const;

private:
    std::string text_;
};

class Directory final : public File {
public:
    explicit Directory(std::string own_path) : path{std::move(own_path)} {}

    // Null at the end.
    dirent* next();
    void rewind() { last_.clear(); }

    const std::string path;

private:
    std::string last_;
    dirent entry_{};
};

} // namespace rp::run
