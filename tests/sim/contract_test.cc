// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The provider and traffic contracts, under each profile.
#include "rdmaport/sim.h"
#include "tests/contract/contract.h"

#include <set>
#include <string>

#include "tests/support/test_loop.h"

namespace {

rp_sim_host* contract_host = nullptr;

// The cases that a device has no means to run.
std::set<std::string> run_contract(const char* profile, rp_family family)
{
    std::set<std::string> skipped;
    for (uint32_t index = 0; const char* case_name = contract_name(index); ++index) {
        const std::string name = case_name;
        if (name.starts_with("os/") || name.starts_with("threads/")) // they need real threads
            continue;
        std::string misuses;
        const auto keep = [](void* kept, const rp_sim_report* report) {
            *static_cast<std::string*>(kept) += report->text;
        };
        const rp_sim_options options{
            .size = sizeof options, .seed = index * 8 + family, .report = keep, .context = &misuses};
        const rp_sim_host_options host{.size = sizeof host, .devices = 2, .profile = profile};
        rp_sim* sim = nullptr;
        CHECK_OK(rp_sim_create(&options, &sim));
        CHECK_OK(rp_sim_add_host(sim, &host, &contract_host));
        const contract_config config{.local = rp_sim_address(contract_host, 0, family, 0),
                                     .second = rp_sim_address(contract_host, 1, family, 0)};
        contract_result result;
        contract_run(index, &config, &result);
        CHECK_TEXT(result.verdict != CONTRACT_FAILED, (name + ": " + result.reason).c_str());
        CHECK_OK(rp_sim_destroy(sim));

        const bool misbehaves = name.starts_with("provider/fault_") || name == "provider/send_invalidates_a_key";
        const bool was_reported = !misuses.empty();
        if (result.verdict == CONTRACT_SKIPPED)
            skipped.insert(result.reason);
        else
            CHECK_TEXT(was_reported == misbehaves, misuses.insert(0, name + ": ").c_str());
    }
    return skipped;
}

void check_contract(const char* profile, rp_family family, const char* expected_skips)
{
    std::string skips;
    for (const std::string& reason : run_contract(profile, family))
        skips += (skips.empty() ? "" : "; ") + reason;
    STRCMP_EQUAL(expected_skips, skips.c_str());
}

} // namespace

extern "C" rp_status __wrap_rp_loop_create(const rp_loop_options*, rp_loop** loop)
{
    return rp_sim_add_loop(contract_host, loop);
}

TEST_GROUP(contract){};

TEST(contract, QedrAsRoce)
{
    check_contract("qedr-roce", RP_IPV4, "the device has no datagrams");
}

TEST(contract, QedrAsIwarp)
{
    check_contract("qedr-iwarp", RP_IPV6,
                   "the device does not retry when the receiver is not ready; the device has no atomics; "
                   "the device has no datagrams; the device has no immediate data; the device has no service ids");
}

TEST(contract, Hermon)
{
    check_contract("hermon", RP_IPV4, "the device has no remote invalidation");
}

TEST(contract, Tavor)
{
    check_contract("tavor", RP_IPV6, "the device has no remote invalidation");
}

TEST(contract, Rxe)
{
    check_contract("rxe", RP_IPV4, "");
    check_contract("rxe", RP_IPV6, "");
}

TEST(contract, Soft)
{
    check_contract("soft", RP_IPV4,
                   "the device does not retry when the receiver is not ready; the device has no datagrams; "
                   "the device has no immediate data; the device has no service ids");
}

TEST(contract, Siw)
{
    check_contract("siw", RP_IPV4,
                   "the device does not retry when the receiver is not ready; the device has no atomics; "
                   "the device has no datagrams; the device has no immediate data; the device has no service ids");
}
