// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Since 6.9 a disk gets its limits as it is made. */
#include <linux/blk-mq.h>

struct gendisk *probe(struct blk_mq_tag_set *tags, struct queue_limits *limits);
struct gendisk *probe(struct blk_mq_tag_set *tags, struct queue_limits *limits)
{
	return blk_mq_alloc_disk(tags, limits, NULL);
}
