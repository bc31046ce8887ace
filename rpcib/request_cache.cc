// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A Request's dealings with the reply cache.
#include "rpcib/request.h"

#include "rpcib/counters.h"
#include "rpcib/link.h"
#include "rpcib/server.h"

namespace rp::rpc {

// True if the application is not to see the call, or not yet.
bool Request::consult_cache()
{
    using Verdict = ReplyCache::Verdict;
    const Verdict verdict = link_.server()->reply_cache().look_up(*link_.reply_log(), *this);
    entry_ = verdict.entry;
    if (verdict.kind == Verdict::run)
        return false;
    if (verdict.kind == Verdict::no_memory) {
        link_.stop(RP_E_NO_MEMORY);
        discard();
    } else if (verdict.kind == Verdict::wait) {
        stage_ = Stage::awaiting_probe;
        probed_log_ = verdict.log;
        responder_.park_for_probe(*this);
    } else if (link_.counters().add(Counter::rpc_reply_cache_hits); entry_->runner != nullptr) {
        stage_ = Stage::awaiting_original;
        entry_->resend = this;
        responder_.park(*this);
    } else {
        const CachedReply& entry = *std::exchange(entry_, nullptr);
        answer(entry.message());
    }
    return true;
}

void Request::cache_reply(const Message& message)
{
    CachedReply& entry = *std::exchange(entry_, nullptr);
    Request* resend = std::exchange(entry.resend, nullptr);
    link_.server()->reply_cache().settle(entry, message);
    if (resend != nullptr) {
        resend->entry_ = nullptr;
        resend->responder_.unpark(*resend);
        resend->answer(message);
    }
}

// The request ends without a reply. A resend that waited for one goes to the application after all.
void Request::leave_cache()
{
    if (stage_ == Stage::awaiting_probe)
        probed_log_->stop_waiting(*this);
    else if (stage_ == Stage::awaiting_original)
        std::exchange(entry_, nullptr)->resend = nullptr;
    else if (entry_ != nullptr)
        link_.server()->reply_cache().forget(*entry_);
}

// Our own connection may have broken unnoticed during the wait. This call, and those behind it, may then have been
// resent, answered and forgotten. So they run only once that connection has shown that it lives.
void Request::on_probe_over(const ReplyLog& probed)
{
    ReplyLog* own = link_.reply_log();
    if (own != nullptr && own != &probed && own->await_own_probe(*this))
        probed_log_ = own;
    else
        deliver_later();
}

void Request::deliver_later()
{
    stage_ = Stage::resuming;
    entry_ = nullptr;
    responder_.resume_later(*this);
}

} // namespace rp::rpc
