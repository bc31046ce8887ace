// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/cma/stage.h"

using namespace rp::test;

TEST_GROUP_BASE(Lifecycle, Stage){};

TEST(Lifecycle, CallsOutOfOrderAreRefusedAndChangeNothing)
{
    rp_cm_id* id = create();
    CHECK_STATUS(RP_E_STATE, rp_cm_listen(id, 0));
    CHECK_STATUS(RP_E_STATE, rp_cm_resolve_route(id, 0));
    CHECK_STATUS(RP_E_STATE, rp_cm_connect(id, nullptr));
    CHECK_STATUS(RP_E_STATE, rp_cm_accept(id, nullptr));
    CHECK_STATUS(RP_E_STATE, rp_cm_reject(id, nullptr, 0));
    rp_cm_disconnect(id);
    rp_cm_disconnect(id);
    CHECK_STATUS(RP_E_CLOSED, rp_cm_resolve_route(id, 0));
    expect("disconnected");
    CHECK(last.is_final);
}

TEST(Lifecycle, EachCauseOfAFailedConnectHasItsFinalEvent)
{
    const std::pair<rp_status, std::string> cases[] = {{RP_E_REJECTED, "rejected:rejected"},
                                                       {RP_E_REFUSED, "rejected:refused"},
                                                       {RP_E_UNREACHABLE, "unreachable:unreachable"},
                                                       {RP_E_NOT_IWARP, "connect_error:not_iwarp"},
                                                       {RP_E_DEVICE_REMOVED, "removal:device_removed"}};
    for (const auto& [cause, event] : cases) {
        CHECK_OK(rp_cm_connect(routed(), nullptr));
        core_ep_ended(handshake(), cause, nullptr);
        expect(event);
    }
}

TEST(Lifecycle, ASilentPeerTimesOut)
{
    const rp_cm_params params{.size = sizeof params, .timeout_ns = RP_MILLISECOND};
    rp_cm_id* id = routed();
    post(id, RP_OP_RECEIVE);
    CHECK_OK(rp_cm_connect(id, &params));
    expect("receive:flushed unreachable:timeout");
}

TEST(Lifecycle, PrivateDataPastTheLimitIsRefusedAndTheIdStaysUsable)
{
    const char data[57]{};
    rp_cm_params params{.size = sizeof params, .private_data = data, .private_data_bytes = sizeof data};
    rp_cm_id* id = routed();
    CHECK_STATUS(RP_E_TOO_BIG, rp_cm_connect(id, &params));
    --params.private_data_bytes;
    CHECK_OK(rp_cm_connect(id, &params));
}

TEST(Lifecycle, EventsThatRacedArriveInTheOrderOfLife)
{
    rp_cm_id* id = routed();
    rp_wr* receive = post(id, RP_OP_RECEIVE);
    CHECK_OK(rp_cm_connect(id, nullptr));
    handshake();
    script.complete(receive);
    expect("");
    const os_hello reply{};
    core_ep_ended(ep, RP_E_PEER_CLOSED, nullptr);
    core_ep_established(ep, &reply);
    expect("established receive disconnected:peer_closed");
}

TEST(Lifecycle, DestroyMutesEventsButNotCompletions)
{
    rp_cm_id* id = connected();
    rp_wr* send = post(id, RP_OP_SEND);
    destroy(id);
    expect("send:flushed");
    POINTERS_EQUAL(nullptr, send->id);
}

TEST(Lifecycle, AnIdMayBeDestroyedInItsOwnEventWithMoreOnTheWay)
{
    CHECK_OK(rp_cm_connect(routed(), nullptr));
    also = [&](const rp_cm_event& event) { destroy(event.id); };
    const os_hello reply{};
    core_ep_established(handshake(), &reply);
    core_ep_ended(ep, RP_E_PEER_CLOSED, nullptr);
    expect("established");
}

