// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <sys/types.h>

#include <sys/buf.h>
#include <sys/ddi.h>
#include <sys/errno.h>
#include <sys/kmem.h>
#include <sys/modctl.h>
#include <sys/sunddi.h>

#include "illumos/modules/block.h"
#include "rdmaport/illumos.h"
#include "rdmaport/os.h"

// A buf_t has no room for its command, as a request in Linux has.
static kmem_cache_t* commands;

static void end_io(struct block_command* command)
{
    struct buf* bp = command->context;
    bioerror(bp, rp_status_errno(command->status));
    bp->b_resid = command->status == RP_OK ? 0 : bp->b_bcount;
    kmem_cache_free(commands, command);
    biodone(bp);
}

void block_strategy(struct block_initiator* initiator, struct buf* bp)
{
    struct block_command* command = kmem_cache_alloc(commands, KM_PUSHPAGE); // this may be pageout
    *command = (struct block_command){.done = end_io,
                                      .context = bp,
                                      .op = (bp->b_flags & B_READ) != 0 ? BLOCK_READ : BLOCK_WRITE,
                                      .offset = (uint64_t)bp->b_lblkno << DEV_BSHIFT};
    command->status = rp_pages_from_buf(&command->data, bp);
    if (command->status == RP_OK)
        block_submit(initiator, command);
    else
        end_io(command);
}

static struct modlmisc misc = {&mod_miscops, "rdmaport block example"};
static struct modlinkage linkage = {MODREV_1, {&misc, NULL}};

int _init(void)
{
    commands = kmem_cache_create("rdmaport_block", sizeof(struct block_command), 0, NULL, NULL, NULL, NULL, NULL, 0);
    const int error = mod_install(&linkage);
    if (error != 0)
        kmem_cache_destroy(commands);
    return error;
}

int _fini(void)
{
    const int error = mod_remove(&linkage);
    if (error == 0)
        kmem_cache_destroy(commands);
    return error;
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
