// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef ADDER_IBTF_H
#define ADDER_IBTF_H

#include <sys/types.h>

#include <sys/ib/ibtl/ibti.h>

// Sleeps. Has the adder at `server` sum the big-endian `numbers`. The caller has attached to IBTF, and opened the HCA
// that reaches the server. Returns 0 or EIO.
int adder_ibtf_ask(ibt_clnt_hdl_t ibtf, ibt_hca_hdl_t hca, ibt_ip_addr_t* server, in_port_t port,
                   const uint64_t* numbers, size_t bytes, uint64_t* sum);

#endif