TEST(Lifecycle, TheBacklogBoundsUnansweredRequests)
{
    rp_cm_id* listener = listening(2);
    const auto trees = [&] {
        rp_cm_info info{.size = sizeof info};
        CHECK_OK(rp_cm_query(listener, &info));
        return std::to_string(info.pending_requests) + "+" + std::to_string(info.accepted_requests);
    };
    for (int count = 0; count < 3; ++count)
        script.send_request();
    expect("request request");
    loop.run_until([&] { return script.rejections == 1; });
    STRCMP_CONTAINS("the listener's backlog is full", logged.take().c_str());
    POINTERS_EQUAL(listener, last.listener);
    STRCMP_EQUAL("2+0", trees().c_str());

    rp_cm_id* accepted = last.id;
    CHECK_OK(rp_cm_accept(accepted, nullptr));
    STRCMP_EQUAL("1+1", trees().c_str());
    script.send_request();
    expect("request");
    CHECK_OK(rp_cm_reject(last.id, nullptr, 0));
    rp_cm_disconnect(accepted);
    expect("disconnected disconnected");
    STRCMP_EQUAL("1+0", trees().c_str());
}

TEST(Lifecycle, RequestsOutliveTheirListenerOnceAnnounced)
{
    rp_cm_id* listener = listening();
    script.send_request();
    expect("request");
    script.send_request();
    destroy(listener);
    CHECK_OK(rp_cm_accept(last.id, nullptr));
    core_ep_established(handshake(), nullptr);
    expect("established");
    loop.run_until([&] { return script.rejections == 1; });
}

TEST(Lifecycle, ReadDepthsAreTheLeastOfBothEndsAndTheDevice)
{
    listening();
    script.send_request(/*responder_resources=*/1, /*initiator_depth=*/100);
    expect("request");
    CHECK_EQUAL(8, last.responder_resources);
    CHECK_EQUAL(1, last.initiator_depth);
    const rp_cm_params params{.size = sizeof params, .responder_resources = 4, .initiator_depth = 4};
    CHECK_OK(rp_cm_accept(last.id, &params));
    core_ep_established(handshake(), nullptr);
    expect("established");
    CHECK_EQUAL(4, last.responder_resources);
    CHECK_EQUAL(1, last.initiator_depth);
}

TEST(Lifecycle, RemovalEndsEverythingWithoutTheApplicationsHelp)
{
    rp_cm_id* id = connected();
    rp_cm_id* resolved = routed();
    post(id, RP_OP_RECEIVE);
    post(id, RP_OP_SEND);
    expect_sends(1);
    core_device_removed(script.device);
    expect("receive:flushed send:flushed removal:device_removed removal:device_removed");
    loop.run_until([&] { return script.natives == 0; });

    const rp_buffer* buffer = nullptr;
    CHECK_STATUS(RP_E_DEVICE_REMOVED, rp_buffer_get(rp_cm_device(resolved), 1, &buffer));
    connected();
}

TEST(Lifecycle, AnAddressChangeIsReportedEachTimeAndEndsNothing)
{
    rp_cm_id* id = connected();
    for (int time = 0; time < 2; ++time) {
        core_ep_address_changed(ep);
        expect("addr_change");
        CHECK_FALSE(last.is_final);
    }
    post(id, RP_OP_SEND);
    expect_sends(1);
}

TEST(Lifecycle, ARequestBringsBothPathsAndInheritsTheTypeOfService)
{
    rp_cm_id* listener = create();
    const rp_addr local = address("0.0.0.0:7");
    CHECK_OK(rp_cm_set_type_of_service(listener, 0x68));
    CHECK_OK(rp_cm_bind(listener, &local));
    CHECK_STATUS(RP_E_STATE, rp_cm_set_type_of_service(listener, 0));
    CHECK_OK(rp_cm_listen(listener, 0));
    core_ep_request(script.listener, new os_request{.device_id = 1, .paths = {2, {{.peer_lid = 5}, {.peer_lid = 6}}}});
    expect("request");

    rp_cm_path path{.size = sizeof path};
    CHECK_STATUS(RP_E_STATE, rp_cm_query_path(listener, 0, &path));
    CHECK_OK(rp_cm_query_path(last.id, 1, &path));
    CHECK_EQUAL(6, path.peer_lid);
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_cm_query_path(last.id, 2, &path));
    CHECK_OK(rp_cm_accept(last.id, nullptr));
    CHECK_EQUAL(0x68, handshake()->type_of_service);
}

TEST(Lifecycle, AnotherCompletionQueueIsMadeWhenOneHasNoRoom)
{
    connected({.send_depth = 1024, .recv_depth = 1024});
    connected({.send_depth = 1024, .recv_depth = 1024});
    CHECK_EQUAL(1, loop.counter("cq_created"));
    connected({.send_depth = 1, .recv_depth = 1});
    CHECK_EQUAL(2, loop.counter("cq_created"));
}
