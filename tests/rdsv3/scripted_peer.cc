// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <algorithm>

#include "tests/rdsv3/scripted_peer.h"

namespace rp::test {

namespace {

constexpr size_t header_size = 48;
constexpr size_t fragment_size = 4096;
constexpr uint32_t receive_count = 300;

void put(Payload& bytes, size_t at, size_t width, uint64_t value)
{
    for (size_t index = width; index-- > 0; value >>= 8)
        bytes[at + index] = static_cast<uint8_t>(value);
}

uint64_t get(const Payload& bytes, size_t at, size_t width)
{
    uint64_t value = 0;
    for (size_t index = 0; index < width; ++index)
        value = value << 8 | bytes.at(at + index);
    return value;
}

// RFC 1071.
uint64_t ones_complement_sum(const Payload& bytes)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < header_size; at += 2) {
        sum += get(bytes, at, 2);
        sum = (sum & 0xffff) + (sum >> 16);
    }
    return sum;
}

} // namespace

Payload Frame::bytes() const
{
    Payload out(header_size + data.size());
    put(out, 0, 8, sequence);
    put(out, 8, 8, ack);
    put(out, 16, 4, length);
    put(out, 20, 2, from);
    put(out, 22, 2, to);
    out[24] = flags;
    out[25] = credits;
    std::copy(extensions.begin(), extensions.end(), out.begin() + 32);
    put(out, 30, 2, ~ones_complement_sum(out));
    std::copy(data.begin(), data.end(), out.begin() + header_size);
    return out;
}

Frame Frame::parse(const Payload& bytes)
{
    UNSIGNED_LONGS_EQUAL(0xffff, ones_complement_sum(bytes));
    UNSIGNED_LONGS_EQUAL(0, get(bytes, 26, 4));
    return {get(bytes, 0, 8),
            get(bytes, 8, 8),
            static_cast<uint32_t>(get(bytes, 16, 4)),
            static_cast<uint16_t>(get(bytes, 20, 2)),
            static_cast<uint16_t>(get(bytes, 22, 2)),
            bytes[24],
            bytes[25],
            {bytes.begin() + 32, bytes.begin() + header_size},
            {bytes.begin() + header_size, bytes.end()}};
}

Payload handshake(size_t bytes, uint8_t major, uint8_t minor, uint8_t minor_mask)
{
    Payload data{127, 0, 0, 1, 127, 0, 0, 1, major, minor, 0, minor_mask};
    data.resize(bytes);
    return data;
}

Payload native_handshake(uint16_t cm_port, uint32_t credits)
{
    Payload data = handshake(32);
    put(data, 14, 2, cm_port);
    put(data, 24, 4, credits);
    std::memcpy(&data[28], "rpo1", 4);
    return data;
}

void ScriptedLink::on_event(void* context, const rp_cm_event* event)
{
    auto& self = *static_cast<ScriptedLink*>(context);
    self.last_event_ = event->type;
    self.is_over = event->is_final;
    if (const auto* data = static_cast<const uint8_t*>(event->private_data); event->private_data_bytes != 0)
        self.peer_handshake.assign(data, data + event->private_data_bytes);
}

void ScriptedLink::on_done(rp_wr* wr)
{
    const auto& request = *static_cast<Request*>(wr->context);
    if (wr->op == RP_OP_RECEIVE && wr->status == RP_OK) {
        const auto* data = static_cast<const uint8_t*>(request.buffer->addr);
        request.link->frames.push_back(Frame::parse({data, data + wr->bytes}));
        wr->flags = 0;
        if (wr->id != nullptr && rp_post(wr->id, wr) == RP_OK)
            return;
    }
    rp_buffer_put(request.buffer);
}

void ScriptedLink::post(rp_op op, const Payload& bytes)
{
    Request& request = requests_.emplace_back(Request{.link = this});
    CHECK_OK(rp_buffer_get(rp_cm_device(id_), bytes.size() + 1, &request.buffer));
    std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(request.buffer->addr));
    request.wr = {.done = on_done, .context = &request, .op = static_cast<uint16_t>(op)};
    request.wr.segment_count = bytes.empty() ? 0 : 1;
    request.wr.segments[0] = {request.buffer->mem, request.buffer->addr, static_cast<uint32_t>(bytes.size())};
    if (rp_post(id_, &request.wr) != RP_OK)
        rp_buffer_put(request.buffer);
}

