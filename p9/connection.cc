// SPDX-License-Identifier: MIT OR GPL-2.0-only
// 9P over RDMA, as Linux speaks it. Start here; rp_p9_conn is either end of a connection.
//
// How it works. Each message is one Send, with no header, no credits and no RDMA Read or Write. What keeps a Send from
// finding no receive is only that both ends count: `depth` receives of the largest msize are posted before the
// handshake, a client has no more requests unanswered, and each receive is posted again in the turn that delivers it,
// before any answer leaves. The Session does that counting, by tag, and follows Tflush and Tversion, which end other
// tags. 9P cannot answer a message that it cannot match, so such a message ends the connection.
//
// Who runs it. A connection stays on one loop for life, and takes no lock. Its rp_dial connects it, once: fids end with
// the connection, so there is no redial. listener.cc makes the server's.
//
// Who owns what. The user owns a connection from rp_p9_connect or RP_P9_CONNECTED until rp_p9_close, and a message's
// bytes only during its callback. The object is freed from a task, after its last completion, so any callback may close
// it. What the user has sent leaves before we disconnect, and what has arrived is delivered before RP_P9_CLOSED.
//
// Half-close is our own addition: an empty Send into a spare receive, if both ends gave `half_close_mark`.
#include "p9/connection.h"

#include "core/util/assert.h"
#include "core/util/probe.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "core/util/trace.h"
#include "p9/counters.h"

using namespace rp;
using namespace rp::p9;

namespace {

constexpr uint8_t half_close_mark[] = {'r', 'p', '9', '1'};

bool offers_half_close(const rp_cm_event& event)
{
    return event.private_data_bytes >= sizeof half_close_mark &&
           __builtin_memcmp(event.private_data, half_close_mark, sizeof half_close_mark) == 0;
}

} // namespace

rp_p9_conn::rp_p9_conn(rp_loop* loop, const rp_p9_options& options, rp_p9_handler* handler, void* context)
    : loop_{loop}, options_{options}, handler_{handler}, context_{context}, hold_{loop},
      reap_{loop, method<&rp_p9_conn::reap>, this},
      linger_{loop,
              "9p: a close waits, for connect_timeout_ns at most, for a peer that has stopped taking its messages",
              method<&rp_p9_conn::disconnect>, this}
{
}

rp_status rp_p9_conn::connect(const rp_addr& peer)
{
    if ((options_.flags & RP_P9_HALF_CLOSE) != 0)
        half_close_ = HalfClose::agreed; // unless the reply says otherwise
    const rp_dial_options options{.size = sizeof options,
                                  .handler = method<&rp_p9_conn::on_dial_event>,
                                  .context = this,
                                  .name = "9p",
                                  .timeout_ns = options_.connect_timeout_ns};
    return rp_dial_connect(loop_, &peer, &options, &dial_);
}

void rp_p9_conn::accept(const rp_dial_event& request)
{
    state_ = State::accepting;
    is_server_ = true;
    if (offers_half_close(*request.cm))
        half_close_ = HalfClose::agreed;
    dial_ = request.dial;
    rp_dial_set_handler(dial_, method<&rp_p9_conn::on_dial_event>, this);
}

rp_status rp_p9_conn::proceed()
{
    const bool is_marked = half_close_ == HalfClose::agreed;
    const rp_cm_params params{.size = sizeof params,
                              .flags = RP_CM_RNR_RETRY,
                              .private_data = is_marked ? half_close_mark : nullptr,
                              .private_data_bytes = is_marked ? uint32_t{sizeof half_close_mark} : 0,
                              .send_depth = options_.depth,
                              .recv_depth = static_cast<uint32_t>(receives_.size()),
                              .dead_peer_ns = options_.dead_peer_ns};
    return rp_dial_proceed(dial_, &params);
}

