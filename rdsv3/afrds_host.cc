// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/afrds_host.h"

#include "core/util/report.h"
#include "core/util/sized.h"
#include "rdsv3/node.h"

namespace rp::rds {

namespace {

// One machine's programs share these, and RDS's own modules have no limit.
constexpr uint32_t peers_per_node = 16384;

// Takes the first address from a list with commas.
rp_status take_address(const char*& list, rp_addr& addr)
{
    char text[RP_ADDR_TEXT_BYTES]{};
    for (size_t length = 0; *list != '\0' && *list != ','; ++length) {
        if (length + 1 == sizeof text)
            return RP_E_BAD_ADDRESS;
        text[length] = *list++;
    }
    list += *list == ',' ? 1 : 0;
    RP_TRY(rp_addr_parse(text, 0, &addr));
    return addr.port == 0 && !is_wildcard(addr) ? RP_OK : RP_E_BAD_ADDRESS;
}

rp_status start_loop(const char* provider, rp_loop*& loop)
{
    const rp_loop_options options{.size = sizeof options, .flags = RP_LOOP_BACKGROUND, .provider = provider};
    return rp_loop_create(&options, &loop);
}

bool is_complete(const rp_afrds_system& system)
{
    return (system.abi == RP_AFRDS_LINUX || system.abi == RP_AFRDS_ILLUMOS) && system.copy_in != nullptr &&
           system.copy_out != nullptr && system.read_data != nullptr && system.write_data != nullptr &&
           system.write_control != nullptr && system.pin != nullptr && system.unpin != nullptr &&
           system.query != nullptr && system.wake != nullptr;
}

} // namespace

rp_status Host::make(const rp_afrds_options* given, rp_afrds_host*& host)
{
    rp_afrds_options options;
    rp_afrds_system system;
    RP_TRY(load_sized(given, options));
    RP_TRY(load_sized(options.system, system));
    if (!is_complete(system) || options.cm_port > UINT16_MAX)
        return RP_E_INVALID;
    options.iwarp_addresses = or_default(options.iwarp_addresses, "");
    rp_addr addr;
    for (const char* rest = options.iwarp_addresses; *rest != '\0';)
        RP_TRY(take_address(rest, addr));

    rp_loop* plain = nullptr;
    rp_loop* listed = nullptr;
    RP_TRY(start_loop(options.provider, plain));
    rp_status status = *options.iwarp_addresses != '\0' ? start_loop(nullptr, listed) : RP_OK;
    if (status == RP_OK) {
        host = create<Host>(plain, options, system, plain, listed);
        if (host != nullptr)
            return RP_OK;
        status = RP_E_NO_MEMORY;
    }
    if (listed != nullptr)
        rp_loop_destroy(listed);
    rp_loop_destroy(plain);
    return status;
}

Host::Host(const rp_afrds_options& options, const rp_afrds_system& system, rp_loop* plain, rp_loop* listed)
    : options_{options}, system_{system}
{
    sites_[0].loop = plain;
    sites_[1].loop = listed;
}

// A closed file that still lends memory has no use for its host, and is gone when its loop is.
rp_status Host::close()
{
    if (const Lock lock{monitor_}; !files_.empty())
        return RP_E_BUSY;
    for (Site& site : sites_) {
        if (site.loop == nullptr)
            continue;
        call_on(site.loop, [&] {
            for (Node* node : site.nodes)
                rp_rds_node_destroy(node);
            return RP_OK;
        });
    }
    if (sites_[1].loop != nullptr)
        rp_loop_destroy(sites_[1].loop);
    rp_loop* const last = loop();
    destroy(last, this);
    const rp_status status = rp_loop_destroy(last);
    return status != RP_E_UNDELIVERED ? status : RP_OK;
}

bool Host::is_listed(const rp_addr& local) const
{
    rp_addr addr;
    for (const char* rest = options_.iwarp_addresses; *rest != '\0' && take_address(rest, addr) == RP_OK;) {
        if (compare_hosts(addr, local) == 0)
            return true;
    }
    return false;
}

rp_addr Host::node_at(const rp_addr& addr) const
{
    rp_addr node = addr;
    node.port = static_cast<uint16_t>(
        or_default(options_.cm_port, addr.family == RP_IPV6 ? RP_RDS_CM_PORT_IPV6 : RP_RDS_CM_PORT));
    return node;
}

rp_status Host::node_for(const rp_addr& local, Node*& node)
{
    Site& site = sites_[is_listed(local) ? 1 : 0];
    Node** const begin = site.nodes + (is_loopback(local) ? max_nodes : 0);
    Node** const end = begin + max_nodes;
    Node** place = std::find_if(
        begin, end, [&](Node* each) { return each != nullptr && compare_hosts(each->options().local, local) == 0; });
    if (place != end) {
        node = *place;
        return RP_OK;
    }
    place = std::find(begin, end, nullptr);
    if (place == end)
        place = std::find_if(begin, end, [](Node* each) { return each->sockets().empty(); });
    if (place == end) {
        report_limit(site.loop, "rds: a bind is refused, as sockets are bound to 128 other addresses", local);
        return RP_E_NO_RESOURCES;
    }
    RP_TRY(start_node(site.loop, local, node));
    rp_rds_node_destroy(std::exchange(*place, node));
    return RP_OK;
}

// A loopback address needs no device, and reaches only itself. Linux and illumos never give a peer up.
rp_status Host::start_node(rp_loop* on, const rp_addr& local, Node*& node) const
{
    const rp_rds_node_options options{
        .size = sizeof options, .local = node_at(local), .max_peers = peers_per_node, .give_up_ns = RP_FOREVER};
    rp_rds_node* made = nullptr;
    const bool listens = !is_loopback(local) || is_listed(local);
    const bool is_served = !listens || is_listed(local) || options_.provider != nullptr;
    const rp_status status = is_served ? Node::make(on, &options, made, listens) : RP_E_NO_PROVIDER;
    if (status == RP_E_NO_DEVICE || status == RP_E_NO_PROVIDER || status == RP_E_ADDRESS_NOT_LOCAL) {
        report_limit(on,
                     "rds: a bind is refused, as no RDMA device has the address; software iWARP must be turned on "
                     "before the RDS module is loaded, and serves only those in iwarp_addresses",
                     local);
        return RP_E_ADDRESS_NOT_LOCAL;
    }
    RP_TRY(status);
    node = static_cast<Node*>(made);
    if (node->pool().share() == RP_OK)
        return RP_OK;
    node->close();
    return RP_E_NO_MEMORY;
}

void Host::add(File& file)
{
    const Lock lock{monitor_};
    files_.push_back(file);
}

void Host::remove(File& file)
{
    const Lock lock{monitor_};
    erase(files_, file);
}

} // namespace rp::rds
