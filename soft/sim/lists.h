// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a device can take of a page list. This is worked out apart from the core's rules, so that it checks them.
#pragma once

#include "os/provider.h"

namespace rp::sim {

// Whether a request with a list in it needs no region.
bool fits_gather_list(const rp_wr& wr);
// Whether the device could carry out a request as it was posted.
bool can_take_lists(rp_wr& wr);

} // namespace rp::sim