rp_status rp_p9_conn::open_queues()
{
    rp_device* device = rp_cm_device(id_);
    const uint32_t msize = std::min(options_.msize, rp_device_query(device)->max_rdma_bytes);
    const uint32_t receives = options_.depth + (is_server_ && half_close_ == HalfClose::agreed ? 1 : 0);
    if (receives > rp_device_query(device)->max_queue_depth)
        return rp::fail(loop_, RP_E_NO_RESOURCES, "the device's queues are too short for rp_p9_options.depth");
    RP_TRY(session_.open(loop_, options_.depth, msize));
    RP_TRY(receives_.allocate(loop_, receives));
    for (Receive& receive : receives_) {
        RP_TRY(rp_buffer_get(device, msize, &receive.buffer));
        static_cast<rp_wr&>(receive) = {.done = wr_method<&rp_p9_conn::on_received>,
                                        .context = this,
                                        .op = RP_OP_RECEIVE,
                                        .segment_count = 1,
                                        .segments = {{receive.buffer->mem, receive.buffer->addr, msize}}};
        RP_TRY(post(receive));
    }
    return RP_OK;
}

rp_status rp_p9_conn::post(rp_wr& wr)
{
    wr.flags = 0;
    RP_TRY(rp_post(id_, &wr));
    ++posted_;
    sending_ += wr.op == RP_OP_SEND ? 1 : 0;
    return RP_OK;
}

rp_status rp_p9_conn::on_dial_event(const rp_dial_event* event)
{
    if (event->type == RP_DIAL_READY) {
        id_ = event->id;
        RP_TRY(open_queues());
        return proceed();
    }
    if (event->type == RP_DIAL_UP) {
        state_ = State::up;
        if (!is_server_ && !offers_half_close(*event->cm))
            half_close_ = HalfClose::unsupported;
        emit({.type = RP_P9_CONNECTED});
    } else if (event->type == RP_DIAL_EVICTED) {
        count(loop_, Counter::p9_peers_evicted);
        fail(RP_E_NO_RESOURCES, "the client had made no request, and another needed its place");
    } else if (event->type == RP_DIAL_DOWN) {
        on_down(event->status);
    }
    return RP_OK;
}

void rp_p9_conn::on_down(rp_status status)
{
    if (state_ == State::accepting || state_ == State::lingering)
        return disconnect();
    if (status == RP_E_PEER_CLOSED && !arrived_.empty()) {
        status = RP_E_PROTOCOL;
        problem_ = "the client went away with more requests than the server's depth";
    }
    state_ = State::ended;
    lost_ = 0;
    release_buffers();
    emit({.type = RP_P9_CLOSED, .status = status, .problem = problem_});
}

void rp_p9_conn::on_received(rp_wr& wr)
{
    --posted_;
    if (state_ == State::closed)
        return reap_.post();
    if (wr.status != RP_OK)
        return;
    if (!std::exchange(has_spoken_, true))
        rp_dial_confirm(dial_);
    arrived_.push_back(static_cast<Receive&>(wr));
    deliver_arrivals();
    offer_room();
}

void rp_p9_conn::on_sent(rp_wr& wr)
{
    auto& exchange = static_cast<Exchange&>(wr);
    const Loan loan = exchange.loan;
    const rp_status status = wr.status;
    session_.note_sent(exchange);
    if (loan.released != nullptr)
        loan.released(loan.context);
    after_send(status);
}

void rp_p9_conn::on_shutdown_sent(rp_wr& wr)
{
    after_send(wr.status);
}

void rp_p9_conn::after_send(rp_status status)
{
    --posted_;
    --sending_;
    lost_ += status != RP_OK ? 1 : 0;
    if (state_ == State::closed)
        return reap_.post();
    if (state_ == State::lingering)
        return status == RP_OK ? linger() : disconnect();
    if (status != RP_OK)
        fail(RP_E_CLOSED);
    deliver_arrivals();
    offer_room();
}

bool rp_p9_conn::is_shutdown(const Receive& receive) const
{
    return receive.bytes == 0 && is_server_ && half_close_ == HalfClose::agreed;
}

