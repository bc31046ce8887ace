// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/run/environment.h"

#include "soft/shm/pull.h"
#include "tools/common/output.h"

#include <glob.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fstream>

namespace rp::cli {
namespace {

constexpr char device_library[] = "librdmaport-run.so";

void append_to_variable(const char* name, const std::string& item)
{
    const std::string old = variable(name);
    if (std::ranges::count(split_list(old, ":"), item) == 0)
        set_variable(name, old.empty() ? item : old + ":" + item);
}

// Beside the command in a build tree, and otherwise where it is installed relative to that.
std::filesystem::path find_device_library()
{
    std::error_code error;
    const std::filesystem::path here = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
    if (error)
        throw Failure{"no_library", "cannot read /proc/self/exe: " + error.message() + "; mount /proc"};
    const std::filesystem::path installed = (here / RDMAPORT_RUN_LIBRARY_FOLDER / device_library).lexically_normal();
    for (const std::filesystem::path& path : {here / device_library, installed}) {
        if (access(path.c_str(), R_OK) == 0)
            return path;
    }
    throw Failure{"no_library", "cannot read " + installed.string() + ", and there is none in " + here.string() +
                                    "; install rdmaport whole, or build the target rdmaport_run without sanitizers"};
}

bool has_seccomp_filter()
{
    std::ifstream status{"/proc/self/status"};
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("Seccomp:"))
            return !line.ends_with("0");
    }
    return false;
}

// A filter may kill for the attempt, so a child makes it.
bool survives_process_vm_readv()
{
    const auto on_child = std::signal(SIGCHLD, SIG_DFL);
    const pid_t child = fork();
    if (child == 0) {
        const rlimit no_core{};
        setrlimit(RLIMIT_CORE, &no_core);
        char byte = 0, copy = 0;
        const iovec from{&byte, 1}, to{&copy, 1};
        _exit(process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 ? 0 : 1);
    }
    int status = 0;
    const bool has_survived = child > 0 && waitpid(child, &status, 0) == child && status == 0;
    std::signal(SIGCHLD, on_child);
    return has_survived;
}

bool has_rxe_provider(const std::string& folder)
{
    glob_t found{};
    const std::string pattern = folder + "/{libibverbs/,}librxe-rdmav*.so";
    const bool is_there = glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found) == 0;
    globfree(&found);
    return is_there;
}

} // namespace

std::string variable(const char* name)
{
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

void set_variable(const char* name, const std::string& value)
{
    if (setenv(name, value.c_str(), 1) != 0)
        throw std::bad_alloc{};
}

std::vector<std::string> split_list(const std::string& text, const char* separators)
{
    std::vector<std::string> items;
    for (size_t start = 0; start <= text.size(); start += items.back().size() + 1)
        items.push_back(text.substr(start, text.find_first_of(separators, start) - start));
    return items;
}

// Ours comes last, since a sanitizer's must be first. It replaces that of an outer run.
void preload_device()
{
    const std::filesystem::path library = find_device_library();
    if (library.string().find_first_of(":;") != std::string::npos)
        throw Failure{"no_library", "the dynamic linker cannot load " + library.string() +
                                        "; move rdmaport to a path that has no colon or semicolon"};
    std::string list;
    for (const std::string& item : split_list(variable("LD_PRELOAD"), ": ")) {
        if (!item.empty() && std::filesystem::path{item}.filename() != device_library)
            list += item + ":";
    }
    // A blank ends a path in LD_PRELOAD, but not in the search path.
    const bool has_blank = library.string().find(' ') != std::string::npos;
    if (has_blank)
        append_to_variable("LD_LIBRARY_PATH", library.parent_path());
    set_variable("LD_PRELOAD", list + (has_blank ? library.filename() : library).string());
    append_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    unsetenv("SYSFS_PATH");
}

void prepare_fabric()
{
    if (const std::string folder = variable("RDMAPORT_FABRIC"); !folder.empty()) {
        if (access((folder + "/.").c_str(), R_OK | W_OK | X_OK) != 0)
            throw Failure{"bad_fabric", "RDMAPORT_FABRIC names '" + folder + "': " + std::strerror(errno) +
                                            "; name a directory that you may write in, or unset it"};
        // The program may change its directory.
        std::error_code error;
        if (const std::filesystem::path whole = std::filesystem::absolute(folder, error); !error)
            set_variable("RDMAPORT_FABRIC", whole);
    }
    const std::string copy = variable("RDMAPORT_FABRIC_COPY");
    if (shm::CopyMode mode{}; !shm::parse_copy_mode(copy.c_str(), mode))
        throw Failure{"bad_fabric", "RDMAPORT_FABRIC_COPY is '" + copy + "'; make it auto, direct or staged"};
    if (copy.empty() && has_seccomp_filter() && survives_process_vm_readv())
        set_variable("RDMAPORT_FABRIC_COPY", "direct");
}

void warn_without_rxe_provider(const std::filesystem::path& program)
{
    std::vector<std::string> folders{"/usr/lib/*-linux-*", "/usr/{local/,}lib{64,}",
                                     program.parent_path() / "../lib{64,}"};
    std::ranges::copy(split_list(variable("LD_LIBRARY_PATH"), ":"), std::back_inserter(folders));
    folders.push_back(variable("CONDA_PREFIX") + "/lib");
    if (std::ranges::none_of(folders, has_rxe_provider))
        print_diagnostic("rdmaport: libibverbs will find no device, since its rxe provider (librxe-rdmav*.so) is "
                         "missing; install the package ibverbs-providers (on Fedora and RHEL, libibverbs)");
}

} // namespace rp::cli
