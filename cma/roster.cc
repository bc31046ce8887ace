// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "cma/roster.h"

#include "os/os.h"

namespace rp::cma {

Roster* Roster::create(rp_loop* loop, uint32_t backlog)
{
    void* block = core_alloc(loop, sizeof(Roster));
    if (block == nullptr)
        return nullptr;
    auto* roster = new (block) Roster{backlog};
    if (roster->monitor_.valid())
        return roster;
    roster->~Roster();
    core_free(loop, block, sizeof(Roster));
    return nullptr;
}

void Roster::unlock_and_free_if_unused(rp_loop* loop)
{
    const bool unused = closed_ && pending_.empty() && accepted_.empty();
    monitor_.unlock();
    if (!unused)
        return;
    this->~Roster();
    core_free(loop, this, sizeof(Roster));
}

bool Roster::enrol(Ticket& ticket)
{
    Lock lock{monitor_};
    if (pending_.size() >= backlog_)
        return false;
    ticket.roster = this;
    ticket.arrival = ++arrivals_;
    pending_.insert(ticket);
    return true;
}

void Roster::count(uint32_t& pending, uint32_t& accepted)
{
    Lock lock{monitor_};
    pending = static_cast<uint32_t>(pending_.size());
    accepted = static_cast<uint32_t>(accepted_.size());
}

void Roster::close(rp_loop* loop)
{
    monitor_.lock();
    closed_ = true;
    unlock_and_free_if_unused(loop);
}

bool Roster::listener_has_gone(const Ticket& ticket)
{
    if (ticket.roster == nullptr)
        return false;
    Lock lock{ticket.roster->monitor_};
    return ticket.roster->closed_;
}

void Roster::accept(Ticket& ticket)
{
    Roster* roster = ticket.roster;
    if (roster == nullptr)
        return;
    Lock lock{roster->monitor_};
    erase(roster->pending_, ticket);
    roster->accepted_.insert(ticket);
    ticket.accepted = true;
}

void Roster::transfer(Ticket& from, Ticket& to)
{
    Roster* roster = std::exchange(from.roster, nullptr);
    if (roster == nullptr)
        return;
    Lock lock{roster->monitor_};
    to.roster = roster;
    to.arrival = from.arrival;
    erase(roster->pending_, from);
    roster->pending_.insert(to);
}

void Roster::leave(rp_loop* loop, Ticket& ticket)
{
    Roster* roster = std::exchange(ticket.roster, nullptr);
    if (roster == nullptr)
        return;
    roster->monitor_.lock();
    erase(ticket.accepted ? roster->accepted_ : roster->pending_, ticket);
    roster->unlock_and_free_if_unused(loop);
}

} // namespace rp::cma
