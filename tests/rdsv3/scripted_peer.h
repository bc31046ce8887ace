// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An RDS peer made of raw connection-manager calls and hand-built bytes. It shares no code with rdsv3/.
#pragma once

#include "rdmaport/cm.h"

#include <deque>

#include "tests/rdsv3/fixture.h"

namespace rp::test {

enum : uint8_t { map_flag = 1, ack_flag = 2, resent_flag = 4 };

struct Frame {
    uint64_t sequence = 0;
    uint64_t ack = 0;
    uint32_t length = 0;
    uint16_t from = 0;
    uint16_t to = 0;
    uint8_t flags = 0;
    uint8_t credits = 0;
    Payload extensions;
    Payload data;

    Payload bytes() const;
    static Frame parse(const Payload& bytes);
};

// Private data for IPv4 from 127.0.0.1 to itself, of illumos's length (24) or Linux's (32).
Payload handshake(size_t bytes, uint8_t major = 3, uint8_t minor = 1, uint8_t minor_mask = 3);
// The same from one of our own nodes.
Payload native_handshake(uint16_t cm_port, uint32_t credits);

// One connection. It is handed requests by a ScriptedListener, or dials.
class ScriptedLink {
public:
    explicit ScriptedLink(TestLoop& loop) : loop_{loop} {}
    ScriptedLink(const ScriptedLink&) = delete;

    // These wait for the outcome: true once the connection is up.
    bool connect(const rp_addr& to, const Payload& private_data, const char* from = "127.0.0.1");
    bool accept(const Payload& private_data);
    void adopt(const rp_cm_event& request);
    void close();

    void send(const Payload& bytes);
    void send(const Frame& frame) { send(frame.bytes()); }
    // Sets the length, and cuts the data into fragments.
    void send_message(Frame frame);
    void send_map(const std::vector<uint16_t>& congested_ports);

    Frame next_frame();
    // Joins fragments, and steps over ack frames.
    Frame next_message();
    // Steps over congestion maps too.
    Frame next_datagram();
    void await_ack(uint64_t sequence);
    void await_end();

    bool is_over = false;
    Payload peer_handshake;
    std::deque<Frame> frames;

private:
    struct Request {
        rp_wr wr{};
        ScriptedLink* link;
        const rp_buffer* buffer;
    };

    static void on_event(void* context, const rp_cm_event* event);
    static void on_done(rp_wr* wr);
    void post(rp_op op, const Payload& bytes);
    bool shake_hands(rp_status (*start)(rp_cm_id*, const rp_cm_params*), const Payload& private_data);

    TestLoop& loop_;
    rp_cm_id* id_ = nullptr;
    uint32_t last_event_ = 0;
    std::list<Request> requests_;
};

struct ScriptedTest : RdsTest {
    std::list<ScriptedLink> links;
    rp_cm_id* listener = nullptr;
    std::deque<ScriptedLink*> requests;

    void teardown() override;
    ScriptedLink& link() { return links.emplace_back(loop); }
    rp_addr listen(const char* host = "127.0.0.1");
    ScriptedLink& next_request();
};

} // namespace rp::test
