// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The connection manager's state machine. Every call and every event goes through this table, which has no holes.
#pragma once

#include <cstdint>
#include <iterator>

namespace rp::cma {

enum class State : uint8_t {
    idle,
    bound,
    listening,
    addr_query, // until the address has resolved and its device is open
    addr_resolved,
    route_query,
    route_resolved,
    connecting,
    offered,   // a request whose device is being opened; its owner has not heard of it
    requested, // a request that waits for its owner's answer
    accepting,
    established,
    closing, // the provider is letting go, and requests are draining
    closed,  // the final event has been delivered
    total
};

enum class Input : uint8_t {
    // The owner's calls. `answer` is a reject or a hand-over, `tune` sets an option, `group` is a join or a leave.
    bind,
    listen,
    resolve_addr,
    resolve_route,
    connect,
    accept,
    answer,
    open,
    tune,
    group,
    // Events. `stop` is a disconnect, a destroy, a timeout, a failure or the device's removal.
    device_ready,
    routed,
    connected,
    stop,
    drained,
    total
};

enum class Verdict : uint8_t {
    bug,    // we or the provider broke the order of events
    go,     // act, and move to `next`
    refuse, // RP_E_STATE
    late,   // RP_E_CLOSED for a call; an event that lost a race is dropped
};

struct Transition {
    Verdict verdict;
    State next;
};

namespace table {

using enum State;

constexpr Transition to(State next)
{
    return {Verdict::go, next};
}
constexpr Transition no{Verdict::refuse, total};
constexpr Transition late{Verdict::late, total};
constexpr Transition bug{Verdict::bug, total};
constexpr Transition end = to(closing);

// clang-format off
constexpr Transition connecting_calls[][7] = {
    //                    bind       listen         resolve_addr    resolve_route    connect         accept        answer
    /* idle           */ {to(bound), no,            to(addr_query), no,              no,             no,            no},
    /* bound          */ {no,        to(listening), to(addr_query), no,              no,             no,            no},
    /* listening      */ {no,        no,            no,             no,              no,             no,            no},
    /* addr_query     */ {no,        no,            no,             no,              no,             no,            no},
    /* addr_resolved  */ {no,        no,            no,             to(route_query), no,             no,            no},
    /* route_query    */ {no,        no,            no,             no,              no,             no,            no},
    /* route_resolved */ {no,        no,            no,             no,              to(connecting), no,            no},
    /* connecting     */ {no,        no,            no,             no,              no,             no,            no},
    /* offered        */ {no,        no,            no,             no,              no,             no,            no},
    /* requested      */ {no,        no,            no,             no,              no,             to(accepting), end},
    /* accepting      */ {no,        no,            no,             no,              no,             no,            no},
    /* established    */ {no,        no,            no,             no,              no,             no,            no},
    /* closing        */ {late,      late,          late,           late,            late,           late,          late},
    /* closed         */ {late,      late,          late,           late,            late,           late,          late},
};

constexpr Transition other_calls[][3] = {
    //                    open            tune      group
    /* idle           */ {no,             to(idle), no},
    /* bound          */ {no,             no,       no},
    /* listening      */ {no,             no,       no},
    /* addr_query     */ {no,             no,       no},
    /* addr_resolved  */ {to(connecting), no,       no},
    /* route_query    */ {no,             no,       no},
    /* route_resolved */ {to(connecting), no,       no},
    /* connecting     */ {no,             no,       no},
    /* offered        */ {no,             no,       no},
    /* requested      */ {no,             no,       no},
    /* accepting      */ {no,             no,       no},
    /* established    */ {no,             no,       to(established)},
    /* closing        */ {late,           late,     late},
    /* closed         */ {late,           late,     late},
};

constexpr Transition events[][5] = {
    //                    device_ready       routed              connected        stop  drained
    /* idle           */ {bug,               bug,                bug,             end,  bug},
    /* bound          */ {bug,               bug,                bug,             end,  bug},
    /* listening      */ {bug,               bug,                bug,             end,  bug},
    /* addr_query     */ {to(addr_resolved), bug,                bug,             end,  bug},
    /* addr_resolved  */ {bug,               bug,                bug,             end,  bug},
    /* route_query    */ {bug,               to(route_resolved), bug,             end,  bug},
    /* route_resolved */ {bug,               bug,                bug,             end,  bug},
    /* connecting     */ {bug,               bug,                to(established), end,  bug},
    /* offered        */ {to(requested),     bug,                bug,             end,  bug},
    /* requested      */ {bug,               bug,                bug,             end,  bug},
    /* accepting      */ {bug,               bug,                to(established), end,  bug},
    /* established    */ {bug,               bug,                bug,             end,  bug},
    /* closing        */ {late,              late,               late,            late, to(closed)},
    /* closed         */ {late,              late,               late,            late, bug},
};
// clang-format on

template <size_t rows, size_t columns>
constexpr bool covers(const Transition (&)[rows][columns], Input first, Input end_of_part)
{
    return rows == static_cast<size_t>(total) && Input(static_cast<size_t>(first) + columns) == end_of_part;
}
static_assert(covers(connecting_calls, Input::bind, Input::open));
static_assert(covers(other_calls, Input::open, Input::device_ready));
static_assert(covers(events, Input::device_ready, Input::total));

} // namespace table

constexpr Transition transition(State state, Input input)
{
    const auto row = static_cast<size_t>(state);
    const auto after = [input](Input first) { return static_cast<size_t>(input) - static_cast<size_t>(first); };
    if (input >= Input::device_ready)
        return table::events[row][after(Input::device_ready)];
    if (input >= Input::open)
        return table::other_calls[row][after(Input::open)];
    return table::connecting_calls[row][after(Input::bind)];
}

} // namespace rp::cma
