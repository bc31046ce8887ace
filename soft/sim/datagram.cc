// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Unreliable datagrams and multicast. They overtake each other, and one that finds no receive is dropped in silence.
#include "soft/sim/host.h"

#include <cstring>

namespace rp::sim {
namespace {

constexpr uint32_t multicast_qp = 0xffffff;

rp_destination destination_of_group(const rp_addr& group, uint32_t qkey)
{
    rp_destination destination{.qp_number = multicast_qp, .qkey = qkey, .lid = 0xc000, .is_global = true};
    if (group.family == RP_IPV6) {
        std::memcpy(destination.gid, group.ip, sizeof group.ip);
    } else {
        destination.gid[10] = destination.gid[11] = 0xff;
        std::memcpy(destination.gid + 12, group.ip, 4);
    }
    return destination;
}

bool same_gid(const rp_destination& left, const rp_destination& right)
{
    return std::memcmp(left.gid, right.gid, sizeof left.gid) == 0;
}

// RoCE v2 over IPv4 leaves its IP header in the last 20 bytes, and anything at all in the first.
void put_ipv4_header(uint8_t* header, const rp_addr& source, Random& random)
{
    std::generate_n(header, 20, [&] { return static_cast<uint8_t>(random.next()); });
    uint8_t* ip = header + 20;
    ip[0] = 0x45;
    std::memcpy(ip + 12, source.ip, 4);
    uint32_t sum = 0;
    for (size_t at = 0; at < 20; at += 2)
        sum += ip[at] << 8 | ip[at + 1];
    const uint32_t checksum = 0xffff - sum % 0xffff;
    ip[10] = static_cast<uint8_t>(checksum >> 8);
    ip[11] = static_cast<uint8_t>(checksum);
}

} // namespace

rp_destination Endpoint::destination() const
{
    rp_destination ours{.qp_number = number, .qkey = datagram_qkey, .lid = nic->lid(), .is_global = nic->lid() == 0};
    if (ours.is_global)
        nic->put_gid(local_.family, ours.gid);
    return ours;
}

void Endpoint::join(os_membership& membership)
{
    membership.destination = destination_of_group(membership.group, datagram_qkey);
    Membership& ours = memberships_.emplace_back(Membership{&membership});
    host.after(Stage::wire, [this, &ours] {
        if (ours.membership == nullptr)
            return;
        ours.is_attached = !host.suffers(RP_SIM_FAIL_QUEUE);
        core_membership_changed(ours.membership, ours.is_attached ? RP_OK : RP_E_NO_RESOURCES);
    });
}

void Endpoint::leave(const os_membership& membership)
{
    for (Membership& ours : memberships_) {
        if (ours.membership == &membership)
            ours = {};
    }
}

void Endpoint::send_datagram(const WorkPtr& work)
{
    rp_destination to = os_wr_of(work->wr)->address_handle->destination;
    to.qp_number = work->wr->destination->qp_number;
    to.qkey = work->wr->destination->qkey;
    for (const auto& other : sim().hosts) {
        for (Endpoint& target : other->endpoints) {
            if (target.wants(to) && !host.suffers(RP_SIM_LOSE_DATAGRAM))
                host.after(Stage::wire, [&target, work, to] { target.take_datagram(*work, to); });
        }
    }
}

bool Endpoint::wants(const rp_destination& to) const
{
    if (!is_datagram_ || !has_queue_pair_ || is_over() || to.qkey != datagram_qkey)
        return false;
    if (to.qp_number != multicast_qp)
        return to.qp_number == number && (nic->lid() != 0 ? to.lid == nic->lid() : same_gid(to, destination()));
    return std::any_of(memberships_.begin(), memberships_.end(), [&](const Membership& ours) {
        return ours.is_attached && same_gid(ours.membership->destination, to);
    });
}

void Endpoint::take_datagram(const Work& datagram, const rp_destination& to)
{
    const Endpoint& sender = *datagram.endpoint;
    if (!wants(to) || receives_.posted.empty() || !sender.nic->reaches(*nic))
        return;
    const WorkPtr receive = std::move(receives_.posted.front());
    receives_.posted.pop_front();

    uint8_t header[OS_DATAGRAM_HEADER_BYTES] = {0x60};
    if (nic->lid() == 0 && sender.local_.family == RP_IPV4)
        put_ipv4_header(header, sender.local_, sim().random);
    else
        sender.nic->put_gid(RP_IPV6, header + 8);
    const rp_buffer& room = *os_wr_of(receive->wr)->header;
    const rp_segment header_segment{room.mem, room.addr, sizeof header};
    Mapping& mapping = *mapping_of(*os_mem_of(&header_segment));
    mapping.write(mapping.offset_of(room.addr), header);

    receive->scatter(datagram.payload);
    receive->bytes = datagram.bytes + OS_DATAGRAM_HEADER_BYTES;
    receive->flags = datagram.flags & RP_WR_IMMEDIATE;
    receive->immediate = datagram.immediate;
    *receive->wr->destination = {.qp_number = sender.number, .lid = sender.nic->lid(), .is_global = to.is_global};
    cq().push(receive, RP_OK);
}

} // namespace rp::sim
