// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The module, the session's loop, and what the system shows of it.
#include "lab/illumos/iwarp/steps.h"

#include <sys/socket.h>

#include <inet/ip.h>
#include <inet/ipclassifier.h>

struct rp_loop* session;

LAB_MISC_MODULE("steps of illumos-iwarp")

// session_open PROVIDER
int lab_step_session_open(int argc, char** argv)
{
    const struct rp_loop_options options = {.size = sizeof options, .provider = argv[argc - 1]};
    MUST(rp_loop_create(&options, &session));
    return 0;
}

int lab_step_session_close(int argc, char** argv)
{
    stop_echoes();
    stop_dials();
    const rp_status status = rp_loop_destroy(session);
    lab_say("closed: %s", rp_status_name(status));
    return status == RP_OK || status == RP_E_UNDELIVERED ? 0 : EBUSY;
}

// counter NAME
int lab_step_counter(int argc, char** argv)
{
    for (uint32_t index = 0; rp_counter_name(index) != NULL; ++index) {
        if (strcmp(rp_counter_name(index), argv[argc - 1]) == 0) {
            lab_say("%s = %lu", argv[argc - 1], rp_counter_value(session, index));
            return 0;
        }
    }
    return ENOENT;
}

static void count_socket(conn_t* connection, void* count)
{
    if (IPCL_IS_TCP(connection) && connection->conn_upper_handle != NULL)
        ++*(unsigned*)count;
}

// Those of the global zone's stack that somebody has open. TCP's own closing connections do not count.
int lab_step_tcp_sockets(int argc, char** argv)
{
    unsigned count = 0;
    netstack_t* stack = netstack_find_by_zoneid(GLOBAL_ZONEID);
    ipcl_walk(count_socket, &count, stack->netstack_ip);
    netstack_rele(stack);
    lab_say("%u TCP sockets", count);
    return 0;
}
