// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keys in messages and invalidated keys, in the orders and with the failures that no device gives on demand.
#include "tests/cma/stage.h"

#include <cstring>

using namespace rp::test;

TEST_GROUP_BASE(Keys, Stage){
    // Not yet posted. The key goes `at` bytes into the message, and the address behind it.
    rp_wr * exposure_for(rp_cm_id * id, const rp_wr* send, size_t at = 0){
                rp_wr* exposure = request(id, RP_OP_EXPOSE, RP_WR_REMOTE_WRITE | RP_WR_KEY_LITTLE_ENDIAN);
auto* place = static_cast<uint8_t*>(send->segments[0].addr) + at;
std::memset(place, 0xff, 12);
exposure->segment_count = 3;
exposure->segments[1] = {send->segments[0].mem, place, 4};
exposure->segments[2] = {send->segments[0].mem, place + 4, 8};
return exposure;
}

// Leaves a receive, an exposure and its Send at a device that knows keys at once.
rp_cm_id* command_in_flight()
{
    script.info.capabilities |= RP_CAN_EXPOSE_WITH_SEND;
    rp_cm_id* id = connected({.regions = 1});
    post(id, RP_OP_RECEIVE);
    rp_wr* send = request(id, RP_OP_SEND);
    CHECK_OK(rp_post(id, exposure_for(id, send)));
    CHECK_OK(rp_post(id, send));
    expect_sends(2);
    core_exposure_keyed(script.sends[0]);
    return id;
}

void invalidate(const rp_wr* exposure)
{
    rp_wr* receive = script.receives.back();
    receive->flags = RP_WR_INVALIDATE;
    receive->remote_key = exposure->remote_key;
    script.complete(receive);
}
}
;

TEST(Keys, ASendWaitsForEveryKeyThatComesWithACompletion)
{
    rp_cm_id* id = connected();
    rp_wr* send = request(id, RP_OP_SEND);
    CHECK_OK(rp_post(id, exposure_for(id, send)));
    CHECK_OK(rp_post(id, exposure_for(id, send, 12)));
    CHECK_OK(rp_post(id, send));
    expect_sends(2);
    script.complete(script.sends[1]);
    expect_sends(2);
    script.complete(script.sends[0]);
    expect_sends(3);
    CHECK_EQUAL(script.sends[1]->remote_key, static_cast<uint8_t*>(send->segments[0].addr)[12]);
}

TEST(Keys, AFailedExposureCancelsItsSendAloneAndInOrder)
{
    rp_cm_id* id = connected();
    rp_wr* earlier = post(id, RP_OP_SEND);
    rp_wr* send = request(id, RP_OP_SEND);
    rp_wr* exposure = exposure_for(id, send);
    CHECK_OK(rp_post(id, exposure));
    CHECK_OK(rp_post(id, send));
    rp_wr* later = post(id, RP_OP_SEND);
    expect_sends(2);
    script.complete(exposure, RP_E_NO_RESOURCES);
    expect("expose:no_resources");
    const uint8_t zeros[12]{};
    MEMCMP_EQUAL(zeros, send->segments[0].addr, sizeof zeros);
    script.complete(earlier);
    expect("send send:canceled");
    expect_sends(3);
    POINTERS_EQUAL(later, script.sends[2]);
}

TEST(Keys, ARevokeMayBePostedBeforeTheExposureHasCompleted)
{
    rp_cm_id* id = command_in_flight();
    rp_wr* revoke = request(id, RP_OP_REVOKE);
    revoke->remote_key = script.sends[0]->remote_key;
    CHECK_OK(rp_post(id, revoke));
    expect_sends(2);
    script.complete(script.sends[0]);
    expect_sends(3);
    script.complete(revoke);
    expect("expose revoke");
}

TEST(Keys, AnInvalidationThatOvertakesItsExposureWaitsForIt)
{
    command_in_flight();
    invalidate(script.sends[0]);
    expect("");
    script.complete(script.sends[0]);
    expect("receive expose");
}

TEST(Keys, AnInvalidationAtTheEndOfAConnectionIsStillDelivered)
{
    command_in_flight();
    script.complete(script.sends[0]);
    expect("expose");
    invalidate(script.sends[0]);
    script.complete(script.sends[1], RP_E_CONNECTION_LOST);
    expect("receive send:connection_lost disconnected:connection_lost");
}

TEST(Keys, MalformedPlacesAndTooManyRegionsAreRefused)
{
    const rp_cm_params greedy{.size = sizeof greedy, .regions = 16385};
    CHECK_STATUS(RP_E_TOO_BIG, rp_cm_connect(routed(), &greedy));
    rp_cm_id* id = connected();
    const auto refuses = [&](const char* cause, const std::function<void(rp_wr&)>& spoil) {
        rp_wr* wr = exposure_for(id, request(id, RP_OP_SEND));
        spoil(*wr);
        CHECK_STATUS(RP_E_INVALID, rp_post(id, wr));
        STRCMP_CONTAINS(cause, explain(RP_E_INVALID).c_str());
    };
    refuses("not both", [](rp_wr& wr) { wr.flags |= RP_WR_KEY_BIG_ENDIAN; });
    refuses("takes 1 at most, not 3", [](rp_wr& wr) { wr.flags = RP_WR_REMOTE_READ; });
    refuses("three segments", [](rp_wr& wr) { wr.segment_count = 2; });
    refuses("three segments", [](rp_wr& wr) { std::swap(wr.segments[1], wr.segments[2]); });
    refuses("overlap", [](rp_wr& wr) { wr.segments[1].addr = static_cast<char*>(wr.segments[2].addr) + 4; });
    refuses("segment 2 lies outside", [](rp_wr& wr) { wr.segments[2].addr = &wr; });
}
