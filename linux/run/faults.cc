// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/faults.h"

#include "linux/run/report.h"

#include <cinttypes>

namespace rp::run {
namespace {

struct Odds {
    // The seed picks between these, as the simulator's does.
    uint64_t shortest, longest;
    const char* chance;
};

// In the order of FaultKind.
constexpr Odds odds_table[std::size(fault_names)] = {
    {16, 1024, "RC request"}, {64, 2048, "request"}, {4, 256, "registration"},
    {32, 2048, "queue"},      {2, 64, "datagram"},   {8, 1024, "request"},
};

} // namespace

Faults::Faults(const Settings& settings)
{
    for (size_t kind = 0; kind < std::size(odds_table); ++kind) {
        sim::Random random{sim::scramble(settings.seed) + kind};
        const uint64_t odds = random.spread(odds_table[kind].shortest, odds_table[kind].longest);
        series_.push_back({random, (settings.faults >> kind & 1) != 0 ? odds : 0});
    }
}

bool Faults::strikes(FaultKind kind, uint32_t qp_number)
{
    const auto index = static_cast<size_t>(kind);
    Series& series = series_[index];
    ++series.chances;
    if (series.odds == 0 || !series.random.one_in(series.odds))
        return false;
    count(Counter::injected_faults);
    if (kind != FaultKind::delay && kind != FaultKind::lose_datagram)
        report_finding("injected", qp_number, "injected %s at %s %" PRIu64, fault_names[index],
                       odds_table[index].chance, series.chances);
    return true;
}

uint64_t Faults::draw_delay_ns()
{
    return series_[static_cast<size_t>(FaultKind::delay)].random.spread(RP_MICROSECOND, 300 * RP_MILLISECOND);
}

} // namespace rp::run
