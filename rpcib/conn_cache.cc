// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Client connections by server address, least recently used first.
#include "core/util/address.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "rpcib/conn.h"

#include <algorithm>

struct rp_rpc_cache {};

namespace rp::rpc {
namespace {

class ConnCache : public rp_rpc_cache, Pinned {
public:
    ConnCache(rp_loop* loop, const Settings& settings, uint32_t max_connections, uint64_t idle_ns)
        : loop_{loop}, settings_{settings}, max_connections_{max_connections}, idle_ns_{idle_ns},
          sweeper_{loop, method<&ConnCache::sweep>, this}, hold_{loop}
    {
    }

    ~ConnCache()
    {
        while (!by_age_.empty())
            evict(by_age_.front());
    }

    rp_loop* loop() const { return loop_; }

    rp_status send(const rp_addr& server, rp_rpc_call& call)
    {
        Entry* entry = find(by_server_, Endpoint{server});
        if (entry != nullptr && !Conn::of(entry->conn).is_open())
            evict(*std::exchange(entry, nullptr));
        if (entry == nullptr)
            RP_TRY(connect(server, entry));
        entry->was_used = true;
        by_age_.splice(by_age_.end(), by_age_, by_age_.iterator_to(*entry));
        // The application may not have turned the loop since the last call.
        Conn& conn = Conn::of(entry->conn);
        const uint64_t now_ns = rp_now_ns(loop_);
        const bool has_rested = now_ns - std::exchange(entry->used_ns, now_ns) > RP_MILLISECOND && conn.is_idle();
        return has_rested ? conn.send_after_looking(call) : conn.send(call);
    }

private:
    struct Endpoint {
        rp_addr addr;

        bool operator<(const Endpoint& other) const
        {
            const int order = compare_hosts(addr, other.addr);
            return order != 0 ? order < 0 : addr.port < other.addr.port;
        }
    };

    struct Entry : ListHook<>, TreeHook<> {
        Endpoint server{};
        rp_rpc_conn* conn = nullptr;
        uint64_t used_ns = 0;
        bool was_used = false; // or busy, since the last sweep
    };

    static bool is_idle(const Entry& entry) { return Conn::of(entry.conn).is_idle(); }

    rp_status connect(const rp_addr& server, Entry*& entry)
    {
        if (by_age_.size() >= max_connections_) {
            const auto oldest_idle = std::find_if(by_age_.begin(), by_age_.end(), is_idle);
            if (oldest_idle == by_age_.end()) {
                report_limit(loop_, "rpc: refused a call, since every cached connection is busy; raise max_connections",
                             server);
                return RP_E_AGAIN;
            }
            evict(*oldest_idle);
        }
        entry = create<Entry>(loop_);
        if (entry == nullptr)
            return RP_E_NO_MEMORY;
        if (const rp_status status = rp_rpc_connect(loop_, &server, &settings_, &entry->conn); status != RP_OK) {
            destroy(loop_, entry);
            return status;
        }
        if (by_age_.empty() && idle_ns_ != RP_FOREVER)
            sweeper_.start(idle_ns_);
        Conn::of(entry->conn).keep_for_cache();
        entry->server = {server};
        by_server_.insert(*entry);
        by_age_.push_back(*entry);
        return RP_OK;
    }

    void evict(Entry& entry)
    {
        erase(by_server_, entry);
        erase(by_age_, entry);
        rp_rpc_close(entry.conn);
        destroy(loop_, &entry);
    }

    void sweep()
    {
        for (auto next = by_age_.begin(); next != by_age_.end();) {
            Entry& entry = *next++;
            if (!std::exchange(entry.was_used, !is_idle(entry)) && is_idle(entry))
                evict(entry);
        }
        if (!by_age_.empty())
            sweeper_.start(idle_ns_);
    }

    rp_loop* const loop_;
    const Settings settings_;
    const uint32_t max_connections_;
    const uint64_t idle_ns_;
    Tree<Entry, &Entry::server> by_server_;
    List<Entry> by_age_;
    Timer sweeper_;
    LoopHold hold_;
};

} // namespace
} // namespace rp::rpc

using namespace rp;
using namespace rp::rpc;

rp_status rp_rpc_cache_create(rp_loop* loop, const rp_rpc_options* options, uint32_t max_connections, uint64_t idle_ns,
                              rp_rpc_cache** cache)
{
    RP_TRY(check_context(loop));
    if (cache == nullptr)
        return fail(loop, RP_E_INVALID, "rp_rpc_cache_create: `cache` is null");
    Settings settings;
    RP_TRY(settings.load(loop, options, Role::client));
    if (settings.on_event != nullptr || settings.on_request != nullptr)
        return fail(loop, RP_E_INVALID, "a connection cache takes neither on_event nor on_request");
    settings.size = sizeof(rp_rpc_options);
    *cache =
        create<ConnCache>(loop, loop, settings, or_default(max_connections, 64), or_default(idle_ns, 300 * RP_SECOND));
    return *cache != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

void rp_rpc_cache_destroy(rp_rpc_cache* cache)
{
    if (auto* self = static_cast<ConnCache*>(cache); self != nullptr && check_context(self->loop()) == RP_OK)
        destroy(self->loop(), self);
}

rp_status rp_rpc_cache_send(rp_rpc_cache* cache, const rp_addr* server, rp_rpc_call* call)
{
    auto* self = static_cast<ConnCache*>(cache);
    RP_TRY(self != nullptr ? check_context(self->loop()) : RP_E_INVALID);
    if (server == nullptr || call == nullptr)
        return fail(self->loop(), RP_E_INVALID, "rp_rpc_cache_send: `server` or `call` is null");
    RP_TRY(check_address(server));
    return self->send(*server, *call);
}
