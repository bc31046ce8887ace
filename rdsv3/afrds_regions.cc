// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A file's regions, by their cookies.
//
// A key belongs to one connection, and a program may ask for a cookie before it names a peer. So the cookie that it
// gets is a handle, which RDS_CMSG_RDMA_DEST replaces with the real one. A handle's key is 0, which opens nothing if
// the program sends it as data.
#include "rdsv3/afrds_host.h"
#include "rdsv3/rdma.h"

namespace rp::rds {

rp_status File::get_region(const abi::RegionArgs& args, uint64_t& cookie)
{
    Offer* offer = nullptr;
    RP_TRY(Offer::make(*this, args, offer));
    call_on(loop_, [&] {
        do
            cookie = make_cookie(0, ++last_handle_);
        while (cookie == 0 || find(offers_, cookie) != nullptr);
        offer->set_handle(cookie);
        offers_.insert(*offer);
        if (offer->is_recalled())
            offer->release();
        return RP_OK;
    });
    if (args.cookie_addr == 0 || system().copy_out(args.cookie_addr, &cookie, sizeof cookie))
        return RP_OK;
    (void)free_region(cookie, Deadline{0});
    return RP_E_BAD_ADDRESS;
}

// On the loop. A peer may hand back the cookie that it was given.
Offer* File::find_offer(uint64_t cookie)
{
    if (key_of(cookie) == 0)
        return find(offers_, cookie);
    const auto found =
        std::find_if(offers_.begin(), offers_.end(), [&](const Offer& offer) { return offer.is_known_as(cookie); });
    return found != offers_.end() ? &*found : nullptr;
}

// Succeeds once no peer can reach the memory.
rp_status File::free_region(uint64_t cookie, const Deadline& deadline)
{
    uint64_t seen = 0;
    const auto check = [&] {
        const Lock lock{monitor_};
        seen = changes_;
        return find(offers_, cookie) != nullptr ? RP_E_AGAIN : RP_OK;
    };
    rp_status status = call_on(loop_, [&] {
        Offer* offer = find_offer(cookie);
        if (offer == nullptr || offer->is_spent())
            return RP_E_INVALID;
        cookie = offer->handle();
        offer->release();
        return check();
    });
    while (status == RP_E_AGAIN) {
        {
            const Lock lock{monitor_};
            RP_TRY(await(deadline, [&] { return changes_ != seen; }));
        }
        status = call_on(loop_, check);
    }
    return status;
}

void File::on_region_ended(bool is_lost)
{
    if (socket_ == nullptr)
        return;
    monitor_.lock();
    ++changes_;
    has_lost_cookie_ |= is_lost;
    announce(RP_AFRDS_WRITABLE | flag_if(is_lost, RP_AFRDS_READABLE));
}

void File::retire(Offer& offer)
{
    if (offer.is_linked())
        erase(offers_, offer);
    destroy(loop_, &offer);
    drop_loan();
}

} // namespace rp::rds
