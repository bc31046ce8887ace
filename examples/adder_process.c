// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The adder in a process: adder [ADDRESS [PROVIDER]].
#include "adder.h"

#include <stdio.h>

int main(int argc, char** argv)
{
    struct rp_addr local;

    if (argc > 3 || rp_addr_parse(argc > 1 ? argv[1] : "127.0.0.1", 0, &local) != RP_OK) {
        fputs("usage: adder [NUMERIC-ADDRESS [PROVIDER]]\n", stderr);
        return 2;
    }
    return adder_run(argc > 2 ? argv[2] : NULL, &local) == RP_OK ? 0 : 1;
}
