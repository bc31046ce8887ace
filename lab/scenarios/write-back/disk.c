// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A write-only block device, /dev/nfs_disk, that is the file "disk" on an NFS server. Its dirty pages can leave memory
// only through rdmaport. It allocates nothing of its own once loaded. For Linux 6.1's block layer.
#include <linux/blkdev.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "lab/scenarios/nfs-parts/client.h"

enum { DISK_BYTES = 1 << 30, WRITE_BYTES = 256 << 10 };

static char* server;
module_param(server, charp, 0);

static struct nfs_client client = {.flags = RP_RPC_RECONNECT, .call.timeout_ns = RP_FOREVER};
static struct gendisk* disk;
static struct workqueue_struct* writer;
static struct bio_list waiting;
static DEFINE_SPINLOCK(waiting_lock);
static char* gathered;

// Moves the waiting writes that follow one another on the disk to `run`.
static void take_run(struct bio_list* run)
{
    u32 bytes = 0;
    struct bio* next;

    spin_lock(&waiting_lock);
    while ((next = bio_list_peek(&waiting)) && bytes + next->bi_iter.bi_size <= WRITE_BYTES &&
           (!run->tail || bio_end_sector(run->tail) == next->bi_iter.bi_sector)) {
        bytes += next->bi_iter.bi_size;
        bio_list_add(run, bio_list_pop(&waiting));
    }
    spin_unlock(&waiting_lock);
}

static bool write_run(const struct bio_list* run)
{
    struct bvec_iter position;
    struct bio_vec piece;
    struct bio* bio;
    u32 bytes = 0;

    for (bio = run->head; bio; bio = bio->bi_next) {
        bio_for_each_segment(piece, bio, position)
        {
            memcpy_from_bvec(gathered + bytes, &piece);
            bytes += piece.bv_len;
        }
    }
    begin(&client, "disk", OP_WRITE, run->head->bi_iter.bi_sector << SECTOR_SHIFT);
    put_word(&client, FILE_SYNC);
    put_opaque(&client, gathered, bytes);
    return exchange(&client) && be32_to_cpu(client.reply[LAST_RESULT]) == bytes;
}

static void write_waiting(struct work_struct* work)
{
    for (;;) {
        struct bio_list run = BIO_EMPTY_LIST;
        struct bio* bio;
        bool written;

        take_run(&run);
        if (bio_list_empty(&run))
            return;
        written = write_run(&run);
        while ((bio = bio_list_pop(&run))) {
            bio->bi_status = written ? BLK_STS_OK : BLK_STS_IOERR;
            bio_endio(bio);
        }
    }
}
static DECLARE_WORK(write_work, write_waiting);

static void submit(struct bio* bio)
{
    if (bio_op(bio) != REQ_OP_WRITE || bio->bi_iter.bi_size > WRITE_BYTES) {
        bio_io_error(bio);
        return;
    }
    spin_lock(&waiting_lock);
    bio_list_add(&waiting, bio);
    spin_unlock(&waiting_lock);
    queue_work(writer, &write_work);
}

static const struct block_device_operations operations = {.owner = THIS_MODULE, .submit_bio = submit};

static void release_all(void)
{
    if (disk)
        put_disk(disk);
    if (writer)
        destroy_workqueue(writer);
    if (client.loop) {
        rp_loop_call(client.loop, close_conn, &client);
        WARN_ON(rp_loop_destroy(client.loop) == RP_E_BUSY);
    }
    vfree(client.request);
    vfree(client.reply);
    vfree(gathered);
}

static int __init nfs_disk_init(void)
{
    client.request = vzalloc(ROOM);
    client.reply = vzalloc(ROOM);
    gathered = vzalloc(WRITE_BYTES);
    writer = alloc_ordered_workqueue("nfs_disk", WQ_MEM_RECLAIM);
    disk = blk_alloc_disk(NUMA_NO_NODE);
    if (client.request && client.reply && gathered && writer && disk &&
        rp_addr_parse(server, RP_RPC_PORT, &client.server) == RP_OK && rp_loop_create(NULL, &client.loop) == RP_OK &&
        rp_loop_call(client.loop, open_conn, &client) == RP_OK) {
        disk->fops = &operations;
        disk->flags = GENHD_FL_NO_PART;
        strscpy(disk->disk_name, "nfs_disk", sizeof disk->disk_name);
        set_capacity(disk, DISK_BYTES >> SECTOR_SHIFT);
        if (!add_disk(disk))
            return 0;
    }
    release_all();
    return -EIO;
}

static void __exit nfs_disk_exit(void)
{
    del_gendisk(disk);
    release_all();
}

module_init(nfs_disk_init);
module_exit(nfs_disk_exit);
MODULE_DESCRIPTION("A block device that writes to an NFS server over rdmaport");
MODULE_LICENSE("Dual MIT/GPL");
