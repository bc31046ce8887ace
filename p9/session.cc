// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "p9/session.h"

#include "core/util/assert.h"

namespace rp::p9 {
namespace {

// By flush(5), an Rflush also answers the earlier flushes of the same tag. By version(5), a new session aborts all I/O.
bool aborts(const Exchange& answered, Message reply, const Exchange& earlier)
{
    if (answered.type == t_flush && reply.type() == r_flush)
        return earlier.tag == answered.old_tag || (earlier.type == t_flush && earlier.old_tag == answered.old_tag);
    return answered.type == t_version && reply.type() == r_version;
}

} // namespace

rp_status Session::open(rp_loop* loop, uint32_t depth, uint32_t max_msize)
{
    RP_TRY(exchanges_.allocate(loop, depth));
    for (Exchange& exchange : exchanges_)
        free_.push_back(exchange);
    max_msize_ = max_msize;
    return RP_OK;
}

// The list is short, and replies come mostly in order.
Exchange* Session::find(uint16_t tag)
{
    for (Exchange& exchange : awaited_) {
        if (exchange.tag == tag)
            return &exchange;
    }
    return nullptr;
}

Exchange& Session::note_request(Message request)
{
    RP_ASSERT(room() != 0);
    Exchange& exchange = *take_front(free_);
    awaited_.push_back(exchange);
    exchange.awaited = true;
    exchange.type = request.type();
    exchange.tag = request.tag();
    if (request.type() == t_flush)
        exchange.old_tag = request.old_tag();
    if (request.type() == t_version) {
        request.lower_msize(max_msize_);
        exchange.offer = request.msize();
    }
    return exchange;
}

uint32_t Session::note_reply(Exchange& exchange, Message reply)
{
    if (exchange.type == t_version && reply.type() == r_version) {
        reply.lower_msize(exchange.offer);
        msize_ = reply.msize();
    }
    uint32_t aborted = 0;
    if (reply.type() == r_flush || reply.type() == r_version) {
        for (auto next = awaited_.begin(); &*next != &exchange;) {
            if (Exchange& earlier = *next++; aborts(exchange, reply, earlier)) {
                settle(earlier);
                ++aborted;
            }
        }
    }
    settle(exchange);
    return aborted;
}

void Session::note_sent(Exchange& exchange)
{
    rp_buffer_put(std::exchange(exchange.buffer, nullptr));
    if (!exchange.awaited)
        free_.push_front(exchange);
}

void Session::abort_all()
{
    while (!awaited_.empty())
        settle(awaited_.front());
}

void Session::settle(Exchange& exchange)
{
    erase(awaited_, exchange);
    exchange.awaited = false;
    if (exchange.buffer == nullptr)
        free_.push_front(exchange);
}

} // namespace rp::p9
