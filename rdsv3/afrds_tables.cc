// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDS_INFO_*: the tables that rds-info prints. A row's fields follow one another with no padding. Addresses and ports
// are in network order, and the rest in the host's. illumos's rows are Linux's for IPv4, less some fields at the end.
#include "rdsv3/afrds_host.h"
#include "rdsv3/link.h"
#include "rdsv3/node.h"

#include <boost/endian/conversion.hpp>

namespace rp::rds {

namespace {

struct Layout {
    abi::Table name;
    abi::Table kind; // its name for IPv4
    uint32_t linux_bytes;
    uint32_t illumos_bytes;
};

constexpr Layout layouts[] = {
    {abi::counters, abi::counters, 40, 40},
    {abi::connections, abi::connections, 42, 41},
    {abi::unsent, abi::unsent, 26, 25},
    {abi::unacknowledged, abi::unacknowledged, 26, 25},
    {abi::unread, abi::unread, 26, 25},
    {abi::sockets, abi::sockets, 28, 28},
    {abi::rdma_connections, abi::rdma_connections, 68, 60},
    {abi::connections6, abi::connections, 65, 0},
    {abi::unsent6, abi::unsent, 50, 0},
    {abi::unacknowledged6, abi::unacknowledged, 50, 0},
    {abi::unread6, abi::unread, 50, 0},
    {abi::sockets6, abi::sockets, 52, 0},
    {abi::rdma_connections6, abi::rdma_connections, 92, 0},
};

constexpr uint8_t flag_connecting = 0x02;
constexpr uint8_t flag_connected = 0x04;

} // namespace

// Counts every row, and keeps those that fit. What a row leaves out is zero, and what it has too much is cut.
class Host::Table {
public:
    Table(const Layout& layout, uint32_t row_bytes, Bytes buffer)
        : kind_{layout.kind}, is_ipv6_{layout.name != layout.kind}, row_bytes_{row_bytes}, buffer_{buffer}
    {
    }

    abi::Table kind() const { return kind_; }
    uint64_t bytes() const { return end_; }
    // The tables for IPv6 have IPv4's rows too.
    bool takes(const rp_addr& addr) const { return is_ipv6_ || addr.family != RP_IPV6; }

    void add_counter(const char* name, uint64_t value) { row().text(name, 32).put(value); }

    void add_socket(const rp_afrds_info& info, const rp_afrds_settings& settings)
    {
        row().put(settings.send_bytes).ends(info.local, info.peer).ports(info.local.port, info.peer.port);
        put(settings.receive_bytes).put(settings.inode);
    }

    void add_unread(const Incoming& datagram, uint16_t port)
    {
        row().put(uint64_t{0}).put(datagram.bytes).ends(datagram.local, datagram.node);
        ports(port, datagram.source_port);
    }

    void add_node(const Node& node)
    {
        if (kind_ == abi::connections || kind_ == abi::rdma_connections) {
            for (const Peer& peer : node.peers())
                kind_ == abi::connections ? add_connection(peer) : add_rdma_connection(peer);
            return;
        }
        for (const Socket& socket : node.sockets()) {
            for (const Outgoing& datagram : socket.sent()) {
                if (datagram.was_sent == (kind_ == abi::unacknowledged))
                    add_sent(datagram, datagram.outbox->peer());
            }
        }
    }

private:
    void add_sent(const Outgoing& datagram, const Peer& peer)
    {
        row().put(datagram.sequence).put(datagram.bytes).ends(peer.local(), peer.remote());
        ports(datagram.source_port, datagram.port).put(uint8_t{0}).put(peer.tos());
    }

    void add_connection(const Peer& peer)
    {
        rp_rds_peer_info info;
        peer.describe(info);
        const char* transport = peer.is_local() ? "loopback" : info.provider != nullptr ? info.provider : "";
        const uint8_t flags = info.state == RP_RDS_UP           ? flag_connected
                              : info.state == RP_RDS_CONNECTING ? flag_connecting
                                                                : 0;
        row().put(info.next_send_sequence).put(info.next_receive_sequence).ends(info.local, info.peer);
        text(transport, 16).put(flags).put(peer.tos());
    }

