// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The server of rping's protocol. Where rping's own echoes a string, this one echoes every byte that it read.
// A session moves in steps: each posts some requests, and the next runs when all of them have completed.
// Bounds: a session holds a payload only during an echo. When all of them together hold `max_held_bytes`, the others
// wait their turn, and only then does an echo that has taken `hold_ns` cost its connection.
// With `max_clients` sessions, a new one takes the place of the oldest that has never spoken.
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

struct Roster {
    void admit();

    echo_server& server;
    List<Session> sessions;
    List<Session, Waiting> waiting;
    uint32_t held_bytes = 0;
    Task admission;
};

class Session : Pinned, public ListHook<>, public ListHook<Waiting> {
public:
    Session(rp_loop* loop, Roster& roster, rp_cm_id* id)
        : loop_{loop}, roster_{&roster}, id_{id}, hold_{loop, method<&Session::on_overdue>, this}
    {
    }

    ~Session() { rp_buffer_put(payload_); }

    void accept()
    {
        roster_->sessions.push_back(*this);
        rp_cm_set_handler(id_, method<&Session::on_event>, this);
        next_ = &Session::on_source;
        if (const rp_status status = mailbox_.open(rp_cm_device(id_)); status != RP_OK)
            turn_away(status);
        else if (!post(mailbox_.receive()) || rp_cm_accept(id_, &rping_params) != RP_OK)
            close();
    }

    // The session outlives its server until its requests have completed.
    void close()
    {
        if (roster_ != nullptr) {
            release_share();
            if (ListHook<Waiting>::is_linked())
                erase(roster_->waiting, *this);
            erase(roster_->sessions, *this);
            roster_ = nullptr;
            rp_cm_destroy(id_);
        }
        if (pending_ == 0)
            destroy(loop_, this);
    }

    bool has_spoken() const { return has_spoken_; }
    uint32_t wanted_bytes() const { return remote_.bytes; }

    void read_source()
    {
        held_bytes_ = remote_.bytes;
        roster_->held_bytes += held_bytes_;
        hold_.start(hold_ns);
        const rp_status status = held_bytes_ != 0 ? rp_buffer_get(rp_cm_device(id_), held_bytes_, &payload_) : RP_OK;
        if (status != RP_OK)
            return turn_away(status);
        start_move(RP_OP_READ);
    }

private:
    using Step = void (Session::*)();

    void on_event(const rp_cm_event* event)
    {
        if (event->is_final)
            close();
    }

    void turn_away(rp_status shortage)
    {
        roster_->server.report("serve cm: a client is dropped for want of a buffer; raise the system's limit",
                               shortage);
        close();
    }

    void on_overdue()
    {
        if (roster_->waiting.empty())
            return hold_.start(RP_SECOND);
        roster_->server.report(
            "serve cm: a client is dropped, as its echo has taken 30 s and others wait for the 32 MiB "
            "that one server holds");
        close();
    }

    void on_source()
    {
        has_spoken_ = true;
        remote_ = mailbox_.received();
        if (!mailbox_.received_whole())
            return close();
        if (remote_.bytes > ECHO_MAX_BYTES) {
            roster_->server.report("serve cm: a client is dropped, as it asks to echo more than 1 MiB at once");
            return close();
        }
        if (roster_->waiting.empty() && roster_->held_bytes + remote_.bytes <= max_held_bytes)
            read_source();
        else
            roster_->waiting.push_back(*this);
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
        roster_->held_bytes -= std::exchange(held_bytes_, 0);
        if (!roster_->waiting.empty())
            roster_->admission.post();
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
        if (wr.status != RP_OK || roster_ == nullptr)
            close();
        else if (pending_ == 0)
            (this->*next_)();
    }

    rp_loop* loop_;
    Roster* roster_; // null once closed
    rp_cm_id* id_;
    Timer hold_;
    Mailbox mailbox_{wr_method<&Session::on_done>, this};
    rp_wr move_{.done = wr_method<&Session::on_done>, .context = this, .segment_count = 1};
    const rp_buffer* payload_ = nullptr;
    Advert remote_{};
    Step next_ = nullptr;
    uint32_t held_bytes_ = 0;
    uint32_t moved_bytes_ = 0;
    uint32_t pending_ = 0;
    bool has_spoken_ = false;
};

void Roster::admit()
{
    while (!waiting.empty() && held_bytes + waiting.front().wanted_bytes() <= max_held_bytes)
        take_front(waiting)->read_source();
}

class CmServer : public echo_server {
public:
    explicit CmServer(rp_loop* its_loop)
        : echo_server{its_loop, on_derived<echo_server, &CmServer::close>},
          roster_{.server = *this, .admission{its_loop, method<&Roster::admit>, &roster_}}
    {
    }

    rp_status listen(const rp_addr& local, echo_server_info& info)
    {
        RP_TRY(rp_cm_create(loop, method<&CmServer::on_event>, this, &listener_));
        RP_TRY(rp_cm_bind(listener_, &local));
        RP_TRY(rp_cm_listen(listener_, 0));
        rp_cm_info bound{.size = sizeof bound};
        RP_TRY(rp_cm_query(listener_, &bound));
        info.local = bound.local;
        copy_provider(info.provider, bound.provider);
        return RP_OK;
    }

private:
    void on_event(const rp_cm_event* event)
    {
        if (event->is_final)
            status = event->status;
        if (event->type != RP_CM_CONNECT_REQUEST)
            return;
        if (roster_.sessions.size() >= max_clients && !evict_silent())
            report("serve cm: a client is rejected, as one server takes 1024; start another");
        else if (auto* session = create<Session>(loop, loop, roster_, event->id))
            return session->accept();
        else
            report("serve cm: a client is rejected for want of memory");
        rp_cm_destroy(event->id);
    }

    bool evict_silent()
    {
        for (Session& session : roster_.sessions) {
            if (session.has_spoken())
                continue;
            report("serve cm: a client that has sent nothing loses its place, as one server takes 1024");
            session.close();
            return true;
        }
        return false;
    }

    void close()
    {
        rp_cm_destroy(listener_);
        while (!roster_.sessions.empty())
            roster_.sessions.front().close();
        destroy(loop, this);
    }

    rp_cm_id* listener_ = nullptr;
    Roster roster_;
};

} // namespace

rp_status serve_cm(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info)
{
    return start_server<CmServer>(loop, local, server, info);
}

} // namespace rp::echo
