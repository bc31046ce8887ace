// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The server of rping's protocol. Where rping's own echoes a string, this one echoes every byte that it read.
// A session moves in steps: each posts some requests, and the next runs when all of them have completed.
// Bounds: a session holds a payload only during an echo. When all of them together hold `max_held_bytes`, the others
// wait their turn, and only then does an echo that has taken `hold_ns` cost its connection.
// Each of a server's loops has an equal share of those bytes.
#include "core/util/assert.h"
#include "core/util/containers.h"
#include "echo/rping.h"
#include "echo/service.h"

namespace rp::echo {
namespace {

constexpr uint32_t max_held_bytes = 32 << 20;
constexpr uint64_t hold_ns = 30 * RP_SECOND;

class Session;
struct Waiting;

// The sessions of one loop, and the memory that they share.
struct Sessions {
    bool has_room(uint32_t bytes) const;
    void admit();

    rp_listener* listener = nullptr;
    List<Session> all;
    List<Session, Waiting> waiting;
    uint32_t held_bytes = 0;
    Task admission;
};

class Session : Pinned, public ListHook<>, public ListHook<Waiting> {
public:
    Session(rp_loop* loop, Sessions& sessions, const rp_dial_event& request)
        : loop_{loop}, sessions_{&sessions}, dial_{request.dial}, id_{request.id}, hold_{loop,
                                                                                         method<&Session::on_overdue>,
                                                                                         this}
    {
        sessions.all.push_back(*this);
        rp_dial_set_handler(dial_, method<&Session::on_event>, this);
    }

    ~Session() { rp_buffer_put(payload_); }

    // The session outlives its server until its requests have completed.
    void close()
    {
        if (sessions_ != nullptr) {
            release_share();
            if (ListHook<Waiting>::is_linked())
                erase(sessions_->waiting, *this);
            erase(sessions_->all, *this);
            sessions_ = nullptr;
            rp_dial_close(dial_);
        }
        if (pending_ == 0)
            destroy(loop_, this);
    }

    uint32_t wanted_bytes() const { return remote_.bytes; }

    void read_source()
    {
        held_bytes_ = remote_.bytes;
        sessions_->held_bytes += held_bytes_;
        hold_.start(hold_ns);
        const rp_status status = held_bytes_ != 0 ? rp_buffer_get(rp_cm_device(id_), held_bytes_, &payload_) : RP_OK;
        if (status == RP_OK)
            return start_move(RP_OP_READ);
        if (status != RP_E_DEVICE_REMOVED)
            report_limit(loop_, "serve cm: a client is dropped for want of a buffer; raise the system's limit",
                         rp_status_message(status));
        close();
    }

private:
    using Step = void (Session::*)();

    rp_status on_event(const rp_dial_event* event)
    {
        if (event->type == RP_DIAL_DOWN)
            close();
        if (event->type != RP_DIAL_READY)
            return RP_OK;
        RP_TRY(mailbox_.open(rp_cm_device(id_)));
        return post(mailbox_.receive()) ? rp_dial_proceed(dial_, &rping_params) : RP_E_NO_RESOURCES;
    }

    void on_overdue()
    {
        if (sessions_->waiting.empty())
            return hold_.start(RP_SECOND);
        report_limit(loop_, "serve cm: a client is dropped, as its echo has taken 30 s and others wait for the 32 MiB "
                            "that one server holds");
        close();
    }

    void on_source()
    {
        rp_dial_confirm(dial_);
        remote_ = mailbox_.received();
        if (!mailbox_.received_whole())
            return close();
        if (remote_.bytes > ECHO_MAX_BYTES) {
            report_limit(loop_, "serve cm: a client is dropped, as it asks to echo more than 1 MiB at once");
            return close();
        }
        if (sessions_->waiting.empty() && sessions_->has_room(remote_.bytes))
            read_source();
        else
            sessions_->waiting.push_back(*this);
    }

    void on_sink()
    {
        remote_ = mailbox_.received();
        if (!mailbox_.received_whole() || remote_.bytes < held_bytes_)
            return close();
        start_move(RP_OP_WRITE);
    }

    void start_move(rp_op op)
    {
        move_.op = op;
        moved_bytes_ = 0;
        move();
    }

