// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <algorithm>

#include "tests/block/hosts.h"

using namespace rp::test;

namespace {

// Has one command at a time on a part of the disk that is its own, so it knows what each read must give.
class Worker {
public:
    static constexpr size_t count = BLOCK_DEPTH + 8, part_bytes = Hosts::disk_bytes / count;

    Worker(Hosts& hosts, size_t number) : hosts_{hosts}, base_{number * part_bytes}, expected_(part_bytes) {}

    bool is_busy() const { return command_ && command_->completions == 0; }

    void start()
    {
        const size_t bytes = 1 + rp_sim_random(hosts_.sim, part_bytes);
        const size_t at = rp_sim_random(hosts_.sim, part_bytes - bytes + 1);
        const block_op op = rp_sim_random(hosts_.sim, 3) != 0 ? BLOCK_WRITE : BLOCK_READ;
        const Contents data = random_bytes(std::min<size_t>(bytes, 251), rp_sim_random(hosts_.sim, 1 << 30));
        Contents repeated;
        while (repeated.size() < bytes)
            repeated.insert(repeated.end(), data.begin(), data.end());
        repeated.resize(bytes);
        if (op == BLOCK_WRITE)
            memcpy(&expected_[at], repeated.data(), bytes);
        block_submit(hosts_.initiator,
                     &command_.emplace(op, base_ + at, repeated, rp_sim_random(hosts_.sim, page_bytes)));
    }

    void check_command() const
    {
        if (!command_)
            return;
        LONGS_EQUAL(1, command_->completions);
        CHECK_OK(command_->status);
        CHECK(memcmp(command_->contents().data(), &expected_[command_->offset - base_], command_->data.bytes) == 0);
    }

    void check_disk() const { CHECK(memcmp(&hosts_.store.contents[base_], expected_.data(), part_bytes) == 0); }

private:
    Hosts& hosts_;
    const size_t base_;
    Contents expected_;
    std::optional<Command> command_;
};

// Returns how many faults struck.
uint64_t work_under_faults(const char* profile, uint64_t seed)
{
    Hosts hosts{profile, seed};
    hosts.attach();
    hosts.store.delay_ns = [&] {
        return rp_sim_random(hosts.sim, rp_sim_random(hosts.sim, 20) == 0 ? 15 * RP_SECOND : RP_MILLISECOND);
    };
    std::list<Worker> workers;
    while (workers.size() < Worker::count)
        workers.emplace_back(hosts, workers.size());

    rp_sim_set_faults(hosts.sim, RP_SIM_ALL_FAULTS);
    const uint64_t end_ns = rp_now_ns(hosts.loop) + 100 * RP_SECOND;
    for (int left = 400; left > 0 && rp_now_ns(hosts.loop) < end_ns;) {
        hosts.run_until([&] { return !std::ranges::all_of(workers, &Worker::is_busy); }, RP_SECOND);
        for (Worker& worker : workers) {
            if (worker.is_busy())
                continue;
            worker.check_command();
            worker.start();
            if (--left == 200) // whatever else the seed does
                CHECK_OK(rp_sim_inject(hosts.initiator_host, RP_SIM_BREAK_LINK, 1, 0));
        }
    }
    rp_sim_set_faults(hosts.sim, 0);
    CHECK(hosts.run_until([&] { return std::ranges::none_of(workers, &Worker::is_busy); }));
    rp_sim_info info{.size = sizeof info};
    CHECK_OK(rp_sim_query(hosts.sim, &info));
    hosts.finish(); // by which time any stale write has landed
    for (const Worker& worker : workers) {
        worker.check_command();
        worker.check_disk();
    }
    return info.faults;
}

const Contents old_data = random_bytes(3 * page_bytes, 1), new_data = random_bytes(3 * page_bytes, 2);

bool begins_with(const Contents& all, const Contents& part)
{
    return std::equal(part.begin(), part.end(), all.begin());
}

// Leaves `write` in the store for a minute, and breaks its connection.
void strand(Hosts& hosts, Command& write)
{
    hosts.store.delay_ns = [&] { return hosts.store.started == 1 ? 60 * RP_SECOND : 0; };
    block_submit(hosts.initiator, &write);
    CHECK(hosts.run_until([&] { return hosts.store.started == 1; }));
    CHECK_OK(rp_sim_inject(hosts.initiator_host, RP_SIM_BREAK_LINK, 0, 0));
}

} // namespace

TEST_GROUP(block){};

// BLOCK_SEEDS asks for more.
TEST(block, NothingIsLostOrUndoneUnderAnyFault)
{
    const char* wanted = getenv("BLOCK_SEEDS");
    const uint64_t seeds = wanted != nullptr ? strtoull(wanted, nullptr, 10) : 4;
    for (uint32_t index = 0; rp_sim_profile_name(index) != nullptr; ++index) {
        uint64_t faults = 0;
        for (uint64_t seed = 1; seed <= seeds; ++seed)
            faults += work_under_faults(rp_sim_profile_name(index), seed + 1000 * index);
        CHECK(faults >= seeds);
    }
}

