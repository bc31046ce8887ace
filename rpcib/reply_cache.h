// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Makes a call that is resent after its connection broke run once, and stays out of every other call's way.
//
// Each connection has a ReplyLog: its running calls, and the replies that may not have arrived. A Send's completion
// does not prove arrival, since on iWARP it says only that TCP took the bytes. Replies arrive in order, and each of
// these does prove it:
//   - credits: the client cannot have made call N + grant without reply N, which bounds a log by the grant;
//   - an empty Read, which the client's transport answers only after it has taken the Sends before it;
//   - the count of replies that our own client has received, which it gives in each call and Notice.
// A relay's own client may have yet to get what has reached the relay, so there only that count is proof.
// A log outlives its connection. A call with the same host, XID, length and digest on another connection then takes
// the entry over. If the first connection still seems up, either it is broken and we do not know yet, or it is another
// client's: the call waits while a probe finds out.
//
// Replies are kept as RPC messages, without their framing, since the resend offers new chunks.
#pragma once

#include "rdmaport/dial.h"
#include "rpcib/digest.h"
#include "rpcib/request.h"
#include "rpcib/settings.h"

namespace rp::rpc {

class ReplyCache;

struct CachedReply : ListHook<>, TreeHook<> {
    static constexpr uint64_t never_sent = UINT64_MAX;

    struct Key {
        rp_addr host;
        uint32_t xid;
        uint32_t bytes;
        uint64_t digest;

        bool operator<(const Key& other) const;
    };

    Message message() const { return {flat.first(reply_bytes), items}; }
    size_t cost() const { return sizeof *this + flat.size(); }

    Key key{};
    ReplyLog* log = nullptr;
    Request* runner = nullptr; // until it is answered
    Request* resend = nullptr; // on the log's connection, waiting for the runner's reply
    uint64_t number = 0;       // how many replies its connection sent before it
    uint32_t reply_bytes = 0;
    Items items{};
    Bytes flat; // may be longer than the reply
};

class ReplyLog : public ListHook<>, Pinned {
public:
    ReplyLog(ReplyCache& cache, Link& link);

    // The first `replies` of the connection have arrived.
    void acknowledge(uint64_t replies);
    void take_receipt(uint32_t credit_request);
    // The client will resend nothing.
    void forget_all();
    // True while a probe is finding out whether the replies have arrived. Link::end_if_drained follows it.
    bool confirm_delivery();
    // At the link's final event. May free the log.
    void end(rp_status cause);

    void stop_waiting(Request& request) { erase(waiting_, request); }
    // For a request of this connection. False if it need not wait.
    [[nodiscard]] bool await_own_probe(Request& request);

private:
    friend ReplyCache;

    enum class Probe : uint8_t { none, posted, overdue };

    void acknowledge_by_credits();
    void probe();
    void on_probed(rp_wr& wr);
    void on_probe_overdue();
    void wake_waiting();
    bool may_be_broken_before(const ReplyLog& later) const;

    ReplyCache& cache_;
    Link* link_; // null once it has ended
    const rp_addr peer_;
    const uint64_t serial_;
    uint64_t ended_ns_ = 0;
    bool is_for_relay_ = false;
    bool was_cut_ = false; // neither end closed it

    List<CachedReply> running_;
    List<CachedReply> answered_; // by number
    List<CachedReply> spare_;
    size_t answered_bytes_ = 0;
    size_t spare_bytes_ = 0;

    Probe probe_state_ = Probe::none;
    uint64_t probed_replies_ = 0;
    uint64_t probed_serial_ = 0;
    uint64_t outlived_serial_ = 0; // the connection was alive after those up to this one were made
    List<Request, ResendTag> waiting_;
    Timer probe_timer_;
    rp_wr probe_{};
};

class ReplyCache : Pinned {
public:
    struct Verdict {
        enum Kind : uint8_t {
            run,    // and settle `entry`, unless it is null
            resend, // `entry` is now this connection's; it may still be running
            wait,   // on `log`, which will have the request delivered again
            no_memory
        };

        Kind kind;
        CachedReply* entry = nullptr;
        ReplyLog* log = nullptr;
    };

    ReplyCache(rp_loop* loop, const Settings& settings, rp_listener* const& listener);
    ~ReplyCache();

    bool is_enabled() const { return settings_.reply_cache_entries != 0; }
    // Null without memory.
    ReplyLog* open_log(Link& link);
    Verdict look_up(ReplyLog& log, Request& request);
    // Before the reply is sent on the connection of the entry's log, if that is up. Either may free the entry.
    void settle(CachedReply& entry, const Message& reply);
    void forget(CachedReply& entry);

private:
    friend ReplyLog;

    Verdict start(ReplyLog& log, Request& request, const CachedReply::Key& key, CachedReply* entry);
    bool forget_rivals(const ReplyLog& log, const CachedReply::Key& key);
    bool make_room(CachedReply& entry, size_t bytes);
    void keep_spare(ReplyLog& log, CachedReply& entry);
    CachedReply& take_spare(ReplyLog& log, CachedReply& entry);
    void free_entry(CachedReply& entry);
    void attach(CachedReply& entry, ReplyLog& log);
    void detach(CachedReply& entry);
    void release(CachedReply& entry);
    void free_spares(ReplyLog& log);
    void free_if_spent(ReplyLog& log);
    void trim();
    void sweep();
    void restart_lifetime(ReplyLog& log);

    rp_loop* const loop_;
    const Settings& settings_;
    rp_listener* const& listener_; // the server's, which knows how many loops share the limits
    rp_listener_info sharing_{.size = sizeof sharing_, .loops = 1};
    DigestKey key_{};
    Tree<CachedReply, &CachedReply::key> entries_;
    List<ReplyLog> live_;
    List<ReplyLog> ended_; // oldest first
    uint64_t serial_ = 0;
    size_t bytes_ = 0;         // of answered and spare entries
    size_t ended_replies_ = 0; // answered entries of ended logs
    Timer sweeper_;
};

} // namespace rp::rpc