    // In pieces, because the peer's device may take more at once than ours.
    void move()
    {
        if (moved_bytes_ == held_bytes_)
            return go_ahead();
        const uint32_t limit = rp_device_query(rp_cm_device(id_))->max_rdma_bytes;
        const uint32_t bytes = std::min(held_bytes_ - moved_bytes_, limit);
        move_.remote_addr = remote_.addr + moved_bytes_;
        move_.remote_key = remote_.key;
        move_.segments[0] = {payload_->mem, static_cast<uint8_t*>(payload_->addr) + moved_bytes_, bytes};
        moved_bytes_ += bytes;
        next_ = &Session::move;
        if (!post(move_))
            close();
    }

    void go_ahead()
    {
        const bool echoed = move_.op == RP_OP_WRITE;
        if (echoed) {
            rp_buffer_put(std::exchange(payload_, nullptr));
            release_share();
        }
        next_ = echoed ? &Session::on_source : &Session::on_sink;
        if (!post(mailbox_.receive()) || !post(mailbox_.send({})))
            close();
    }

    void release_share()
    {
        hold_.stop();
        sessions_->held_bytes -= std::exchange(held_bytes_, 0);
        if (!sessions_->waiting.empty())
            sessions_->admission.post();
    }

    bool post(rp_wr& wr)
    {
        const bool posted = rp_post(id_, &wr) == RP_OK;
        pending_ += posted ? 1 : 0;
        return posted;
    }

    void on_done(rp_wr& wr)
    {
        --pending_;
        if (wr.status != RP_OK || sessions_ == nullptr)
            close();
        else if (pending_ == 0)
            (this->*next_)();
    }

    rp_loop* loop_;
    Sessions* sessions_; // null once closed
    rp_dial* dial_;
    rp_cm_id* id_;
    Timer hold_;
    Mailbox mailbox_{wr_method<&Session::on_done>, this};
    rp_wr move_{.done = wr_method<&Session::on_done>, .context = this, .segment_count = 1};
    const rp_buffer* payload_ = nullptr;
    Advert remote_{};
    Step next_ = &Session::on_source;
    uint32_t held_bytes_ = 0;
    uint32_t moved_bytes_ = 0;
    uint32_t pending_ = 0;
};

bool Sessions::has_room(uint32_t bytes) const
{
    rp_listener_info info{.size = sizeof info, .loops = 1};
    rp_listener_query(listener, &info);
    return held_bytes == 0 || held_bytes + bytes <= max_held_bytes / info.loops;
}

void Sessions::admit()
{
    while (!waiting.empty() && has_room(waiting.front().wanted_bytes()))
        take_front(waiting)->read_source();
}

class CmServer : public echo_server {
public:
    explicit CmServer(rp_loop* its_loop)
        : echo_server{its_loop, on_derived<echo_server, &CmServer::close>}, sessions_{.admission{
                                                                                its_loop, method<&Sessions::admit>,
                                                                                &sessions_}}
    {
    }

    rp_status listen(const rp_addr& local, echo_server_info& info)
    {
        const rp_dial_options options{.size = sizeof options,
                                      .handler = method<&CmServer::on_event>,
                                      .context = this,
                                      .name = "serve cm",
                                      .max_connections = max_clients,
                                      .silent_ns = 1};
        return listen_for_echoes(loop, local, options, sessions_.listener, info);
    }

    rp_status join(const CmServer& first)
    {
        return rp_listener_join(first.sessions_.listener, loop, this, &sessions_.listener);
    }

private:
    rp_status on_event(const rp_dial_event* event)
    {
        if (event->type == RP_DIAL_STOPPED)
            status = event->status;
        if (event->type == RP_DIAL_REQUEST && create<Session>(loop, loop, sessions_, *event) == nullptr)
            return RP_E_NO_MEMORY;
        return RP_OK;
    }

    void close()
    {
        rp_listener_close(sessions_.listener);
        while (!sessions_.all.empty())
            sessions_.all.front().close();
        destroy(loop, this);
    }

    Sessions sessions_;
};

} // namespace

rp_status serve_cm(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info)
{
    return start_server(loop, server, &CmServer::listen, local, info);
}

rp_status join_cm(rp_loop* loop, const echo_server& first, echo_server** server)
{
    return start_server(loop, server, &CmServer::join, static_cast<const CmServer&>(first));
}

} // namespace rp::echo
