// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Since 6.2 a namespace also tracks the sockets that do not hold it. */
#include <net/net_namespace.h>

void *probe = __netns_tracker_free;
