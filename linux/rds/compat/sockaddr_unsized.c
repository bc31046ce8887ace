// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/socket.h>

int probe = sizeof(struct sockaddr_unsized);
