// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/ring.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace rp::shm {

void copy_in_pieces(uint8_t* to, const uint8_t* from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += max_copied_at_once)
        copy_bytes(to + at, from + at, std::min(bytes - at, max_copied_at_once));
}

int set_file_size(int fd, uint64_t bytes)
{
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return EFBIG;
    return ftruncate(fd, static_cast<off_t>(bytes)) == 0 ? 0 : errno;
}

Segment::~Segment()
{
    if (layout_ != nullptr)
        munmap(layout_, sizeof *layout_);
}

int Segment::create(Descriptor& file)
{
    SHM_TRY(file.open([] { return memfd_create("rdmaport", MFD_CLOEXEC | MFD_ALLOW_SEALING); }));
    SHM_TRY(set_file_size(file.get(), sizeof(Layout)));
    if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
        return errno;
    return map(file);
}

// Only a memfd has seals. One of huge pages could still fault, when the system has run out of them.
int Segment::map(const Descriptor& file)
{
    const int seals = fcntl(file.get(), F_GET_SEALS);
    struct stat status {};
    struct statfs system {};
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
        status.st_size != sizeof(Layout) || fstatfs(file.get(), &system) != 0 || system.f_type != TMPFS_MAGIC)
        return EPROTO;
    void* mapped = mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (mapped == MAP_FAILED)
        return errno;
    madvise(mapped, sizeof(Layout), MADV_DONTFORK);
    layout_ = static_cast<Layout*>(mapped);
    return 0;
}

void RingWriter::attach(Ring& ring, const Status& reader)
{
    ring_ = &ring;
    reader_ = &reader;
}

bool RingWriter::has_room(uint32_t staged_end) const
{
    return written_ - consumed_ < ring_slots && staged_end - unstaged_ <= staging_bytes;
}

// A count that cannot be right is not believed, which leaves that peer's ring full.
uint32_t RingWriter::consumed()
{
    const uint32_t said = reader_->consumed.load(std::memory_order_acquire);
    if (said != consumed_ && said - consumed_ <= written_ - consumed_) {
        consumed_ = said;
        unstaged_ = staged_after_[(said - 1) % ring_slots];
    }
    return consumed_;
}

bool RingWriter::write(const Packet& packet, std::span<const iovec> payload, uint32_t payload_bytes)
{
    const bool is_staged = payload_bytes > inline_bytes;
    uint32_t start = staged_;
    if (is_staged && start % staging_bytes + payload_bytes > staging_bytes)
        start = round_up(start, staging_bytes);
    const uint32_t end = is_staged ? start + round_up(payload_bytes, line_bytes) : start;
    if (!has_room(end)) {
        const uint32_t looked_at = consumed();
        if (!has_room(end)) {
            refused_at_ = looked_at;
            return false;
        }
    }

    Slot& slot = ring_->slots[written_ % ring_slots];
    uint8_t* to = is_staged ? ring_->staging + start % staging_bytes : slot.bytes;
    for (const iovec& extent : payload) {
        copy_staged(to, extent.iov_base, extent.iov_len);
        to += extent.iov_len;
    }
    if (is_staged)
        slot.staged_at = start % staging_bytes;
    slot.packet = packet;
    slot.packet.payload_bytes = payload_bytes;
    slot.is_withdrawn.store(0, std::memory_order_relaxed);
    staged_after_[written_ % ring_slots] = staged_ = end;
    slot.stamp.store(RingReader::stamp_of(written_++), std::memory_order_release);
    return true;
}

void RingWriter::fetch_ahead() const
{
    const Slot& later = ring_->slots[(written_ + writer_lead) % ring_slots];
    __builtin_prefetch(&later, 1);
    __builtin_prefetch(line_of(later, 1), 1);
}

void RingWriter::withdraw(uint32_t number, bool only_responses)
{
    for (uint32_t count = consumed(); count != written_; ++count) {
        Slot& slot = ring_->slots[count % ring_slots];
        const Packet& packet = slot.packet;
        if (packet.from == number && (packet.flags & lent) != 0 &&
            (!only_responses || packet.kind == Kind::read_response))
            slot.is_withdrawn.store(1, std::memory_order_relaxed);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst); // before the owner changes the memory
}

bool RingWriter::trim()
{
    if (consumed() != written_)
        return false;
    madvise(ring_, sizeof *ring_, MADV_REMOVE);
    return true;
}

void RingReader::attach(const Ring& ring, Status& own)
{
    ring_ = &ring;
    own_ = &own;
}

const uint8_t* RingReader::read(Packet& packet) const
{
    copy_once(&packet, &slot().packet);
    if (packet.payload_bytes <= inline_bytes)
        return slot().bytes;
    uint32_t start = 0;
    copy_once(&start, &slot().staged_at);
    const bool fits = packet.payload_bytes <= max_staged_bytes && start <= staging_bytes - packet.payload_bytes;
    return fits ? ring_->staging + start : nullptr;
}

bool RingReader::is_withdrawn() const
{
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return slot().is_withdrawn.load(std::memory_order_relaxed) != 0;
}

} // namespace rp::shm
