// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/pool.h"

#include "rdsv3/counters.h"

namespace rp::rds {

class Pool::Guard : Pinned {
public:
    explicit Guard(rp_mutex* mutex) : mutex_{mutex}
    {
        if (mutex_ != nullptr)
            rp_mutex_lock(mutex_);
    }
    ~Guard()
    {
        if (mutex_ != nullptr)
            rp_mutex_unlock(mutex_);
    }

private:
    rp_mutex* mutex_;
};

Pool::~Pool()
{
    trim();
    if (mutex_ != nullptr)
        rp_mutex_destroy(mutex_);
}

rp_status Pool::share()
{
    mutex_ = rp_mutex_create();
    return mutex_ != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

void Pool::trim()
{
    const Guard guard{mutex_};
    for (size_t size_class = 0; size_class < class_count; ++size_class)
        shrink(size_class, 0);
}

void* Pool::take(size_t size_class)
{
    {
        const Guard guard{mutex_};
        if (spares_[size_class] != nullptr)
            return take_spare(size_class);
        count(loop_, Counter::rds_blocks_allocated);
    }
    return rp_alloc(loop_, block_bytes(size_class));
}

void* Pool::take_spare(size_t size_class)
{
    Spare* spare = spares_[size_class];
    spares_[size_class] = spare->next;
    cached_bytes_ -= block_bytes(size_class);
    return spare;
}

void Pool::give(void* block, size_t size_class)
{
    const Guard guard{mutex_};
    spares_[size_class] = new (block) Spare{spares_[size_class]};
    cached_bytes_ += block_bytes(size_class);
    // The size now in use is the last to go.
    for (size_t step = 1; cached_bytes_ > max_cached_bytes; ++step)
        shrink((size_class + step) % class_count, max_cached_bytes);
}

void Pool::shrink(size_t size_class, size_t goal_bytes)
{
    while (cached_bytes_ > goal_bytes && spares_[size_class] != nullptr)
        rp_free(loop_, take_spare(size_class), block_bytes(size_class));
}

} // namespace rp::rds
