// SPDX-License-Identifier: MIT OR GPL-2.0-only
// examples/block on two simulated hosts, with a store that takes its time.
#pragma once

#include "examples/block/block.h"
#include "rdmaport/sim.h"

#include <cstring>
#include <list>
#include <optional>
#include <string>

#include "tests/support/test_loop.h"

namespace rp::test {

using Contents = std::vector<uint8_t>;
constexpr size_t page_bytes = 4096;

// An I/O takes effect at the end of its delay.
class SlowStore : public block_store {
public:
    explicit SlowStore(size_t size) : block_store{size, 1, on_start, on_release}, contents(size) {}

    rp_loop* loop = nullptr;
    Contents contents;
    std::function<uint64_t()> delay_ns = [] { return 0; };
    bool works = true;
    bool is_in_use = false;
    uint32_t started = 0;

private:
    struct Pending {
        SlowStore* store;
        block_io* io;
        rp_timer timer;
    };

    static void on_start(block_store* base, block_io* io)
    {
        auto& store = *static_cast<SlowStore*>(base);
        Pending& pending = store.pending_.emplace_back(Pending{&store, io});
        ++store.started;
        rp_timer_init(&pending.timer, on_due, &pending);
        rp_timer_start(store.loop, &pending.timer, store.delay_ns());
    }

    static void on_due(void* context)
    {
        SlowStore& store = *static_cast<Pending*>(context)->store;
        block_io* io = static_cast<Pending*>(context)->io;
        if (store.works && io->op == BLOCK_WRITE)
            memcpy(&store.contents.at(io->offset), io->data, io->bytes);
        else if (store.works)
            memcpy(io->data, &store.contents.at(io->offset), io->bytes);
        block_io_finish(io, store.works);
        store.pending_.remove_if([&](const Pending& pending) { return &pending == context; });
    }

    static void on_release(block_store* base) { static_cast<SlowStore*>(base)->is_in_use = false; }

    std::list<Pending> pending_;
};

// Its data lies in every other page of its memory, from `skip` bytes into the first.
class Command : public block_command {
public:
    Command(block_op its_op, uint64_t its_offset, const Contents& bytes, size_t skip = 0)
        : block_command{.op = its_op, .offset = its_offset}, memory_(2 * bytes.size() + 4 * page_bytes)
    {
        uint8_t* page = memory_.data() + -reinterpret_cast<uintptr_t>(memory_.data()) % page_bytes;
        for (size_t at = 0; at < bytes.size(); page += 2 * page_bytes, skip = 0) {
            const size_t count = std::min(page_bytes - skip, bytes.size() - at);
            extents_.push_back({memcpy(page + skip, &bytes[at], count), count});
            at += count;
        }
        CHECK_OK(rp_pages_from_extents(&data, extents_.data(), extents_.size()));
        done = [](block_command* self) { ++static_cast<Command*>(self)->completions; };
    }
    Command(const Command&) = delete;

    Contents contents() const
    {
        Contents all;
        for (const rp_extent& extent : extents_)
            all.insert(all.end(), static_cast<uint8_t*>(extent.addr),
                       static_cast<uint8_t*>(extent.addr) + extent.bytes);
        return all;
    }

    uint32_t completions = 0;

private:
    Contents memory_;
    std::vector<rp_extent> extents_;
};

class Hosts {
public:
    static constexpr size_t disk_bytes = 1 << 20;

    explicit Hosts(const char* profile = "qedr-roce", uint64_t seed = 1)
    {
        const rp_sim_options options{.size = sizeof options, .seed = seed};
        const rp_sim_host_options plain{.size = sizeof plain, .profile = profile};
        rp_sim_host_options restarting = plain;
        restarting.power = [](void* self, bool is_on) { static_cast<Hosts*>(self)->power(is_on); };
        restarting.context = this;
        CHECK_OK(rp_sim_create(&options, &sim));
        CHECK_OK(rp_sim_add_host(sim, &restarting, &target_host));
        CHECK_OK(rp_sim_add_host(sim, &plain, &initiator_host));
        CHECK_OK(rp_sim_add_loop(target_host, &store.loop));
        CHECK_OK(rp_sim_add_loop(initiator_host, &loop));
        attaching = {
            .target = rp_sim_address(target_host, 0, RP_IPV4, BLOCK_PORT), .name = 7, .dead_peer_ns = 2 * RP_SECOND};
        keep_serving();
    }

    void attach() { CHECK_OK(block_attach(loop, &attaching, &initiator)); }
    void detach() { block_initiator_close(std::exchange(initiator, nullptr)); }

    void power(bool is_on)
    {
        is_on_ = is_on;
        if (!is_on && target_ != nullptr)
            block_target_close(std::exchange(target_, nullptr));
    }

    // False if that took longer than `limit_ns`.
    bool run_until(std::function<bool()> is_done, uint64_t limit_ns = 300 * RP_SECOND)
    {
        const auto ask = [](void* question) { return (*static_cast<decltype(is_done)*>(question))(); };
        for (const uint64_t end = rp_now_ns(loop) + limit_ns; !is_done() && rp_now_ns(loop) < end;) {
            keep_serving();
            rp_sim_run(sim, 100 * RP_MILLISECOND, ask, &is_done);
        }
        return is_done();
    }

    void run_for(uint64_t duration_ns)
    {
        run_until([] { return false; }, duration_ns);
    }

    rp_status await(const Command& command)
    {
        CHECK(run_until([&] { return command.completions != 0; }));
        return command.status;
    }

    rp_status execute(Command& command)
    {
        block_submit(initiator, &command);
        return await(command);
    }

    // Fails the test after any leak or misuse.
    void finish()
    {
        if (initiator != nullptr)
            detach();
        power(false);
        CHECK(run_until([&] { return !store.is_in_use; }));
        CHECK_OK(rp_sim_destroy(sim));
    }

    rp_sim* sim = nullptr;
    rp_sim_host *target_host = nullptr, *initiator_host = nullptr;
    rp_loop* loop = nullptr; // the initiator's
    SlowStore store{disk_bytes};
    block_initiator_options attaching{};
    block_initiator* initiator = nullptr;

private:
    // Under faults it may take several tries.
    void keep_serving()
    {
        if (is_on_ && !store.is_in_use)
            store.is_in_use = block_target_open(store.loop, &attaching.target, &store, &target_) == RP_OK;
    }

    block_target* target_ = nullptr;
    bool is_on_ = true;
};

} // namespace rp::test
