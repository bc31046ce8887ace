// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The send queue. Its requests complete in order: on InfiniBand and RoCE when the peer's device has acknowledged them,
// on iWARP as soon as TCP has taken them, which says nothing of their fate.
#include "core/util/assert.h"
#include "soft/sim/host.h"

namespace rp::sim {

Key& Endpoint::add_key()
{
    const auto first_use = static_cast<uint8_t>(sim().random.next());
    return keys_.emplace_back(Key{.value = ++sim().last_number << 8 | first_use});
}

rp_status Endpoint::post_send(rp_wr* batch)
{
    if (host.suffers(RP_SIM_FAIL_QUEUE))
        return RP_E_NO_RESOURCES;
    while (rp_wr* wr = batch) {
        batch = os_wr_of(wr)->next;
        RP_ASSERT(sends_.size() < ep->send_depth);
        const auto work = std::make_shared<Work>(host, this, wr);
        work->number = ++sends_posted_;
        // Fast registration takes nothing but its region, and by now the Send behind it could not be held back.
        const bool may_fail = wr->op == RP_OP_EXPOSE && (wr->segment_count == 1 || host.profile.registers_plainly());
        if (may_fail && host.suffers(RP_SIM_FAIL_REGISTRATION))
            core_complete(wr, RP_E_NO_RESOURCES, number);
        else
            start(work);
    }
    return RP_OK;
}

void Endpoint::start(const WorkPtr& work)
{
    const bool is_local = work->op == RP_OP_EXPOSE || work->op == RP_OP_REVOKE;
    if (work->op == RP_OP_EXPOSE)
        expose(work);
    SIM_TRACE(sim(), "post: %s", work->describe().c_str());
    sim().absorb(uint64_t{work->op} << 32 | work->bytes);

    // A key may stop working at any time between the request and its completion.
    if (work->op == RP_OP_REVOKE && (host.profile.registers_plainly() || sim().random.one_in(2)))
        end_exposure(*state_of<Key>(os_wr_of(work->wr)->region), "was revoked");
    if (is_local && host.profile.registers_plainly())
        return core_complete(work->wr, RP_OK, number);

    sends_.push_back(work);
    if (is_over()) // it is flushed when the endpoint closes, if at all
        return;
    if (is_local)
        return finish_later(work);
    if (!work->is_answered())
        work->gather();
    // TCP would fetch these bytes after their owner has had them back.
    if (work->is_unsignalled && host.profile.keeps_unsignalled_memory && work->bytes >= page_bytes)
        work->payload.back() ^= 1;
    host.count_message(*this, work->op == RP_OP_SEND);
    if (is_datagram_)
        send_datagram(work);
    else
        transmit(work);
    if (is_datagram_ || (is_iwarp() && !work->is_answered()))
        finish_later(work);
}

void Endpoint::expose(const WorkPtr& work)
{
    os_region& region = *os_wr_of(work->wr)->region;
    Key& key = *state_of<Key>(&region);
    RP_ASSERT(key.exposure == nullptr);
    key.value = (key.value & ~0xffU) | ((key.value + 1) & 0xffU);
    key.is_valid = true;
    // A key comes round after 256 uses, so the providers see to it that its address does not.
    const uint64_t bus_addr =
        work->pieces[0].mapping->bus_addr + work->pieces[0].offset + (uint64_t{work->number} << 32);
    work->remote_key = region.key = key.value;
    work->remote_addr = region.addr = (region.flags & RP_WR_ZERO_BASED) != 0 ? bus_addr % page_bytes : bus_addr;
    work->flags = region.flags;
    key.exposure = std::make_shared<Work>(*work);
    key.exposure->wr = nullptr;
    if (!host.profile.registers_plainly())
        core_exposure_keyed(work->wr);
}

void Endpoint::end_exposure(Key& key, const char* fate)
{
    key.exposure = nullptr;
    if (!std::exchange(key.is_valid, false))
        return;
    key.fate = fate;
    key.ended_ns = sim().now_ns();
}

void Endpoint::transmit(const WorkPtr& work)
{
    work->arrival_ns = sim().now_ns() + host.draw_delay(Stage::wire);
    peer->inbound_.push_back(work);
    sim().after(work->arrival_ns - sim().now_ns(), [target = peer] { target->take_in(); });
}

void Endpoint::on_arrived(const Work& work)
{
    last_arrived_ = work.number;
    if (last_arrived_ >= last_completed_)
        report_delivery(RP_OK);
}

void Endpoint::finish_later(const WorkPtr& work)
{
    host.after(Stage::device, [work] { work->endpoint->finish(*work); });
}

void Endpoint::finish(Work& work)
{
    work.is_done = true;
    while (!is_over() && !sends_.empty() && sends_.front()->is_done) {
        const WorkPtr first = std::move(sends_.front());
        sends_.pop_front();
        if (first->op == RP_OP_SEND || (first->op == RP_OP_WRITE && first->bytes != 0))
            last_completed_ = first->number;
        if (first->is_answered())
            first->scatter(first->payload);
        if (first->op == RP_OP_REVOKE)
            end_exposure(*state_of<Key>(os_wr_of(first->wr)->region), "was revoked");
        cq().push(first, RP_OK);
    }
}

} // namespace rp::sim
