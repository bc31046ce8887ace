// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/reply_cache.h"

#include "core/address.h"
#include "rpcib/message.h"

#include <algorithm>

namespace rp::rpc {
namespace {

// Outlasts several of a client's timeouts, yet not the time in which a restarted client may reuse an XID.
constexpr uint64_t lifetime_ns = 300 * RP_SECOND;
// Past the largest credential and verifier, and into the arguments.
constexpr size_t digested_bytes = 1536;

// FNV-1a, a word at a time.
uint64_t digest_of(ConstBytes call)
{
    uint64_t digest = 0xCBF29CE484222325;
    for (XdrReader in{call.first(std::min(call.size(), digested_bytes))}; in.ok();)
        digest = (digest ^ in.u32()) * 0x100000001B3;
    return digest;
}

} // namespace

bool CachedReply::Key::operator<(const Key& other) const
{
    if (xid != other.xid)
        return xid < other.xid;
    if (digest != other.digest)
        return digest < other.digest;
    return bytes != other.bytes ? bytes < other.bytes : compare_hosts(host, other.host) < 0;
}

rp_rpc_message CachedReply::message() const
{
    const uint8_t* item = flat + head_bytes;
    return {flat, item, item + round_up(item_bytes, 4U), head_bytes, item_bytes, tail_bytes};
}

// No entry is running: its request would still hold the server.
ReplyCache::~ReplyCache()
{
    entries_.clear();
    destroy_all(loop_, finished_);
    destroy_all(loop_, spare_);
}

ReplyCache::Found ReplyCache::look_up(const rp_addr& host, ConstBytes call)
{
    const auto bytes = static_cast<uint32_t>(call.size());
    if (settings_.is_cacheable != nullptr && !settings_.is_cacheable(call.data(), bytes))
        return {};
    const CachedReply::Key key{host, boost::endian::load_big_u32(call.data()), bytes, digest_of(call)};
    CachedReply* entry = find(entries_, key);
    if (entry != nullptr && (entry->is_running || rp_now_ns(loop_) - entry->finished_ns < lifetime_ns))
        return {entry, false};

    if (entry != nullptr) {
        erase(finished_, *entry);
    } else {
        entry = take_entry();
        if (entry == nullptr)
            return {};
        entry->key = key;
        entries_.insert(*entry);
    }
    entry->is_running = true;
    return {entry, true};
}

CachedReply* ReplyCache::take_entry()
{
    CachedReply* entry = take_front(spare_);
    if (entry == nullptr && entries_.size() < settings_.reply_cache_entries)
        entry = create<CachedReply>(loop_);
    if (entry == nullptr && !finished_.empty()) {
        entry = take_front(finished_);
        erase(entries_, *entry);
    }
    return entry;
}

void ReplyCache::settle(CachedReply& entry, const rp_rpc_message* reply)
{
    entry.is_running = false;
    if (reply == nullptr || flat_bytes(*reply) > CachedReply::max_bytes) {
        erase(entries_, entry);
        return spare_.push_front(entry);
    }
    flatten(*reply, entry.flat);
    entry.head_bytes = reply->head_bytes;
    entry.item_bytes = reply->item_bytes;
    entry.tail_bytes = reply->tail_bytes;
    entry.finished_ns = rp_now_ns(loop_);
    finished_.push_back(entry);
}

} // namespace rp::rpc
