// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "os/provider.h"

namespace rp::sim {

// For loops on an Env.
os_provider make_provider();

} // namespace rp::sim
