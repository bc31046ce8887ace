// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What an id can be set to do: service ids, IPv6 alone, and retry timers. Also the watch on devices.
#include "tests/contract/steps.h"

namespace rp::contract {
namespace {

constexpr uint64_t srp_like_service = 0x0002c90300a1b2c3;
constexpr uint32_t ip_header_bytes = 36, request_bytes = 92;

End& service_end(Rig& t, uint64_t service_id)
{
    End& end = t.create_end();
    if (t.open())
        EXPECT_OK(rp_cm_set_service_id(end.id, service_id));
    return end;
}

rp_status listen_anywhere(End& end, uint16_t family, uint16_t port = 0)
{
    const rp_addr wildcard{.family = family, .port = port};
    const rp_status bound = rp_cm_bind(end.id, &wildcard);
    return bound == RP_OK ? rp_cm_listen(end.id, 0) : bound;
}

Script aim_at(Rig& t, End& client, uint16_t port)
{
    rp_addr peer = t.config.local;
    peer.port = port;
    co_await resolve(t, client, peer);
}

Script need_service_ids(Rig& t)
{
    Link link;
    co_await route(t, link);
    if (link.client->can(RP_CAN_SERVICE_ID))
        co_return;
    End& end = service_end(t, srp_like_service);
    if (!t.open())
        co_return;
    const rp_status started = rp_cm_resolve_addr(end.id, &t.config.local, 0);
    AWAIT(started != RP_OK || end.over());
    EXPECT_STATUS(RP_E_UNSUPPORTED, started != RP_OK ? started : end.final_status);
    t.skip("the device has no service ids");
}

// rdma_cm says `rejected` where the port has a listener, but for another address.
Script expect_refusal(Rig& t, End& client, uint16_t port)
{
    co_await aim_at(t, client, port);
    EXPECT_OK(rp_cm_connect(client.id, nullptr));
    AWAIT(client.over());
    EXPECT_EQUAL(RP_CM_REJECTED, client.final_type);
}

Script service_id_takes_the_place_of_a_port(Rig& t)
{
    co_await need_service_ids(t);
    Link link{.listener = &service_end(t, srp_like_service), .client = &service_end(t, srp_like_service)};
    End &rival = service_end(t, srp_like_service), &narrow = service_end(t, srp_like_service + 1);
    if (!t.open())
        co_return;
    EXPECT_OK(listen_anywhere(*link.listener, t.config.local.family));
    EXPECT_STATUS(RP_E_ADDRESS_IN_USE, listen_anywhere(rival, t.config.local.family));
    EXPECT_OK(rp_cm_bind(narrow.id, &t.config.local));
    EXPECT_STATUS(RP_E_BAD_ADDRESS, rp_cm_listen(narrow.id, 0));
    End& stray = service_end(t, srp_like_service + 1);
    co_await expect_refusal(t, stray, 1);
    EXPECT_STATUS(RP_E_REFUSED, stray.final_status);

    uint8_t login[request_bytes + 1];
    fill(login, 1);
    co_await aim_at(t, *link.client, 1);
    link.connect.private_data = link.accept.private_data = login;
    link.connect.private_data_bytes = request_bytes + 1;
    EXPECT_STATUS(RP_E_TOO_BIG, rp_cm_connect(link.client->id, &link.connect));
    link.connect.private_data_bytes = link.accept.private_data_bytes = request_bytes;
    co_await open(t, link);
    expect_private_data(t, *link.server, request_bytes, 1);
    expect_private_data(t, *link.client, request_bytes, 1);
    EXPECT(!holds(query(t, *link.server).peer.ip, 0));

    const rp_segment source = filled(t.buffer(*link.server, 5000), 2), sink = t.buffer(*link.client, 5000);
    Request& exposure = expose(t, *link.server, source, RP_WR_REMOTE_READ);
    co_await succeed(t, exposure);
    co_await succeed(t, t.post(*link.client, aim(t, RP_OP_READ, sink, exposure)));
    EXPECT(holds(sink, 2));
    rp_cm_disconnect(link.server->id);
    co_await both_end(t, link);
    EXPECT_STATUS(RP_E_PEER_CLOSED, link.client->final_status);
}

Script service_id_request_is_rejected_with_data(Rig& t)
{
    co_await need_service_ids(t);
    Link link{.listener = &service_end(t, srp_like_service), .client = &service_end(t, srp_like_service)};
    if (t.open())
        EXPECT_OK(listen_anywhere(*link.listener, t.config.local.family));
    co_await aim_at(t, *link.client, 1);
    co_await request(t, link);
    uint8_t reason[32];
    fill(reason, 3);
    EXPECT_OK(rp_cm_reject(link.server->id, reason, sizeof reason));
    AWAIT(link.client->over());
    EXPECT_STATUS(RP_E_REJECTED, link.client->final_status);
    expect_private_data(t, *link.client, sizeof reason, 3);
}

// A port is a service id too (InfiniBand's Annex A11). So here the system's own IP connection manager is the peer:
// first it sends us its header, and then it is sent that header back.
Script service_id_meets_an_ip_port(Rig& t)
{
    constexpr uint16_t ports[] = {4711, 4712};
    constexpr uint64_t tcp_ports = 0x01060000;
    co_await need_service_ids(t);
    Link in{.listener = &service_end(t, tcp_ports + ports[0]), .client = &t.create_end()};
    if (t.open())
        EXPECT_OK(listen_anywhere(*in.listener, t.config.local.family));
    co_await aim_at(t, *in.client, ports[0]);
    uint8_t data[request_bytes - ip_header_bytes];
    fill(data, 4);
    in.connect.private_data = data;
    in.connect.private_data_bytes = sizeof data;
    co_await open(t, in);
    EXPECT(holds(ConstBytes{in.server->private_data + ip_header_bytes, sizeof data}, 4));

    rp_addr local = t.config.local;
    local.port = ports[1];
    Link out{.listener = &listen(t, local), .client = &service_end(t, tcp_ports + ports[1])};
    out.connect.private_data = in.server->private_data;
    out.connect.private_data_bytes = request_bytes;
    co_await aim_at(t, *out.client, 1);
    co_await open(t, out);
    expect_private_data(t, *out.server, sizeof data, 4);
}

Script ipv6_only_leaves_ipv4_alone(Rig& t)
{
    End& six = t.create_end();
    Link link{.listener = &t.create_end(), .client = &t.create_end()};
    if (!t.open())
        co_return;
    EXPECT_OK(rp_cm_set_ipv6_only(six.id));
    const rp_status listening = listen_anywhere(six, RP_IPV6);
    SKIP_UNLESS(listening != RP_E_BAD_ADDRESS && listening != RP_E_NO_DEVICE, "the provider has no IPv6 here");
    EXPECT_OK(listening);
    const uint16_t port = query(t, six).local.port;
    End& four = *link.listener;
    if (t.config.local.family == RP_IPV4)
        co_await expect_refusal(t, t.create_end(), port);
    else
        link.listener = &six;
    EXPECT_OK(listen_anywhere(four, RP_IPV4, port));
    co_await aim_at(t, *link.client, port);
    co_await open(t, link);
    EXPECT_EQUAL(1, six.requests + four.requests);
}

Script timers_are_checked_and_taken(Rig& t)
{
    Link link;
    co_await route(t, link);
    for (rp_cm_params bad : {rp_cm_params{.max_attempts = 9}, rp_cm_params{.ack_timeout_ns = 9 * RP_SECOND},
                             rp_cm_params{.rnr_pause_ns = 656 * RP_MILLISECOND}}) {
        bad.size = sizeof bad;
        EXPECT_STATUS(RP_E_INVALID, rp_cm_connect(link.client->id, &bad));
    }
    link.connect.max_attempts = 3;
    link.connect.ack_timeout_ns = 8500 * RP_MILLISECOND;
    link.accept.rnr_pause_ns = 655 * RP_MILLISECOND;
    co_await open(t, link);
}

struct Watcher {
    static void on_event(void* context, const rp_device_event* event)
    {
        auto& self = *static_cast<Watcher*>(context);
        Rig& t = self.t;
        EXPECT(self.watch != nullptr);
        if (!same_text(event->device->name, self.used.name) || !same_text(event->device->provider, self.used.provider))
            return;
        EXPECT_EQUAL(self.events++ == 0 ? RP_DEVICE_ADDED : RP_DEVICE_PORT_UP, event->type);
        EXPECT_EQUAL(self.used.serial, event->device->serial);
        if (event->type == RP_DEVICE_ADDED)
            return;
        EXPECT(event->port >= 1 && event->port <= event->device->ports);
        rp_device_watch_destroy(std::exchange(self.watch, nullptr));
        t.notify();
    }

