// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/conn.h"

#include "core/util/assert.h"
#include "core/util/probe.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"
#include "rpcib/message.h"
#include "rpcib/server.h"

#include <algorithm>

namespace rp::rpc {
namespace {

constexpr uint64_t default_call_timeout_ns = 60 * RP_SECOND;

} // namespace

Conn::Conn(rp_loop* loop, const Settings& settings, const rp_addr& peer, Server* server, rp_dial* accepted)
    : loop_{loop}, settings_{settings}, server_{server}, dial_{accepted}, peer_{peer},
      deadline_timer_{loop, method<&Conn::expire>, this}, look_{loop, method<&Conn::look_and_dispatch>, this},
      wind_up_task_{loop, method<&Conn::wind_up>, this}, hold_{loop}
{
    if (server_ == nullptr)
        return;
    server_->add(*this);
    rp_dial_set_handler(dial_, method<&Conn::on_dial_event>, this);
}

Conn::~Conn()
{
    if (has_lost_replies_ && state_ == State::closing)
        report_limit(loop_, "rpc: closed a connection before its peer had taken every reply", peer_);
    hold_.closed(has_lost_replies_);
    rp_dial_close(dial_);
    if (server_ != nullptr)
        server_->remove(*this);
}

rp_status Conn::start()
{
    static_assert(+RP_RPC_RECONNECT == RP_DIAL_RECONNECT && +RP_RPC_KEEP_DIALING == RP_DIAL_KEEP_DIALING);
    const rp_dial_options options{.size = sizeof options,
                                  .flags = settings_.flags & (RP_RPC_RECONNECT | RP_RPC_KEEP_DIALING),
                                  .handler = method<&Conn::on_dial_event>,
                                  .context = this,
                                  .name = "rpc",
                                  .timeout_ns = settings_.connect_timeout_ns,
                                  .max_backoff_ns = settings_.max_backoff_ns};
    return rp_dial_connect(loop_, &peer_, &options, &dial_);
}

rp_status Conn::check_call(const rp_rpc_call& user, const Message& message)
{
    if (user.max_reply_bytes > RP_RPC_MAX_MESSAGE_BYTES || user.max_result_bytes > RP_RPC_MAX_MESSAGE_BYTES)
        return fail(loop_, RP_E_TOO_BIG, "max_reply_bytes or max_result_bytes is over RP_RPC_MAX_MESSAGE_BYTES");
    if (server_ != nullptr && bare_header_bytes + message.size() > link_->inline_send_bytes()) {
        return fail(loop_, RP_E_TOO_BIG, "a callback must fit inline, which on this connection is ",
                    link_->inline_send_bytes() - bare_header_bytes, " bytes");
    }
    if (calls_.size() >= settings_.max_calls) {
        report_limit(loop_, "rpc: refused a call at the limit of unfinished ones; raise max_calls", peer_);
        return RP_E_AGAIN;
    }
    if ((settings_.flags & RP_RPC_REPEAT_XIDS) != 0)
        return RP_OK;

    // The late reply to an abandoned call may pass for the new one's, and leave the peer with a revoked key.
    // Only a client that redials can afford that.
    const uint32_t xid = message.xid();
    if (find_call(xid) != nullptr || (link_ != nullptr && link_->requester().has_abandoned(xid) && !should_redial()))
        return fail(loop_, RP_E_BUSY, "a call with XID ", xid, " is still unanswered");
    return RP_OK;
}

template <class Form>
rp_status Conn::take_call(rp_rpc_call& user, const Form& form)
{
    if (Call::of(user).conn != nullptr)
        return fail(loop_, RP_E_STATE, "the rp_rpc_call is still in use, or was not zeroed");
    if (state_ != State::open)
        return end_cause_;
    if (has_shut_down_)
        return fail(loop_, RP_E_STATE, "no call may follow rp_rpc_shutdown");
    if (user.done == nullptr)
        return fail(loop_, RP_E_INVALID, "rp_rpc_call.done is null");
    RP_TRY(check_message(loop_, form, rpc_call));
    const Message message{form};
    RP_TRY(check_call(user, message));

    Call& call = *new (user.opaque) Call{*this, loop_, message.xid(), std::is_same_v<Form, rp_rpc_paged_message>};
    calls_.insert(call);
    if (user.timeout_ns != RP_FOREVER) {
        const uint64_t now_ns = rp_now_ns(loop_);
        call.deadline_ns = now_ns + std::min(or_default(user.timeout_ns, default_call_timeout_ns), ~now_ns);
        if (call.deadline_ns < unsorted_deadline_ns_) {
            unsorted_deadline_ns_ = call.deadline_ns;
            watch_deadlines(now_ns);
        }
    }
    return RP_OK;
}

// A timer fires after the turn's completions and connection events.
rp_status Conn::send_after_looking(rp_rpc_call& user)
{
    RP_TRY(take_call(user, user.message));
    queued_.push_back(Call::of(user));
    look_.begin(0);
    return RP_OK;
}

// A connection that is ending still takes a Send, and nobody could then tell whether it had left.
void Conn::look_and_dispatch()
{
    rp_cm_info cm{.size = sizeof cm};
    if (link_ != nullptr && link_->is_up() && rp_dial_query(dial_, &cm) == RP_OK && cm.is_connected == 0)
        link_->stop(RP_E_CLOSED);
    dispatch();
}

rp_status Conn::send(rp_rpc_call& user)
{
    RP_TRY(take_call(user, user.message));
    start_or_queue(Call::of(user));
    return RP_OK;
}

rp_status Conn::send(rp_rpc_paged_call& user)
{
    if (user.result.bytes != 0 && user.result.bytes < user.call.max_result_bytes)
        return fail(loop_, RP_E_INVALID, "rp_rpc_paged_call.result must hold max_result_bytes");
    RP_TRY(take_call(user.call, user.message));
    start_or_queue(Call::of(user.call));
    return RP_OK;
}

void Conn::start_or_queue(Call& call)
{
    if (Exchange* exchange = queued_.empty() && link_ != nullptr ? link_->requester().claim() : nullptr) {
        exchange->start(call);
    } else {
        queued_.push_back(call);
        dispatch_queued();
    }
}

void Conn::dispatch_queued()
{
    while (!queued_.empty() && link_ != nullptr && !look_.is_running()) {
        Exchange* exchange = link_->requester().claim();
        if (exchange == nullptr)
            return;
        exchange->start(*take_front(queued_));
    }
    announce_shutdown();
}

rp_status Conn::check_for_notices() const
{
    if (state_ != State::open)
        return end_cause_;
    if (server_ != nullptr || link_ == nullptr || !link_->is_up())
        return fail(loop_, RP_E_STATE, "rp_rpc_shutdown and rp_rpc_confirm need a client that is connected");
    if (!link_->takes_notices())
        return fail(loop_, RP_E_UNSUPPORTED, "the server has not offered to be told of a shutdown, or of receipts");
    return RP_OK;
}

rp_status Conn::confirm(uint64_t replies)
{
    RP_TRY(check_for_notices());
    link_->requester().confirm(replies);
    return RP_OK;
}

rp_status Conn::shut_down()
{
    RP_TRY(check_for_notices());
    has_shut_down_ = true;
    announce_shutdown();
    return RP_OK;
}

void Conn::announce_shutdown()
{
    if (has_shut_down_ && queued_.empty() && link_ != nullptr)
        link_->announce_shutdown();
}

void Conn::complete(Call& call)
{
    rp_rpc_call& user = call.user();
    if (user.status != RP_OK)
        user.reply = {};
    calls_.erase(call);
    if (call.TreeHook<>::is_linked())
        erase(by_deadline_, call);
    call.conn = nullptr;
    const bool is_awaited = call.is_awaited;
    user.done(&user);
    if (is_awaited)
        wake_cancelers(&user);
}

void Conn::cancel(Canceler& canceler)
{
    Call& call = Call::of(*canceler.call);
    call.is_awaited = true;
    cancelers_.push_back(canceler);
    abort(call, RP_E_CANCELED);
}

void Conn::wake_cancelers(const rp_rpc_call* call)
{
    cancelers_.remove_and_dispose_if([&](const Canceler& each) { return each.call == call; },
                                     [](Canceler* each) { rp_waiter_finish(each->waiter, RP_OK); });
}

void Conn::complete_later(Call& call)
{
    probe::reply(link_ != nullptr ? link_->id : nullptr, "rpc-client", call.xid, 0, call.user().status);
    finished_.push_back(call);
    wind_up_task_.post();
}

// The link hands back its youngest call first.
void Conn::requeue(Call& call)
{
    queued_.push_front(call);
}

void Conn::abort(Call& call, rp_status status)
{
    if (call.is_settled)
        return;
    call.settle(status);
    if (call.exchange != nullptr)
        return call.exchange->abandon();
    erase(queued_, call);
    complete_later(call);
}

// One timer serves all calls, so that a call answered in time never touches it.
void Conn::watch_deadlines(uint64_t now_ns)
{
    const uint64_t sorted_ns = by_deadline_.empty() ? RP_FOREVER : by_deadline_.begin()->deadline_ns;
    if (const uint64_t due_ns = std::min(sorted_ns, unsorted_deadline_ns_); due_ns != RP_FOREVER)
        deadline_timer_.start(due_ns - std::min(due_ns, now_ns));
}

void Conn::expire()
{
    const uint64_t now_ns = rp_now_ns(loop_);
    if (unsorted_deadline_ns_ <= now_ns) {
        unsorted_deadline_ns_ = RP_FOREVER;
        calls_.for_each([this](Call& call) {
            if (!call.TreeHook<>::is_linked())
                by_deadline_.insert(call);
        });
    }
    while (!by_deadline_.empty() && by_deadline_.begin()->deadline_ns <= now_ns) {
        Call& call = *by_deadline_.begin();
        erase(by_deadline_, call);
        if (!call.is_settled)
            count(loop_, Counter::rpc_calls_timed_out);
        abort(call, RP_E_TIMEOUT);
    }
    watch_deadlines(now_ns);
}

rp_status Conn::on_dial_event(const rp_dial_event* event)
{
    if (event->type == RP_DIAL_READY) {
        link_ = create<Link>(loop_, *this, event->id, peer_, server_);
        return link_ != nullptr ? link_->open(*event->cm) : RP_E_NO_MEMORY;
    }
    if (event->type == RP_DIAL_UP) {
        link_->established(*event->cm);
        on_up();
    } else if (event->type == RP_DIAL_EVICTED) {
        link_->on_evicted();
    } else if (event->type == RP_DIAL_DOWN) {
        on_down(*event);
    }
    return RP_OK;
}

void Conn::on_up()
{
    if (links_established_++ != 0)
        count(loop_, Counter::rpc_reconnects);
    dispatch();
    announce_shutdown();
    if (std::exchange(renewal_, Renewal::none) != Renewal::dialing)
        raise(RP_RPC_CONNECTED, RP_OK);
}

// Returns the cause as the application is to hear it.
rp_status Conn::end_link(rp_status cause, rp_status cm_status)
{
    // Cards do not all say which access they refused, or that they refused one.
    const bool is_refused_access = cause == RP_E_BAD_KEY || cause == RP_E_REMOTE_ACCESS;
    const bool is_withdrawal = (is_refused_access || cause == RP_E_DEVICE_FAULT || cause == RP_E_CONNECTION_LOST) &&
                               link_->requester().has_withdrawn_memory();
    if (is_withdrawal) {
        report_limit(loop_,
                     "rpc: a connection broke after a call that timed out or was canceled took its item or result back",
                     peer_, ": ", rp_status_message(cause));
        cause = is_refused_access ? RP_E_WITHDRAWN : cause;
    }
    const bool was_answered = link_->requester().has_had_reply();
    if (was_answered)
        rp_dial_confirm(dial_);
    link_->end(cause, cm_status);
    // One call's timeout must not make the others run twice.
    if (is_withdrawal && is_open() && !link_->takes_notices())
        fail_sent(cause);
    std::exchange(link_, nullptr)->release();
    if (is_cached_ && was_answered && !should_redial()) {
        fail_sent(cause);
        renewal_ = queued_.empty() ? Renewal::none : Renewal::wanted;
    }
    return cause;
}

void Conn::on_down(const rp_dial_event& down)
{
    rp_status cause = is_open() ? down.status : RP_E_CANCELED;
    if (link_ != nullptr)
        cause = end_link(cause, down.cm->status);
    if (is_open() && !down.is_final)
        return raise(RP_RPC_INTERRUPTED, cause);
    if (is_open() && renewal_ == Renewal::wanted) {
        renewal_ = Renewal::dialing;
        rp_dial_close(std::exchange(dial_, nullptr));
        cause = start();
        if (cause == RP_OK)
            return;
    }
    if (is_open()) {
        state_ = State::ended;
        end_cause_ = cause;
    } else {
        rp_dial_close(std::exchange(dial_, nullptr));
    }
    fail_queued(state_ == State::closing ? RP_E_CANCELED : cause);
    wind_up_task_.post();
}

bool Conn::should_redial() const
{
    const uint32_t wanted = links_established_ != 0 ? RP_RPC_RECONNECT | RP_RPC_KEEP_DIALING : RP_RPC_KEEP_DIALING;
    return server_ == nullptr && (settings_.flags & wanted) != 0;
}

void Conn::fail_queued(rp_status status)
{
    while (!queued_.empty())
        abort(queued_.front(), status);
}

void Conn::fail_sent(rp_status status)
{
    for (auto next = queued_.begin(); next != queued_.end();) {
        if (Call& call = *next++; call.was_sent)
            abort(call, status);
    }
}

void Conn::close()
{
    if (state_ == State::closing)
        return;
    state_ = State::closing;
    end_cause_ = RP_E_CLOSED;
    hold_.closing();
    if (link_ != nullptr)
        link_->close();
    else
        rp_dial_close(std::exchange(dial_, nullptr));
    fail_queued(RP_E_CANCELED);
    wind_up_task_.post();
}

void Conn::remove_sender()
{
    if (--senders_ == 0 && state_ != State::open)
        wind_up_task_.post();
}

// The callbacks that may not run where their cause arose. It is the only place where a Conn is freed.
void Conn::wind_up()
{
    // A callback that sends again into the same failure waits for the next turn.
    for (size_t left = finished_.size(); left != 0; --left)
        complete(*take_front(finished_));
    dispatch();
    announce_shutdown();
    if (link_ != nullptr || !calls_.empty())
        return;
    if (state_ == State::ended) {
        state_ = State::reported;
        if (server_ == nullptr || links_established_ != 0)
            raise(RP_RPC_CLOSED, end_cause_);
    }
    if (senders_ == 0 && (state_ == State::closing || (state_ == State::reported && server_ != nullptr)))
        destroy(loop_, this);
}

void Conn::raise(rp_rpc_event_type type, rp_status status)
{
    has_lost_replies_ &= status == RP_OK;
    const rp_rpc_event event{.type = type, .status = status, .conn = this};
    if (settings_.on_event != nullptr)
        settings_.on_event(settings_.context, &event);
}

rp_rpc_info Conn::info() const
{
    rp_cm_info cm{.size = sizeof cm};
    rp_dial_query(dial_, &cm);
    rp_rpc_info info{.provider = cm.provider, .local = cm.local, .peer = peer_, .calls = calls_.size()};
    info.reconnects = links_established_ != 0 ? links_established_ - 1 : 0;
    if (link_ != nullptr)
        link_->describe(info);
    return info;
}

} // namespace rp::rpc
