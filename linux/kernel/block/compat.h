/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What differs between the block layers of the kernels that we build for. */
#ifndef RDMAPORT_BLOCK_COMPAT_H
#define RDMAPORT_BLOCK_COMPAT_H

#include <linux/blk-mq.h>

#if HAVE_BLK_SHOULD_MERGE
#define TAG_SET_FLAGS BLK_MQ_F_SHOULD_MERGE
#else
#define TAG_SET_FLAGS 0
#endif

static inline int map_request(struct request *request, struct scatterlist *list)
{
#if HAVE_BLK_MAP_SG_QUEUE
	return blk_rq_map_sg(request->q, request, list);
#else
	return blk_rq_map_sg(request, list);
#endif
}

/* Its pages stand still while they are written, or iWARP's checksum would not match them. */
static inline struct gendisk *alloc_stable_disk(struct blk_mq_tag_set *tags,
						struct queue_limits *limits, void *queuedata)
{
	struct gendisk *disk;

#ifdef BLK_FEAT_STABLE_WRITES
	limits->features |= BLK_FEAT_STABLE_WRITES;
#endif
#if HAVE_BLK_DISK_LIMITS
	disk = blk_mq_alloc_disk(tags, limits, queuedata);
#else
	disk = blk_mq_alloc_disk(tags, queuedata);
	if (!IS_ERR(disk)) {
		blk_queue_max_hw_sectors(disk->queue, limits->max_hw_sectors);
		blk_queue_max_segments(disk->queue, limits->max_segments);
		blk_queue_virt_boundary(disk->queue, limits->virt_boundary_mask);
	}
#endif
#ifndef BLK_FEAT_STABLE_WRITES
	if (!IS_ERR(disk))
		blk_queue_flag_set(QUEUE_FLAG_STABLE_WRITES, disk->queue);
#endif
	return disk;
}

#endif