    ~Watcher() { rp_device_watch_destroy(watch); }

    Rig& t;
    const rp_device_info& used;
    rp_device_watch* watch = nullptr;
    uint32_t events = 0;
};

Script watch_reports_what_is_there(Rig& t)
{
    Link link;
    co_await route(t, link);
    Watcher watcher{t, link.client->device()};
    EXPECT_OK(rp_device_watch_create(t.loop, Watcher::on_event, &watcher, &watcher.watch));
    EXPECT_EQUAL(0, watcher.events);
    AWAIT(watcher.events == 2);
    co_await t.pause(RP_MILLISECOND);
}

constexpr Case options_table[] = {
    {"provider/service_id_takes_the_place_of_a_port", on_rig<service_id_takes_the_place_of_a_port>},
    {"provider/service_id_request_is_rejected_with_data", on_rig<service_id_request_is_rejected_with_data>},
    {"provider/service_id_meets_an_ip_port", on_rig<service_id_meets_an_ip_port>},
    {"provider/ipv6_only_leaves_ipv4_alone", on_rig<ipv6_only_leaves_ipv4_alone>},
    {"provider/timers_are_checked_and_taken", on_rig<timers_are_checked_and_taken>},
    {"provider/watch_reports_what_is_there", on_rig<watch_reports_what_is_there>},
};

} // namespace

constinit const Table option_cases{options_table};

} // namespace rp::contract
