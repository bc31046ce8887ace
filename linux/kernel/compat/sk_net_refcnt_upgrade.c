// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* 6.14 added it, and so did updates of 6.12. */
#include <net/sock.h>

void *probe = sk_net_refcnt_upgrade;