    // iWARP has no path, and so no GIDs.
    void add_rdma_connection(const Peer& peer)
    {
        const Link* link = peer.link();
        if (link == nullptr || !link->is_up())
            return;
        rp_cm_path path{.size = sizeof path};
        if (rp_cm_query_path(link->id(), 0, &path) != RP_OK)
            path = {};
        row().ends(peer.local(), peer.remote()).put(path.local_gid).put(path.peer_gid);
        put(link->send_depth()).put(link->receive_depth()).put(uint32_t{1}).put(uint64_t{0});
        put(peer.tos()).put(path.service_level);
    }

    Table& row()
    {
        at_ = end_;
        end_ += row_bytes_;
        return *this;
    }

    template <class Field>
    Table& put(const Field& field)
    {
        if (end_ <= buffer_.size() && at_ + sizeof field <= end_)
            copy_bytes(&buffer_[at_], &field, sizeof field);
        at_ += sizeof field;
        return *this;
    }

    Table& text(const char* words, size_t bytes)
    {
        const uint64_t next = at_ + bytes;
        while (*words != '\0' && at_ + 1 < next)
            put(*words++);
        at_ = next;
        return *this;
    }

    Table& ends(const rp_addr& local, const rp_addr& peer) { return address(local).address(peer); }

    Table& address(const rp_addr& addr)
    {
        if (is_ipv6_ && addr.family != RP_IPV4)
            return put(addr.ip);
        if (is_ipv6_)
            put(uint64_t{0}).put(uint16_t{0}).put(uint16_t{0xffff});
        const uint8_t ip[] = {addr.ip[0], addr.ip[1], addr.ip[2], addr.ip[3]};
        return put(ip);
    }

    Table& ports(uint16_t local, uint16_t peer)
    {
        return put(boost::endian::native_to_big(local)).put(boost::endian::native_to_big(peer));
    }

    abi::Table kind_;
    bool is_ipv6_;
    uint32_t row_bytes_;
    Bytes buffer_;
    uint64_t at_ = 0;
    uint64_t end_ = 0;
};

void Host::fill(Table& table)
{
    if (table.kind() == abi::counters) {
        for (uint32_t index = 0; const char* name = rp_counter_name(index); ++index) {
            const uint64_t listed = sites_[1].loop != nullptr ? rp_counter_value(sites_[1].loop, index) : 0;
            table.add_counter(name, rp_counter_value(loop(), index) + listed);
        }
    } else if (table.kind() == abi::sockets || table.kind() == abi::unread) {
        const Lock lock{monitor_};
        for (File& file : files_) {
            const rp_afrds_info info = file.describe();
            if (table.takes(info.local) && table.kind() == abi::unread)
                file.for_each_unread([&](const Incoming& datagram) { table.add_unread(datagram, info.local.port); });
            else if (table.takes(info.local) && table.takes(info.peer))
                table.add_socket(info, file.settings());
        }
    } else {
        for (Site& site : std::span{sites_, sites_[1].loop != nullptr ? 2U : 1U}) {
            call_on(site.loop, [&] {
                for (Node* node : site.nodes) {
                    if (node != nullptr && table.takes(node->options().local))
                        table.add_node(*node);
                }
                return RP_OK;
            });
        }
    }
}

// The buffer is sized by the table, never by the caller. The first pass only counts.
rp_status Host::list(int name, rp_afrds_range& wanted, uint32_t& row_bytes)
{
    const Layout* layout =
        std::find_if(layouts, std::end(layouts), [=](const Layout& each) { return each.name == name; });
    if (layout == std::end(layouts))
        return RP_E_UNSUPPORTED;
    row_bytes = system_.abi == RP_AFRDS_LINUX ? layout->linux_bytes : layout->illumos_bytes;
    if (row_bytes == 0)
        return RP_E_UNSUPPORTED;
    const uint64_t capacity = wanted.bytes;
    for (Array<uint8_t> buffer;;) {
        Table table{*layout, row_bytes, {buffer.data(), buffer.size()}};
        fill(table);
        wanted.bytes = table.bytes();
        if (wanted.bytes > capacity)
            return RP_E_TOO_BIG;
        if (wanted.bytes <= buffer.size())
            return wanted.bytes == 0 || system_.copy_out(wanted.addr, buffer.data(), wanted.bytes) ? RP_OK
                                                                                                   : RP_E_BAD_ADDRESS;
        RP_TRY(buffer.allocate(loop(), std::min(capacity, 2 * wanted.bytes)));
    }
}

} // namespace rp::rds
