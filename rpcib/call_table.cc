// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/call_table.h"

namespace rp::rpc {

void CallTable::grow()
{
    const size_t count = 4 * buckets_.size();
    auto* grown = static_cast<Call**>(rp_alloc(loop_, count * sizeof(void*)));
    if (grown == nullptr)
        return;
    Call* all = nullptr;
    for (Call*& bucket : buckets_) {
        while (Call* call = bucket)
            bucket = std::exchange(call->next_in_bucket, std::exchange(all, call));
    }
    free_buckets();
    buckets_ = {grown, count};
    rp_random(loop_, &key_, sizeof key_);
    while (Call* call = all)
        all = std::exchange(call->next_in_bucket, std::exchange(bucket_of(call->xid), call));
}

void CallTable::free_buckets()
{
    if (buckets_.data() != first_buckets_)
        rp_free(loop_, buckets_.data(), buckets_.size_bytes());
}

} // namespace rp::rpc
