// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Programs built against older and newer headers.
#include "rdmaport/device.h"

#include <cstddef>

#include "tests/support/test_loop.h"

using namespace rp::test;

TEST_GROUP(SizedStructs){};

TEST(SizedStructs, FieldsBeyondAnOlderCallersSizeAreNotRead)
{
    const rp_loop_options options{.size = offsetof(rp_loop_options, provider), .provider = "not looked at"};
    rp_loop* loop = nullptr;
    CHECK_OK(rp_loop_create(&options, &loop));
    CHECK_OK(rp_loop_destroy(loop));
}

TEST(SizedStructs, ANewerCallerMayUseOnlyDefaultsThatWeDoNotKnow)
{
    struct {
        rp_loop_options known;
        uint64_t later;
    } options{{.size = sizeof options}, 1};
    rp_loop* loop = nullptr;
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_loop_create(&options.known, &loop));
    options.later = 0;
    CHECK_OK(rp_loop_create(&options.known, &loop));
    CHECK_OK(rp_loop_destroy(loop));
}

TEST(SizedStructs, AForgottenSizeIsRefused)
{
    const rp_loop_options options{.provider = "iwarp"};
    rp_loop* loop = nullptr;
    CHECK_STATUS(RP_E_INVALID, rp_loop_create(&options, &loop));
}

TEST(SizedStructs, NothingButZerosIsAllDefaults)
{
    const rp_loop_options options{};
    rp_loop* loop = nullptr;
    CHECK_OK(rp_loop_create(&options, &loop));
    CHECK_OK(rp_loop_destroy(loop));
}

TEST(SizedStructs, ResultsStopAtTheCallersSize)
{
    TestLoop loop;
    rp_device_info info{.size = offsetof(rp_device_info, capabilities), .capabilities = 0xdead};
    CHECK_OK(rp_device_list(loop, 0, &info));
    STRCMP_EQUAL("iwarp", info.provider);
    CHECK_EQUAL(0xdead, info.capabilities);
    CHECK_EQUAL(offsetof(rp_device_info, capabilities), info.size);
    CHECK_STATUS(RP_E_NO_DEVICE, rp_device_list(loop, 1, &info));
    loop.finish();
}
