// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* 6.15 dropped the first argument. */
#include <linux/blk-mq.h>

int (*probe)(struct request_queue *, struct request *, struct scatterlist *) = blk_rq_map_sg;
