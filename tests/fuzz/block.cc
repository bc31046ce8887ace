// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Either end of examples/block. A target's store must get only I/O that lies within the disk, and at most a
// connection's worth. An initiator's commands must each complete once, when the peer can no longer reach their pages.
#include "examples/block/block.h"

#include "tests/fuzz/rig.h"

#include <list>

namespace rp::fuzz {
namespace {

constexpr uint32_t block_disk_size = 1 << 20;

class BlockTarget : public Rig, block_store {
public:
    explicit BlockTarget(uint8_t traits) : Rig{traits}, block_store{block_disk_size, 1, on_start, on_release}
    {
        rp_addr local = our_address;
        REQUIRE(block_target_open(loop, &local, this, &target_) == RP_OK);
    }
    ~BlockTarget() override { REQUIRE(is_released_); }

private:
    static void on_start(block_store* store, block_io* io)
    {
        auto& self = *static_cast<BlockTarget*>(store);
        REQUIRE(!self.is_released_ && (io->op == BLOCK_READ || io->op == BLOCK_WRITE));
        REQUIRE(io->bytes != 0 && io->bytes <= BLOCK_MAX_BYTES && io->offset <= block_disk_size - io->bytes);
        REQUIRE(std::ranges::count(self.held_, io) == 0);
        memset(io->data, 0, io->bytes);
        self.held_.push_back(io);
        if (self.target_ == nullptr)
            self.finish_all(true);
    }

    static void on_release(block_store* store)
    {
        auto& self = *static_cast<BlockTarget*>(store);
        REQUIRE(self.held_.empty() && !std::exchange(self.is_released_, true));
    }

    void finish_all(bool succeeded)
    {
        for (block_io* io : std::exchange(held_, {}))
            block_io_finish(io, succeeded);
    }

    void act(Step step, Input arguments) override
    {
        if (step == app_takes)
            finish_all(arguments.u8() % 2 == 0);
        else if (step == app_ends && target_ != nullptr)
            block_target_close(std::exchange(target_, nullptr));
    }

    void close() override
    {
        act(app_ends, Input{{}});
        finish_all(true);
    }

    block_target* target_ = nullptr;
    std::vector<block_io*> held_;
    bool is_released_ = false;
};

class BlockInitiator : public Rig {
public:
    explicit BlockInitiator(uint8_t traits) : Rig{traits}
    {
        const block_initiator_options options{.target = peer_address, .patience_ns = 20 * RP_SECOND};
        const auto on_ready = [](void* self, rp_status status) {
            State& state = static_cast<BlockInitiator*>(self)->state_;
            REQUIRE(std::exchange(state, status == RP_OK ? State::ready : State::gone) == State::opening);
        };
        REQUIRE(block_initiator_open(loop, &options, on_ready, this, &initiator_) == RP_OK);
    }
    ~BlockInitiator() override { REQUIRE(commands_.empty()); }

private:
    enum class State : uint8_t { opening, ready, gone };

    struct Command : block_command {
        Data memory;
        rp_extent extent;
    };

    static void on_done(block_command* done)
    {
        auto& self = *static_cast<BlockInitiator*>(done->context);
        const Data& memory = static_cast<Command*>(done)->memory;
        REQUIRE(!self.is_exposed(memory.data(), memory.size()));
        REQUIRE(self.commands_.remove_if([&](const Command& command) { return &command == done; }) == 1);
    }

    void submit(block_op op, uint16_t sector, uint16_t bytes)
    {
        Command& command = commands_.emplace_back();
        command.memory.resize(bytes + 1);
        command.extent = {command.memory.data(), command.memory.size()};
        REQUIRE(rp_pages_from_extents(&command.data, &command.extent, 1) == RP_OK);
        command.done = on_done;
        command.context = this;
        command.op = op;
        command.offset = uint64_t{sector} * 512;
        block_submit(initiator_, &command);
    }

    void act(Step step, Input arguments) override
    {
        if (state_ != State::ready)
            return;
        if (step == app_sends) {
            const auto op = static_cast<block_op>(arguments.u8() % 4);
            const uint16_t sector = arguments.u16(), bytes = arguments.u16() % 8192;
            for (int count = 1 + arguments.u8() % 40; count != 0; --count)
                submit(op, sector, bytes);
        } else if (step == app_ends) {
            state_ = State::gone;
            block_initiator_close(initiator_);
        }
    }

    void close() override
    {
        for (int waits = 0; state_ == State::opening; ++waits) {
            REQUIRE(waits < 100); // the core polls for flushes that never come
            take_steps(Input{Data{time_passes, 14}});
        }
        act(app_ends, Input{{}});
    }

    block_initiator* initiator_ = nullptr;
    State state_ = State::opening;
    std::list<Command> commands_;
};

void fuzz_block(Input input)
{
    Input stage = input.record();
    const uint8_t traits = stage.u8();
    if (stage.u8() % 2 != 0)
        BlockTarget{traits}.play(input);
    else
        BlockInitiator{traits}.play(input);
}

std::vector<Data> block_seeds()
{
    const Data dial{peer_dials, 4, 'r', 'p', 'b', '1', 1, 0, 0, 0, 0, 0, 0, 0, 7};
    const Data welcome{peer_answers, 4, 'r', 'p', 'b', '1', 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0x10, 0, 0};
    const auto command = [](uint8_t op, uint8_t tag) {
        return sent({op, tag, 0, 0, 0, 0, 0, 0x0f, 0xf0, 0, 0, 0, 0x10, 0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0, 0});
    };
    return {script({{0, 0},
                    welcome,
                    {app_sends, BLOCK_READ, 0, 1, 2, 0, 1},
                    {peer_writes, 0, 0, 0, 1, 2, 3},
                    sent({1, 1}, 0, with_invalidation),
                    sent({0, 0}),
                    {app_sends, BLOCK_WRITE, 0, 1, 2, 0, 35},
                    {device_stalls, 1},
                    sent({3, 1}),
                    {peer_hangs_up},
                    {device_stalls, 0},
                    {time_passes, 10},
                    {time_passes, 10},
                    welcome,
                    sent({31, 1}, 0, with_invalidation)}),
            script({{like_iwarp, 1},
                    dial,
                    {peer_answers},
                    command(BLOCK_WRITE, 0),
                    command(BLOCK_READ, 1),
                    {app_takes},
                    command(BLOCK_WRITE, 0),
                    dial,
                    {app_takes, 1},
                    {peer_answers},
                    command(BLOCK_READ, 0),
                    {app_ends}})};
}

} // namespace

const Target block_ends_target{"block", fuzz_block, block_seeds};

} // namespace rp::fuzz
