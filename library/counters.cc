// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The one place that knows every part of the library: the list of their counters, which each loop has.
#include "core/loop/counters.h"

#include "p9/counters.h"
#include "rdsv3/counters.h"
#include "rpcib/counters.h"
#include "soft/iwarp/counters.h"
#include "soft/shm/provider/counters.h"

namespace {

constexpr const char* iwarp_names[] = {IWARP_COUNTERS(RP_COUNTER_NAME)};

} // namespace

const rp_counter_set core_iwarp_counters{sizeof core_iwarp_counters, std::size(iwarp_names), iwarp_names};

const rp_counter_set* const rp::library_counter_sets[] = {&rpc::counter_set, &rds::counter_set, &core_iwarp_counters,
                                                          &p9::counter_set,  &shm::counter_set, nullptr};
