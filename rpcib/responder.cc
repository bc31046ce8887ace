// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/responder.h"

#include "core/counters.h"
#include "rpcib/link.h"

#include <algorithm>

namespace rp::rpc {
namespace {

// The most that a call and its reply can hold in buffers.
uint32_t buffered_bytes_of(const Header& header)
{
    if (header.form != Header::sound || !header.has_chunks())
        return 0;
    uint32_t total = 0;
    for (const Segments* chunk : {&header.reads, &header.writes[0], &header.reply_chunk})
        total += static_cast<uint32_t>(std::min<uint64_t>(chunk->total_bytes(), RP_RPC_MAX_MESSAGE_BYTES));
    return total;
}

} // namespace

Responder::Responder(Link& link) : link_{link}, resume_task_{link.loop(), method<&Responder::resume>, this}
{
}

void Responder::set_limits(uint32_t max_grant, uint32_t max_buffered_bytes)
{
    max_grant_ = max_grant;
    max_buffered_bytes_ = max_buffered_bytes;
}

void Responder::on_call(Receive& receive, const Header& header)
{
    ++unanswered_;
    // Calls without chunks overtake the waiting ones, since a call that is held may depend on one of them.
    const uint32_t buffered_bytes = buffered_bytes_of(header);
    if ((buffered_bytes == 0 || waiting_.empty()) && try_start(receive, header, buffered_bytes))
        return;
    count(link_.loop(), Counter::rpc_requests_delayed);
    waiting_.push_back(receive);
}

bool Responder::try_start(Receive& receive, const Header& header, uint32_t buffered_bytes)
{
    if (buffered_bytes != 0 && buffered_bytes_ != 0 && buffered_bytes_ + buffered_bytes > max_buffered_bytes_)
        return false;
    Request* request = idle_.empty() ? make_request() : take_front(idle_);
    if (request == nullptr)
        return false;
    ++active_;
    buffered_bytes_ += buffered_bytes;
    link_.retain();
    request->start(receive, header, buffered_bytes);
    return true;
}

// A reply's credit may be spent again before its Send completes here, hence twice the grant.
Request* Responder::make_request()
{
    if (active_ >= 2 * max_grant_)
        return nullptr;
    auto* request = create<Request>(link_.loop(), link_, *this);
    const rp_status status = request != nullptr ? request->allocate() : RP_E_NO_MEMORY;
    if (status == RP_OK)
        return request;
    destroy(link_.loop(), request);
    if (active_ == 0)
        link_.stop(status);
    return nullptr;
}

void Responder::recycle(Receive& receive)
{
    --unanswered_;
    link_.recycle(receive);
}

void Responder::note_busy()
{
    ++busy_;
    link_.watch();
}

// May free the link, if it is down.
void Responder::retire(Request& request, uint32_t buffered_bytes)
{
    --active_;
    buffered_bytes_ -= buffered_bytes;
    if (link_.is_up()) {
        idle_.push_front(request);
        if (!waiting_.empty())
            resume_task_.post();
    } else {
        destroy(link_.loop(), &request);
    }
    link_.release();
}

void Responder::redeliver_later(Request& request)
{
    unpark(request);
    orphans_.push_back(request);
    resume_task_.post();
}

void Responder::resume()
{
    while (link_.is_up() && !orphans_.empty())
        take_front(orphans_)->deliver();
    while (link_.is_up() && !waiting_.empty()) {
        Receive& receive = *take_front(waiting_);
        Header header;
        parse_header(receive.message(), header);
        if (!try_start(receive, header, buffered_bytes_of(header)))
            return waiting_.push_front(receive);
    }
}

void Responder::shut_down()
{
    resume_task_.cancel();
    parked_.splice(parked_.end(), orphans_);
    while (Request* request = take_front(parked_))
        request->discard();
    while (Receive* receive = take_front(waiting_))
        recycle(*receive);
    destroy_all(link_.loop(), idle_);
}

} // namespace rp::rpc
