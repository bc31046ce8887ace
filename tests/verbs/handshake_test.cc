// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What each driver's events mean. The tables hold the events as Linux 6.12's drivers make them.
#include "tests/verbs/on_card.h"

using namespace rp::test;

namespace {

// Naming the driver makes a failure readable.
std::string outcome(const Driver& driver, rp_status status)
{
    return std::string{driver.name} + ": " + rp_status_name(status);
}

std::string depths(const Driver& driver, uint32_t served, uint32_t issued)
{
    return std::string{driver.name} + " serves " + std::to_string(served) + ", issues " + std::to_string(issued);
}

constexpr rp_cm_params eight_reads{.size = sizeof eight_reads, .responder_resources = 8, .initiator_depth = 8};

// Accepts one request, and gives what was agreed.
rp_cm_info accept_one(Host& host, const char* local, int family, const CmEvent& request, const rp_cm_params& params)
{
    End listener{host.loop};
    listener.listen(address(local));
    CHECK(host.card.request(family, request));
    End accepted;
    accepted.take_request(host.loop, listener);
    CHECK_OK(rp_cm_accept(accepted.id, &params));
    accepted.await(host.loop, RP_CM_ESTABLISHED);
    const rp_cm_info agreed = accepted.info();
    listener.close();
    accepted.close();
    return agreed;
}

} // namespace

TEST_GROUP(handshake){};

TEST(handshake, each_failure_to_connect_has_one_meaning)
{
    constexpr auto rejected = RDMA_CM_EVENT_REJECTED, unreachable = RDMA_CM_EVENT_UNREACHABLE,
                   error = RDMA_CM_EVENT_CONNECT_ERROR;
    struct Case {
        Driver driver;
        CmEvent event;
        rp_status meaning;
    };
    std::vector<Case> cases = {
        {cxgb4, {error, -EHOSTUNREACH}, RP_E_UNREACHABLE},
        {cxgb4, {error, -EIO}, RP_E_CONNECTION_LOST},
        {cxgb4, {error, -EPROTO}, RP_E_PROTOCOL},
        {cxgb4, {unreachable, -ETIMEDOUT}, RP_E_TIMEOUT},
        {qedr, {error, -EBUSY}, RP_E_TIMEOUT},
        {erdma, {rejected, -ECONNRESET}, RP_E_REFUSED},
        {erdma, {error, -EIO}, RP_E_CONNECTION_LOST},
        {siw, {rejected, -ECONNRESET}, RP_E_REJECTED},
    };
    for (const Driver& driver : {mlx5_ib, mlx5_roce, irdma_roce}) {
        cases.insert(cases.end(), {{driver, {rejected, 8}, RP_E_REFUSED},
                                   {driver, {rejected, 28}, RP_E_REJECTED},
                                   {driver, {rejected, 4}, RP_E_TIMEOUT},
                                   {driver, {rejected, 10}, RP_E_CONNECTION_LOST},
                                   {driver, {rejected, 26}, RP_E_PROTOCOL},
                                   {driver, {unreachable, -ETIMEDOUT}, RP_E_TIMEOUT}});
    }
    for (const Driver& driver : {cxgb4, irdma, qedr}) {
        cases.insert(cases.end(), {{driver, {rejected, -ECONNRESET}, RP_E_REFUSED},
                                   {driver, {rejected, -ECONNREFUSED}, RP_E_REJECTED},
                                   {driver, {rejected, -ECONNREFUSED, 0, 0, "no"}, RP_E_REJECTED}});
    }
    for (const Driver& driver : {siw, erdma}) {
        cases.insert(cases.end(), {{driver, {rejected, -ECONNRESET, 0, 0, "no"}, RP_E_REJECTED},
                                   {driver, {rejected, -ECONNREFUSED}, RP_E_PROTOCOL},
                                   {driver, {error, -EINVAL}, RP_E_CONNECTION_LOST},
                                   {driver, {unreachable, -ETIMEDOUT}, RP_E_TIMEOUT}});
    }
    for (const auto& [driver, event, meaning] : cases) {
        Host host{driver};
        host.card.answer = event;
        Dialled end{host.loop};
        CHECK_OK(rp_cm_connect(end.id, &usual_params));
        host.loop.run_until([&] { return end.is_over; });
        CHECK_EQUAL(outcome(driver, meaning), outcome(driver, end.status));
    }
}

TEST(handshake, siw_is_refused_within_the_call)
{
    Host host{siw};
    host.card.connect_error = ECONNREFUSED;
    Dialled end{host.loop};
    CHECK_OK(rp_cm_connect(end.id, &usual_params));
    end.await(host.loop, RP_CM_REJECTED);
    CHECK_STATUS(RP_E_REFUSED, end.status);
}

