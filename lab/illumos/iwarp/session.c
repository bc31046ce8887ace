// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The module, the session's loop, and what the system shows of it.
#include "lab/illumos/iwarp/steps.h"

#include "illumos/modules/contract_system.h"
#include "lab/illumos/signal.h"
#include "tests/contract/contract.h"

#include <sys/socket.h>
#include <sys/zone.h>

#include <inet/ip.h>
#include <inet/ipclassifier.h>

struct rp_loop* session;
static struct contract_target* target;

LAB_MISC_MODULE("steps of illumos-iwarp")

// suites PREFIX ADDRESS
int lab_step_suites(int argc, char** argv)
{
    struct contract_config config = {.provider = "iwarp",
                                     .patience_ns = PATIENCE_NS,
                                     .interrupt = run_in_interrupt,
                                     .current_cpu = current_cpu,
                                     .signal = run_with_signal};
    if (argc != 3)
        return EINVAL;
    MUST(rp_addr_parse(argv[2], 0, &config.local));
    return contract_run_all(argv[1], &config, NULL, NULL, NULL) ? 0 : EIO;
}

// session_open PROVIDER [ZONE]: with that zone's credentials.
int lab_step_session_open(int argc, char** argv)
{
    zone_t* zone = zone_find_by_name(argc > 2 ? argv[2] : GLOBAL_ZONENAME);
    if (argc < 2 || zone == NULL)
        return EINVAL;
    const struct rp_loop_options options = {.size = sizeof options, .provider = argv[1]};
    cred_t* own = curthread->t_cred;
    curthread->t_cred = zone->zone_kcred;
    const rp_status status = rp_loop_create(&options, &session);
    curthread->t_cred = own;
    zone_rele(zone);
    MUST(status);
    return 0;
}

// target ADDR:PORT: the server at which the scripted peer misbehaves.
int lab_step_target(int argc, char** argv)
{
    struct rp_addr local;
    MUST(rp_addr_parse(argv[argc - 1], 0, &local));
    MUST(contract_target_start(session, &local, &target));
    return 0;
}

int lab_step_session_close(int argc, char** argv)
{
    stop_echoes();
    stop_dials();
    contract_target_stop(target);
    target = NULL;
    const rp_status status = rp_loop_destroy(session);
    lab_say("closed: %s", rp_status_name(status));
    return status == RP_OK || status == RP_E_UNDELIVERED ? 0 : EBUSY;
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