// A server's request waits while all places are taken, which a client that keeps to the depth can cause only until the
// Sends of replies that it has already seen complete.
bool rp_p9_conn::can_deliver() const
{
    if (arrived_.empty() || (state_ != State::up && state_ != State::ending))
        return false;
    return !is_server_ || session_.room() != 0 || is_shutdown(arrived_.front());
}

void rp_p9_conn::deliver_arrivals()
{
    while (can_deliver()) {
        Receive& receive = *take_front(arrived_);
        if (is_shutdown(receive)) {
            half_close_ = HalfClose::done;
            emit({.type = RP_P9_SHUTDOWN});
        } else if (const char* problem = find_problem(receive)) {
            count(loop_, Counter::p9_bad_messages);
            trace(loop_, "9p: ", problem);
            return fail(RP_E_PROTOCOL, problem);
        } else {
            deliver(receive);
        }
        if (state_ == State::up || state_ == State::lingering)
            fail(post(receive));
    }
    // Nobody wants these, but a Send that found no receive could cost the messages that are still leaving.
    while (state_ == State::lingering && !arrived_.empty())
        fail(post(*take_front(arrived_)));
}

// A session that agreed on a useless msize can still be started again.
uint32_t rp_p9_conn::size_limit(Message message) const
{
    return message.is_version() ? uint32_t{RP_P9_MIN_MSIZE} : session_.msize();
}

const char* rp_p9_conn::find_problem(const Receive& receive)
{
    const Message message{static_cast<uint8_t*>(receive.buffer->addr)};
    if (is_server_ && half_close_ == HalfClose::done)
        return "the client sent a message after it had shut down";
    if (receive.bytes < RP_P9_HEADER_BYTES)
        return "the peer sent a message shorter than a 9P header";
    if (message.size() != receive.bytes)
        return "the peer sent a message whose size field is not its length";
    if (message.size() > size_limit(message))
        return "the peer sent a message larger than msize";
    if (message.is_request() != is_server_)
        return is_server_ ? "the client sent a reply" : "the server sent a request";
    if (!message.has_its_fields())
        return "the peer sent a version or flush message that is cut short";
    if ((session_.find(message.tag()) != nullptr) == is_server_)
        return is_server_ ? "the client used a tag that awaits a reply"
                          : "the server answered a tag that awaits no reply";
    return nullptr;
}

void rp_p9_conn::note_message(Message message, bool is_ours)
{
    const char* const who = is_server_ ? "9p-server" : "9p-client";
    if (message.is_request()) {
        count(loop_, is_ours ? Counter::p9_requests_sent : Counter::p9_requests_received);
        probe::call(id_, who, message.tag(), message.size());
    } else {
        count(loop_, is_ours ? Counter::p9_replies_sent : Counter::p9_replies_received);
        probe::reply(id_, who, message.tag(), message.size(), RP_OK);
    }
}

void rp_p9_conn::deliver(const Receive& receive)
{
    const Message message{static_cast<uint8_t*>(receive.buffer->addr)};
    note_message(message, false);
    if (is_server_)
        session_.note_request(message);
    else
        note_reply(*session_.find(message.tag()), message);
    emit({.type = RP_P9_MESSAGE,
          .message = message.data(),
          .bytes = message.size(),
          .tag = message.tag(),
          .message_type = message.type()});
}

void rp_p9_conn::note_reply(Exchange& exchange, Message reply)
{
    count(loop_, Counter::p9_requests_aborted, session_.note_reply(exchange, reply));
}

void rp_p9_conn::offer_room()
{
    if (state_ == State::up && room_wanted_ != 0 && session_.room() >= room_wanted_) {
        room_wanted_ = 0;
        emit({.type = RP_P9_WRITABLE});
    }
}

