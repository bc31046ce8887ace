// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Clients that break one rule of the model each, and then tidy up.
#ifndef RDMAPORT_TESTS_ILLUMOS_MISUSE_H
#define RDMAPORT_TESTS_ILLUMOS_MISUSE_H

#include "tests/illumos/model/model.h"

// Needs a started model with an HCA in slot 0, and no module loaded. MODEL_RULE_COUNT breaks none.
RP_LINKAGE void misuse_break(enum model_rule rule);
// Sends a byte between two connected channels, with or without each sync. Whether it arrived.
RP_LINKAGE bool misuse_send_byte(bool sync_for_device, bool sync_for_cpu);

#endif
