// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The queue of callbacks was a list under this lock, before it became an lwq. */
#include <linux/sunrpc/svc.h>

int probe = offsetof(struct svc_serv, sv_cb_lock);
