// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What each Linux case starts with: a connection to ourselves, and mapped blocks of memory. */
#ifndef RDMAPORT_SELFTEST_BENCH_H
#define RDMAPORT_SELFTEST_BENCH_H

#include <linux/sizes.h>
#include <linux/stringify.h>
#include <linux/workqueue.h>

#include "rig.h"

#define EXPECT(condition)                                                              \
	do {                                                                           \
		if (!(condition))                                                      \
			return "line " __stringify(__LINE__) ": expected " #condition; \
	} while (0)

#define BLOCK_BYTES SZ_256K

enum {
	NEAR,
	FAR,
	LINEAR,
	BLOCKS
};

struct bench {
	struct work_struct work;
	const char *(*run)(struct bench *bench);
	const char *failure;
	struct rp_addr local;
	u64 patience_ns;
	struct mm_struct *caller_mm; /* of the process that waits for the case */
	struct rig rig;
	struct rig_pair *pair;
	u8 *blocks[BLOCKS]; /* from vmalloc, but for LINEAR */
	struct rp_mem *mems[BLOCKS];
	u8 *large; /* a case's own, freed with the blocks */
};

/* A case returns NULL if it passed, and otherwise static words that say why not. */
struct bench_case {
	const char *name;
	const char *(*run)(struct bench *bench);
};

/* Each ends with an empty entry. */
extern const struct bench_case memory_cases[], list_cases[], connection_cases[], context_cases[];
extern const struct bench_case device_cases[];

/* Sleeps. Returns what the case does; `found` may be NULL. */
const char *bench_run(const struct bench_case *found, const struct rp_addr *local, u64 patience_ns);

struct rig_op *make_op(struct bench *bench, int slot, enum rp_op kind, int block, size_t offset,
		       u32 bytes);
void aim(struct rig_op *op, const struct rig_op *exposure);
/* Of FAR, in slot 0. NULL on failure. */
struct rig_op *expose(struct bench *bench, struct rig_end *end, size_t offset, u32 bytes);
rp_status revoke(struct bench *bench, struct rig_end *end, const struct rig_op *exposure);
const char *greet(struct bench *bench, struct rig_pair *pair);
bool ends_in_error(struct rig_end *end);

/* Returns once a hard interrupt has called `run`. */
void run_in_interrupt(rp_callback *run, void *context);
void run_with_signal(rp_callback *run, void *context);

#endif