TEST(block, AWriteFromADeadConnectionCannotUndoANewerOne)
{
    Hosts hosts;
    hosts.attach();
    Command first{BLOCK_WRITE, 0, old_data}, second{BLOCK_WRITE, 0, new_data};
    strand(hosts, first);
    CHECK_OK(hosts.await(first));
    CHECK_OK(hosts.execute(second));
    hosts.finish();
    LONGS_EQUAL(3, hosts.store.started);
    CHECK(begins_with(hosts.store.contents, new_data));
}

TEST(block, NorCanOneFromBeforeTheInitiatorRestarted)
{
    Hosts hosts;
    hosts.attach();
    Command first{BLOCK_WRITE, 0, old_data}, second{BLOCK_WRITE, 0, new_data};
    strand(hosts, first);
    hosts.detach();
    CHECK_STATUS(RP_E_CANCELED, hosts.await(first));
    CHECK(hosts.run_until(
        [&] { return hosts.initiator || block_attach(hosts.loop, &hosts.attaching, &hosts.initiator) == RP_OK; }));
    CHECK_OK(hosts.execute(second));
    hosts.finish();
    CHECK(begins_with(hosts.store.contents, new_data));
}

TEST(block, AnotherInitiatorIsNotFencedOff)
{
    Hosts hosts;
    hosts.attach();
    Command first{BLOCK_WRITE, 0, old_data}, second{BLOCK_WRITE, 1 << 19, new_data};
    strand(hosts, first);
    hosts.detach();
    ++hosts.attaching.name;
    hosts.attach();
    CHECK_OK(hosts.execute(second));
    CHECK(!begins_with(hosts.store.contents, old_data));
    hosts.finish();
}

TEST(block, ThirtyTwoCommandsAreInFlightAndTheRestWait)
{
    Hosts hosts;
    hosts.attach();
    hosts.store.delay_ns = [] { return 10 * RP_SECOND; };
    std::list<Command> commands;
    while (commands.size() < 40)
        block_submit(hosts.initiator, &commands.emplace_back(BLOCK_READ, 0, Contents(BLOCK_MAX_BYTES, 1), 512));
    hosts.run_for(5 * RP_SECOND);
    LONGS_EQUAL(32, hosts.store.started);
    for (const Command& command : commands) {
        CHECK_OK(hosts.await(command));
        CHECK(command.contents() == Contents(BLOCK_MAX_BYTES));
    }
    hosts.finish();
}

TEST(block, ATargetThatComesBackWithAnotherDiskIsRefused)
{
    Hosts hosts;
    hosts.attaching.patience_ns = 20 * RP_SECOND;
    hosts.attach();
    ++hosts.store.serial;
    CHECK_OK(rp_sim_inject(hosts.target_host, RP_SIM_RESTART, 0, RP_SECOND));
    Command read{BLOCK_READ, 0, old_data}, again{BLOCK_READ, 0, old_data};
    CHECK_STATUS(RP_E_STATE, hosts.execute(read));
    LONGS_EQUAL(0, hosts.store.started);
    --hosts.store.serial;
    CHECK_OK(hosts.execute(again));
    hosts.finish();
}

TEST(block, CommandsFailOnlyAfterTheirPatience)
{
    Hosts hosts;
    hosts.attaching.patience_ns = 30 * RP_SECOND;
    hosts.attach();
    CHECK_OK(rp_sim_inject(hosts.target_host, RP_SIM_PARTITION, 0, RP_FOREVER));
    Command write{BLOCK_WRITE, 0, old_data};
    block_submit(hosts.initiator, &write);
    hosts.run_for(29 * RP_SECOND);
    LONGS_EQUAL(0, write.completions);
    CHECK(hosts.await(write) != RP_OK);
    rp_sim_set_faults(hosts.sim, 0);
    hosts.finish();
}

TEST(block, ABadCommandOrAFailedStoreFailsAlone)
{
    Hosts hosts;
    hosts.attach();
    LONGS_EQUAL(Hosts::disk_bytes, block_disk_bytes(hosts.initiator));
    Command beyond{BLOCK_READ, Hosts::disk_bytes - 1, Contents(2)}, wrapping{BLOCK_READ, ~0ULL, Contents(2)},
        too_long{BLOCK_READ, 0, Contents(BLOCK_MAX_BYTES + 1)}, empty{BLOCK_READ, 0, {}};
    for (Command* command : {&beyond, &wrapping, &too_long, &empty})
        CHECK_STATUS(RP_E_INVALID, hosts.execute(*command));

    Command failing{BLOCK_READ, 0, old_data}, last{BLOCK_READ, Hosts::disk_bytes - 1, Contents(1)};
    hosts.store.works = false;
    CHECK_STATUS(RP_E_REMOTE_FAULT, hosts.execute(failing));
    CHECK(failing.contents() == old_data); // and not what the target's buffer held before
    hosts.store.works = true;
    CHECK_OK(hosts.execute(last));
    hosts.finish();
}

TEST(block, AttachingToNothingFails)
{
    Hosts hosts;
    block_initiator_options elsewhere = hosts.attaching;
    ++elsewhere.target.port;
    CHECK_STATUS(RP_E_REFUSED, block_attach(hosts.loop, &elsewhere, &hosts.initiator));
    hosts.finish();
}
