// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/keys.h"

#include "linux/run/device.h"
#include "linux/run/qp.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace rp::run {
namespace {

using shm::Fault;

bool sync_pages(uint64_t address, uint64_t bytes, int flags)
{
    const uint64_t skew = address % page_bytes();
    return msync(pointer_to(address - skew), bytes + skew, flags) == 0;
}

// Has the kernel read one word, or add 0 to it atomically. That is a third faster than its walk of the page tables.
bool is_page_usable(uint64_t address, bool is_written)
{
    void* word = pointer_to(address - address % sizeof(uint32_t));
    uint32_t unused = 0;
    const long result = is_written ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
                                             FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff))
                                   : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0);
    return result >= 0 || errno != EFAULT;
}

int check_region(const KeyRecord& region)
{
    const uint32_t access = region.access;
    if ((access & ~known_access) != 0 || (region.address - region.first) % page_bytes() != 0 ||
        ((access & (remote_write | remote_atomic)) != 0 && (access & local_write) == 0))
        return EINVAL;
    if ((access & on_demand) != 0)
        return EOPNOTSUPP;
    if (region.bytes == 0 || region.bytes > UINT64_MAX - page_bytes() ||
        region.address > UINT64_MAX - page_bytes() - region.bytes)
        return EINVAL;
    return is_usable(region.address, region.bytes, (access & (local_write | window_bind)) != 0) ? 0 : EFAULT;
}

} // namespace

bool is_usable(uint64_t address, uint64_t bytes, bool is_written)
{
    if (bytes <= page_bytes() - address % page_bytes())
        return is_page_usable(address, is_written);
    constexpr int populate_read = 22, populate_write = 23; // since Linux 5.14
    static const bool can_populate = madvise(nullptr, 0, populate_read) == 0;
    if (!can_populate)
        return sync_pages(address, bytes, MS_ASYNC) || errno != ENOMEM;
    const uint64_t skew = address % page_bytes();
    return madvise(pointer_to(address - skew), bytes + skew, is_written ? populate_write : populate_read) == 0;
}

bool persist(uint64_t address, uint64_t bytes)
{
    return sync_pages(address, bytes, MS_SYNC);
}

int Key::create(KeyRecord record)
{
    Arena& arena = device().arena;
    uint32_t place = 0;
    SHM_TRY(arena.keys.take(place));
    device().keys.resize(arena.keys.used());
    device().keys[place] = this;
    record_ = &arena.tables().keys[place];
    // The low byte differs from that of the last key in this place, and from that of the key made before.
    const auto low_byte =
        static_cast<uint8_t>(record_->state == KeyRecord::State::unused ? place * 37 : record_->key + 101);
    record.key = (arena.tables().key_base + place) << 8 | low_byte;
    record.domain = domain_->id;
    const Arena::Alone alone{arena};
    *record_ = record;
    return 0;
}

Key::~Key()
{
    if (record_ == nullptr)
        return;
    KeyRecord ended = *record_;
    ended.state = KeyRecord::State::ended;
    rewrite(ended);
    const auto place = static_cast<uint32_t>(record_ - device().arena.tables().keys);
    device().keys[place] = nullptr;
    device().arena.keys.give_back(place);
}

void Key::rewrite(const KeyRecord& record)
{
    if ((record_->access & remote_read) != 0) {
        for (const auto& [number, qp] : device().qps)
            qp->withdraw_loans(value());
    }
    const Arena::Alone alone{device().arena};
    *record_ = record;
}

Key* Key::find(uint32_t key)
{
    const uint32_t place = (key >> 8) - device().arena.tables().key_base;
    return place < device().keys.size() ? device().keys[place] : nullptr;
}

int Region::create(const ib_uverbs_reg_mr& request)
{
    const KeyRecord record{.access = request.access_flags,
                           .state = KeyRecord::State::region,
                           .first = request.hca_va,
                           .bytes = request.length,
                           .address = request.start};
    SHM_TRY(check_region(record));
    return Key::create(record);
}

Window* Window::find(uint32_t key, uint32_t domain, Fault& fault)
{
    Key* found = Key::find(key);
    if (found == nullptr || found->value() != key) {
        uint64_t address = 0;
        fault = device().arena.tables().check({.key = key}, address);
        return nullptr;
    }
    auto* window = found->kind == own_kind ? static_cast<Window*>(found) : nullptr;
    fault = window == nullptr ? Fault::key_access : window->domain_->id != domain ? Fault::foreign_key : Fault::none;
    return fault == Fault::none ? window : nullptr;
}

Fault Window::bind(const Binding& binding, uint32_t domain, uint32_t qp_number, const char*& why)
{
    const auto refuse = [&](Fault fault, const char* reason) {
        why = reason;
        return fault;
    };
    Fault fault = Fault::none;
    Window* window = find(binding.window_key, domain, fault);
    if (window == nullptr)
        return refuse(fault, "its window is not one of this protection domain, or no longer has that key");
    if (window->is_of_type_2_ && window->record_->state == KeyRecord::State::window)
        return refuse(Fault::key_access, "a window of type 2 must be invalidated before it is bound again");
    if (window->is_of_type_2_ ? binding.bytes == 0 : (binding.access & zero_based) != 0)
        return refuse(Fault::key_access, "a window of type 2 cannot be empty, nor one of type 1 zero-based");

    KeyRecord record{.key = (binding.window_key & ~0xffU) | (binding.new_key & 0xff),
                     .former_key = binding.window_key,
                     .domain = domain,
                     .state = KeyRecord::State::unbound_window};
    if (binding.bytes != 0) {
        const Tables& tables = device().arena.tables();
        const KeyUse use{binding.region_key, domain, qp_number, 0, binding.first, binding.bytes};
        if (fault = tables.check(use, record.address); fault != Fault::none)
            return fault;
        const uint32_t needed =
            window_bind | ((binding.access & (remote_write | remote_atomic)) != 0 ? local_write : 0U);
        if ((tables.record_of(binding.region_key).access & needed) != needed)
            return refuse(Fault::key_access,
                          "the region lacks IBV_ACCESS_MW_BIND, or local write for a writable window");
        record.qp_number = window->is_of_type_2_ ? qp_number : 0;
        record.access = binding.access & (remote_read | remote_write | remote_atomic);
        record.state = KeyRecord::State::window;
        record.first = (binding.access & zero_based) != 0 ? 0 : binding.first;
        record.bytes = binding.bytes;
    }
    window->rewrite(record);
    window->region_.reset(binding.bytes != 0 ? Key::find(binding.region_key) : nullptr);
    return Fault::none;
}

Fault Window::invalidate(uint32_t key, uint32_t domain, const char*& why)
{
    Fault fault = Fault::none;
    Window* window = find(key, domain, fault);
    if (fault == Fault::key_access || (window != nullptr && !window->is_of_type_2_)) {
        why = "only the key of a window of type 2 can be invalidated";
        return Fault::key_access;
    }
    if (window == nullptr)
        return fault;
    window->rewrite({.key = key, .domain = domain, .state = KeyRecord::State::unbound_window});
    window->region_.reset(nullptr);
    return Fault::none;
}

} // namespace rp::run
