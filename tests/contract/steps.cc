// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/contract/steps.h"

#include <algorithm>

namespace rp::contract {
namespace {

// Does not repeat from page to page, so that misplaced bytes show.
uint8_t pattern(uint32_t seed, uint32_t offset)
{
    return seed == 0 ? 0 : static_cast<uint8_t>((offset + seed * 0x01234567U) * 0x9e3779b1U >> 24);
}

bool check_reached(Rig& t, const End& end, rp_cm_event_type type, Place place = {})
{
    if (!end.saw(type))
        t.fail(place, "the id ended early: ", rp_status_name(end.final_status));
    return end.saw(type);
}

} // namespace

rp_cm_info query(Rig& t, const End& end)
{
    rp_cm_info info{.size = sizeof info};
    if (t.open())
        EXPECT_OK(rp_cm_query(end.id, &info));
    return info;
}

bool same_host(const rp_addr& left, const rp_addr& right)
{
    return left.family == right.family && std::ranges::equal(left.ip, right.ip);
}

End& listen(Rig& t, const rp_addr& local, bool datagram)
{
    End& listener = t.create_end(datagram);
    if (t.open() && EXPECT_OK(rp_cm_bind(listener.id, &local)))
        EXPECT_OK(rp_cm_listen(listener.id, 0));
    return listener;
}

void expect_private_data(Rig& t, const End& end, uint32_t bytes, uint32_t seed, Place place)
{
    const ConstBytes data{end.private_data, end.private_data_bytes};
    if (t.check(data.size() >= bytes, "all the private data came", place))
        t.check(holds(data.first(bytes), seed) && holds(data.subspan(bytes), 0), "the private data is intact", place);
}

Script resolve(Rig& t, End& client, const rp_addr& peer)
{
    EXPECT(peer.port != 0);
    EXPECT_OK(rp_cm_resolve_addr(client.id, &peer, t.config.patience_ns));
    AWAIT(client.saw(RP_CM_ADDR_RESOLVED) || client.over());
    if (!check_reached(t, client, RP_CM_ADDR_RESOLVED))
        co_return;
    EXPECT(rp_cm_device(client.id) != nullptr);
    EXPECT_OK(rp_cm_resolve_route(client.id, t.config.patience_ns));
    AWAIT(client.saw(RP_CM_ROUTE_RESOLVED) || client.over());
    check_reached(t, client, RP_CM_ROUTE_RESOLVED);
}

Script route(Rig& t, Link& link)
{
    if (link.client != nullptr)
        co_return;
    if (link.listener == nullptr)
        link.listener = &listen(t, t.config.local, link.datagram);
    link.client = &t.create_end(link.datagram);
    const rp_addr peer = query(t, *link.listener).local;
    co_await resolve(t, *link.client, peer);
}

Script request(Rig& t, Link& link)
{
    if (link.server != nullptr)
        co_return;
    co_await route(t, link);
    const uint32_t before = link.listener->requests;
    link.connect.timeout_ns = link.accept.timeout_ns = t.config.patience_ns;
    EXPECT_OK(rp_cm_connect(link.client->id, &link.connect));
    AWAIT(link.listener->requests != before || link.client->over());
    if (link.listener->requests == before)
        t.fail({}, "no request came: ", rp_status_name(link.client->final_status));
    link.server = link.listener->latest;
}

Script establish(Rig& t, Link& link)
{
    co_await request(t, link);
    EXPECT_OK(rp_cm_accept(link.server->id, &link.accept));
    AWAIT(link.client->saw(RP_CM_ESTABLISHED) || link.client->over());
    check_reached(t, *link.client, RP_CM_ESTABLISHED);
    AWAIT(link.server->saw(RP_CM_ESTABLISHED) || link.server->over());
    check_reached(t, *link.server, RP_CM_ESTABLISHED);
}

Script open(Rig& t, Link& link)
{
    co_await establish(t, link);
    co_await exchange(t, *link.client, *link.server);
}

Script exchange(Rig& t, End& from, End& to, uint32_t bytes)
{
    const rp_segment sink = filled(t.buffer(to, bytes + 1), 0);
    Request& received = receive(t, to, sink);
    co_await t.pause();
    Request& sent = send(t, from, filled(t.buffer(from, bytes), received.serial));
    co_await succeed(t, sent);
    co_await succeed(t, received);
    EXPECT_EQUAL(bytes, sent.bytes);
    EXPECT_EQUAL(bytes, received.bytes);
    EXPECT_EQUAL(0, received.flags);
    EXPECT(holds(part(sink, 0, bytes), received.serial));
    EXPECT(holds(part(sink, bytes, 1), 0));
}

Script succeed(Rig& t, Request& request, Place place)
{
    while (request.pending)
        co_await t.change("the request completes", place);
    t.check_status(RP_OK, request.status, "the request's status", place);
}

Script both_end(Rig& t, Link& link)
{
    AWAIT(link.client->over());
    AWAIT(link.server->over());
    EXPECT_EQUAL(RP_CM_DISCONNECTED, link.client->final_type);
    EXPECT_EQUAL(RP_CM_DISCONNECTED, link.server->final_type);
}

Request& receive(Rig& t, End& end, rp_segment sink, Place place)
{
    return t.post(end, t.prepare(RP_OP_RECEIVE, sink), place);
}

Request& send(Rig& t, End& end, rp_segment source, Place place)
{
    return t.post(end, t.prepare(RP_OP_SEND, source), place);
}

Request& expose(Rig& t, End& end, rp_segment segment, uint32_t flags, Place place)
{
    return t.post(end, t.prepare(RP_OP_EXPOSE, segment, flags), place);
}

Request& revoke(Rig& t, End& end, const Request& exposure, Place place)
{
    Request& request = t.prepare(RP_OP_REVOKE);
    request.remote_key = exposure.remote_key;
    return t.post(end, request, place);
}

Request& aim(Rig& t, rp_op op, rp_segment local, const Request& exposure, uint32_t offset)
{
    Request& request = t.prepare(op, local);
    request.remote_addr = exposure.remote_addr + offset;
    request.remote_key = exposure.remote_key;
    return request;
}

rp_segment part(rp_segment whole, uint32_t offset, uint32_t bytes)
{
    if (offset + bytes > whole.bytes)
        return {};
    return {whole.mem, static_cast<uint8_t*>(whole.addr) + offset, bytes};
}

Bytes bytes_of(rp_segment segment)
{
    return {static_cast<uint8_t*>(segment.addr), segment.bytes};
}

void fill(Bytes bytes, uint32_t seed, uint32_t offset)
{
    for (uint8_t& byte : bytes)
        byte = pattern(seed, offset++);
}

bool holds(ConstBytes bytes, uint32_t seed, uint32_t offset)
{
    return std::ranges::all_of(bytes, [&](uint8_t byte) { return byte == pattern(seed, offset++); });
}

rp_segment filled(rp_segment segment, uint32_t seed, uint32_t offset)
{
    fill(bytes_of(segment), seed, offset);
    return segment;
}

bool holds(rp_segment segment, uint32_t seed, uint32_t offset)
{
    return holds(bytes_of(segment), seed, offset);
}

} // namespace rp::contract
