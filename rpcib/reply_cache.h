// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Remembers replies, so that a call which is sent again over a new connection runs only once.
//
// A call is known by its host (a new connection has a new port), XID, length and first bytes. Replies are kept as RPC
// messages, without their framing, since the repeat offers new chunks. The oldest finished entry makes room.
#pragma once

#include "rpcib/request.h"
#include "rpcib/settings.h"

namespace rp::rpc {

struct CachedReply : ListHook<>, TreeHook<> {
    static constexpr uint32_t max_bytes = 2048;

    struct Key {
        rp_addr host;
        uint32_t xid;
        uint32_t bytes;
        uint64_t digest;

        bool operator<(const Key& other) const;
    };

    Key key{};
    bool is_running = false;
    uint64_t finished_ns = 0;
    List<Request, RepeatTag> repeats;
    uint32_t head_bytes = 0;
    uint32_t item_bytes = 0;
    uint32_t tail_bytes = 0;
    uint8_t flat[max_bytes];

    rp_rpc_message message() const;
};

class ReplyCache : Pinned {
public:
    struct Found {
        CachedReply* entry; // null if the call is not to be cached, or every entry is running
        bool is_new;        // and so running, until the caller settles it
    };

    ReplyCache(rp_loop* loop, const Settings& settings) : loop_{loop}, settings_{settings} {}
    ~ReplyCache();

    bool is_enabled() const { return settings_.reply_cache_entries != 0; }
    Found look_up(const rp_addr& host, ConstBytes call);
    // Forgets the call if `reply` is null or too large.
    void settle(CachedReply& entry, const rp_rpc_message* reply);

private:
    CachedReply* take_entry();

    rp_loop* const loop_;
    const Settings& settings_;
    Tree<CachedReply, &CachedReply::key> entries_;
    List<CachedReply> finished_; // oldest first
    List<CachedReply> spare_;
};

} // namespace rp::rpc
