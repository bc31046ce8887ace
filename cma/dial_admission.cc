// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "cma/dial_admission.h"

#include "cma/id.h"
#include "core/util/assert.h"

#include <algorithm>

namespace rp::cma {

Admission::Admission(const rp_dial_options& options)
    : max_places_{options.max_connections}, silent_ns_{options.silent_ns}, is_by_host_{
                                                                               (options.flags & RP_DIAL_BY_HOST) != 0}
{
}

// Not from rp_alloc, since the loop that made it may be destroyed first.
Admission* Admission::create(Member& first, const rp_dial_options& options)
{
    void* block = core_alloc(first.loop, sizeof(Admission));
    if (block == nullptr)
        return nullptr;
    auto* admission = new (block) Admission{options};
    admission->join(first);
    return admission;
}

void Admission::join(Member& member)
{
    Lock lock{monitor_};
    members_.push_back(member);
    ++loops_;
    ++references_;
}

uint32_t Admission::leave(Member& member)
{
    Lock lock{monitor_};
    erase(members_, member);
    --loops_;
    for (auto& entry : by_host_) {
        if (entry.member == &member)
            entry.member = nullptr;
    }
    return member.arriving;
}

void Admission::release(rp_loop* loop)
{
    monitor_.lock();
    const bool was_last = --references_ == 0;
    monitor_.unlock();
    if (!was_last)
        return;
    this->~Admission();
    core_free(loop, this, sizeof(Admission));
}

void Admission::set_address(const rp_cm_info& bound)
{
    if (provider_.exchange(bound.provider) == nullptr)
        local_ = bound.local;
}

Member* Admission::choose(const rp_addr& peer)
{
    if (!is_by_host_)
        return &*std::ranges::min_element(members_, {}, [](const Member& each) { return each.places + each.arriving; });
    uint32_t hash = 0;
    for (const uint8_t byte : peer.ip)
        hash = hash * 31 + byte;
    auto& entry = by_host_[hash % std::size(by_host_)];
    if (!std::exchange(entry.is_assigned, true)) {
        entry.member = &*std::ranges::min_element(members_, {}, &Member::hosts);
        ++entry.member->hosts;
    }
    return entry.member;
}

// The mutex keeps the member from leaving, and so its loop from being destroyed, until `arriving` does. That count
// needs an event for every request, even one whose device goes first, which the public rp_cm_hand_over does not give.
rp_status Admission::distribute(Member& first, rp_cm_id* request, const rp_addr& peer, rp_cm_handler* arrive,
                                bool& is_handed_over)
{
    Lock lock{monitor_};
    Member* member = choose(peer);
    if (member == nullptr)
        return RP_E_CLOSED;
    if (member == &first)
        return RP_OK;
    RP_TRY(request->hand_over(member->loop, arrive, member, true));
    ++member->arriving;
    is_handed_over = true;
    return RP_OK;
}

void Admission::note_arrival(Member& member)
{
    Lock lock{monitor_};
    --member.arriving;
}

bool Admission::take(Place& place, Member& member, Place*& evicted)
{
    Lock lock{monitor_};
    while (places_ > max_places_) { // see confirm
        if (!evict_oldest_locked(nullptr, evicted))
            return false;
    }
    if (places_ == max_places_ && !evict_oldest_locked(place.loop, evicted))
        return false;
    ++references_;
    ++places_;
    ++member.places;
    place.admission = this;
    place.member = &member;
    place.state = Place::State::silent;
    place.since_ns = rp_now_ns(place.loop);
    silent_.push_back(place);
    return true;
}

bool Admission::gives_way(const Place& place) const
{
    return place.state == Place::State::silent && silent_ns_ != 0 &&
           rp_now_ns(place.loop) - place.since_ns >= silent_ns_;
}

bool Admission::evict_oldest_locked(rp_loop* loop, Place*& evicted)
{
    if (silent_.empty() || !gives_way(silent_.front()))
        return false;
    Place& oldest = silent_.front();
    vacate_locked(oldest, Place::State::evicted);
    if (oldest.loop == loop)
        evicted = &oldest;
    else
        oldest.eviction.post();
    return true;
}

Place* Admission::evict_oldest(rp_loop* loop)
{
    Lock lock{monitor_};
    Place* evicted = nullptr;
    evict_oldest_locked(loop, evicted);
    return evicted;
}

bool Admission::evict(Place& place)
{
    Lock lock{monitor_};
    if (!gives_way(place))
        return false;
    vacate_locked(place, Place::State::evicted);
    return true;
}

void Admission::restart_silence(Place& place)
{
    Lock lock{monitor_};
    if (place.state != Place::State::silent)
        return;
    place.since_ns = rp_now_ns(place.loop);
    silent_.splice(silent_.end(), silent_, silent_.iterator_to(place));
}

void Admission::confirm(Place& place)
{
    Lock lock{monitor_};
    if (place.state == Place::State::silent) {
        erase(silent_, place);
    } else if (place.state == Place::State::evicted) {
        // The newcomer stays too. Nobody else comes in until the count is back within the limit, which bounds it.
        place.eviction.cancel();
        ++places_;
        if (place.member != nullptr)
            ++place.member->places;
    } else {
        return;
    }
    place.state = Place::State::confirmed;
}

void Admission::forget_member(Place& place)
{
    Lock lock{monitor_};
    place.member = nullptr;
}

Place::State Admission::vacate(Place& place)
{
    Lock lock{monitor_};
    const Place::State was = place.state;
    if (was == Place::State::silent || was == Place::State::confirmed)
        vacate_locked(place, Place::State::none);
    return was;
}

void Admission::vacate_locked(Place& place, Place::State next)
{
    if (std::exchange(place.state, next) == Place::State::silent)
        erase(silent_, place);
    --places_;
    if (place.member != nullptr)
        --place.member->places;
}

} // namespace rp::cma
