// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/rdsv3/lab/agent.h"

#include <cstdio>

int main(int argc, char** argv)
{
    if (argc != 4) {
        std::fputs("usage: rds-agent PROVIDER LOCAL FIRST_CALL\n", stderr);
        return 2;
    }
    const rp_status status = rds_agent_run(argv[1], argv[2], argv[3]);
    std::printf("rds agent: %s\n", rp_status_message(status));
    return status == RP_OK ? 0 : 1;
}
