// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/shared_receives.h"

#include "core/util/assert.h"

#include <algorithm>

namespace rp::rpc {

rp_status SharedReceives::open(uint32_t depth, uint32_t receive_bytes)
{
    depth_ = std::min(depth, rp_device_query(device_)->max_queue_depth);
    RP_TRY(rp_srq_create(device_, depth_, &queue_));
    receive_bytes_ = receive_bytes;
    for (uint32_t left = depth_; left != 0; --left)
        RP_TRY(add_receive());
    return RP_OK;
}

rp_status SharedReceives::add_receive()
{
    Receive* receive = nullptr;
    RP_TRY(Receive::make(loop_, device_, receive_bytes_, wr_method<&SharedReceives::on_received>, this, receive));
    ++receives_;
    recycle(*receive);
    return queue_ != nullptr ? RP_OK : RP_E_NO_RESOURCES;
}

void SharedReceives::close()
{
    is_closed_ = true;
    hold_.closing();
    destroy_queue();
    free_if_unused();
}

void SharedReceives::destroy_queue()
{
    if (queue_ != nullptr)
        rp_srq_destroy(std::exchange(queue_, nullptr));
}

void SharedReceives::free_if_unused()
{
    if (is_closed_ && receives_ == 0)
        destroy(loop_, this);
}

bool SharedReceives::join(Link& link, uint32_t first_grant)
{
    if (first_grant > depth_ - reserved_)
        return false;
    reserved_ += first_grant;
    links_.insert(link);
    return true;
}

uint32_t SharedReceives::leave(Link& link, uint32_t held)
{
    erase(links_, link);
    uint32_t replaced = 0;
    while (replaced != held && add_receive() == RP_OK)
        ++replaced;
    return replaced;
}

bool SharedReceives::reserve_one()
{
    if (reserved_ == depth_)
        return false;
    ++reserved_;
    return true;
}

// A grant moves towards what its client can use, up to an equal share of three quarters of the queue. The rest is for
// newcomers and callbacks, because an idle client's grant cannot be taken back.
uint32_t SharedReceives::adjust_grant(uint32_t grant, uint32_t useful_grant)
{
    const uint32_t divisible = depth_ - depth_ / 4;
    const uint32_t share = std::clamp(divisible / static_cast<uint32_t>(links_.size()), 1U, useful_grant);
    const uint32_t spare = divisible - std::min(divisible, reserved_);
    const uint32_t adjusted = grant > share ? grant - 1 : std::min(share, grant + spare);
    reserved_ += adjusted - grant;
    return adjusted;
}

// The queue refuses a receive only when its device has gone. Letting go of it then lets the removal finish.
void SharedReceives::recycle(Receive& receive)
{
    if (queue_ != nullptr && rp_srq_post(queue_, &receive.wr) == RP_OK)
        return;
    drop(receive);
    destroy_queue();
}

void SharedReceives::drop(Receive& receive)
{
    destroy(loop_, &receive);
    --receives_;
}

void SharedReceives::on_received(rp_wr& wr)
{
    auto& receive = owner_of<Receive>(wr);
    Link* link = find(links_, wr.id);
    if (link != nullptr && link->check(wr))
        return link->on_message(receive);
    recycle(receive);
    free_if_unused();
}

} // namespace rp::rpc
