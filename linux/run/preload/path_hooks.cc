// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calls that take a path, or tell what a descriptor is. With 64 bits, each has a twin of the same layout.
#include "linux/run/preload/hook.h"
#include "linux/run/preload/sysfs.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <optional>

using namespace rp::run;

static_assert(sizeof(struct stat) == sizeof(struct stat64) && sizeof(dirent) == sizeof(dirent64));

namespace {

// If the path is ours, the result of `call`, which gives 0 or an errno.
template <class Call>
std::optional<int> with_path(int directory_fd, const char* text, Call call)
{
    if (!may_be_ours(directory_fd, text) || !may_enter())
        return std::nullopt;
    const Locked locked;
    const Path path{directory_fd, text};
    // No path leads out of one of our directories.
    if (!path.is_ours())
        return *text == '/' ? std::nullopt : std::optional{result_of(ENOENT)};
    return result_of(call(path));
}

std::optional<int> open_ours(int directory_fd, const char* text, int flags)
{
    int fd = -1;
    const std::optional<int> result =
        with_path(directory_fd, text, [&](const Path& path) { return path.open(flags, fd); });
    return result == 0 ? fd : result;
}

std::optional<int> access_ours(int directory_fd, const char* text, int mode)
{
    return with_path(directory_fd, text, [&](const Path& path) { return path.access(mode); });
}

// An empty path means the descriptor itself.
std::optional<int> stat_ours(int fd, const char* text, struct stat* status)
{
    if (text == nullptr || *text != '\0' || role_of(fd) != Role::file || !may_enter())
        return with_path(fd, text, [&](const Path& path) { return path.stat(*status); });
    const Locked locked;
    const File* file = peek_file(fd);
    if (file == nullptr || file->device_number == 0)
        return std::nullopt;
    *status = {};
    status->st_mode = S_IFCHR | 0666;
    status->st_nlink = 1;
    status->st_rdev = file->device_number;
    return 0;
}

// False unless it is ours.
template <class Call>
bool with_directory(DIR* stream, Call call)
{
    const int fd = stream != nullptr ? dirfd(stream) : -1;
    if (role_of(fd) != Role::directory || !may_enter())
        return false;
    const Locked locked;
    if (role_of(fd) == Role::directory)
        call(*static_cast<Directory*>(peek_file(fd)));
    return true;
}

bool takes_mode(int flags)
{
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
}

} // namespace

#define RETURN_IF_OURS(call)                                                                                           \
    if (const std::optional<int> ours = (call))                                                                        \
    return *ours

#define READ_MODE()                                                                                                    \
    va_list rest;                                                                                                      \
    va_start(rest, flags);                                                                                             \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;                                                  \
    va_end(rest)

