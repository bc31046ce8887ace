// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A rig's life: start the script, resume it at each change, close what it left open, and report.
#include "tests/contract/rig.h"

#include <algorithm>

namespace rp::contract {
namespace {

constexpr uint64_t min_closing_ns = 20 * RP_SECOND;

// Lies right before a coroutine's frame, which the compiler takes to be better aligned than rp_alloc promises.
struct FrameHeader {
    rp_loop* loop;
    void* block;
};
constexpr size_t frame_alignment = __STDCPP_DEFAULT_NEW_ALIGNMENT__;
constexpr size_t frame_overhead = sizeof(FrameHeader) + frame_alignment;

} // namespace

void* Script::promise_type::operator new(size_t bytes, Rig& rig, Unused, Unused, Unused, Unused, Unused) noexcept
{
    auto* block = static_cast<uint8_t*>(rp_alloc(rig.loop, frame_overhead + bytes));
    if (block == nullptr)
        return nullptr;
    uint8_t* frame = block + frame_overhead - reinterpret_cast<uintptr_t>(block + frame_overhead) % frame_alignment;
    new (frame - sizeof(FrameHeader)) FrameHeader{rig.loop, block};
    return frame;
}

void Script::promise_type::operator delete(void* frame, size_t bytes)
{
    const FrameHeader header = static_cast<FrameHeader*>(frame)[-1];
    rp_free(header.loop, header.block, frame_overhead + bytes);
}

void Script::await_suspend(Handle caller) const
{
    caller.promise().rig.push(handle);
}

Rig::Rig(rp_loop* own_loop, const contract_config& given)
    : loop{own_loop}, config{given}, resume_{loop, method<&Rig::advance>, this},
      pause_{loop, method<&Rig::on_pause_end>, this}, deadline_{loop, method<&Rig::on_deadline>, this}
{
}

void Rig::run(Body body, Body companion, const contract_config& config, contract_result& result)
{
    struct Part {
        Body body;
        rp_loop* loop;
        Rig* rig;
        contract_result* result;
    } parts[] = {{body}, {companion}};
    const std::span<Part> used{parts, companion != nullptr ? 2U : 1U};

    for (Part& part : used) {
        part.result = &result;
        part.loop = open_loop(config, result);
        part.rig = part.loop != nullptr ? create<Rig>(part.loop, part.loop, config) : nullptr;
        if (part.rig == nullptr)
            fail_setup(result, "the fixture", RP_E_NO_MEMORY);
    }
    const bool ready = result.verdict == CONTRACT_PASSED;
    const auto start = [](void* part) { return static_cast<Part*>(part)->rig->start(static_cast<Part*>(part)->body); };
    for (size_t index = used.size(); ready && index-- != 0;) {
        parts[index].rig->other = parts[1 - index].rig;
        rp_loop_call(parts[index].loop, start, &parts[index]);
    }
    // A rig that is stuck is leaked with its loop, since its callbacks may yet come.
    const auto collect = [](void* context) {
        const Part& part = *static_cast<Part*>(context);
        merge(*part.result, part.rig->result());
        if (part.rig->phase_ != Phase::stuck)
            rp::destroy(part.loop, part.rig);
        return RP_OK;
    };
    bool abandon = false;
    uint64_t patience_ns = config.patience_ns;
    for (Part& part : used) {
        const bool ended = !ready || part.rig->join(abandon, patience_ns) == RP_OK;
        abandon = ready && !part.rig->other_is_engaged;
        patience_ns = std::max(patience_ns, min_closing_ns);
        if (part.rig != nullptr)
            rp_loop_call(part.loop, collect, &part);
        if (part.loop != nullptr && ended)
            close_loop(part.loop, result);
    }
}

rp_status Rig::start(Body body)
{
    push(body(*this).handle);
    notify();
    return RP_OK;
}

// Sleeps. The patience counts from here, so a companion's starts only when the main script has ended.
rp_status Rig::join(bool abandon, uint64_t patience_ns)
{
    const auto cut_short = [](void* rig) {
        static_cast<Rig*>(rig)->skip("the main script never reached the second loop");
        static_cast<Rig*>(rig)->notify();
        return RP_OK;
    };
    const auto wait = [](rp_waiter* waiter, void* context) {
        Rig& rig = *static_cast<Rig*>(context);
        rig.waiter_ = waiter;
        if (rig.phase_ == Phase::running)
            rig.deadline_.start(rig.patience_ns_);
        if (rig.phase_ == Phase::ended || rig.phase_ == Phase::stuck)
            rig.finish(rig.phase_);
    };
    patience_ns_ = patience_ns;
    if (abandon)
        rp_loop_call(loop, cut_short, this);
    return rp_loop_await(loop, wait, this);
}

void Rig::push(Script::Handle script)
{
    if (!check(bool{script}, "there is memory for a script"))
        return;
    script.promise().caller = std::exchange(top_, script);
}

void Rig::pop()
{
    std::exchange(top_, top_.promise().caller).destroy();
}

void Rig::advance()
{
    while (phase_ == Phase::running && top_ && open()) {
        if (paused_)
            return;
        const Script::Handle script = top_;
        in_script_ = true;
        script.resume();
        in_script_ = false;
        if (script.done())
            pop();
        else if (script == top_ && open())
            return;
    }
    if (phase_ == Phase::running) {
        phase_ = Phase::closing;
        while (top_)
            pop();
        pause_.stop();
        deadline_.start(std::max(config.patience_ns, min_closing_ns));
    }
    if (phase_ == Phase::closing)
        close();
}

void Rig::close()
{
    for (End& end : std::span{ends_, ends_used_})
        destroy(end);
    if (srq != nullptr)
        rp_srq_destroy(std::exchange(srq, nullptr));
    if (outstanding_ != 0)
        return;
    recycle();
    finish(Phase::ended);
}

void Rig::finish(Phase phase)
{
    phase_ = phase;
    deadline_.stop();
    if (waiter_ != nullptr)
        rp_waiter_finish(std::exchange(waiter_, nullptr), phase == Phase::ended ? RP_OK : RP_E_TIMEOUT);
}

std::suspend_always Rig::change(const char* awaited, Place place)
{
    awaited_ = awaited;
    awaited_at_ = place;
    return {};
}

std::suspend_always Rig::pause(uint64_t duration_ns)
{
    paused_ = true;
    pause_.start(duration_ns);
    return {};
}

void Rig::on_pause_end()
{
    paused_ = false;
    notify();
}

void Rig::on_deadline()
{
    if (phase_ == Phase::running) {
        fail(awaited_at_, "never came true: ", awaited_);
        notify();
    } else {
        fail({}, "requests never completed after their ids were destroyed");
        finish(Phase::stuck);
    }
}

} // namespace rp::contract
