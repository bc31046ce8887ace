// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Makes a CppUTest test of each contract case, on software iWARP over loopback.
#include "tests/contract/contract.h"
#include "tests/contract/process/system.h"

#include <deque>
#include <string>
#include <vector>

#include "tests/support/test_loop.h"

#include <CppUTest/TestRegistry.h>

namespace {

class ContractTest : public Utest {
public:
    explicit ContractTest(uint32_t index) : index_{index} {}

    void testBody() override
    {
        const contract_config config{.provider = "iwarp",
                                     .local = rp::test::address("127.0.0.1"),
                                     .interrupt = rp::contract::run_in_signal_handler,
                                     .current_cpu = rp::contract::current_cpu,
                                     .signal = rp::contract::run_among_signals};
        contract_result result;
        contract_run(index_, &config, &result);
        if (result.verdict == CONTRACT_SKIPPED)
            UT_PRINT((std::string{contract_name(index_)} + " skipped: " + result.reason).c_str());
        CHECK_TEXT(result.verdict != CONTRACT_FAILED, result.reason);
    }

private:
    uint32_t index_;
};

class ContractShell : public UtestShell {
public:
    explicit ContractShell(uint32_t index)
        : UtestShell{"contract", contract_name(index), __FILE__, __LINE__}, index_{index}
    {
    }

    Utest* createTest() override { return new ContractTest{index_}; }

private:
    uint32_t index_;
};

const struct Installer {
    Installer()
    {
        for (uint32_t index = 0; contract_name(index) != nullptr; ++index)
            TestRegistry::getCurrentRegistry()->addTest(&shells.emplace_back(index));
    }

    std::deque<ContractShell> shells;
} installer;

} // namespace

TEST_GROUP(contract_runner)
{
    contract_config config{.provider = "iwarp", .local = rp::test::address("127.0.0.1")};
    contract_totals totals{};
    std::vector<std::string> lines;

    bool run_cases(const char* prefix)
    {
        const auto keep = [](void* kept, const char* line) {
            static_cast<std::vector<std::string>*>(kept)->emplace_back(line);
        };
        return contract_run_all(prefix, &config, keep, &lines, &totals);
    }
};

TEST(contract_runner, NoProviderCasePassesWithoutAnAddress)
{
    config.local = {};
    CHECK_FALSE(run_cases("provider/"));
    LONGS_EQUAL(0, totals.passed);
    STRCMP_CONTAINS("bad_address, not ok", lines.front().c_str());
}

TEST(contract_runner, CaseThatOutlastsThePatienceFails)
{
    config.patience_ns = 50 * RP_MILLISECOND;
    CHECK_FALSE(run_cases("provider/accept_may_come_late"));
    STRCMP_EQUAL("contract: 0 passed, 1 failed, 0 skipped", lines.back().c_str());
}

// The sanitizers watch each case being cut off at some arbitrary step.
TEST(contract_runner, AbandonedCasesCleanUp)
{
    for (const uint64_t patience_us : {1, 100, 400, 1500}) {
        config.patience_ns = patience_us * RP_MICROSECOND;
        CHECK_FALSE(run_cases("provider/"));
    }
    for (const std::string& line : lines)
        CHECK_TEXT(line.find("left behind") == std::string::npos, line.c_str());
}

TEST(contract_runner, RunInWhichEveryCaseIsSkippedIsNoSuccess)
{
    CHECK_FALSE(run_cases("provider/write_carries_immediate_data"));
    STRCMP_EQUAL("contract: 0 passed, 0 failed, 1 skipped", lines.back().c_str());
}

TEST(contract_runner, PrefixThatMatchesNothingIsNoSuccess)
{
    CHECK_FALSE(run_cases("nothing/"));
}
