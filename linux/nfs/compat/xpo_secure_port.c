// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Later, xpo_recvfrom() sets RQ_SECURE itself. */
#include <linux/sunrpc/svc_xprt.h>

int probe = offsetof(struct svc_xprt_ops, xpo_secure_port);
