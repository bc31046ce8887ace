// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "bench/loop.h"

#include <err.h>

struct rp_loop* loop;

void check(rp_status status, const char* doing)
{
    char text[RP_EXPLANATION_BYTES];
    if (status != RP_OK)
        errx(1, "%s: %s", doing, rp_loop_explain(loop, status, text));
}

void create_loop(const char* provider)
{
    const struct rp_loop_options options = {.size = sizeof options, .provider = provider, .crc = RP_CRC_OFF};
    check(rp_loop_create(&options, &loop), "create a loop");
}
