// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/responder.h"

#include "core/util/report.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"

#include <algorithm>

namespace rp::rpc {
namespace {

// How long a peer may be without any credit, because its calls were discarded.
constexpr uint64_t max_creditless_ns = 10 * RP_SECOND;

// Large calls take turns at the memory all the time. It is worth a line only when none of them gets its turn.
constexpr uint64_t reported_wait_ns = 2 * RP_SECOND;

// The most that a call and its reply can hold in buffers.
uint32_t buffered_bytes_of(const Header& header)
{
    if (header.form != Header::sound || !header.has_chunks())
        return 0;
    const auto bytes_of = [](const Segments& chunk) {
        return static_cast<uint32_t>(std::min<uint64_t>(chunk.total_bytes(), RP_RPC_MAX_MESSAGE_BYTES));
    };
    uint32_t total = bytes_of(header.reads) + bytes_of(header.reply_chunk);
    for (const Segments& chunk : std::span{header.writes, header.write_chunk_count})
        total += bytes_of(chunk);
    return total;
}

} // namespace

Responder::Responder(Link& link)
    : link_{link}, keeps_order_{link.conn().settings().keeps_order()}, resume_task_{link.loop(),
                                                                                    method<&Responder::resume>, this},
      wait_timer_{link.loop(), method<&Responder::report_wait>, this}, refusal_timer_{
                                                                           link.loop(),
                                                                           method<&Responder::refuse_discarded>, this}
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
    link_.counters().add(Counter::rpc_requests_delayed);
    waiting_.push_back(receive);
}

bool Responder::try_start(Receive& receive, const Header& header, uint32_t buffered_bytes)
{
    if (buffered_bytes != 0 && buffered_bytes_ != 0 && buffered_bytes_ + buffered_bytes > max_buffered_bytes_) {
        wait_timer_.begin(reported_wait_ns);
        return false;
    }
    Request* request = idle_.empty() ? make_request() : take_front(idle_);
    if (request == nullptr)
        return false;
    ++active_;
    buffered_bytes_ += buffered_bytes;
    link_.retain();
    request->start(receive, header, buffered_bytes);
    return true;
}

void Responder::report_wait()
{
    report_limit(link_.loop(), "rpc: calls wait for their connection's memory; raise max_buffered_bytes", link_.peer());
}

// A reply's credit may be spent again before its Send completes here, hence twice the grant.
Request* Responder::make_request()
{
    if (active_ >= 2 * max_grant_)
        return nullptr;
    // A client's first call comes this way.
    if (link_.is_server())
        rp_dial_confirm(link_.conn().dial());
    auto* request = create<Request>(link_.loop(), link_, *this);
    const rp_status status = request != nullptr ? request->allocate() : RP_E_NO_MEMORY;
    if (status == RP_OK)
        return request;
    destroy(link_.loop(), request);
    if (active_ == 0)
        link_.stop(status);
    else
        report_limit(link_.loop(), "rpc: calls wait, for lack of memory", link_.peer(), ": ",
                     rp_status_message(status));
    return nullptr;
}

void Responder::recycle(Receive& receive)
{
    --unanswered_;
    link_.recycle(receive);
}

// A Read may be reported only when its connection has drained, long after the call was resent and answered. So with a
// reply cache the call waits for a task, by when we know whether the link is up.
void Responder::deliver_in_turn(Request& request)
{
    if (!keeps_order_)
        erase(arriving_, request);
    if (link_.reply_log() != nullptr) {
        if (!keeps_order_)
            resuming_.push_back(request);
        return resume_task_.post();
    }
    if (!keeps_order_)
        request.deliver();
    deliver_ready();
    raise_shutdown_if_due();
}

void Responder::deliver_ready()
{
    while (keeps_order_ && probing_ == nullptr && !arriving_.empty() && arriving_.front().is_gathered())
        take_front(arriving_)->deliver();
}

void Responder::park_for_probe(Request& request)
{
    park(request);
    if (keeps_order_ && probing_ == nullptr)
        probing_ = &request;
}

// Only a reply returns a credit. So once the peer has none left, its discarded calls get an RDMA_ERROR after all.
// Closing instead would make it send them again.
void Responder::note_discarded(uint32_t xid)
{
    if (discarded_.size() == 0 && discarded_.allocate(link_.loop(), max_grant_) != RP_OK)
        return link_.stop(RP_E_NO_MEMORY);
    if (discarded_count_ < discarded_.size())
        discarded_[discarded_count_++] = xid;
    if (discarded_count_ >= link_.announced_grant())
        refusal_timer_.start(std::min(max_creditless_ns, link_.conn().settings().dead_peer_ns));
}

void Responder::refuse_discarded()
{
    if (link_.is_up())
        report_limit(link_.loop(), "rpc: discarded calls held all of a peer's credits, and now get errors",
                     link_.peer());
    while (discarded_count_ != 0 && link_.is_up()) {
        Request* request = idle_.empty() ? make_request() : take_front(idle_);
        if (request == nullptr)
            return refusal_timer_.start(max_creditless_ns);
        ++active_;
        link_.retain();
        request->start_as_refusal(discarded_[--discarded_count_]);
    }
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

void Responder::resume_later(Request& request)
{
    unpark(request);
    resuming_.push_back(request);
    resume_task_.post();
}

void Responder::resume()
{
    while (link_.is_up() && !resuming_.empty()) {
        Request* request = take_front(resuming_);
        if (request == probing_)
            probing_ = nullptr;
        request->deliver();
    }
    if (link_.is_up())
        deliver_ready();
    while (link_.is_up() && !waiting_.empty()) {
        Receive& receive = *take_front(waiting_);
        Header header;
        parse_header(receive.message(), header);
        if (!try_start(receive, header, buffered_bytes_of(header)))
            return waiting_.push_front(receive);
        wait_timer_.stop();
    }
    raise_shutdown_if_due();
}

void Responder::on_shutdown()
{
    if (shutdown_ == Shutdown::none)
        shutdown_ = Shutdown::pending;
    raise_shutdown_if_due();
}

void Responder::raise_shutdown_if_due()
{
    if (shutdown_ != Shutdown::pending || !arriving_.empty() || !waiting_.empty() || !resuming_.empty())
        return;
    if (link_.takes_calls() && std::ranges::all_of(parked_, &Request::is_awaiting_original)) {
        shutdown_ = Shutdown::raised;
        link_.conn().raise(RP_RPC_SHUTDOWN, RP_OK);
    }
}

void Responder::shut_down()
{
    resume_task_.cancel();
    wait_timer_.stop();
    refusal_timer_.stop();
    parked_.splice(parked_.end(), resuming_);
    parked_.splice(parked_.end(), arriving_);
    while (Request* request = take_front(parked_))
        request->discard();
    while (Receive* receive = take_front(waiting_))
        recycle(*receive);
    destroy_all(link_.loop(), idle_);
}

} // namespace rp::rpc
