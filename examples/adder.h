// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef ADDER_H
#define ADDER_H

#include <rdmaport/base.h>

// Sleeps. Runs an adder server and its client on `local` (port 0 picks one), and logs the outcome.
// `provider` is as in rp_loop_options. Returns RP_OK if the sum came back right.
rp_status adder_run(const char* provider, const struct rp_addr* local);

#endif
