// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Runs the contract suites: the promises of include/rdmaport/, checked on whichever back end this is linked to.
// Context: a thread that may sleep. Cases share no state, so any may run alone or beside another.
#include "tests/contract/suite.h"

#include "core/util/sized.h"
#include "rdmaport/os.h"

namespace rp::contract {
namespace {

constexpr const Table* tables[] = {&lock_cases,     &service_cases, &loop_cases,   &work_cases,   &connection_cases,
                                   &teardown_cases, &message_cases, &memory_cases, &key_cases,    &fault_cases,
                                   &datagram_cases, &traffic_cases, &entry_cases,  &thread_cases, &list_cases,
                                   &option_cases,   &atomic_cases};

const Case* find_case(uint32_t index)
{
    for (const Table* table : tables) {
        if (index < table->size())
            return &(*table)[index];
        index -= table->size();
    }
    return nullptr;
}

const char* base_name(const char* path)
{
    const char* name = path;
    for (; *path != '\0'; ++path) {
        if (*path == '/')
            name = path + 1;
    }
    return name;
}

bool starts_with(const char* text, const char* prefix)
{
    for (; *prefix != '\0'; ++prefix, ++text) {
        if (*prefix != *text)
            return false;
    }
    return true;
}

struct Reporter {
    void (*report)(void* context, const char* line);
    void* context;

    template <class... Parts>
    [[gnu::noinline]] void operator()(const Parts&... parts) const
    {
        char line[384];
        Text text{line};
        ((text << "contract: ") << ... << parts);
        if (report != nullptr)
            report(context, line);
        else
            rp_log(RP_LOG_INFO, line);
    }
};

} // namespace

void Verdict::skip(const char* reason)
{
    if (!open())
        return;
    result_.verdict = CONTRACT_SKIPPED;
    Text{result_.reason} << reason;
}

void Verdict::fail(Place place, const char* what, const char* detail)
{
    if (result_.verdict == CONTRACT_FAILED)
        return;
    result_.verdict = CONTRACT_FAILED;
    Text{result_.reason} << base_name(place.file) << ":" << place.line << ": " << what << detail;
}

bool Verdict::check(bool holds, const char* what, Place place)
{
    if (!holds)
        fail(place, "not true: ", what);
    return holds;
}

bool Verdict::check_equal(uint64_t expected, uint64_t actual, const char* what, Place place)
{
    if (expected != actual) {
        char detail[64];
        fail(place, what, (Text{detail} << " is " << actual << ", not " << expected).c_str());
    }
    return expected == actual;
}

bool Verdict::check_status(rp_status expected, rp_status actual, const char* what, Place place)
{
    if (expected != actual) {
        char detail[64];
        fail(place, what,
             (Text{detail} << " is " << rp_status_name(actual) << ", not " << rp_status_name(expected)).c_str());
    }
    return expected == actual;
}

void fail_setup(contract_result& result, const char* what, rp_status status)
{
    if (result.verdict == CONTRACT_FAILED)
        return;
    result.verdict = CONTRACT_FAILED;
    Text{result.reason} << what << ": " << rp_status_message(status);
}

void merge(contract_result& result, const contract_result& later)
{
    if (result.verdict != CONTRACT_FAILED && later.verdict != CONTRACT_PASSED && later.verdict != result.verdict)
        result = later;
}

rp_loop* open_loop(const contract_config& config, contract_result& result)
{
    const rp_loop_options options{.size = sizeof options, .flags = RP_LOOP_BACKGROUND, .provider = config.provider};
    rp_loop* loop = nullptr;
    const rp_status status = rp_loop_create(&options, &loop);
    if (status == RP_OK)
        return loop;
    fail_setup(result, "rp_loop_create", status);
    return nullptr;
}

void close_loop(rp_loop* loop, contract_result& result)
{
    const rp_status status = rp_loop_destroy(loop);
    // An end that has all its messages may close before its last acknowledgement is out, so the other cannot know that
    // they arrived. That is no leak, and each case checks for itself what arrives.
    if (status == RP_OK || status == RP_E_UNDELIVERED)
        return;
    const contract_result earlier = result;
    result.verdict = CONTRACT_FAILED;
    Text{result.reason} << "something was left behind (rp_loop_destroy: " << rp_status_name(status) << ") "
                        << earlier.reason;
}

} // namespace rp::contract

using namespace rp::contract;

const char* contract_name(uint32_t index)
{
    const Case* found = find_case(index);
    return found != nullptr ? found->name : nullptr;
}

void contract_run(uint32_t index, const contract_config* config, contract_result* result)
{
    *result = {};
    contract_config settled = *config;
    settled.patience_ns = rp::or_default(config->patience_ns, 60 * RP_SECOND);
    settled.local.port = settled.second.port = 0;
    if (const Case* found = find_case(index))
        found->run(settled, *result);
    else
        fail_setup(*result, "no such case", RP_E_INVALID);
}

bool contract_run_all(const char* prefix, const contract_config* config, void (*report)(void*, const char*),
                      void* context, contract_totals* totals)
{
    const Reporter say{report, context};
    contract_totals sum{};
    for (uint32_t index = 0; const char* name = contract_name(index); ++index) {
        if (!starts_with(name, prefix))
            continue;
        contract_result result;
        const uint64_t start_ns = rp_clock_ns();
        contract_run(index, config, &result);
        if (result.verdict == CONTRACT_PASSED) {
            ++sum.passed;
            say("PASS ", name, " (", (rp_clock_ns() - start_ns) / RP_MILLISECOND, " ms)");
        } else {
            const bool failed = result.verdict == CONTRACT_FAILED;
            ++(failed ? sum.failed : sum.skipped);
            say(failed ? "FAIL " : "SKIP ", name, ": ", result.reason);
        }
    }
    say(sum.passed, " passed, ", sum.failed, " failed, ", sum.skipped, " skipped");
    if (totals != nullptr)
        *totals = sum;
    return sum.failed == 0 && sum.passed != 0;
}