bool ScriptedLink::shake_hands(rp_status (*start)(rp_cm_id*, const rp_cm_params*), const Payload& private_data)
{
    for (uint32_t count = 0; count < receive_count; ++count)
        post(RP_OP_RECEIVE, Payload(header_size + fragment_size));
    const rp_cm_params params{.size = sizeof params,
                              .private_data = private_data.data(),
                              .private_data_bytes = static_cast<uint32_t>(private_data.size()),
                              .recv_depth = receive_count};
    if (start(id_, &params) != RP_OK)
        return false;
    loop_.run_until([&] { return is_over || last_event_ == RP_CM_ESTABLISHED; });
    return !is_over;
}

bool ScriptedLink::connect(const rp_addr& to, const Payload& private_data, const char* from)
{
    const rp_addr local = address(from);
    CHECK_OK(rp_cm_create(loop_, on_event, this, &id_));
    CHECK_OK(rp_cm_bind(id_, &local));
    CHECK_OK(rp_cm_resolve_addr(id_, &to, 0));
    loop_.run_until([&] { return last_event_ == RP_CM_ADDR_RESOLVED; });
    CHECK_OK(rp_cm_resolve_route(id_, 0));
    loop_.run_until([&] { return last_event_ == RP_CM_ROUTE_RESOLVED; });
    return shake_hands(rp_cm_connect, private_data);
}

void ScriptedLink::adopt(const rp_cm_event& request)
{
    id_ = request.id;
    rp_cm_set_handler(id_, on_event, this);
    on_event(this, &request);
}

bool ScriptedLink::accept(const Payload& private_data)
{
    return shake_hands(rp_cm_accept, private_data);
}

void ScriptedLink::close()
{
    rp_cm_destroy(std::exchange(id_, nullptr));
}

void ScriptedLink::send(const Payload& bytes)
{
    post(RP_OP_SEND, bytes);
}

void ScriptedLink::send_message(Frame frame)
{
    const Payload whole = frame.data;
    frame.length = static_cast<uint32_t>(whole.size());
    size_t at = 0;
    do {
        const size_t end = std::min(at + fragment_size, whole.size());
        frame.data.assign(whole.data() + at, whole.data() + end);
        send(frame);
        at = end;
    } while (at < whole.size());
}

void ScriptedLink::send_map(const std::vector<uint16_t>& congested_ports)
{
    Frame map{.flags = map_flag, .data = Payload(8192)};
    for (const uint16_t port : congested_ports)
        map.data[port / 8] |= 1 << (port % 8);
    send_message(map);
}

Frame ScriptedLink::next_frame()
{
    loop_.run_until([&] { return !frames.empty() || is_over; });
    CHECK_TEXT(!frames.empty(), "the connection ended");
    Frame frame = frames.front();
    frames.pop_front();
    return frame;
}

Frame ScriptedLink::next_message()
{
    Frame message = next_frame();
    while (message.from == 0 && message.to == 0 && message.data.empty())
        message = next_frame();
    while (message.data.size() < message.length) {
        UNSIGNED_LONGS_EQUAL(0, message.data.size() % fragment_size);
        const Frame more = next_frame();
        CHECK(more.sequence == message.sequence && more.length == message.length && more.flags == message.flags);
        message.data.insert(message.data.end(), more.data.begin(), more.data.end());
    }
    UNSIGNED_LONGS_EQUAL(message.length, message.data.size());
    return message;
}

Frame ScriptedLink::next_datagram()
{
    Frame message = next_message();
    while (message.flags == map_flag)
        message = next_message();
    return message;
}

void ScriptedLink::await_ack(uint64_t sequence)
{
    while (next_frame().ack != sequence) {
    }
}

void ScriptedLink::await_end()
{
    loop_.run_until([&] { return is_over; });
}

void ScriptedTest::teardown()
{
    rp_cm_destroy(listener);
    for (ScriptedLink& each : links)
        each.close();
    RdsTest::teardown();
}

rp_addr ScriptedTest::listen(const char* host)
{
    const auto on_request = [](void* context, const rp_cm_event* event) {
        auto& self = *static_cast<ScriptedTest*>(context);
        self.requests.emplace_back(&self.link())->adopt(*event);
    };
    const rp_addr local = address(host);
    rp_cm_info info{.size = sizeof info};
    CHECK_OK(rp_cm_create(loop, on_request, this, &listener));
    CHECK_OK(rp_cm_bind(listener, &local));
    CHECK_OK(rp_cm_listen(listener, 0));
    CHECK_OK(rp_cm_query(listener, &info));
    return info.local;
}

ScriptedLink& ScriptedTest::next_request()
{
    loop.run_until([&] { return !requests.empty(); });
    ScriptedLink& request = *requests.front();
    requests.pop_front();
    return request;
}

} // namespace rp::test
