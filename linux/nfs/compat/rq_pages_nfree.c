// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* It came with a separate array for the reply's pages, which a transport must leave alone. */
#include <linux/sunrpc/svc.h>

int probe = offsetof(struct svc_rqst, rq_pages_nfree);