rp_status rp_p9_conn::check_outgoing(Message message, size_t bytes)
{
    if (message.size() != bytes)
        return rp::fail(loop_, RP_E_INVALID, "the 9P message's size field is ", message.size(), ", and its length ",
                        bytes);
    if (message.is_request() == is_server_)
        return rp::fail(loop_, RP_E_INVALID, "a 9P client sends only requests, and a server only replies");
    if (!message.has_its_fields())
        return rp::fail(loop_, RP_E_INVALID, "the 9P version or flush message is cut short");
    if (!is_server_ && half_close_ == HalfClose::done)
        return rp::fail(loop_, RP_E_STATE, "no request may follow rp_p9_shutdown");
    if (state_ != State::up)
        return state_ == State::connecting ? RP_E_AGAIN : RP_E_CLOSED;
    if (message.size() > size_limit(message))
        return rp::fail(loop_, RP_E_TOO_BIG, "the 9P session's msize is ", size_limit(message));
    const bool awaited = session_.find(message.tag()) != nullptr;
    if (is_server_)
        return awaited ? RP_OK : RP_E_CANCELED;
    if (awaited)
        return rp::fail(loop_, RP_E_BUSY, "9P tag ", message.tag(), " awaits a reply");

    // Otherwise a flush could wait for ever behind the requests that it is to cancel.
    const uint32_t needed = message.type() == t_flush || message.type() == t_version ? 1 : 2;
    if (session_.room() >= needed)
        return RP_OK;
    room_wanted_ = std::min(or_default(room_wanted_, needed), needed);
    return RP_E_AGAIN;
}

// Checks a message, and gets a buffer that holds its head and has room for `copied_bytes` of its data.
rp_status rp_p9_conn::stage(ConstBytes head, size_t data_bytes, size_t copied_bytes, const rp_buffer*& buffer)
{
    uint8_t header[RP_P9_HEADER_BYTES];
    copy_bytes(header, head.data(), sizeof header);
    RP_TRY(check_outgoing(Message{header}, head.size() + data_bytes));
    RP_TRY(rp_buffer_get(rp_cm_device(id_), head.size() + copied_bytes, &buffer));
    copy_bytes(buffer->addr, head.data(), head.size());
    return RP_OK;
}

rp_status rp_p9_conn::send(ConstBytes head, ConstBytes data)
{
    const rp_buffer* buffer = nullptr;
    RP_TRY(stage(head, data.size(), data.size(), buffer));
    copy_bytes(static_cast<uint8_t*>(buffer->addr) + head.size(), data.data(), data.size());
    return launch(buffer, {}, {});
}

// A short message costs less to copy than to map. The session reads on past the header of a version or flush message.
bool rp_p9_conn::is_worth_mapping(ConstBytes head, const rp_pages& data) const
{
    const Message message{const_cast<uint8_t*>(head.data())};
    return state_ == State::up && data.bytes > RP_P9_MIN_MSIZE && !message.is_version() && message.type() != t_flush &&
           rp_device_query(rp_cm_device(id_))->max_segments > 1;
}

rp_status rp_p9_conn::send(ConstBytes head, const rp_pages& data, Loan loan)
{
    const bool maps = is_worth_mapping(head, data);
    const rp_buffer* buffer = nullptr;
    RP_TRY(stage(head, data.bytes, maps ? 0 : data.bytes, buffer));
    rp_mem* mem = nullptr;
    rp_status status = maps ? rp_mem_map_pages(rp_cm_device(id_), &data, RP_MEM_SOURCE, &mem)
                            : rp_pages_read(&data, 0, static_cast<uint8_t*>(buffer->addr) + head.size(), data.bytes);
    if (status == RP_OK)
        status = launch(buffer, maps ? rp_mem_segment(mem, 0, static_cast<uint32_t>(data.bytes)) : rp_segment{}, loan);
    else
        rp_buffer_put(buffer);
    rp_mem_unmap(mem); // once the Send has completed
    return status;
}

