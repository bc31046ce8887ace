// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The 9P echo is a Twrite and then a Tread. The server is no file server: each connection starts with fids 0 to 15
// open on scratch files, and a write replaces its file's contents. Offsets are ignored.
#include "core/util/containers.h"
#include "echo/p9_wire.h"
#include "echo/service.h"

#include <algorithm>

namespace rp::echo {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view dialect = "9P2000"sv;
constexpr uint32_t max_msize = (256 << 10) + twrite_head_bytes;

void report_shortage(echo_server& server, rp_status status)
{
    report_limit(server.loop, "serve 9p: a client is dropped for want of memory; raise the system's limit",
                 rp_status_message(status));
}

// It holds ECHO_MAX_DEPTH files at most, each smaller than msize.
class P9Session : Pinned, public ListHook<> {
public:
    P9Session(echo_server& server, List<P9Session>& sessions, rp_p9_conn* conn)
        : server_{server}, sessions_{sessions}, conn_{conn}
    {
        sessions_.push_back(*this);
        rp_p9_set_handler(conn_, method<&P9Session::on_event>, this);
    }

    void close()
    {
        rp_p9_close(conn_);
        erase(sessions_, *this);
        destroy(server_.loop, this);
    }

private:
    struct File {
        Array<uint8_t> room;
        uint32_t bytes = 0;
    };

    void on_event(const rp_p9_event* event)
    {
        const rp_status status = event->type == RP_P9_MESSAGE ? answer(*event) : RP_OK;
        if (is_shortage(status))
            report_shortage(server_, status);
        if (event->type == RP_P9_CLOSED || status != RP_OK)
            close();
    }

    rp_status answer(const rp_p9_event& request)
    {
        P9Reader in{request};
        switch (request.message_type) {
        case Tversion:
            return version(in, request.tag);
        case Tflush:
            return P9Writer{Rflush, request.tag}.send(conn_);
        case Twrite:
        case Tread:
            return transfer(in, request);
        default:
            return refuse(request.tag, "only read and write are served"sv);
        }
    }

    // The transport lowers msize.
    rp_status version(P9Reader& in, uint16_t tag)
    {
        const auto msize = in.number<uint32_t>();
        const std::string_view asked = in.text();
        const bool known =
            asked.size() >= dialect.size() && __builtin_memcmp(asked.data(), dialect.data(), dialect.size()) == 0;
        return P9Writer{Rversion, tag}.number(msize).text(known ? dialect : "unknown"sv).send(conn_);
    }

    rp_status transfer(P9Reader& in, const rp_p9_event& request)
    {
        const auto fid = in.number<uint32_t>();
        in.number<uint64_t>();
        const auto count = in.number<uint32_t>();
        const ConstBytes data = in.bytes(request.message_type == Twrite ? count : 0);
        if (!in.ok() || fid >= ECHO_MAX_DEPTH)
            return refuse(request.tag, in.ok() ? "unknown fid"sv : "message cut short"sv);
        File& file = files_[fid];
        if (request.message_type == Tread) {
            const uint32_t bytes = std::min(count, file.bytes);
            return P9Writer{Rread, request.tag}.number(bytes).send(conn_, {file.room.data(), bytes});
        }
        if (file.room.size() < count)
            RP_TRY(file.room.allocate(server_.loop, count));
        copy_bytes(file.room.data(), data.data(), count);
        file.bytes = count;
        return P9Writer{Rwrite, request.tag}.number(count).send(conn_);
    }

    rp_status refuse(uint16_t tag, std::string_view why) { return P9Writer{Rerror, tag}.text(why).send(conn_); }

    echo_server& server_;
    List<P9Session>& sessions_;
    rp_p9_conn* conn_;
    File files_[ECHO_MAX_DEPTH];
};

class P9Server : public echo_server {
public:
    explicit P9Server(rp_loop* its_loop) : echo_server{its_loop, on_derived<echo_server, &P9Server::close>} {}

    rp_status listen(const rp_addr& local, echo_server_info& info)
    {
        const rp_p9_options options{.size = sizeof options, .msize = max_msize, .depth = ECHO_MAX_DEPTH + 1};
        RP_TRY(rp_p9_listen(loop, &local, &options, method<&P9Server::on_event>, this, &listener_));
        rp_p9_info bound{.size = sizeof bound};
        RP_TRY(rp_p9_listener_query(listener_, &bound));
        info.local = bound.local;
        copy_provider(info.provider, bound.provider);
        return RP_OK;
    }

    rp_status join(const P9Server& first) { return rp_p9_listener_join(first.listener_, loop, this, &listener_); }

private:
    void on_event(const rp_p9_event* event)
    {
        // A connection's first event is RP_P9_CONNECTED, and its session gets the rest.
        if (event->conn == nullptr) {
            status = event->status;
        } else if (create<P9Session>(loop, *this, sessions_, event->conn) == nullptr) {
            report_shortage(*this, RP_E_NO_MEMORY);
            rp_p9_close(event->conn);
        }
    }

