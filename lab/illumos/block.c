// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/lab_block: steps that run examples/block on buf_t's. Each end has a loop of its own.
// The data is what `seq -f %031.0f FIRST LAST` prints, so that a peer with a shell can make it too.
#include "lab/illumos/lab.h"

#include <sys/buf.h>
#include <sys/kmem.h>

#include "illumos/modules/block.h"

LAB_MISC_MODULE("steps of the block example")

enum { LINE_BYTES = 32, BUFS = BLOCK_DEPTH + 8 };

static struct rp_loop *target_loop, *initiator_loop;
static struct block_target* target;
static struct block_initiator* initiator;

// Those that have been started, and not yet awaited.
static struct buf* bufs[BUFS];
static size_t buf_count;

static rp_status open_loop(const char* provider, struct rp_loop** loop)
{
    const struct rp_loop_options options = {.size = sizeof options, .provider = provider};
    return *loop == NULL ? rp_loop_create(&options, loop) : RP_E_BUSY;
}

static int close_loop(struct rp_loop** loop)
{
    if (rp_loop_destroy(*loop) == RP_E_BUSY)
        return EBUSY;
    *loop = NULL;
    return 0;
}

static int finish_opening(rp_status status, struct rp_loop** loop)
{
    char text[RP_EXPLANATION_BYTES];
    if (status == RP_OK)
        return 0;
    lab_say("%s", rp_loop_explain(*loop, status, text));
    LAB_TRY(close_loop(loop));
    return EIO;
}

// block_serve PROVIDER ADDRESS[:PORT] MIB
int lab_step_block_serve(int argc, char** argv)
{
    struct rp_addr local;
    if (argc != 4 || rp_addr_parse(argv[2], BLOCK_PORT, &local) != RP_OK || open_loop(argv[1], &target_loop) != RP_OK)
        return EINVAL;
    return finish_opening(block_serve_ramdisk(target_loop, &local, lab_number(argv[3]) << 20, &target), &target_loop);
}

int lab_step_block_unserve(int argc, char** argv)
{
    if (target_loop == NULL)
        return ENXIO;
    block_target_close(target);
    return close_loop(&target_loop);
}

// block_attach PROVIDER ADDRESS[:PORT]
int lab_step_block_attach(int argc, char** argv)
{
    struct block_initiator_options options = {.name = 1 + lab_guest, .patience_ns = 300 * RP_SECOND};
    if (argc != 3 || rp_addr_parse(argv[2], BLOCK_PORT, &options.target) != RP_OK ||
        open_loop(argv[1], &initiator_loop) != RP_OK)
        return EINVAL;
    return finish_opening(block_attach(initiator_loop, &options, &initiator), &initiator_loop);
}

int lab_step_block_detach(int argc, char** argv)
{
    if (initiator_loop == NULL || buf_count != 0)
        return ENXIO;
    block_initiator_close(initiator);
    return close_loop(&initiator_loop);
}

static void make_line(char line[LINE_BYTES], uint64_t number)
{
    line[LINE_BYTES - 1] = '\n';
    for (int at = LINE_BYTES - 2; at >= 0; --at, number /= 10)
        line[at] = (char)('0' + number % 10);
}

// Fills a write, or compares a read. b_private has the number of the disk's first line.
static bool fill_or_compare(struct buf* bp)
{
    uint64_t number = (uintptr_t)bp->b_private + (bp->b_lblkno << DEV_BSHIFT) / LINE_BYTES;
    for (size_t at = 0; at < bp->b_bcount; at += LINE_BYTES, ++number) {
        char line[LINE_BYTES];
        make_line(line, number);
        if ((bp->b_flags & B_READ) == 0)
            bcopy(line, bp->b_un.b_addr + at, LINE_BYTES);
        else if (bcmp(line, bp->b_un.b_addr + at, LINE_BYTES) != 0)
            return false;
    }
    return true;
}

static void start_buf(int direction, uint64_t first_line, uint64_t offset, size_t bytes)
{
    struct buf* bp = bufs[buf_count++] = getrbuf(KM_SLEEP);
    bp->b_flags = B_BUSY | direction;
    bp->b_un.b_addr = kmem_zalloc(bytes, KM_SLEEP);
    bp->b_bcount = bytes;
    bp->b_lblkno = (longlong_t)(offset >> DEV_BSHIFT);
    bp->b_private = (void*)first_line;
    if (direction == B_WRITE)
        fill_or_compare(bp);
    block_strategy(initiator, bp);
}

int lab_step_block_await(int argc, char** argv)
{
    int result = 0;
    while (buf_count != 0) {
        struct buf* bp = bufs[--buf_count];
        int error = biowait(bp);
        if (error == 0 && (bp->b_flags & B_READ) != 0 && !fill_or_compare(bp))
            error = EILSEQ;
        if (error != 0 && result == 0) {
            lab_say("errno %d at block %llu", error, (u_longlong_t)bp->b_lblkno);
            result = error;
        }
        kmem_free(bp->b_un.b_addr, bp->b_bcount);
        freerbuf(bp);
    }
    return result;
}

// Goes through the whole disk, in sizes that differ between reading and writing. It leaves the last bufs in flight.
static int start_all(int direction, const char* first_line)
{
    if (initiator_loop == NULL)
        return ENXIO;
    const uint64_t disk_bytes = block_disk_bytes(initiator), step = direction == B_READ ? 101 : 67;
    for (uint64_t offset = 0, count = 0; offset < disk_bytes; ++count) {
        const size_t bytes = MIN(BLOCK_MAX_BYTES - count * step * DEV_BSIZE % BLOCK_MAX_BYTES, disk_bytes - offset);
        if (buf_count == BUFS)
            LAB_TRY(lab_step_block_await(0, NULL));
        start_buf(direction, lab_number(first_line), offset, bytes);
        offset += bytes;
    }
    return 0;
}

// block_write FIRST [later]. With `later`, block_await waits for the last 40 writes: all of a disk of 2 MiB.
int lab_step_block_write(int argc, char** argv)
{
    LAB_TRY(argc < 2 ? EINVAL : start_all(B_WRITE, argv[1]));
    return argc > 2 ? 0 : lab_step_block_await(0, NULL);
}

// block_verify FIRST: EILSEQ if the disk holds anything else.
int lab_step_block_verify(int argc, char** argv)
{
    LAB_TRY(argc != 2 ? EINVAL : start_all(B_READ, argv[1]));
    return lab_step_block_await(0, NULL);
}
