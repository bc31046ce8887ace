// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/run/program.h"

#include "tools/run/environment.h"

#include <elf.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

namespace rp::cli {
namespace {

constexpr int status_cannot_run = 126, status_not_found = 127;
constexpr int max_interpreters = 4; // the kernel's

Failure out_of_reach(const char* error, const std::string& message)
{
    return {.error = error, .message = message, .exit_status = status_cannot_run};
}

template <class Header>
bool read_at(std::ifstream& file, uint64_t offset, Header& header)
{
    file.seekg(static_cast<std::streamoff>(offset));
    return static_cast<bool>(file.read(reinterpret_cast<char*>(&header), sizeof header));
}

// The dynamic linker then ignores LD_PRELOAD. Null if it gains nothing.
const char* privilege_gained(const std::filesystem::path& path)
{
    struct stat file {};
    struct statvfs mount {};
    if (stat(path.c_str(), &file) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 ||
        (statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0))
        return nullptr;
    if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid())
        return "is setuid";
    if ((file.st_mode & S_ISGID) != 0 && (file.st_mode & S_IXGRP) != 0 && file.st_gid != getgid())
        return "is setgid";
    return getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0 ? "has file capabilities"
                                                                                          : nullptr;
}

void check_linking(const std::filesystem::path& path, std::ifstream& file)
{
    ElfW(Ehdr) header{}, own{};
    if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return;
    std::ifstream self{"/proc/self/exe", std::ios::binary};
    if (read_at(self, 0, own) &&
        (header.e_ident[EI_CLASS] != own.e_ident[EI_CLASS] || header.e_machine != own.e_machine))
        throw out_of_reach("foreign_program", path.string() + " is built for another processor than rdmaport, so it "
                                                              "cannot load the device; build both for the same one");
    for (uint32_t index = 0; index < header.e_phnum; ++index) {
        ElfW(Phdr) segment{};
        if (!read_at(file, header.e_phoff + index * sizeof segment, segment) || segment.p_type == PT_INTERP)
            return;
    }
    if (!path.filename().string().starts_with("ld-")) // the dynamic linker itself
        throw out_of_reach("static_program", path.string() +
                                                 " is linked statically, so it cannot load the device; link it without "
                                                 "-static or, if it only starts other programs, put 'env' before it");
}

// A script is judged by its interpreter. What cannot be read is left to exec.
void check_reach(const std::filesystem::path& path, int depth = 0)
{
    std::error_code error;
    if (!std::filesystem::is_regular_file(path, error))
        return;
    std::ifstream file{path, std::ios::binary};
    if (char mark[2] = {}; read_at(file, 0, mark) && mark[0] == '#' && mark[1] == '!') {
        std::string interpreter;
        if (file >> interpreter && depth < max_interpreters)
            check_reach(interpreter, depth + 1);
        return;
    }
    if (const char* privilege = privilege_gained(path))
        throw out_of_reach("privileged_program",
                           path.string() + " " + privilege +
                               ", so the system will not load the device into it; run a plain copy of it or, if it is "
                               "like sudo, put it before 'rdmaport run'");
    check_linking(path, file);
}

} // namespace

Failure cannot_start(const std::string& name, int error)
{
    const bool is_missing = error == ENOENT;
    const char* fix = is_missing        ? "; check the name and PATH, and a script's first line"
                      : error == EACCES ? "; it must be a file that you may execute (chmod +x)"
                                        : "";
    return {.error = is_missing ? "no_program" : "cannot_start",
            .message = "cannot run '" + name + "': " + std::strerror(error) + fix,
            .exit_status = is_missing ? status_not_found : status_cannot_run};
}

std::filesystem::path find_program(const std::string& name)
{
    std::vector<std::string> folders{""};
    const bool is_path = name.find('/') != std::string::npos;
    if (!is_path)
        folders = split_list(std::getenv("PATH") != nullptr ? variable("PATH") : "/bin:/usr/bin", ":");
    int reason = ENOENT;
    for (const std::string& folder : folders) {
        std::filesystem::path path = std::filesystem::path{folder.empty() && !is_path ? "." : folder} / name;
        std::error_code error;
        if (name.empty() || !std::filesystem::exists(path, error))
            continue;
        reason = EACCES;
        if (std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0) {
            check_reach(path);
            return path;
        }
    }
    throw cannot_start(name, reason);
}

} // namespace rp::cli
