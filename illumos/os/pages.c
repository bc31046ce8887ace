// SPDX-License-Identifier: MIT OR GPL-2.0-only
// illumos's lists of memory as rp_pages (rdmaport/illumos.h, os/pages.h). All of them hold kernel addresses.
#include "illumos/os/illumos.h"

#include "os/pages.h"
#include "rdmaport/illumos.h"

#include <sys/stream.h>
#include <sys/uio.h>

#include "os/iovec.h"

rp_status rp_pages_from_buf(struct rp_pages* pages, struct buf* bp)
{
    if (pages == NULL || bp == NULL)
        return RP_E_INVALID;
    if (bp->b_bcount != 0)
        bp_mapin(bp);
    return rp_pages_from_range(pages, bp->b_un.b_addr, bp->b_bcount);
}

// uiomove advances the iovecs themselves, so what is left starts with the first.
rp_status rp_pages_from_uio(struct rp_pages* pages, const struct uio* uio)
{
    if (uio == NULL || uio->uio_iovcnt < 0 || uio->uio_resid < 0)
        return RP_E_INVALID;
    if (uio->uio_segflg != UIO_SYSSPACE)
        return RP_E_UNSUPPORTED;
    struct rp_pages whole;
    const rp_status status = core_pages_from_entries(&whole, &iovec_kind, uio->uio_iov, (size_t)uio->uio_iovcnt);
    return status != RP_OK ? status : rp_pages_slice(&whole, 0, (size_t)uio->uio_resid, pages);
}

static size_t block_bytes(const void* entry)
{
    const struct msgb* mp = entry;
    return (size_t)(mp->b_wptr - mp->b_rptr);
}

static const void* next_block(const void* entry)
{
    return ((const struct msgb*)entry)->b_cont;
}

static void locate_in_block(const void* entry, size_t offset, struct os_fragment* fragment)
{
    fragment->addr = ((const struct msgb*)entry)->b_rptr + offset;
    fragment->bytes = block_bytes(entry) - offset;
}

rp_status rp_pages_from_mblk(struct rp_pages* pages, const struct msgb* mp)
{
    static const struct os_list_kind kind = {.bytes = block_bytes, .next = next_block, .locate = locate_in_block};
    size_t count = 0;
    for (const struct msgb* each = mp; each != NULL; each = each->b_cont)
        ++count;
    return core_pages_from_entries(pages, &kind, mp, count);
}
