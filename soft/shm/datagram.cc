// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A UD queue pair. A datagram is one packet. It is dropped where a card would drop it, and when its receiver has long
// made no room, so that a stopped process holds up nobody's send queue.
#include "soft/shm/queue_pair.h"

#include <boost/endian/conversion.hpp>

#include <netinet/in.h>

#include <algorithm>

namespace rp::shm {
namespace {

using boost::endian::store_big_u16;
using boost::endian::store_big_u32;

constexpr uint64_t max_wait_for_room_ns = 200 * RP_MILLISECOND;

// The IP header of RoCE v2, as a card gives it: IPv6's fills the 40 bytes, and IPv4's is the last 20.
void write_route_header(const Destination& to, uint32_t bytes, uint8_t* header)
{
    constexpr uint32_t transport_bytes = 8 + 12 + 8 + 4; // UDP, BTH, DETH and ICRC
    constexpr uint32_t ipv4_bytes = 20;
    const uint32_t length = round_up(bytes, 4U) + transport_bytes;
    if (!is_ipv4(to.gid)) {
        store_big_u32(header, 6U << 28 | to.traffic_class << 20 | (to.flow_label & 0xfffff));
        store_big_u16(header + 4, length);
        header[6] = IPPROTO_UDP;
        header[7] = to.hop_limit;
        std::ranges::copy(to.source, header + 8);
        std::ranges::copy(to.gid, header + 24);
        return;
    }
    uint8_t* ip = header + route_header_bytes - ipv4_bytes;
    store_big_u32(ip, 0x45U << 24 | to.traffic_class << 16 | (length + ipv4_bytes));
    ip[8] = to.hop_limit;
    ip[9] = IPPROTO_UDP;
    std::copy_n(to.source.end() - 4, 4, ip + 12);
    std::copy_n(to.gid.end() - 4, 4, ip + 16);
    uint32_t sum = 0;
    for (uint32_t at = 0; at < ipv4_bytes; at += 2)
        sum += boost::endian::load_big_u16(ip + at);
    while (sum > 0xffff)
        sum = (sum & 0xffff) + (sum >> 16);
    store_big_u16(ip + 10, ~sum);
}

} // namespace

// False if it must wait for room.
bool QueuePair::send_datagram(Work& work)
{
    Destination to{};
    locate_destination(work, to);
    // A copy, since the memory may be in more pieces than a packet takes.
    uint8_t whole[route_header_bytes + mtu_bytes];
    std::fill_n(whole, route_header_bytes, 0);
    write_route_header(to, work.bytes, whole);
    Fault fault = work.bytes > mtu_bytes ? Fault::too_long : Fault::none;
    for (uint32_t offset = 0; fault == Fault::none && offset < work.bytes;) {
        Extents pieces;
        fault = locate_local(work.tag, Access::read, offset, work.bytes - offset, pieces);
        for (const iovec& piece : pieces.items()) {
            copy_bytes(whole + route_header_bytes + offset, piece.iov_base, piece.iov_len);
            offset += piece.iov_len;
        }
    }
    if (fault != Fault::none) {
        give_up(work, fault, false);
        return true;
    }

    Extents payload;
    payload.add(whole, route_header_bytes + work.bytes);
    const Packet packet{.kind = Kind::datagram,
                        .flags = static_cast<uint8_t>(work.flags & (solicited | with_immediate)),
                        .to = to.qp_number,
                        .from = number(),
                        .offset = is_ipv4(to.gid) ? 4U : 6U,
                        .bytes = payload.bytes(),
                        .key = to.qkey,
                        .immediate = work.immediate,
                        .addr = hash_bytes(to.gid)};
    const bool is_multicast = to.qp_number == multicast_number;
    for (; sent_ < (is_multicast ? Node::max_multicast_nodes : 1); ++sent_) {
        Link* way = nullptr;
        if ((is_multicast ? node.link_to_multicast_node(sent_, way) : node.link_to(to.qp_number, way)) == 0) {
            requester_.use(way);
            reached_ = to.qp_number;
            if (!way->send(packet, payload, requester_) && !way->is_stalled) {
                if (!stall_.is_running())
                    stall_.start(max_wait_for_room_ns);
                return false;
            }
        } else if (!is_multicast && reached_ != to.qp_number) {
            on_unreachable(to.qp_number);
        }
        stall_.stop();
    }
    return true;
}

void QueuePair::on_stall()
{
    if (link() != nullptr)
        link()->is_stalled = true;
    transmit();
}

void QueuePair::on_datagram(const Packet& packet, Payload& payload)
{
    if (state_ == State::init)
        return on_refused(packet, Fault::not_ready);
    if (type_ != Type::ud)
        return on_refused(packet, Fault::wrong_peer);
    if ((state_ != State::rtr && state_ != State::rts) || payload.is_lent() || packet.bytes != payload.left() ||
        packet.bytes - route_header_bytes > mtu_bytes)
        return;
    if (packet.key != attributes.qkey)
        return on_refused(packet, Fault::wrong_qkey);
    if (!take_receive(receive_))
        return on_refused(packet, Fault::no_receive);

    bool must_resend = false;
    const auto locate = [&](uint32_t offset, uint32_t left, Extents& to) {
        return locate_local(receive_.tag, Access::write, offset, left, to);
    };
    const Fault fault = packet.bytes > receive_.bytes ? Fault::too_long : place(payload, 0, false, must_resend, locate);
    on_received(receive_, packet, fault);
    if (fault != Fault::none)
        fail(fault, true);
}

} // namespace rp::shm
