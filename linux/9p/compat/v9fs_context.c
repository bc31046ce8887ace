// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* With the new mount API, the file system parses a transport's options. */
#include <linux/fs.h>
#include <net/9p/9p.h>
#include <net/9p/client.h>

struct v9fs_context probe;
