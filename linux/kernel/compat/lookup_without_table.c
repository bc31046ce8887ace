// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The lookups of established sockets have come to find TCP's table through the namespace. */
#include <net/inet_hashtables.h>

struct sock *(*probe)(struct net *, __be32, __be16, __be32, __be16, int) = inet_lookup_established;