    void close()
    {
        rp_p9_listener_close(listener_);
        while (!sessions_.empty())
            sessions_.front().close();
        destroy(loop, this);
    }

    rp_p9_listener* listener_ = nullptr;
    List<P9Session> sessions_;
};

// An echo's slot number is both its tag and its fid.
class P9Client : public echo_client {
public:
    explicit P9Client(const Order& order) : echo_client{order, on_derived<echo_client, &P9Client::close>} {}
    ~P9Client() { rp_p9_close(conn_); }

    rp_status open()
    {
        const rp_p9_options options{.size = sizeof options,
                                    .msize = max_msize,
                                    .depth = job().depth + 1,
                                    .connect_timeout_ns = job().timeout_ns};
        return rp_p9_connect(loop(), &job().peer, &options, method<&P9Client::on_event>, this, &conn_);
    }

private:
    enum class Stage : uint8_t { idle, to_write, writing, to_read, reading };

    struct Slot {
        Echo echo;
        Stage stage;
    };

    void on_event(const rp_p9_event* event)
    {
        if (event->type == RP_P9_CLOSED)
            end(event->status != RP_OK ? event->status : RP_E_CLOSED, event->problem);
        else if (event->type == RP_P9_CONNECTED)
            sent(P9Writer{Tversion, no_tag}.number(max_msize).text(dialect).send(conn_));
        else if (event->type == RP_P9_MESSAGE && !ended())
            on_reply(*event);
        if (agreed_)
            send_more();
    }

    // The transport delivers only replies to tags of ours.
    void on_reply(const rp_p9_event& reply)
    {
        if (reply.message_type == Rversion && !agreed_)
            return begin();
        P9Reader in{reply};
        const auto count = in.number<uint32_t>();
        Slot& slot = slots_[reply.tag % ECHO_MAX_DEPTH];
        if (reply.message_type == Rwrite && slot.stage == Stage::writing) {
            slot.stage = Stage::to_read;
        } else if (reply.message_type == Rread && slot.stage == Stage::reading) {
            slot.stage = Stage::idle;
            verify(slot.echo, in.bytes(count));
        } else {
            end(RP_E_UNSUPPORTED, "the server speaks 9P, but is not the echo service");
        }
    }

    void begin()
    {
        if (!connected(std::max(query().msize, twrite_head_bytes) - twrite_head_bytes))
            return;
        if (const rp_status status = payload_.allocate(loop(), job().bytes); status != RP_OK)
            return end(status);
        agreed_ = true;
    }

    // Refused messages go first, since one of them may own `payload_`.
    void send_more()
    {
        for (uint16_t tag = 0; tag < job().depth; ++tag) {
            if (!advance(tag))
                return;
        }
        for (uint16_t tag = 0; tag < job().depth; ++tag) {
            if (slots_[tag].stage != Stage::idle || !load(slots_[tag].echo, payload_.data()))
                continue;
            slots_[tag].stage = Stage::to_write;
            if (!advance(tag))
                return;
        }
    }

    // Sends the slot's next message, if one is due. False if that has to wait.
    bool advance(uint16_t tag)
    {
        Slot& slot = slots_[tag];
        const bool writes = slot.stage == Stage::to_write;
        if (!writes && slot.stage != Stage::to_read)
            return true;
        P9Writer out{writes ? Twrite : Tread, tag};
        out.number(uint32_t{tag}).number(uint64_t{0}).number(slot.echo.bytes);
        if (ended() || !sent(out.send(conn_, {payload_.data(), writes ? slot.echo.bytes : 0})))
            return false;
        slot.stage = writes ? Stage::writing : Stage::reading;
        return true;
    }

    bool sent(rp_status status)
    {
        if (status != RP_OK && status != RP_E_AGAIN && status != RP_E_CLOSED)
            end(status);
        return status == RP_OK;
    }

    rp_p9_info query()
    {
        rp_p9_info info{.size = sizeof info};
        rp_p9_query(conn_, &info);
        name_provider(info.provider);
        return info;
    }

    void close()
    {
        query();
        retire(this);
    }

    rp_p9_conn* conn_ = nullptr;
    Array<uint8_t> payload_;
    Slot slots_[ECHO_MAX_DEPTH]{};
    bool agreed_ = false;
};

} // namespace

rp_status serve_p9(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info)
{
    return start_server(loop, server, &P9Server::listen, local, info);
}

rp_status join_p9(rp_loop* loop, const echo_server& first, echo_server** server)
{
    return start_server(loop, server, &P9Server::join, static_cast<const P9Server&>(first));
}

rp_status connect_p9(const Order& order, echo_client** client)
{
    return echo_client::start<P9Client>(order, client);
}

} // namespace rp::echo