TEST(handshake, a_silent_host_holds_up_no_other_connection_on_siw)
{
    Host host{siw};
    host.card.blocks_connect = true;
    Dialled stuck{host.loop};
    CHECK_OK(rp_cm_connect(stuck.id, &usual_params));
    host.loop.run_until([&] { return !host.card.blocks_connect; });
    Dialled other{host.loop, usual_params};
    for (Dialled* end : {&other, &stuck}) {
        CHECK_FALSE(stuck.is_over);
        rp_cm_disconnect(end->id);
        end->await(host.loop, RP_CM_DISCONNECTED);
    }
}

TEST(handshake, a_close_on_siw_confirms_no_delivery_that_it_cannot_see)
{
    const struct {
        bool forbids_netlink, has_tcp_diag, sends;
        rp_status outcome;
    } cases[] = {{false, true, true, RP_OK},
                 {true, true, true, RP_E_UNDELIVERED},
                 {false, false, true, RP_E_UNDELIVERED},
                 {false, false, false, RP_OK}};
    for (const auto& [forbids_netlink, has_tcp_diag, sends, outcome] : cases) {
        Host host{siw};
        host.card.forbids_netlink = forbids_netlink;
        host.card.has_tcp_diag = has_tcp_diag;
        Dialled end{host.loop, usual_params};
        if (sends)
            CHECK_OK(Request{RP_OP_SEND}.run(host.loop, end));
        rp_cm_disconnect(end.id);
        end.await(host.loop, RP_CM_DISCONNECTED);
        CHECK_STATUS(outcome, end.status);
    }
}

// The peer serves 6 Reads and issues 2.
TEST(handshake, a_reply_gives_the_read_depths)
{
    constexpr auto response = RDMA_CM_EVENT_CONNECT_RESPONSE, established = RDMA_CM_EVENT_ESTABLISHED;
    const struct {
        Driver driver;
        CmEvent event;
        uint32_t served = 2, issued = 6;
    } cases[] = {{mlx5_ib, {response, 0, 2, 6}},  {irdma_roce, {response, 0, 2, 6}}, {cxgb4, {established, 0, 2, 6}},
                 {irdma, {established, 0, 6, 2}}, {qedr, {established, 0, 6, 2}},    {siw, {established, 0, 6, 2}},
                 {erdma, {established}, 8, 8}};
    for (const auto& [driver, event, served, issued] : cases) {
        Host host{driver};
        host.card.answer = event;
        const rp_cm_info agreed = Dialled{host.loop, eight_reads}.info();
        CHECK_EQUAL(depths(driver, served, issued), depths(driver, agreed.responder_resources, agreed.initiator_depth));
    }
}

TEST(handshake, a_request_gives_the_read_depths)
{
    constexpr auto request = RDMA_CM_EVENT_CONNECT_REQUEST;
    constexpr uint8_t most = Card::max_read_depth;
    const struct {
        Driver driver;
        CmEvent event = {request, 0, 2, 6};
        uint32_t served = 2, issued = 6;
    } cases[] = {{mlx5_ib},
                 {irdma_roce},
                 {cxgb4},
                 {qedr},
                 {siw},
                 {irdma, {request, 0, 0, most}, 8, 8},
                 {erdma, {request, 0, most, most}, 8, 8}};
    for (const auto& [driver, event, served, issued] : cases) {
        Host host{driver};
        const rp_cm_info agreed = accept_one(host, modelled_peer, AF_INET, event, eight_reads);
        CHECK_EQUAL(depths(driver, served, issued), depths(driver, agreed.responder_resources, agreed.initiator_depth));
    }
}

TEST(handshake, the_ipv6_wildcard_hears_both_families)
{
    for (const int family : {AF_INET, AF_INET6}) {
        Host host{cxgb4};
        const rp_cm_info agreed = accept_one(host, "[::]:7", family, {RDMA_CM_EVENT_CONNECT_REQUEST}, usual_params);
        LONGS_EQUAL(family == AF_INET ? RP_IPV4 : RP_IPV6, agreed.peer.family);
    }
}

TEST(handshake, our_flag_alone_decides_whether_our_sends_are_retried)
{
    for (const bool is_asked : {false, true}) {
        Host host{mlx5_roce};
        host.card.peers_rnr_retry = is_asked ? 0 : 7;
        const rp_cm_params params{.size = sizeof params, .flags = is_asked ? uint32_t{RP_CM_RNR_RETRY} : 0};
        const Dialled dialled{host.loop, params};
        LONGS_EQUAL(is_asked ? 7 : 0, dialled.queue_pair->rnr_retry);
        LONGS_EQUAL(7, host.card.spoken.rnr_retry_count);

        End listener{host.loop};
        listener.listen(address(modelled_peer));
        CHECK(host.card.request(AF_INET, {RDMA_CM_EVENT_CONNECT_REQUEST}));
        End accepted;
        accepted.take_request(host.loop, listener);
        CHECK_OK(rp_cm_accept(accepted.id, &params));
        accepted.await(host.loop, RP_CM_ESTABLISHED);
        LONGS_EQUAL(is_asked ? 7 : 0, host.card.newest->rnr_retry);
        LONGS_EQUAL(7, host.card.spoken.rnr_retry_count);
        listener.close();
        accepted.close();
    }
}
