// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A call as the library sees it, and a connection's unfinished calls by XID.
#pragma once

#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "rpcib/message.h"

namespace rp::rpc {

class Conn;
class Exchange;

// Lives in rp_rpc_call.opaque.
struct Call : LightHook, TreeHook<> {
    Call(Conn& owner, rp_loop* its_loop, uint32_t its_xid, bool has_pages)
        : conn{&owner}, loop{its_loop}, xid{its_xid}, is_paged{has_pages}
    {
    }

    Conn* conn; // null once `done` has begun
    rp_loop* loop;
    Exchange* exchange = nullptr;
    Call* next_in_bucket;
    uint64_t deadline_ns = RP_FOREVER;
    uint32_t xid;
    bool is_settled = false; // its status is final
    bool was_sent = false;
    bool is_paged;           // it starts an rp_rpc_paged_call
    bool is_awaited = false; // by rp_rpc_cancel_wait

    static Call& of(rp_rpc_call& call) { return *reinterpret_cast<Call*>(call.opaque); }

    rp_rpc_call& user()
    {
        return *reinterpret_cast<rp_rpc_call*>(reinterpret_cast<uint8_t*>(this) - offsetof(rp_rpc_call, opaque));
    }

    const rp_rpc_paged_call& paged() { return reinterpret_cast<rp_rpc_paged_call&>(user()); }
    Message message() { return is_paged ? Message{paged().message} : Message{user().message}; }
    // Where the caller wants a placed item, if anywhere. At most one is not null.
    void* flat_result() { return is_paged ? nullptr : user().result; }
    const rp_pages* paged_result() { return is_paged && paged().result.bytes != 0 ? &paged().result : nullptr; }

    void settle(rp_status status)
    {
        if (!std::exchange(is_settled, true))
            user().status = status;
    }
};
static_assert(sizeof(Call) <= sizeof(rp_rpc_call::opaque));

// A hash table that grows with the calls. Without memory its chains only get longer, so adding cannot fail.
class CallTable : Pinned {
public:
    explicit CallTable(rp_loop* loop) : loop_{loop} {}
    ~CallTable() { free_buckets(); }

    uint32_t size() const { return size_; }
    bool empty() const { return size_ == 0; }

    Call* find(uint32_t xid) const
    {
        Call* call = bucket_of(xid);
        while (call != nullptr && call->xid != xid)
            call = call->next_in_bucket;
        return call;
    }

    void insert(Call& call)
    {
        call.next_in_bucket = std::exchange(bucket_of(call.xid), &call);
        if (++size_ > buckets_.size())
            grow();
    }

    void erase(Call& call)
    {
        Call** link = &bucket_of(call.xid);
        while (*link != &call)
            link = &(*link)->next_in_bucket;
        *link = call.next_in_bucket;
        --size_;
    }

    // `visit` leaves the table alone.
    template <class Visit>
    void for_each(Visit visit) const
    {
        for (Call* call : buckets_) {
            for (; call != nullptr; call = call->next_in_bucket)
                visit(*call);
        }
    }

private:
    // Keyed, since a bridge passes on XIDs that strangers chose.
    Call*& bucket_of(uint32_t xid) const
    {
        return buckets_[uint64_t{(xid ^ key_) * 0x9e3779b1U} * buckets_.size() >> 32];
    }

    RP_SIDE_PATH void grow();
    void free_buckets();

    rp_loop* const loop_;
    Call* first_buckets_[8]{};
    std::span<Call*> buckets_{first_buckets_};
    uint32_t size_ = 0;
    uint32_t key_ = 0;
};

} // namespace rp::rpc
