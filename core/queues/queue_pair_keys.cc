// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An owner's exposures: how they begin, how their keys get into a message, and how they end.
//
// A key in a message. Some devices know a key as soon as the exposure is posted. The Send then goes in the same batch,
// and on_keyed writes the key while the provider is between the two. Elsewhere the key comes with the completion, and
// Sends wait for it.
#include "core/queues/device.h"
#include "core/queues/queue_pair.h"

#include <algorithm>

namespace rp {

bool QueuePair::makes_send_wait(const rp_wr& exposure) const
{
    return has_key_places(exposure) && (device().info.capabilities & RP_CAN_EXPOSE_WITH_SEND) == 0;
}

QueuePair::Readiness QueuePair::prepare_exposure(Request& request)
{
    // The core's own: the request behind it may go only once this is known not to have failed.
    if (request.region != nullptr)
        return Readiness::go_alone;
    const rp_wr& wr = request.wr();
    Region* region = nullptr;
    const rp_status status = regions_.take(wr.segments[0], wr.flags, region);
    if (status == RP_E_AGAIN)
        return Readiness::wait;
    if (status != RP_OK) {
        waiting_sends_.pop_front();
        on_exposure_failed(request, status);
        return Readiness::handled;
    }
    request.region = region;
    region->is_opening = true;
    awaited_keys_ += makes_send_wait(wr) ? 1 : 0;
    return Readiness::go;
}

// A Send whose key is not known yet, or never will be. Even one that fails completes behind the earlier Sends.
QueuePair::Readiness QueuePair::prepare_keyless_send(Request& request)
{
    const auto is_send = [](const Request& earlier) { return earlier.wr().op == RP_OP_SEND; };
    if (awaited_keys_ != 0 || !revoking_.empty() || std::any_of(posted_sends_.begin(), posted_sends_.end(), is_send))
        return Readiness::wait;
    return wait_or_fail_alone(request, RP_E_CANCELED);
}

// The key is published at once, since the peer's answer may be polled before the exposure's completion.
void QueuePair::on_keyed(Request& exposure)
{
    rp_wr& wr = exposure.wr();
    auto& region = *static_cast<Region*>(exposure.region);
    wr.remote_key = region.key;
    wr.remote_addr = region.addr;
    regions_.on_opened(region);
    regions_.publish(region);
    if (has_key_places(wr))
        write_key(wr);
}

void QueuePair::on_exposed(Request& exposure)
{
    auto& region = *static_cast<Region*>(exposure.region);
    loop_->count(Counter::wr_exposures);
    region.is_opening = false;
    awaited_keys_ -= makes_send_wait(exposure.wr()) ? 1 : 0;
    if (region.open_key == 0)
        on_keyed(exposure);
    make_done(exposure, RP_OK);
}

// Alone. It is on no list.
void QueuePair::on_exposure_failed(Request& exposure, rp_status status)
{
    rp_wr& wr = exposure.wr();
    if (auto* region = static_cast<Region*>(exposure.region)) {
        region->is_opening = false;
        awaited_keys_ -= makes_send_wait(wr) ? 1 : 0;
        regions_.give_back(*region);
    }
    if (has_key_places(wr)) {
        // A Send that is posted later still goes, and must not carry some earlier exposure's key. No key is 0.
        wr.remote_key = 0;
        wr.remote_addr = 0;
        write_key(wr);
        for (Request& later : waiting_sends_) {
            if (later.wr().op == RP_OP_SEND && carries_key_of(later.wr(), wr))
                later.wr().status = RP_E_CANCELED;
        }
    }
    make_done(exposure, status);
}

rp_status QueuePair::post_revoke(rp_wr& wr)
{
    Region* region = regions_.published(wr.remote_key);
    if (region == nullptr && !regions_.has_reused_retired())
        return refuse(device(), RP_E_BAD_KEY, "this connection has no exposure to revoke under `remote_key`");
    RP_TRY(post_send(wr, RP_OP_REVOKE));
    if (region != nullptr)
        regions_.unpublish(*region);
    Request::of(wr).region = region;
    return RP_OK;
}

// The device need not see the revoke of a key that is dead already.
QueuePair::Readiness QueuePair::prepare_revoke(Request& request)
{
    auto* region = static_cast<Region*>(request.region);
    if (region == nullptr) {
        const auto is_twin = [key = request.wr().remote_key](const Request& earlier) {
            return earlier.wr().op == RP_OP_REVOKE && earlier.wr().remote_key == key;
        };
        if (std::any_of(posted_sends_.begin(), posted_sends_.end(), is_twin))
            return Readiness::wait;
    } else if (region->is_opening) {
        return Readiness::wait;
    } else if (!region->is_invalidated) {
        return Readiness::go;
    } else {
        regions_.forget(*region);
        regions_.give_back(*region);
    }
    waiting_sends_.pop_front();
    make_done(request, RP_OK);
    return Readiness::handled;
}

void QueuePair::on_invalidated(uint32_t key)
{
    if (is_halted()) // a slow call may be destroying the regions
        return;
    loop_->count(Counter::keys_invalidated_by_peer);
    if (Region* region = regions_.published(key))
        region->is_invalidated = true;
}

// Just before the receive's callback, and outside the provider's calls. False if that must wait: for the exposure's own
// completion, or for finish().
bool QueuePair::end_invalidated(uint32_t key)
{
    if (is_halted())
        return false;
    Region* region = regions_.published(key);
    if (region == nullptr || !region->is_invalidated)
        return true;
    if (region->is_opening)
        return false;
    regions_.retire(*region);
    return true;
}

} // namespace rp

void core_exposure_keyed(rp_wr* wr)
{
    if (rp::has_key_places(*wr))
        rp::Request::of(*wr).queue_pair->on_keyed(rp::Request::of(*wr));
}
