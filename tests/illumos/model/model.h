// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A strict model of the illumos DDI and of IBTF, on which the module's own C runs as a Linux process.
// This header is what a test sees. It includes no system header, so it suits both illumos's headers and the host's.
//
// The model is one host with two HCA slots on one subnet. HCA n has:
//   port 1, active from the start: 192.0.2.(n + 1) and 2001:db8::(n + 1)
//   port 2, down from the start:   198.51.100.(n + 1)
// Handlers run on the model's threads, in an order drawn from a seed. A broken rule is recorded, and the call then does
// the safest thing, so that a test can show the rule firing.
#ifndef RDMAPORT_MODEL_MODEL_H
#define RDMAPORT_MODEL_MODEL_H

#include "rdmaport/base.h"

#ifdef __cplusplus
extern "C" {
#endif

// clang-format off
#define MODEL_RULES(X)                                                                                                 \
    X(sleep_in_handler) X(sleep_on_loop) X(wrong_free_size) X(lock_not_held) X(undestroyed_lock) X(leak)               \
    X(unanswered_request) X(answered_twice) X(channel_not_closed) X(early_silent_close) X(send_before_ready)           \
    X(bad_key) X(missed_rearm) X(queue_overflow) X(freed_in_use) X(hca_left_open) X(bad_argument)                 \
    X(freed_under_cm) X(name_in_use)

// The calls that a test can make fail. cm_transition is the CM's own moving of a channel to its next state.
#define MODEL_CALLS(X)                                                                                                 \
    X(kmem_zalloc) X(ddi_taskq_create) X(ddi_taskq_dispatch) X(kstat_create) X(mod_install) X(mod_remove)              \
    X(ibt_attach) X(ibt_detach) X(ibt_open_hca) X(ibt_close_hca) X(ibt_query_hca_byguid) X(ibt_query_hca_ports)        \
    X(ibt_alloc_pd) X(ibt_free_pd) X(ibt_register_mr) X(ibt_deregister_mr) X(ibt_sync_mr)                              \
    X(ibt_alloc_cq) X(ibt_free_cq) X(ibt_enable_cq_notify) X(ibt_poll_cq) X(ibt_alloc_srq) X(ibt_free_srq)             \
    X(ibt_alloc_rc_channel) X(ibt_query_rc_channel) X(ibt_flush_channel) X(ibt_free_channel)                           \
    X(ibt_post_send) X(ibt_post_recv) X(ibt_post_srq) X(ibt_get_ip_paths) X(ibt_format_ip_private_data)                \
    X(ibt_get_ip_data) X(ibt_register_service) X(ibt_deregister_service) X(ibt_bind_service) X(ibt_unbind_service)     \
    X(ibt_open_rc_channel) X(ibt_close_rc_channel) X(ibt_cm_delay) X(ibt_cm_proceed) X(cm_transition)                  \
    X(ibt_pkey2index) X(ibt_index2pkey_byguid) X(ibt_alloc_ud_channel) X(ibt_query_ud_channel) X(ibt_alloc_ud_dest)    \
    X(ibt_modify_ud_dest) X(ibt_free_ud_dest) X(ibt_ud_get_dqpn) X(ibt_cm_ud_proceed) X(ibt_join_mcg)                  \
    X(ibt_leave_mcg) X(ibt_attach_mcg) X(ibt_detach_mcg) X(ibt_ofuvcm_get_req_data) X(ibt_register_buf)    \
    X(ibt_register_shared_mr) X(ibt_query_qp) X(ibt_modify_qp) X(ibt_get_paths) X(ibt_get_companion_port_gids)
// clang-format on

#define MODEL_RULE(name) RULE_##name,
#define MODEL_CALL(name) CALL_##name,
enum model_rule { MODEL_RULES(MODEL_RULE) MODEL_RULE_COUNT };
enum model_call { MODEL_CALLS(MODEL_CALL) MODEL_CALL_COUNT };

enum model_driver {
    MODEL_HERMON,
    MODEL_TAVOR,
    // A hermon that sees memory only through ibt_sync_mr, which no x86 machine is: a missed sync gives wrong bytes.
    MODEL_NONCOHERENT,
};

enum { MODEL_HCAS = 2 };

// Starts with no HCA, nothing broken and no call failing. Stopping first audits.
void model_start(uint32_t seed);
void model_stop(void);
// Waits for the model's own work, and then reports whatever is still allocated or unanswered.
void model_audit(void);

// How often a rule has been broken, and a line for each breach so far ("" for none).
uint32_t model_breaches(enum model_rule rule);
const char* model_report(void);
const char* model_rule_name(enum model_rule rule);
// What went to cmn_err.
const char* model_log(void);

// Makes `count` calls fail, from the nth (counted from 1) that comes after this.
void model_fail(enum model_call call, uint32_t nth, uint32_t count);
// From now on each such failure first takes this long, as a command to a dead card does.
void model_fail_slowly(uint64_t duration_ns);
uint32_t model_calls(enum model_call call);
uint32_t model_failures(void);
const char* model_call_name(enum model_call call);

// These run the client's handler on the calling thread. A detach that is refused leaves the HCA attached.
void model_attach(int slot, enum model_driver driver);
bool model_detach(int slot);
void model_set_port(int slot, int port, bool active);
void model_restart_subnet_manager(int slot, int port);
void model_kill_hca(int slot);
// Every connection with an alternate path moves to it. Then its peer answers no more.
void model_migrate_and_lose_peers(void);
// Each of these reports an error for the oldest such object.
void model_break_cq(void);
void model_break_srq(void);
void model_break_channel(void);

// While held, path lookups and multicast joins wait, as for a subnet that does not answer.
void model_hold_lookups(bool hold);
// While set, connection requests and datagram queries vanish, and the CM times out.
void model_lose_requests(bool lose);
// While held, the thread with a peer's close waits just before it moves the queue pair to the error state.
void model_hold_peers_closes(bool hold);
// While set, closes vanish as to a dead peer. They time out when it is cleared.
void model_lose_closes(bool lose);
// How long a closed channel's number is kept (1 ms).
void model_set_time_wait(uint64_t duration_ns);
// While set, each handshake arrives as from another stack that allows no RNR retries.
void model_forbid_rnr_retries(bool forbid);
// How long a completion may wait for its poll before that is a missed re-arm (20 s).
void model_set_rearm_limit(uint64_t limit_ns);

// What the latest connection request and Send with Invalidate carried on the wire.
struct model_wire {
    uint64_t service_id;
    uint8_t private_data[92];
    uint32_t invalidated_key;
    uint32_t closes_held;       // all so far
    uint32_t rnr_naks;          // all so far
    uint32_t rnr_pause;         // InfiniBand's code, in the latest of them
    uint32_t unsignalled_sends; // all so far that succeeded without a completion
};
void model_read_wire(struct model_wire* wire);

// While set, the CPU is never idle or in user mode.
void model_saturate_cpu(bool saturate);
// How often a thread has slept until a timeout.
uint32_t model_pauses(void);

// The sum of a named value over all kstats; false if none has it.
bool model_kstat(const char* name, uint64_t* value);

#ifdef __cplusplus
}
#endif

#endif
