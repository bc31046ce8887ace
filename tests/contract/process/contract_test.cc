// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Makes a CppUTest test of each contract case, on software iWARP over loopback.
#include "tests/contract/contract.h"

#include <deque>
#include <string>

#include "tests/support/test_loop.h"

#include <CppUTest/TestRegistry.h>

namespace {

class ContractTest : public Utest {
public:
    explicit ContractTest(uint32_t index) : index_{index} {}

    void testBody() override
    {
        const contract_config config{.provider = "iwarp", .local = rp::test::address("127.0.0.1")};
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
