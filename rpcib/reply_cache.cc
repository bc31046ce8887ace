// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finding, keeping and evicting entries. What proves that a reply has arrived is in reply_log.cc.
#include "rpcib/reply_cache.h"

#include "core/util/address.h"
#include "core/util/report.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"
#include "rpcib/message.h"

#include <algorithm>

namespace rp::rpc {
namespace {

// From the end of the connection, or its last reply if that is later. Outlasts several of a client's timeouts.
constexpr uint64_t lifetime_ns = 300 * RP_SECOND;
// Beyond this, asking whether the replies have arrived costs less than keeping them.
constexpr size_t unconfirmed_bytes = RP_RPC_MAX_MESSAGE_BYTES + (64 << 10);
constexpr size_t max_spare_bytes = RP_RPC_MAX_MESSAGE_BYTES; // for each connection
constexpr size_t reply_granule_bytes = 256;

} // namespace

bool CachedReply::Key::operator<(const Key& other) const
{
    if (xid != other.xid)
        return xid < other.xid;
    if (const int order = compare_hosts(host, other.host); order != 0)
        return order < 0;
    return digest != other.digest ? digest < other.digest : bytes < other.bytes;
}

ReplyCache::ReplyCache(rp_loop* loop, const Settings& settings, rp_listener* const& listener)
    : loop_{loop}, settings_{settings}, listener_{listener}, sweeper_{loop, method<&ReplyCache::sweep>, this}
{
    if (is_enabled())
        rp_random(loop_, &key_, sizeof key_);
}

// No log is live and no entry running: their links would still hold the server.
ReplyCache::~ReplyCache()
{
    entries_.clear();
    for (ReplyLog& log : ended_) {
        while (CachedReply* entry = take_front(log.answered_))
            free_entry(*entry);
    }
    destroy_all(loop_, ended_);
}

ReplyLog* ReplyCache::open_log(Link& link)
{
    ++serial_;
    auto* log = create<ReplyLog>(loop_, *this, link);
    if (log != nullptr)
        live_.push_back(*log);
    return log;
}

ReplyCache::Verdict ReplyCache::look_up(ReplyLog& log, Request& request)
{
    if (settings_.is_cacheable != nullptr && !settings_.is_cacheable(request.call, request.bytes))
        return {Verdict::run};
    const CachedReply::Key key{log.peer_, request.xid, request.bytes,
                               digest_of(key_, bytes_at(request.call, request.bytes))};
    if (forget_rivals(log, key))
        return {Verdict::run};

    CachedReply* own = nullptr;
    CachedReply* original = nullptr;
    ReplyLog* doubtful = nullptr;
    for (auto entry = entries_.lower_bound(key); entry != entries_.end() && !(key < entry->key); ++entry) {
        if (entry->log == &log) {
            own = entry->runner == nullptr ? &*entry : own;
        } else if (entry->log->link_ == nullptr) {
            original = original == nullptr || entry->runner == nullptr ? &*entry : original;
        } else if (entry->log->may_be_broken_before(log)) {
            doubtful = entry->log;
        }
    }
    if (own != nullptr || (original == nullptr && doubtful == nullptr))
        return start(log, request, key, own);
    if (original == nullptr) {
        doubtful->waiting_.push_back(request);
        doubtful->probe();
        return {.kind = Verdict::wait, .log = doubtful};
    }
    ReplyLog& former = *original->log;
    detach(*original);
    attach(*original, log);
    free_if_spent(former);
    return {Verdict::resend, original};
}

// Two different calls that run at once under one XID may get each other's replies, if a relay pairs them by XID.
bool ReplyCache::forget_rivals(const ReplyLog& log, const CachedReply::Key& key)
{
    bool has_rival = false;
    auto next = entries_.lower_bound(CachedReply::Key{key.host, key.xid});
    while (next != entries_.end() && next->key.xid == key.xid && compare_hosts(next->key.host, key.host) == 0) {
        CachedReply& entry = *next++;
        if (entry.log == &log && entry.runner != nullptr && entry.resend == nullptr &&
            (entry.key < key || key < entry.key)) {
            release(entry);
            has_rival = true;
        }
    }
    return has_rival;
}

// `entry` is null, or holds this connection's reply to the same call, which the new one supersedes.
ReplyCache::Verdict ReplyCache::start(ReplyLog& log, Request& request, const CachedReply::Key& key, CachedReply* entry)
{
    if (entry != nullptr) {
        detach(*entry);
    } else {
        entry = log.spare_.empty() ? create<CachedReply>(loop_) : &take_spare(log, log.spare_.front());
        if (entry == nullptr)
            return {Verdict::no_memory};
        entry->key = key;
        entries_.insert(*entry);
    }
    entry->runner = &request;
    attach(*entry, log);
    return {Verdict::run, entry};
}

void ReplyCache::settle(CachedReply& entry, const Message& reply)
{
    ReplyLog& log = *entry.log;
    if (!make_room(entry, round_up(reply.size(), reply_granule_bytes))) {
        report_limit(loop_, "rpc: no memory to keep a reply, so a resend of its call would run again", log.peer_);
        return forget(entry);
    }
    reply.flatten(entry.flat.data());
    entry.reply_bytes = static_cast<uint32_t>(reply.size());
    entry.items = reply.items();
    detach(entry);
    entry.runner = nullptr;
    attach(entry, log);
    if (log.link_ != nullptr)
        log.acknowledge_by_credits();
    else
        restart_lifetime(log);
    // Linux's siw breaks a connection on which an empty Read arrives while it is sending.
    if (log.answered_bytes_ > unconfirmed_bytes && log.link_ != nullptr && !log.is_for_relay_ &&
        rp_device_query(log.link_->device())->transport != RP_TRANSPORT_IWARP)
        log.confirm_delivery();
    trim();
}

// Entries trade buffers, so that replies of mixed sizes need no allocation, and a small one never holds a large buffer.
bool ReplyCache::make_room(CachedReply& entry, size_t bytes)
{
    const auto fits = [&](const CachedReply& each) {
        return each.flat.size() >= bytes && each.flat.size() <= 2 * bytes;
    };
    if (fits(entry))
        return true;
    ReplyLog& log = *entry.log;
    const auto spare = std::ranges::find_if(log.spare_, fits);
    CachedReply* other = spare != log.spare_.end() ? &take_spare(log, *spare) : create<CachedReply>(loop_);
    if (other == nullptr)
        return false;
    if (void* block = other->flat.empty() ? rp_alloc(loop_, bytes) : nullptr)
        other->flat = {static_cast<uint8_t*>(block), bytes};
    std::swap(entry.flat, other->flat);
    keep_spare(log, *other);
    return !entry.flat.empty();
}

// A live connection keeps some entries for its next calls.
void ReplyCache::keep_spare(ReplyLog& log, CachedReply& entry)
{
    if (log.link_ == nullptr || entry.flat.empty() || log.spare_bytes_ > max_spare_bytes)
        return free_entry(entry);
    log.spare_.push_front(entry);
    log.spare_bytes_ += entry.cost();
    bytes_ += entry.cost();
}

CachedReply& ReplyCache::take_spare(ReplyLog& log, CachedReply& entry)
{
    erase(log.spare_, entry);
    log.spare_bytes_ -= entry.cost();
    bytes_ -= entry.cost();
    return entry;
}

void ReplyCache::free_entry(CachedReply& entry)
{
    rp_free(loop_, entry.flat.data(), entry.flat.size());
    destroy(loop_, &entry);
}

void ReplyCache::forget(CachedReply& entry)
{
    ReplyLog& log = *entry.log;
    release(entry);
    free_if_spent(log);
}

void ReplyCache::attach(CachedReply& entry, ReplyLog& log)
{
    entry.log = &log;
    if (entry.runner != nullptr)
        return log.running_.push_back(entry);
    entry.number = log.link_ != nullptr && log.link_->is_up() ? log.link_->replies_sent() : CachedReply::never_sent;
    log.answered_.push_back(entry);
    log.answered_bytes_ += entry.cost();
    bytes_ += entry.cost();
    ended_replies_ += log.link_ == nullptr;
}

void ReplyCache::detach(CachedReply& entry)
{
    ReplyLog& log = *entry.log;
    if (entry.runner != nullptr)
        return erase(log.running_, entry);
    erase(log.answered_, entry);
    log.answered_bytes_ -= entry.cost();
    bytes_ -= entry.cost();
    ended_replies_ -= log.link_ == nullptr;
}

void ReplyCache::release(CachedReply& entry)
{
    ReplyLog& log = *entry.log;
    detach(entry);
    erase(entries_, entry);
    if (entry.runner != nullptr)
        std::exchange(entry.runner, nullptr)->lose_entry();
    if (entry.resend != nullptr)
        std::exchange(entry.resend, nullptr)->deliver_later();
    keep_spare(log, entry);
}

void ReplyCache::free_spares(ReplyLog& log)
{
    while (!log.spare_.empty())
        free_entry(take_spare(log, log.spare_.front()));
}

void ReplyCache::free_if_spent(ReplyLog& log)
{
    if (log.link_ != nullptr || !log.running_.empty() || !log.answered_.empty())
        return;
    erase(ended_, log);
    destroy(loop_, &log);
}

// The connection that holds the most gives way, so nobody within an equal share loses a reply to a neighbour. But a
// reply that was sent has probably arrived, and one that was not is sure to be asked for: those go last, unless one
// connection fills half of the cache with them.
void ReplyCache::trim()
{
    rp_listener_query(listener_, &sharing_);
    const size_t max_entries = std::max(settings_.reply_cache_entries / sharing_.loops, 1U);
    const uint64_t max_bytes = settings_.reply_cache_bytes / sharing_.loops;
    const auto evict_from = [this](ReplyLog& log, const char* limit) {
        count(loop_, Counter::rpc_reply_cache_evictions);
        report_limit(loop_, limit, log.peer_);
        forget(log.answered_.front());
    };
    const auto is_expendable = [](const ReplyLog& log, uint64_t held, uint64_t limit) {
        return !log.answered_.empty() && (log.answered_.front().number != CachedReply::never_sent || held > limit / 2);
    };
    // Among equals: a connection that was closed before one that was cut, and then the oldest.
    const auto by_entries = [&](const ReplyLog& log) {
        return std::pair{is_expendable(log, log.answered_.size(), max_entries),
                         2 * log.answered_.size() + !log.was_cut_};
    };
    const auto by_bytes = [&](const ReplyLog& log) {
        return std::pair{is_expendable(log, log.answered_bytes_, max_bytes), log.answered_bytes_};
    };
    while (ended_replies_ > max_entries) {
        evict_from(*std::ranges::max_element(ended_, {}, by_entries),
                   "rpc: evicted a cached reply, so a resend of its call would run again; raise reply_cache_entries");
    }
    while (bytes_ > max_bytes) {
        ReplyLog* largest = nullptr;
        for (List<ReplyLog>* logs : {&ended_, &live_}) {
            for (ReplyLog& log : *logs) {
                free_spares(log);
                if (largest == nullptr || by_bytes(log) > by_bytes(*largest))
                    largest = &log;
            }
        }
        if (largest != nullptr && bytes_ > max_bytes) {
            evict_from(*largest,
                       "rpc: evicted a cached reply, so a resend of its call would run again; raise reply_cache_bytes");
        }
    }
}

// A call that is still running keeps its log.
void ReplyCache::sweep()
{
    const uint64_t now_ns = rp_now_ns(loop_);
    while (!ended_.empty() && now_ns - ended_.front().ended_ns_ >= lifetime_ns) {
        ReplyLog& log = ended_.front();
        if (log.was_cut_ && !log.answered_.empty())
            report_limit(loop_, "rpc: evicted the cached replies of a connection that broke 5 minutes ago", log.peer_);
        while (!log.answered_.empty())
            release(log.answered_.front());
        restart_lifetime(log);
        free_if_spent(log);
    }
    if (!ended_.empty())
        sweeper_.start(lifetime_ns - std::min(lifetime_ns, now_ns - std::min(now_ns, ended_.front().ended_ns_)));
}

void ReplyCache::restart_lifetime(ReplyLog& log)
{
    log.ended_ns_ = rp_now_ns(loop_);
    ended_.splice(ended_.end(), ended_, ended_.iterator_to(log));
    if (ended_.size() == 1)
        sweeper_.start(lifetime_ns);
}

} // namespace rp::rpc
