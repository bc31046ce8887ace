// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Before 6.2, and some updates of 6.1, sk_allocation alone decides. */
#include <net/sock.h>

int probe = sizeof(((struct sock *)0)->sk_use_task_frag + 0);
