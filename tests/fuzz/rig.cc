// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/fuzz/rig.h"

#include <algorithm>
#include <sanitizer/asan_interface.h>

namespace rp::fuzz {

namespace {

os_hello hello_from(Input arguments)
{
    const uint32_t depth = arguments.u8();
    const Data data = arguments.rest();
    os_hello hello{depth, depth, std::min<uint32_t>(data.size(), OS_MAX_PRIVATE_DATA)};
    copy_bytes(hello.private_data, data.data(), hello.private_data_bytes);
    return hello;
}

} // namespace

void Rig::play(Input steps)
{
    take_steps(steps);
    is_stalled_ = false;
    allocations_left_ = device_calls_left_ = lookups_left_ = -1;
    settle();
    close();
    settle();
    const rp_status status = rp_loop_destroy(loop);
    REQUIRE(status == RP_OK || status == RP_E_UNDELIVERED);
    REQUIRE(blocks_ == 0 && bytes_ == 0 && natives_ == 0 && connections.empty());
}

void Rig::take_steps(Input steps)
{
    settle();
    while (!steps.empty()) {
        Input arguments = steps.record();
        const auto step = static_cast<Step>(arguments.u8() % step_count);
        take_step(step, arguments);
        settle();
    }
}

void Rig::settle()
{
    constexpr int max_turns = 10000;
    for (int turn = 0;; ++turn) {
        REQUIRE(turn < max_turns);
        for (Connection* connection : connections) {
            if (is_stalled_ || connection->is_over)
                continue;
            for (rp_wr* wr : std::exchange(connection->requests, {}))
                execute(*connection, *wr);
        }
        const bool had_entries = !entries_.empty();
        for (os_cq* cq : queues_) {
            if (had_entries)
                core_cq_ready(cq);
        }
        const bool is_due = core_loop_turn(loop) <= now_ns_;
        unpoison();
        const auto is_busy = [](const Connection* connection) {
            return !connection->is_over && !connection->requests.empty();
        };
        if (!is_due && entries_.empty() && (is_stalled_ || std::ranges::none_of(connections, is_busy)))
            return;
    }
}

void Rig::take_step(Step step, Input arguments)
{
    switch (step) {
    case peer_dials:
        if (listener_ != nullptr && connections.size() < 4)
            core_ep_request(listener_, new os_request{1, our_address, peer_address, hello_from(arguments)});
        return;
    case peer_stores:
        peer_memory_ = arguments.rest();
        return;
    case other_connection:
        if (!connections.empty())
            std::rotate(connections.begin(), connections.begin() + 1, connections.end());
        return;
    case device_stalls:
        is_stalled_ = arguments.u8() % 2 != 0;
        return;
    case device_fails: {
        const auto failure = static_cast<Failure>(arguments.u8() % failure_count);
        return fail(failure, arguments.u8());
    }
    case time_passes:
        now_ns_ += RP_MILLISECOND << arguments.u8() % 18;
        return;
    case app_sends:
    case app_takes:
    case app_ends:
        return act(step, arguments);
    default:
        if (!connections.empty() && !connections.back()->is_over)
            take_peer_step(step, arguments, *connections.back());
    }
}

void Rig::take_peer_step(Step step, Input arguments, Connection& connection)
{
    if (step == peer_hangs_up) {
        constexpr rp_status causes[] = {RP_E_PEER_CLOSED, RP_E_REFUSED, RP_E_TIMEOUT, RP_E_REMOTE_ACCESS};
        const rp_status cause = causes[arguments.u8() % std::size(causes)];
        if (cause == RP_E_REMOTE_ACCESS && !connection.requests.empty())
            complete(connection, connection.requests.front(), cause);
        end(connection, cause);
    } else if (step == peer_answers && connection.shakes_hands && !connection.is_up) {
        const os_hello hello = hello_from(arguments);
        connection.is_up = true;
        if (!connection.is_passive)
            connection.hello = data_at(hello.private_data, hello.private_data_bytes);
        core_ep_established(connection.ep, connection.is_passive ? nullptr : &hello);
    } else if (step == peer_sends && connection.shakes_hands) {
        deliver(connection, arguments);
    } else if (step == peer_writes && !connection.exposures.empty()) {
        const os_region& region = *connection.exposures[arguments.u8() % connection.exposures.size()];
        const size_t offset = arguments.u16() % region.segment.bytes;
        const Data data = arguments.rest();
        if ((region.flags & RP_WR_REMOTE_WRITE) != 0) {
            copy_bytes(static_cast<uint8_t*>(region.segment.addr) + offset, data.data(),
                       std::min(data.size(), region.segment.bytes - offset));
        }
    }
}

void Rig::deliver(Connection& connection, Input arguments)
{
    const uint8_t how = arguments.u8();
    const uint16_t filler = arguments.u16();
    Data message = arguments.rest();
    message.resize(message.size() + ((how & with_filler) != 0 ? filler : 0));
    if ((how & unmended) == 0)
        mend(message);

    std::vector<rp_wr*>& receives = connection.ep->srq != nullptr ? shared_receives_ : connection.receives;
    if (receives.empty())
        return end(connection, RP_E_NO_RECEIVE);
    rp_wr* wr = receives.front();
    receives.erase(receives.begin());
    REQUIRE(wr->segment_count == 1);
    const Bytes room{static_cast<uint8_t*>(wr->segments[0].addr), wr->segments[0].bytes};
    if (message.size() > room.size()) {
        complete(connection, wr, RP_E_TOO_BIG);
        return end(connection, RP_E_TOO_BIG);
    }
    on_delivery(connection, message);
    copy_bytes(room.data(), message.data(), message.size());
    // The pool cuts its buffers from slabs, so ASan would not otherwise see a parser read past the message.
    poisoned_.push_back(room.subspan(message.size()));
    ASAN_POISON_MEMORY_REGION(poisoned_.back().data(), poisoned_.back().size());
    wr->bytes = static_cast<uint32_t>(message.size());
    wr->flags = 0;
    if ((how & with_invalidation) != 0 && (traits_ & no_invalidation) == 0 && !connection.exposures.empty()) {
        wr->flags = RP_WR_INVALIDATE;
        wr->remote_key = connection.exposures.back()->key;
        connection.exposures.pop_back();
    }
    complete(connection, wr);
}

void Rig::execute(Connection& connection, rp_wr& wr)
{
    os_region* region = os_wr_of(&wr)->region;
    if (wr.op == RP_OP_EXPOSE) {
        region->key = ++last_key_;
        region->addr = 0;
        connection.exposures.push_back(region);
    } else if (wr.op == RP_OP_REVOKE) {
        std::erase(connection.exposures, region);
    } else if (wr.op == RP_OP_SEND) {
        Data message;
        for (const rp_segment& segment : std::span{wr.segments, wr.segment_count})
            append(message, data_at(segment.addr, segment.bytes));
        on_send(connection, message);
    } else if (wr.segment_count != 0) {
        const rp_segment& local = wr.segments[0];
        REQUIRE(local.bytes <= connection.ep->device->info.max_rdma_bytes);
        if (wr.op == RP_OP_READ) {
            const size_t from = std::min<uint64_t>(wr.remote_addr, peer_memory_.size());
            memset(local.addr, 0, local.bytes);
            copy_bytes(local.addr, peer_memory_.data() + from,
                       std::min<size_t>(local.bytes, peer_memory_.size() - from));
        }
        on_transfer(connection, wr);
    }
    complete(connection, &wr);
}

void Rig::complete(const Connection& connection, rp_wr* wr, rp_status status)
{
    entries_.push_back({wr, connection.ep->cq, connection.number, status});
}

void Rig::fail(Failure failure, uint8_t after)
{
    if (failure == of_allocation)
        allocations_left_ = after;
    else if (failure == of_device_call)
        device_calls_left_ = after;
    else if (failure == of_lookup)
        lookups_left_ = after;
    else if (failure == of_address && !connections.empty())
        core_ep_address_changed(connections.back()->ep);
    else if (failure == of_device && device_ != nullptr)
        core_device_removed(std::exchange(device_, nullptr));
}

void Rig::end(Connection& connection, rp_status cause)
{
    connection.is_over = true;
    core_ep_ended(connection.ep, cause, nullptr);
}

bool Rig::is_exposed(const void* addr, size_t bytes) const
{
    const auto first = reinterpret_cast<uintptr_t>(addr);
    for (const Connection* connection : connections) {
        for (const os_region* region : connection->exposures) {
            const auto start = reinterpret_cast<uintptr_t>(region->segment.addr);
            if (bytes != 0 && start < first + bytes && first < start + region->segment.bytes)
                return true;
        }
    }
    return false;
}

void Rig::unpoison()
{
    for ([[maybe_unused]] const Bytes range : poisoned_)
        ASAN_UNPOISON_MEMORY_REGION(range.data(), range.size());
    poisoned_.clear();
}

} // namespace rp::fuzz