// Those with __ are for fortified programs, and for those that were built before glibc 2.33.
#define TWIN_HOOKS(bits)                                                                                               \
    HOOK(int, open##bits, const char* path, int flags, ...)                                                            \
    {                                                                                                                  \
        READ_MODE();                                                                                                   \
        RETURN_IF_OURS(open_ours(AT_FDCWD, path, flags));                                                              \
        return NEXT(open##bits)(path, flags, mode);                                                                    \
    }                                                                                                                  \
    HOOK(int, openat##bits, int fd, const char* path, int flags, ...)                                                  \
    {                                                                                                                  \
        READ_MODE();                                                                                                   \
        RETURN_IF_OURS(open_ours(fd, path, flags));                                                                    \
        return NEXT(openat##bits)(fd, path, flags, mode);                                                              \
    }                                                                                                                  \
    HOOK(int, __open##bits##_2, const char* path, int flags)                                                           \
    {                                                                                                                  \
        RETURN_IF_OURS(open_ours(AT_FDCWD, path, flags));                                                              \
        return NEXT(__open##bits##_2)(path, flags);                                                                    \
    }                                                                                                                  \
    HOOK(int, __openat##bits##_2, int fd, const char* path, int flags)                                                 \
    {                                                                                                                  \
        RETURN_IF_OURS(open_ours(fd, path, flags));                                                                    \
        return NEXT(__openat##bits##_2)(fd, path, flags);                                                              \
    }                                                                                                                  \
    HOOK(FILE*, fopen##bits, const char* path, const char* mode)                                                       \
    {                                                                                                                  \
        if (const std::optional<int> fd = open_ours(AT_FDCWD, path, (*mode == 'r' ? O_RDONLY : O_WRONLY) | O_CLOEXEC)) \
            return stream_of(*fd, mode);                                                                               \
        return NEXT(fopen##bits)(path, mode);                                                                          \
    }                                                                                                                  \
    HOOK(int, stat##bits, const char* path, struct stat* status)                                                       \
    {                                                                                                                  \
        RETURN_IF_OURS(stat_ours(AT_FDCWD, path, status));                                                             \
        return NEXT(stat##bits)(path, status);                                                                         \
    }                                                                                                                  \
    HOOK(int, lstat##bits, const char* path, struct stat* status)                                                      \
    {                                                                                                                  \
        RETURN_IF_OURS(stat_ours(AT_FDCWD, path, status));                                                             \
        return NEXT(lstat##bits)(path, status);                                                                        \
    }                                                                                                                  \
    HOOK(int, fstat##bits, int fd, struct stat* status)                                                                \
    {                                                                                                                  \
        RETURN_IF_OURS(stat_ours(fd, "", status));                                                                     \
        return NEXT(fstat##bits)(fd, status);                                                                          \
    }                                                                                                                  \
    HOOK(int, fstatat##bits, int fd, const char* path, struct stat* status, int flags)                                 \
    {                                                                                                                  \
        RETURN_IF_OURS(stat_ours(fd, path, status));                                                                   \
        return NEXT(fstatat##bits)(fd, path, status, flags);                                                           \
    }                                                                                                                  \
    HOOK(int, __xstat##bits, int, const char* path, struct stat* status)                                               \
    {                                                                                                                  \
        return hook_stat##bits(path, status);                                                                          \
    }                                                                                                                  \
    HOOK(int, __lxstat##bits, int, const char* path, struct stat* status)                                              \
    {                                                                                                                  \
        return hook_lstat##bits(path, status);                                                                         \
    }                                                                                                                  \
    HOOK(int, __fxstat##bits, int, int fd, struct stat* status)                                                        \
    {                                                                                                                  \
        return hook_fstat##bits(fd, status);                                                                           \
    }                                                                                                                  \
    HOOK(int, __fxstatat##bits, int, int fd, const char* path, struct stat* status, int flags)                         \
    {                                                                                                                  \
        return hook_fstatat##bits(fd, path, status, flags);                                                            \
    }                                                                                                                  \
    HOOK(dirent*, readdir##bits, DIR* stream)                                                                          \
    {                                                                                                                  \
        dirent* entry = nullptr;                                                                                       \
        const bool is_ours = with_directory(stream, [&](Directory& directory) { entry = directory.next(); });          \
        return is_ours ? entry : NEXT(readdir##bits)(stream);                                                          \
    }

// stdio reads, writes and closes past the hooks, so only a plain file can be a stream.
static FILE* stream_of(int fd, const char* mode)
{
    if (fd >= 0 && role_of(fd) != Role::none) {
        close(std::exchange(fd, -1));
        errno = EINVAL;
    }
    return fd >= 0 ? fdopen(fd, mode) : nullptr;
}

TWIN_HOOKS()
TWIN_HOOKS(64)

HOOK(int, statx, int fd, const char* path, int flags, unsigned mask, struct statx* extended)
{
    struct stat status {};
    const std::optional<int> result = stat_ours(fd, path, &status);
    if (!result.has_value())
        return NEXT(statx)(fd, path, flags, mask, extended);
    *extended = {.stx_mask = STATX_BASIC_STATS,
                 .stx_blksize = static_cast<uint32_t>(status.st_blksize),
                 .stx_nlink = 1,
                 .stx_mode = static_cast<uint16_t>(status.st_mode),
                 .stx_ino = status.st_ino,
                 .stx_size = static_cast<uint64_t>(status.st_size),
                 .stx_rdev_major = major(status.st_rdev),
                 .stx_rdev_minor = minor(status.st_rdev)};
    return *result;
}

HOOK(int, access, const char* path, int mode)
{
    RETURN_IF_OURS(access_ours(AT_FDCWD, path, mode));
    return NEXT(access)(path, mode);
}

HOOK(int, faccessat, int fd, const char* path, int mode, int flags)
{
    RETURN_IF_OURS(access_ours(fd, path, mode));
    return NEXT(faccessat)(fd, path, mode, flags);
}

HOOK(DIR*, opendir, const char* path)
{
    if (const std::optional<int> fd = open_ours(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC))
        return *fd >= 0 ? fdopendir(*fd) : nullptr;
    return NEXT(opendir)(path);
}

HOOK(void, rewinddir, DIR* stream)
{
    if (!with_directory(stream, [](Directory& directory) { directory.rewind(); }))
        NEXT(rewinddir)(stream);
}

HOOK(int, closedir, DIR* stream)
{
    with_directory(stream, [&](Directory&) { take_role(dirfd(stream)); });
    return NEXT(closedir)(stream);
}
