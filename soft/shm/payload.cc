// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/payload.h"

#include <algorithm>

namespace rp::shm {

bool Payload::borrow(Loan& loan)
{
    if (left_ > sizeof loan.extents || left_ % sizeof(iovec) != 0)
        return false;
    copy_once(loan.extents, next_, left_);
    loan_ = &loan;
    lent_ = {loan.extents, left_ / sizeof(iovec)};
    left_ = 0;
    for (const iovec& extent : lent_) {
        if (extent.iov_len > max_lent_bytes - left_)
            return false;
        left_ += extent.iov_len;
    }
    return true;
}

bool Payload::pull(const Extents& to)
{
    if (loan_->ring->is_withdrawn() || !loan_->puller.pull(to, lent_))
        return false;
    if (loan_->ring->is_withdrawn()) {
        to.zero(); // these may be the lender's later bytes
        return false;
    }
    left_ -= to.bytes();
    for (size_t taken = to.bytes(); taken != 0;) {
        iovec& first = lent_.front();
        const size_t step = std::min(taken, first.iov_len);
        first = {static_cast<uint8_t*>(first.iov_base) + step, first.iov_len - step};
        taken -= step;
        if (first.iov_len == 0)
            lent_ = lent_.subspan(1);
    }
    return true;
}

bool Payload::read_last(Extents& to)
{
    const iovec last = to.items().back();
    const auto ends_in_word = [&](size_t bytes) {
        return last.iov_len >= bytes && (reinterpret_cast<uintptr_t>(last.iov_base) + last.iov_len) % bytes == 0;
    };
    const size_t bytes = ends_in_word(8) ? 8 : ends_in_word(4) ? 4 : 1;
    union {
        uint64_t of_8;
        uint32_t of_4;
        uint8_t of_1;
    } tail{};
    void* place = to.divert_tail(&tail, bytes);
    if (!read(to))
        return false;
    if (bytes == 8)
        __atomic_store_n(static_cast<uint64_t*>(place), tail.of_8, __ATOMIC_RELEASE);
    else if (bytes == 4)
        __atomic_store_n(static_cast<uint32_t*>(place), tail.of_4, __ATOMIC_RELEASE);
    else
        __atomic_store_n(static_cast<uint8_t*>(place), tail.of_1, __ATOMIC_RELEASE);
    return true;
}

} // namespace rp::shm
