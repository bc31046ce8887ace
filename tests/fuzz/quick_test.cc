// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The targets without libFuzzer, for any compiler: every seed, and a fixed series of blind mutations of them.
// A broken property aborts.
#include "tests/fuzz/rig.h"

#include <CppUTest/TestHarness.h>

namespace rp::fuzz {
namespace {

uint64_t random_state;

uint32_t draw(size_t bound)
{
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 33) % bound;
}

std::vector<Data> records_of(const Data& seed)
{
    std::vector<Data> records;
    for (Input input{seed}; !input.empty();)
        records.push_back(input.record().rest());
    return records;
}

Data mutant_of(const std::vector<Data>& seeds)
{
    std::vector<Data> records = records_of(seeds[draw(seeds.size())]);
    for (uint32_t left = 1 + draw(3); left != 0; --left) {
        const auto place = records.begin() + draw(records.size());
        const std::vector<Data> others = records_of(seeds[draw(seeds.size())]);
        const uint32_t kind = draw(8);
        if (kind < 3) {
            records.insert(place + 1, others[draw(others.size())]);
        } else if (kind == 3) {
            place->resize(draw(place->size() + 1));
        } else if (!place->empty()) {
            uint8_t& byte = (*place)[draw(place->size())];
            byte = kind == 4 ? draw(256) : kind == 5 ? draw(16) : byte ^ 1 << draw(8);
        }
    }
    return script(records);
}

// Returns how many seeds there are.
size_t run_mutants(const Target& target)
{
    random_state = 1;
    const std::vector<Data> seeds = target.seeds();
    for (const Data& seed : seeds)
        target.run(Input{seed});
    for (int round = 0; round < target.quick_mutations; ++round)
        target.run(Input{mutant_of(seeds)});
    return seeds.size();
}

} // namespace

TEST_GROUP(Fuzz){};

TEST(Fuzz, EachTargetSurvivesItsSeedsAndTheirMutants)
{
    for (const Target* target : targets)
        CHECK(run_mutants(*target) != 0);
}

TEST(Fuzz, EachSeedSurvivesEachFailureAtEachStep)
{
    for (const Target* target : {&p9_target, &rpc_target, &rds_target, &block_ends_target}) {
        for (const Data& seed : target->seeds()) {
            const std::vector<Data> records = records_of(seed);
            CHECK(records.size() > 1);
            for (size_t place = 1; place < records.size(); ++place) {
                for (uint8_t failure = 0; failure < failure_count; ++failure) {
                    const uint8_t tries = failure <= of_device_call ? 6 : 1;
                    for (uint8_t after = 0; after < tries; ++after) {
                        std::vector<Data> troubled = records;
                        troubled.insert(troubled.begin() + static_cast<ptrdiff_t>(place),
                                        {device_fails, failure, after});
                        target->run(Input{script(troubled)});
                    }
                }
            }
        }
    }
}

} // namespace rp::fuzz
