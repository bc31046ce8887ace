// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/counters.h"

#define SHM_COUNTERS(X) X(shm_bytes_pulled) X(shm_bytes_staged)

namespace rp::shm {

RP_DEFINE_COUNTERS(SHM_COUNTERS)

} // namespace rp::shm
