// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A transport may say that messages need not be physically contiguous. */
#include <linux/fs.h>
#include <net/9p/9p.h>
#include <net/9p/client.h>
#include <net/9p/transport.h>

int probe = offsetof(struct p9_trans_module, supports_vmalloc);
