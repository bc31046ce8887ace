// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Before it, each transport queued callbacks for their service by hand. */
#include <linux/sunrpc/bc_xprt.h>

void *probe = xprt_enqueue_bc_request;
