// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A scripted 9P peer on the raw connection manager, and a user of the transport that records its events.
// The messages are built here from the protocol's manual, without the transport's own code.
#pragma once

#include "rdmaport/cm.h"
#include "rdmaport/p9.h"

#include <cstring>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <utility>

#include "tests/support/loop_log.h"
#include "tests/support/test_loop.h"

namespace rp::test {

using Frame = std::vector<uint8_t>;

enum : uint8_t { Rlerror = 7, Tversion = 100, Rversion, Tflush = 108, Rflush, Tread = 116, Rread, Twrite, Rwrite };
constexpr uint16_t no_tag = 0xffff;

inline Frame little(uint32_t value, int bytes)
{
    Frame out;
    for (; bytes != 0; --bytes, value >>= 8)
        out.push_back(static_cast<uint8_t>(value));
    return out;
}

inline Frame operator+(Frame left, const Frame& right)
{
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

inline Frame frame(uint8_t type, uint16_t tag, const Frame& body = {})
{
    return little(7 + body.size(), 4) + Frame{type} + little(tag, 2) + body;
}

inline Frame sized(uint8_t type, uint16_t tag, uint32_t total_bytes)
{
    return frame(type, tag, random_bytes(total_bytes - 7, tag));
}

inline Frame version(uint8_t type, uint32_t msize)
{
    return frame(type, no_tag, little(msize, 4) + little(8, 2) + Frame{'9', 'P', '2', '0', '0', '0', '.', 'L'});
}

inline Frame flush(uint16_t tag, uint16_t old_tag)
{
    return frame(Tflush, tag, little(old_tag, 2));
}

inline uint16_t tag_of(const Frame& message)
{
    return message.at(5) | message.at(6) << 8;
}

class Inbox {
public:
    explicit Inbox(TestLoop& its_loop) : loop{its_loop} {}

    Frame next()
    {
        loop.run_until([&] { return !messages.empty() || ended; });
        CHECK_TEXT(!messages.empty(), "the connection ended before the message came");
        Frame message = std::move(messages.front());
        messages.pop_front();
        return message;
    }

    rp_status await_end()
    {
        loop.run_until([&] { return ended.has_value(); });
        return ended.value_or(RP_OK);
    }

    void await_up()
    {
        loop.run_until([&] { return up || ended; });
        CHECK(up);
    }

    TestLoop& loop;
    std::deque<Frame> messages;
    bool up = false;
    std::optional<rp_status> ended;
};

// Posts no receive of its own accord, so a message that it did not allow for ends the connection.
class RawPeer : public Inbox {
public:
    using Inbox::Inbox;
    RawPeer(const RawPeer&) = delete;

    ~RawPeer()
    {
        close();
        while (!requests_.empty())
            rp_loop_run(loop, RP_MILLISECOND);
    }

    void close()
    {
        rp_cm_destroy(std::exchange(id_, nullptr));
        rp_cm_destroy(std::exchange(listener_, nullptr));
    }

    void dial(const rp_addr& peer)
    {
        CHECK_OK(rp_cm_create(loop, on_event, this, &id_));
        CHECK_OK(rp_cm_resolve_addr(id_, &peer, 0));
    }

    rp_addr listen()
    {
        const rp_addr local = address("127.0.0.1");
        rp_cm_info info{.size = sizeof info};
        CHECK_OK(rp_cm_create(loop, on_event, this, &listener_));
        CHECK_OK(rp_cm_bind(listener_, &local));
        CHECK_OK(rp_cm_listen(listener_, 0));
        CHECK_OK(rp_cm_query(listener_, &info));
        return info.local;
    }

    void allow(uint32_t count, uint32_t bytes)
    {
        while (count-- != 0)
            post(RP_OP_RECEIVE, Frame(bytes));
    }

    void send(const Frame& message) { post(RP_OP_SEND, message); }

    // As Linux's client does: one receive of msize before each request.
    void request(const Frame& message)
    {
        allow(1, msize);
        send(message);
    }

    uint32_t msize = 8192;
    uint32_t private_data_bytes = 0;
    bool accepts = true;

private:
    struct Request : rp_wr {
        const rp_buffer* buffer;
    };

    void post(rp_op op, const Frame& bytes)
    {
        Request& request = requests_.emplace_back();
        request.done = on_done;
        request.context = this;
        request.op = op;
        if (!bytes.empty()) {
            CHECK_OK(rp_buffer_get(rp_cm_device(id_), bytes.size(), &request.buffer));
            std::memcpy(request.buffer->addr, bytes.data(), bytes.size());
            request.segments[request.segment_count++] = {request.buffer->mem, request.buffer->addr,
                                                         static_cast<uint32_t>(bytes.size())};
        }
        CHECK_OK(rp_post(id_, &request));
    }

    static void on_done(rp_wr* wr)
    {
        auto& peer = *static_cast<RawPeer*>(wr->context);
        if (wr->op == RP_OP_RECEIVE && wr->status == RP_OK) {
            const auto* start = static_cast<const uint8_t*>(wr->segments[0].addr);
            peer.messages.emplace_back(start, start + wr->bytes);
        }
        rp_buffer_put(static_cast<Request*>(wr)->buffer);
        peer.requests_.remove_if([&](const Request& request) { return &request == wr; });
    }

    static void on_event(void* context, const rp_cm_event* event)
    {
        auto& peer = *static_cast<RawPeer*>(context);
        const rp_cm_params params{.size = sizeof params, .send_depth = 300, .recv_depth = 300};
        rp_status status = RP_OK;
        peer.private_data_bytes += event->private_data_bytes;
        if (event->is_final) {
            peer.ended = event->status;
        } else if (event->type == RP_CM_ADDR_RESOLVED) {
            status = rp_cm_resolve_route(event->id, 0);
        } else if (event->type == RP_CM_ROUTE_RESOLVED) {
            status = rp_cm_connect(event->id, &params);
        } else if (event->type == RP_CM_CONNECT_REQUEST) {
            peer.id_ = event->id;
            status = peer.accepts ? rp_cm_accept(event->id, &params) : RP_OK;
        } else if (event->type == RP_CM_ESTABLISHED) {
            peer.up = true;
        }
        if (status != RP_OK)
            peer.ended = status;
    }

    rp_cm_id* listener_ = nullptr;
    rp_cm_id* id_ = nullptr;
    std::list<Request> requests_;
};

class User : public Inbox {
public:
    using Inbox::Inbox;
    User(const User&) = delete;
    ~User() { close(); }

    void close() { rp_p9_close(std::exchange(conn, nullptr)); }
    rp_status send(const Frame& message) const { return rp_p9_send(conn, message.data(), message.size(), nullptr, 0); }

    rp_p9_info info() const
    {
        rp_p9_info answer{.size = sizeof answer};
        CHECK_OK(rp_p9_query(conn, &answer));
        return answer;
    }

    void expect_protocol_error(const char* words)
    {
        CHECK_STATUS(RP_E_PROTOCOL, await_end());
        STRCMP_CONTAINS(words, problem.c_str());
        CHECK(messages.empty());
    }

    static void on_event(void* context, const rp_p9_event* event)
    {
        auto& user = *static_cast<User*>(context);
        ++user.events;
        if (event->type == RP_P9_CONNECTED) {
            user.up = true;
        } else if (event->type == RP_P9_WRITABLE) {
            ++user.writable;
        } else if (event->type == RP_P9_SHUTDOWN) {
            user.messages_before_shutdown = user.messages.size();
        } else if (event->type == RP_P9_CLOSED) {
            user.ended = event->status;
            user.problem = event->problem != nullptr ? event->problem : "";
        }
        if (user.hook)
            user.hook(*event);
        // After the hook, since the bytes must outlast a close.
        if (event->type == RP_P9_MESSAGE) {
            const auto* start = static_cast<const uint8_t*>(event->message);
            user.messages.emplace_back(start, start + event->bytes);
        }
    }

    rp_p9_conn* conn = nullptr;
    std::function<void(const rp_p9_event&)> hook;
    std::string problem;
    std::optional<size_t> messages_before_shutdown;
    uint32_t events = 0, writable = 0;
};

} // namespace rp::test
