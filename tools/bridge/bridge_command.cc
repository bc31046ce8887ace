// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdmaport/cm.h"
#include "tools/bridge/bridge_thread.h"
#include "tools/bridge/sockets.h"
#include "tools/common/command.h"
#include "tools/common/counters.h"
#include "tools/common/parse.h"

#include <algorithm>

namespace rp::cli {
namespace {

constexpr uint64_t most_clients = 65536;
// For all but the sessions: loops, listeners, devices, and clients that are being turned away.
constexpr uint64_t spare_descriptors = 24, spare_descriptors_per_thread = 16;

const Protocol& find_protocol(const std::string& name)
{
    for (const Protocol* protocol : {&nfs_protocol, &rpc_protocol, &p9_protocol}) {
        if (lower_case(name) == protocol->name)
            return *protocol;
    }
    throw usage_error("unknown protocol '" + name + "': rdmaport bridge " + bridge_command.synopsis);
}

struct Side {
    bool is_rdma;
    std::vector<rp_addr> addresses;

    std::string text() const { return (is_rdma ? "rdma://" : "tcp://") + format_address(addresses.front()); }
};

Side parse_side(const Arguments& arguments, const std::string& option, const Protocol& protocol)
{
    const std::string text = arguments.value(option, "");
    if (text.find("://") == std::string::npos)
        throw usage_error("--" + option + " takes rdma://HOST:PORT or tcp://HOST:PORT" +
                          (text.empty() ? "" : ", not '" + text + "'"));
    const Url url = parse_url(text);
    const bool is_rdma = url.scheme == Scheme::rdma;
    return {is_rdma, resolve(url, is_rdma ? protocol.rdma_port : protocol.tcp_port)};
}

Networks allowed_clients(const Arguments& arguments, const Side& from)
{
    if (arguments.has("allow"))
        return Networks{arguments.options.at("allow")};
    Networks loopback = Networks::loopback();
    if (!std::ranges::all_of(from.addresses, [&](const rp_addr& addr) { return loopback.contain(addr); }))
        throw usage_error("listening on " + from.text() + " needs --allow CIDR: the server will see only the " +
                          "bridge's address, so its own access list cannot tell clients apart");
    return loopback;
}

uint32_t max_clients(const Arguments& arguments)
{
    const uint64_t count = parse_count("--max-clients", arguments.value("max-clients", "256"));
    if (count > most_clients)
        throw usage_error("--max-clients can be at most " + std::to_string(most_clients));
    return static_cast<uint32_t>(count);
}

uint64_t descriptors_for_sessions(uint32_t threads)
{
    const uint64_t limit = raise_descriptor_limit();
    return limit - std::min(limit, spare_descriptors + spare_descriptors_per_thread * threads);
}

Settings settings_from(const Arguments& arguments, const Side& from, const Side& to)
{
    if (from.is_rdma == to.is_rdma)
        throw usage_error("one of --from and --to must be rdma://, and the other tcp://");
    if (to.addresses.front().port == 0)
        throw usage_error("--to needs the server's port");
    if (arguments.has("reserved-port") && to.is_rdma)
        throw usage_error("--reserved-port is for a server on tcp://");
    const uint64_t timeout_ns = parse_seconds("--timeout", arguments.value("timeout", "60"));
    if (timeout_ns < RP_SECOND)
        throw usage_error("--timeout must be at least 1 s, which is how finely TCP times its keepalives");
    return {.server = to.addresses,
            .server_is_on_rdma = to.is_rdma,
            .reserved_port = arguments.has("reserved-port"),
            .timeout_ns = timeout_ns,
            .credit_timeout_ns = parse_seconds("--credit-timeout", arguments.value("credit-timeout", "60"))};
}

// On the first of the addresses that this host has.
std::unique_ptr<Listener> listen_on_rdma(Bridge& bridge, const Protocol& protocol, const Side& from)
{
    std::unique_ptr<Listener> listener;
    rp_status status = RP_E_ADDRESS_NOT_LOCAL;
    for (auto next = from.addresses.begin(); status == RP_E_ADDRESS_NOT_LOCAL && next != from.addresses.end(); ++next)
        status = protocol.listen(bridge, *next, listener);
    if (status != RP_OK)
        throw bridge.loop.failure(status, "cannot listen on " + format_address(from.addresses.front()));
    return listener;
}

// The provider that the library would pick for the first address that it can reach, found without connecting.
std::string provider_for(const Loop& loop, const std::vector<rp_addr>& server)
{
    rp_status status = RP_OK;
    for (const rp_addr& addr : server) {
        rp_cm_id* id = nullptr;
        rp_cm_info info{.size = sizeof info};
        status = rp_cm_create(
            loop, [](void*, const rp_cm_event*) {}, nullptr, &id);
        if (status == RP_OK)
            status = rp_cm_resolve_addr(id, &addr, 0);
        if (status == RP_OK)
            status = rp_cm_query(id, &info);
        rp_cm_destroy(id);
        if (status == RP_OK)
            return info.provider;
    }
    throw loop.failure(status, "cannot reach rdma://" + format_address(server.back()));
}

// Software iWARP uses TCP's ports. A device may have ports of its own.
void check_for_circle(Bridge& bridge, const rp_addr& local, const std::string& provider)
{
    for (const rp_addr& server : bridge.settings.server) {
        if (provider == "iwarp" && leads_to(bridge.reactor, server, local))
            throw usage_error("--to leads back to --from, at " + format_address(server) +
                              ": software iWARP shares TCP's ports, so give one of them another");
    }
}

void run_bridge(const Arguments& arguments)
{
    ignore_counters_signal();
    const Protocol& protocol = find_protocol(arguments.words[0]);
    const Side from = parse_side(arguments, "from", protocol);
    const Side to = parse_side(arguments, "to", protocol);
    const Settings settings = settings_from(arguments, from, to);
    const uint32_t thread_count = chosen_threads(arguments);
    Clients clients{allowed_clients(arguments, from), max_clients(arguments), descriptors_for_sessions(thread_count)};

    const Loop loop{arguments};
    Bridge bridge{loop, settings, clients};
    if (settings.reserved_port)
        check_reserved_ports(bridge.reactor, to.addresses.front());
    const auto listener = from.is_rdma ? listen_on_rdma(bridge, protocol, from) : nullptr;
    std::list<BridgeThread> threads;
    std::vector<rp_loop*> loops;
    std::vector<Acceptor::Taker> takers;
    while (loops.size() < thread_count) {
        Bridge& next = loops.empty() ? bridge : threads.emplace_back(arguments, bridge, listener.get()).bridge();
        loops.push_back(next.loop);
        takers.push_back({&next.reactor, [&protocol, &next](Stream&& client, const rp_addr& peer) {
                              protocol.adopt(next, std::move(client), peer);
                          }});
    }
    const auto serve = [&](const rp_addr& local, const std::string& provider) {
        check_for_circle(bridge, local, provider);
        const CountersOnSignal counters{arguments, loops};
        const std::string address = format_address(local);
        report(arguments, "listening on " + address + " via " + provider,
               {{"protocol", protocol.name},
                {"listening", address},
                {"port", local.port},
                {"provider", provider},
                {"to", to.text()}});
        bridge.reactor.run_until([&] { return interrupted() || bridge.listener_status != RP_OK; });
        if (bridge.listener_status != RP_OK)
            throw loop.failure(bridge.listener_status, "stopped listening on " + address);
    };
    if (from.is_rdma)
        return serve(listener->local, listener->provider);
    const Acceptor acceptor{from.addresses, std::move(takers)};
    serve(acceptor.local(), provider_for(loop, to.addresses));
}

constexpr Option bridge_options[] = {
    {"from", "URL", "where clients connect: rdma://ADDR:PORT or tcp://ADDR:PORT"},
    {"to", "URL", "the server, on the other kind of transport"},
    {"allow", "CIDR", "who may connect; repeatable, and required unless --from is on loopback"},
    {"reserved-port", nullptr, "reach a TCP server from a port below 1024, vouching for every client"},
    {"max-clients", "COUNT", "refuse clients beyond this many (256)"},
    {"timeout", "SECONDS", "give up on a host that answers nothing for this long (60)"},
    {"credit-timeout", "SECONDS", "how long unanswered calls may hold up another before it is logged, or closed (60)"},
    threads_option,
};

} // namespace

const Command bridge_command{"bridge",
                             "nfs|rpc|9p --from URL --to URL",
                             "Put a TCP server or client on RDMA, until SIGINT or SIGTERM",
                             1,
                             1,
                             bridge_options,
                             run_bridge};

} // namespace rp::cli