// Takes the buffer, which holds the message up to `tail`.
rp_status rp_p9_conn::launch(const rp_buffer* buffer, rp_segment tail, Loan loan)
{
    const Message message{static_cast<uint8_t*>(buffer->addr)};
    Exchange* const awaited = is_server_ ? session_.find(message.tag()) : &session_.note_request(message);
    RP_ASSERT(awaited != nullptr); // check_outgoing has seen the tag
    Exchange& exchange = *awaited;
    exchange.buffer = buffer;
    exchange.loan = loan;
    if (is_server_)
        note_reply(exchange, message);
    static_cast<rp_wr&>(exchange) = {.done = wr_method<&rp_p9_conn::on_sent>,
                                     .context = this,
                                     .op = RP_OP_SEND,
                                     .segment_count = static_cast<uint16_t>(tail.bytes != 0 ? 2 : 1),
                                     .segments = {{buffer->mem, buffer->addr, message.size() - tail.bytes}, tail}};
    if (const rp_status status = post(exchange); status != RP_OK) {
        session_.note_sent(exchange);
        fail(status);
        return RP_E_CLOSED;
    }
    note_message(message, true);
    return RP_OK;
}

rp_status rp_p9_conn::shutdown()
{
    if (is_server_)
        return rp::fail(loop_, RP_E_INVALID, "only a 9P client can shut down");
    if (state_ != State::up)
        return state_ == State::connecting ? RP_E_AGAIN : RP_E_CLOSED;
    if (half_close_ == HalfClose::unsupported)
        return rp::fail(loop_, RP_E_UNSUPPORTED, "half-close needs RP_P9_HALF_CLOSE, and a server that is rdmaport");
    if (std::exchange(half_close_, HalfClose::done) == HalfClose::done)
        return RP_OK;
    shutdown_ = {.done = wr_method<&rp_p9_conn::on_shutdown_sent>, .context = this, .op = RP_OP_SEND};
    fail(post(shutdown_));
    return state_ == State::up ? RP_OK : RP_E_CLOSED;
}

void rp_p9_conn::set_handler(rp_p9_handler* handler, void* context)
{
    handler_ = handler;
    context_ = context;
}

rp_status rp_p9_conn::query(rp_p9_info* info) const
{
    rp_cm_info cm{.size = sizeof cm};
    RP_TRY(rp_dial_query(dial_, &cm));
    return store_info(loop_,
                      {.msize = session_.msize(),
                       .awaited = session_.awaited(),
                       .provider = cm.provider,
                       .local = cm.local,
                       .peer = cm.peer},
                      info);
}

void rp_p9_conn::emit(rp_p9_event event)
{
    event.conn = this;
    handler_(context_, &event);
}

// Takes RP_OK. With RP_E_CLOSED the connection is already ending, and the dial knows the cause.
void rp_p9_conn::fail(rp_status status, const char* problem)
{
    if (status == RP_OK || (state_ != State::up && state_ != State::ending))
        return;
    state_ = status == RP_E_CLOSED ? State::ending : State::failed;
    if (status == RP_E_CLOSED)
        return;
    problem_ = problem;
    rp_dial_disconnect(dial_, status);
}

void rp_p9_conn::close()
{
    if (state_ < State::up || state_ > State::failed)
        return disconnect();
    state_ = State::lingering;
    hold_.closing();
    deliver_arrivals();
    linger();
}

// It keeps its place with the listener meanwhile, since it keeps its memory.
void rp_p9_conn::linger()
{
    if (sending_ == 0)
        disconnect();
    else
        linger_.start(options_.connect_timeout_ns);
}

void rp_p9_conn::disconnect()
{
    state_ = State::closed;
    linger_.stop();
    rp_dial_close(std::exchange(dial_, nullptr));
    hold_.closing();
    reap_.post();
}

// Nothing is posted any more.
void rp_p9_conn::release_buffers()
{
    session_.abort_all();
    arrived_.clear();
    for (Receive& receive : receives_)
        rp_buffer_put(std::exchange(receive.buffer, nullptr));
}

void rp_p9_conn::reap()
{
    if (posted_ != 0)
        return;
    // The log gives no number: on iWARP, Sends that completed may have been lost as well.
    if (lost_ != 0) {
        count(loop_, Counter::p9_lost_at_close, lost_);
        report_limit(loop_, "9p: a closed connection's last messages may not have arrived, as the peer went away or "
                            "stopped taking them");
    }
    hold_.closed(lost_ != 0);
    release_buffers();
    destroy(loop_, this);
}
