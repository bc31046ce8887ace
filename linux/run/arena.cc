// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/arena.h"

#include "linux/run/report.h"
#include "soft/shm/ring.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace rp::run {
size_t page_bytes()
{
    return getpagesize();
}

uint64_t own_pid_namespace()
{
    char pid[16] = {};
    struct stat status {};
    const bool is_known = readlink("/proc/self", pid, sizeof pid - 1) > 0 &&
                          std::strtol(pid, nullptr, 10) == getpid() && stat("/proc/self/ns/pid", &status) == 0;
    return is_known ? status.st_ino : 0;
}

Mapping::~Mapping()
{
    if (!bytes_.empty())
        munmap(bytes_.data(), bytes_.size());
}

int Mapping::map(int fd, uint64_t offset, size_t bytes, uint64_t base)
{
    void* start = mmap(pointer_to(base != 0 ? base + offset : 0), bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                       static_cast<off_t>(offset));
    if (start == MAP_FAILED)
        return ENOMEM;
    madvise(start, bytes, MADV_DONTFORK);
    madvise(start, bytes, MADV_DONTDUMP);
    *this = {};
    bytes_ = {static_cast<uint8_t*>(start), bytes};
    return 0;
}

int Places::take(uint32_t& place)
{
    if (free_.size() <= rest_ && used_ < capacity_) {
        place = used_++;
        return 0;
    }
    if (free_.empty())
        return ENOMEM;
    place = free_.front();
    free_.pop_front();
    return 0;
}

int Arena::open()
{
    SHM_TRY(file_.open([] { return memfd_create("rdmaport-run", MFD_CLOEXEC | MFD_ALLOW_SEALING); }));
    if (fchmod(descriptor(), S_IRUSR | S_IWUSR) != 0 || fcntl(descriptor(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        return errno;
    uint64_t offset = 0;
    SHM_TRY(allocate(sizeof(Tables), offset));
    // Somewhat below the libraries, where every sanitizer leaves room. Processes that were forked from one have the
    // same layout, so the kernel's own choice would not tell them apart.
    const uint64_t near = address_of(&errno);
    const uint64_t base = round_up(near - near / 1024 - shm::random_number() % (near / 256), page_bytes());
    SHM_TRY(tables_.map(descriptor(), offset, sizeof(Tables), base));
    tables().base = address_of(&tables()) == base ? base : 0;
    tables().version = tables_version;
    // No key is 0, and none wraps.
    tables().key_base = 1 + shm::random_number() % ((1 << 24) - max_keys - 1);
    return 0;
}

uint64_t Arena::admit_visitors()
{
    Tables& own = tables();
    own.token = shm::random_number() | 1;
    own.pid_namespace = own_pid_namespace();
    return own.base != 0 && own.pid_namespace != 0 ? uint64_t{own.token} << 32 | static_cast<uint32_t>(descriptor())
                                                   : 0;
}

int Arena::allocate(size_t bytes, uint64_t& offset)
{
    const uint64_t end = end_ + round_up(bytes, page_bytes());
    const int error = shm::set_file_size(descriptor(), end);
    if (error == EFBIG)
        report_finding("system", 0, "RLIMIT_FSIZE (ulimit -f) is too low: the device's shared memory needs %zu KiB",
                       size_t{end / 1024});
    SHM_TRY(error);
    offset = std::exchange(end_, end);
    return 0;
}

void Arena::release(uint64_t offset, size_t bytes)
{
    fallocate(descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(round_up(bytes, page_bytes())));
}

} // namespace rp::run
