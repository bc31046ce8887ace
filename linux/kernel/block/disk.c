// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * An initiator as a blk-mq disk. A request carries its command and its scatterlist with it, so
 * nothing is allocated, and its pages go to the device as they are.
 *
 * There is no timeout handler, as the initiator fails what has waited too long. Nor is there a
 * flush: a write is durable when it completes.
 */
#include <linux/module.h>
#include <linux/scatterlist.h>

#include <rdmaport/linux.h>

#include "compat.h"
#include "disk.h"

#define MAX_SEGMENTS (BLOCK_MAX_BYTES / PAGE_SIZE + 1)

struct request_data {
	struct block_command command;
	struct scatterlist list[MAX_SEGMENTS];
};

static struct blk_mq_tag_set tags;
static struct gendisk *disk;

static void end_request(struct block_command *command)
{
	blk_mq_end_request(command->context, command->status ? BLK_STS_IOERR : BLK_STS_OK);
}

static blk_status_t queue_request(struct blk_mq_hw_ctx *hctx, const struct blk_mq_queue_data *next)
{
	struct request *request = next->rq;
	struct request_data *data = blk_mq_rq_to_pdu(request);
	struct block_command *command = &data->command;

	if (req_op(request) != REQ_OP_READ && req_op(request) != REQ_OP_WRITE)
		return BLK_STS_NOTSUPP;
	sg_init_table(data->list, MAX_SEGMENTS);
	if (rp_pages_from_sg(&command->data, data->list, map_request(request, data->list)))
		return BLK_STS_IOERR;
	command->done = end_request;
	command->context = request;
	command->op = req_op(request) == REQ_OP_READ ? BLOCK_READ : BLOCK_WRITE;
	command->offset = (u64)blk_rq_pos(request) << SECTOR_SHIFT;

	blk_mq_start_request(request);
	block_submit(hctx->queue->queuedata, command);
	return BLK_STS_OK;
}

static const struct blk_mq_ops queue_ops = { .queue_rq = queue_request };
static const struct block_device_operations disk_ops = { .owner = THIS_MODULE };

int rpb_disk_add(struct block_initiator *initiator)
{
	struct queue_limits limits = {
		.max_hw_sectors = BLOCK_MAX_BYTES >> SECTOR_SHIFT,
		.max_segments = MAX_SEGMENTS,
		/* A list with a gap inside it would be copied, so have requests split there. */
		.virt_boundary_mask = PAGE_SIZE - 1,
	};
	int err;

	tags.ops = &queue_ops;
	tags.nr_hw_queues = 1;
	tags.queue_depth = BLOCK_DEPTH;
	tags.numa_node = NUMA_NO_NODE;
	tags.cmd_size = sizeof(struct request_data);
	tags.flags = TAG_SET_FLAGS;
	err = blk_mq_alloc_tag_set(&tags);
	if (err)
		return err;

	disk = alloc_stable_disk(&tags, &limits, initiator);
	if (IS_ERR(disk)) {
		err = PTR_ERR(disk);
		goto free_tags;
	}
	disk->fops = &disk_ops;
	disk->flags = GENHD_FL_NO_PART;
	strscpy(disk->disk_name, "rdmaport0", sizeof(disk->disk_name));
	set_capacity(disk, block_disk_bytes(initiator) >> SECTOR_SHIFT);
	err = add_disk(disk);
	if (!err)
		return 0;
	put_disk(disk);
free_tags:
	blk_mq_free_tag_set(&tags);
	return err;
}

void rpb_disk_remove(void)
{
	del_gendisk(disk);
	put_disk(disk);
	blk_mq_free_tag_set(&tags);
}
