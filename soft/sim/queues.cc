// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/queues.h"

#include "core/util/assert.h"
#include "soft/sim/host.h"
#include "soft/sim/lists.h"

#include <cinttypes>

namespace rp::sim {

Work::Work(Host& poster, Endpoint* on, rp_wr* request)
    : host{poster}, endpoint{on}, wr{request}, posted_ns{poster.sim.now_ns()}
{
    if (wr == nullptr)
        return;
    op = wr->op;
    flags = wr->flags;
    remote_addr = wr->remote_addr;
    remote_key = wr->remote_key;
    immediate = wr->immediate;
    is_unsignalled = (op == RP_OP_SEND || op == RP_OP_WRITE) && os_wr_of(wr)->is_unsignalled;
    RP_ASSERT(op == RP_OP_REVOKE || can_take_lists(*wr));
    const uint32_t count = op == RP_OP_REVOKE ? 0 : op == RP_OP_EXPOSE ? 1 : wr->segment_count;
    for (uint32_t index = 0; index < count; ++index) {
        const rp_segment& segment = wr->segments[index];
        Mapping* mapping = mapping_of(*os_mem_of(&segment));
        RP_ASSERT(mapping != nullptr);
        const uint32_t part = os_is_atomic(op) ? wr->bytes : segment.bytes;
        bytes += part;
        pieces[index] = {mapping->shared_from_this(), mapping->offset_of(segment.addr), part};
    }
    if (os_is_atomic(op))
        operands = *os_operands_of(wr);
}

// A device may fetch the bytes at any time until the completion. We take them now, and release sees that they stayed.
void Work::gather()
{
    payload.reserve(bytes);
    for (const Piece& piece : pieces) {
        if (piece.mapping != nullptr)
            payload.insert(payload.end(), piece.mapping->read(piece.offset),
                           piece.mapping->read(piece.offset) + piece.bytes);
    }
}

void Work::scatter(ConstBytes data)
{
    for (const Piece& piece : pieces) {
        const size_t part = std::min(piece.bytes, data.size());
        if (part == 0)
            return;
        if (piece.mapping->has_cpu_written(piece.offset, part))
            report_change();
        piece.mapping->write(piece.offset, data.first(part));
        data = data.subspan(part);
    }
}

void Work::release()
{
    ConstBytes sent{payload};
    for (Piece& piece : pieces) {
        if ((op == RP_OP_SEND || op == RP_OP_WRITE) && piece.mapping != nullptr && !sent.empty()) {
            if (piece.mapping->cpu_differs(piece.offset, sent.first(piece.bytes)))
                report_change();
            sent = sent.subspan(piece.bytes);
        }
        piece = {};
    }
    wr = nullptr;
}

void Work::report_change()
{
    host.sim.report(RP_SIM_CHANGED_IN_FLIGHT, host, wr, "a buffer changed while in flight: " + describe());
}

std::string Work::describe() const
{
    constexpr const char* names[] = {"close",    "receive",    "Send",          "Write",           "Read",
                                     "exposure", "revocation", "fetch-and-add", "compare-and-swap"};
    std::string text = print("%s %u", names[op], number);
    if (op != RP_OP_REVOKE)
        text += print(" of %u bytes", bytes);
    if (op == RP_OP_WRITE || is_answered() || op == RP_OP_EXPOSE)
        text += print(" at %#" PRIx64, remote_addr);
    if (op >= RP_OP_WRITE || (op == RP_OP_SEND && (flags & RP_WR_INVALIDATE) != 0))
        text += print(op == RP_OP_SEND ? " that invalidates key %#x" : " under key %#x", remote_key);
    text += " on " + (endpoint != nullptr ? endpoint->describe() : host.name + "'s shared queue");
    return posted_ns != host.sim.now_ns() ? text + ", posted at " + print_time(posted_ns) : text;
}

const Work* find_user(const Works& works, const Mapping& mapping)
{
    for (const WorkPtr& work : works) {
        for (const Piece& piece : work->pieces) {
            if (piece.mapping.get() == &mapping)
                return work.get();
        }
    }
    return nullptr;
}

void CompletionQueue::push(const WorkPtr& work, rp_status status)
{
    RP_ASSERT(entries_.size() < cq_->entries);
    work->status = status;
    entries_.push_back(work);
    if (work->is_silent() || !std::exchange(is_armed_, false))
        return;
    host_.after(Stage::device, [this] {
        if (cq_ != nullptr)
            core_cq_ready(cq_);
    });
}

uint32_t CompletionQueue::poll(uint32_t budget)
{
    uint32_t taken = 0;
    while (taken < budget && !entries_.empty()) {
        const WorkPtr work = std::move(entries_.front());
        entries_.pop_front();
        if (work->status != RP_E_FLUSHED)
            SIM_TRACE(host_.sim, "done: %s: %s", work->describe().c_str(), rp_status_name(work->status));
        rp_wr* wr = work->wr;
        if (work->op == RP_OP_RECEIVE && work->status == RP_OK) {
            wr->bytes = work->bytes;
            wr->flags = work->flags;
            wr->remote_key = work->remote_key;
            wr->immediate = work->immediate;
        }
        work->release();
        if (work->is_silent())
            continue;
        core_complete(wr, work->status, work->endpoint->number);
        ++taken;
    }
    return taken;
}

bool CompletionQueue::awaits_poll(const Endpoint& endpoint) const
{
    return std::any_of(entries_.begin(), entries_.end(),
                       [&](const WorkPtr& work) { return work->endpoint == &endpoint && !work->is_silent(); });
}

void CompletionQueue::purge(const Endpoint& endpoint)
{
    entries_.remove_if([&](const WorkPtr& work) {
        if (work->endpoint == &endpoint)
            work->release();
        return work->endpoint == &endpoint;
    });
}

void CompletionQueue::destroy()
{
    RP_ASSERT(entries_.empty());
    cq_ = nullptr;
}

rp_status ReceiveQueue::post(Host& host, Endpoint* endpoint, rp_wr* batch, uint32_t depth)
{
    if (host.suffers(RP_SIM_FAIL_QUEUE)) {
        has_refused = true;
        return RP_E_NO_RESOURCES;
    }
    for (rp_wr* wr = batch; wr != nullptr; wr = os_wr_of(wr)->next) {
        RP_ASSERT(posted.size() < depth);
        const auto work = std::make_shared<Work>(host, endpoint, wr);
        work->number = ++total;
        posted.push_back(work);
    }
    return RP_OK;
}

} // namespace rp::sim
