// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/requester.h"

#include "core/counters.h"
#include "rpcib/link.h"

#include <algorithm>

namespace rp::rpc {

Exchange* Requester::claim()
{
    if (!link_.is_up() || credits_spent_ >= grant_)
        return nullptr;
    Exchange* exchange = idle_.empty() ? grow() : take_front(idle_);
    if (exchange != nullptr) {
        ++credits_spent_;
        active_.push_back(*exchange);
        link_.watch();
    }
    return exchange;
}

Exchange* Requester::grow()
{
    if (exchanges_ >= limit_)
        return nullptr;
    auto* exchange = create<Exchange>(link_.loop(), link_);
    const rp_status status = exchange != nullptr ? exchange->allocate() : RP_E_NO_MEMORY;
    if (status == RP_OK && link_.add_receive()) {
        ++exchanges_;
        return exchange;
    }
    destroy(link_.loop(), exchange);
    // With calls on the wire, the next one can wait for their resources.
    if (active_.empty())
        link_.stop(status != RP_OK ? status : RP_E_NO_RESOURCES);
    return nullptr;
}

void Requester::retire(Exchange& exchange)
{
    erase(active_, exchange);
    idle_.push_front(exchange);
}

Exchange* Requester::match(uint32_t xid)
{
    if (Exchange* exchange = abandoned_.size() == 0 ? nullptr : find(abandoned_, xid)) {
        erase(abandoned_, *exchange);
        count(link_.loop(), Counter::rpc_unmatched_replies);
        return exchange;
    }
    const Call* call = link_.conn().find_call(xid);
    if (call != nullptr && call->exchange != nullptr && call->exchange->awaits_reply())
        return call->exchange;
    count(link_.loop(), Counter::rpc_unmatched_replies);
    return nullptr;
}

void Requester::on_reply(Receive& receive, const Header& header)
{
    Exchange* exchange = match(header.xid);
    if (exchange == nullptr)
        return link_.recycle(receive);
    has_had_reply_ = true;
    --credits_spent_;
    if (header.form == Header::sound)
        grant_ = std::max(header.credits, 1U);
    exchange->on_reply(receive, header);
}

void Requester::shut_down()
{
    abandoned_.clear();
    while (!active_.empty()) {
        Exchange& exchange = active_.back();
        exchange.shut_down();
        retire(exchange);
    }
    destroy_all(link_.loop(), idle_);
}

} // namespace rp::rpc
