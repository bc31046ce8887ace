// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/interop/peer.h"

#include <cstdio>

int main(int argc, char** argv)
{
    rp_addr local{};
    rp_addr remote{};
    if (argc < 3 || argc > 4 || rp_addr_parse(argv[2], 0, &local) != RP_OK ||
        (argc == 4 && rp_addr_parse(argv[3], 0, &remote) != RP_OK)) {
        std::fputs("usage: interop_peer ROLE LOCAL [REMOTE]\n", stderr);
        return 2;
    }
    const rp_loop_options options{.size = sizeof options, .provider = "verbs"};
    rp_loop* loop = nullptr;
    rp_status status = rp_loop_create(&options, &loop);
    if (status == RP_OK)
        status = interop_run(loop, argv[1], &local, &remote);
    char text[RP_EXPLANATION_BYTES];
    std::puts(loop != nullptr ? rp_loop_explain(loop, status, text) : rp_status_message(status));
    return rp_loop_destroy(loop) == RP_OK && status == RP_OK ? 0 : 1;
}
