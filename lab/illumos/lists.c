// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The steps of misc/lab_basics on illumos's own lists. Each is filled by the kernel's means and read through the
// library, or the other way round.
#include "lab/illumos/lab.h"

#include "rdmaport/illumos.h"

#include <sys/buf.h>
#include <sys/random.h>
#include <sys/stream.h>
#include <sys/strsun.h>
#include <sys/uio.h>
#include <vm/as.h>
#include <vm/hat.h>
#include <vm/page.h>

enum { PAGE_COUNT = 4, BLOCK_BYTES = PAGE_COUNT * 4096 };

#define EXPECT(condition) LAB_TRY((condition) ? 0 : EIO)

struct blocks {
    char memory[BLOCK_BYTES]; // under the list, and aligned to a page
    char random[BLOCK_BYTES];
    char seen[BLOCK_BYTES];
};

static int with_blocks(int (*check)(struct blocks* blocks))
{
    ddi_umem_cookie_t cookie;
    struct blocks* blocks = ddi_umem_alloc(sizeof *blocks, DDI_UMEM_SLEEP, &cookie);
    (void)random_get_pseudo_bytes((uint8_t*)blocks->random, BLOCK_BYTES);
    const int error = check(blocks);
    ddi_umem_free(cookie);
    return error;
}

static int check_mapped_buf(struct blocks* blocks, struct buf* bp)
{
    struct rp_pages pages;
    EXPECT(rp_pages_from_buf(&pages, bp) == RP_OK && pages.bytes == bp->b_bcount);
    EXPECT(rp_pages_write(&pages, 0, blocks->random, pages.bytes) == RP_OK);
    return 0;
}

// As physio makes it: a process's address, and the pages that it has locked. These are the block's, in reverse.
static int check_buf(struct blocks* blocks)
{
    const size_t skipped = 100, first_bytes = PAGESIZE - skipped;
    page_t* locked[PAGE_COUNT];
    for (int index = 0; index < PAGE_COUNT; ++index)
        locked[index] = page_numtopp_nolock(hat_getpfnum(kas.a_hat, blocks->memory + ptob(PAGE_COUNT - 1 - index)));
    struct buf* bp = getrbuf(KM_SLEEP);
    bp->b_flags = B_BUSY | B_READ | B_PHYS | B_SHADOW;
    bp->b_proc = curproc;
    bp->b_shadow = locked;
    bp->b_un.b_addr = (caddr_t)(ptob(16) + skipped);
    bp->b_bcount = BLOCK_BYTES - skipped;
    const int error = check_mapped_buf(blocks, bp);
    bp_mapout(bp);
    freerbuf(bp);
    LAB_TRY(error);
    EXPECT(bcmp(blocks->memory + ptob(PAGE_COUNT - 1) + skipped, blocks->random, first_bytes) == 0);
    for (int index = 1; index < PAGE_COUNT; ++index)
        EXPECT(bcmp(blocks->memory + ptob(PAGE_COUNT - 1 - index), blocks->random + first_bytes + ptob(index - 1),
                    PAGESIZE) == 0);
    return 0;
}

// It has been used in part, and ends before its iovecs do.
static int check_uio(struct blocks* blocks)
{
    struct iovec iov[] = {
        {blocks->memory + 9000, 10}, {blocks->memory + 1, 5000}, {NULL, 0}, {blocks->memory + 6000, 2000}};
    struct uio uio = {.uio_iov = iov, .uio_iovcnt = ARRAY_SIZE(iov), .uio_segflg = UIO_SYSSPACE, .uio_resid = 7000};
    struct rp_pages pages;
    uioskip(&uio, 30);
    EXPECT(rp_pages_from_uio(&pages, &uio) == RP_OK && pages.bytes == 6970);
    EXPECT(rp_pages_write(&pages, 0, blocks->random, 6970) == RP_OK);

    struct uio wrong = uio;
    wrong.uio_resid += 11;
    EXPECT(rp_pages_from_uio(&pages, &wrong) == RP_E_INVALID);
    wrong.uio_segflg = UIO_USERSPACE;
    EXPECT(rp_pages_from_uio(&pages, &wrong) == RP_E_UNSUPPORTED);

    LAB_TRY(uiomove(blocks->seen, 6970, UIO_WRITE, &uio));
    EXPECT(bcmp(blocks->seen, blocks->random, 6970) == 0);
    return 0;
}

static int check_mblk(struct blocks* blocks)
{
    static const size_t sizes[] = {3, 0, 5000, 1, 4096};
    mblk_t *first = NULL, **last = &first;
    size_t total = 0;
    for (size_t index = 0; index < ARRAY_SIZE(sizes); total += sizes[index++]) {
        mblk_t* mp = allocb(sizes[index] + 7, BPRI_HI);
        if (mp == NULL) {
            freemsg(first);
            return ENOMEM;
        }
        mp->b_rptr += 7;
        bcopy(blocks->random + total, mp->b_rptr, sizes[index]);
        mp->b_wptr = mp->b_rptr + sizes[index];
        *last = mp;
        last = &mp->b_cont;
    }
    struct rp_pages pages = {0};
    rp_status status = rp_pages_from_mblk(&pages, first);
    if (status == RP_OK)
        status = rp_pages_read(&pages, 2, blocks->seen, total - 2);
    freemsg(first);
    EXPECT(status == RP_OK && pages.bytes == total && bcmp(blocks->seen, blocks->random + 2, total - 2) == 0);
    return 0;
}

int lab_step_list_of_buf(int argc, char** argv)
{
    return with_blocks(check_buf);
}

int lab_step_list_of_uio(int argc, char** argv)
{
    return with_blocks(check_uio);
}

int lab_step_list_of_mblk(int argc, char** argv)
{
    return with_blocks(check_mblk);
}
