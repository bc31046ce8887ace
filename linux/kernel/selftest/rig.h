// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Connections to ourselves on one loop, driven by a thread that sleeps through each step.
 * The rig owns everything that it hands out, until rig_close().
 */
#ifndef RDMAPORT_SELFTEST_RIG_H
#define RDMAPORT_SELFTEST_RIG_H

#include <linux/wait.h>

#include "rdmaport/cm.h"

struct rig;

struct rig_end {
	struct rig *rig;
	struct rp_cm_id *id;
	u32 responder_resources, initiator_depth; /* as agreed */
	bool connecting;
	bool established;
	bool over;
	rp_status status; /* of the final event */
};

struct rig_pair {
	struct rig_end active, passive;
	struct rp_addr peer;
	bool answer; /* or leave the request pending */
};

struct rig_op {
	struct rp_wr wr;
	struct rig_end *end;
	bool repeat; /* for as long as it succeeds */
	bool done;
	rp_status status; /* of the completion, or of the rp_post that refused to repeat it */
};

struct rig {
	struct rp_loop *loop;
	struct rp_addr addr;
	struct rp_cm_params connect, accept; /* for the next pair */
	unsigned long patience; /* jiffies */
	wait_queue_head_t changed;
	struct rig_end listener;
	struct rig_pair pairs[4];
	unsigned int pair_count;
	struct rp_mem *mems[8];
	unsigned int mem_count;
	struct rig_op ops[16];
	unsigned long posted, completed;
};

/* True unless patience ran out first. */
#define rig_await(rig, condition) \
	(wait_event_idle_timeout((rig)->changed, condition, (rig)->patience) != 0)

rp_status rig_open(struct rig *rig, const struct rp_addr *local, u64 patience_ns);
rp_status rig_close(struct rig *rig);
/* Only starts to connect. NULL on failure. */
struct rig_pair *rig_dial(struct rig *rig, const struct rp_addr *peer, bool answer);
/* NULL on failure. Without `answer` it returns once the request has arrived. */
struct rig_pair *rig_connect(struct rig *rig, bool answer);
rp_status rig_map(struct rig_end *end, void *addr, size_t bytes, struct rp_mem **mem);
/* Both post op->wr, a receive to accept.srq if there is one. rig_run() waits for its completion. */
rp_status rig_post(struct rig_end *end, struct rig_op *op);
rp_status rig_run(struct rig_end *end, struct rig_op *op);

#endif
