// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A program's memory for RDMA: locked down, charged to max-locked-memory, and mapped into the kernel.
//
// munmap, exec and exit wait for locked pages, and cannot be interrupted. So they call back, and the loan is recalled.
#include "illumos/rds/af_rds.h"

#include <sys/buf.h>
#include <sys/ddidevmap.h>
#include <sys/esunddi.h>
#include <sys/list.h>
#include <sys/proc.h>
#include <vm/as.h>

struct locked_range {
    ddi_umem_cookie_t cookie;
    struct buf* buf;
};

struct pin {
    list_node_t link;
    struct rp_afrds_loan* loan;
    struct as* space;
    uint32_t count;
    struct locked_range* locked;
    struct rp_extent* extents;
};

// The callback is given only a cookie.
static kmutex_t pins_lock;
static list_t pins;

void rprds_pins_init(void)
{
    mutex_init(&pins_lock, NULL, MUTEX_DEFAULT, NULL);
    list_create(&pins, sizeof(struct pin), offsetof(struct pin, link));
}

void rprds_pins_fini(void)
{
    list_destroy(&pins);
    mutex_destroy(&pins_lock);
}

// The system then waits for ddi_umem_unlock. It passes the cookie itself, whatever the prototype says.
static void on_unmap(ddi_umem_cookie_t* cookie)
{
    mutex_enter(&pins_lock);
    for (const struct pin* pin = list_head(&pins); pin != NULL; pin = list_next(&pins, (void*)pin)) {
        for (uint32_t index = 0; index < pin->count; ++index) {
            if (pin->locked[index].cookie == (ddi_umem_cookie_t)cookie)
                rp_afrds_recall(pin->loan);
        }
    }
    mutex_exit(&pins_lock);
}

// ddi_umem_unlock uses the process after it has let go of the pages. An exit waits until this callback is deleted, and
// comes to it after those that were added later.
static void hold_exit(struct as* space, void* pin, uint_t events)
{
}

static rp_status lock_range(const struct rp_afrds_range* range, bool is_sink, struct locked_range* locked,
                            struct rp_extent* extent)
{
    struct umem_callback_ops callback = {UMEM_CALLBACK_VERSION, on_unmap};
    const uintptr_t limit = (uintptr_t)curproc->p_as->a_userlimit;
    if (range->addr > limit || range->bytes > limit - range->addr)
        return RP_E_BAD_ADDRESS;
    const size_t offset = range->addr & PAGEOFFSET;
    const int flags = DDI_UMEMLOCK_LONGTERM | DDI_UMEMLOCK_READ | (is_sink ? DDI_UMEMLOCK_WRITE : 0);
    const int error = umem_lockmemory((caddr_t)(range->addr - offset), ptob(btopr(offset + range->bytes)), flags,
                                      &locked->cookie, &callback, NULL);
    if (error != 0)
        return error == ENOMEM ? RP_E_LOCKED_MEMORY : RP_E_BAD_ADDRESS;
    locked->buf = ddi_umem_iosetup(locked->cookie, (off_t)offset, range->bytes, is_sink ? B_READ : B_WRITE, 0, 0, NULL,
                                   DDI_UMEM_SLEEP);
    bp_mapin(locked->buf);
    *extent = (struct rp_extent){locked->buf->b_un.b_addr, range->bytes};
    return RP_OK;
}

rp_status rprds_pin(struct rp_afrds_loan* loan, const struct rp_afrds_range* ranges, uint32_t count, bool is_sink,
                    struct rp_pages* pages, void** pinned)
{
    if ((curproc->p_flag & SVFORK) != 0) // the memory is the parent's, so this process could end unnoticed
        return RP_E_UNSUPPORTED;
    struct pin* pin = kmem_alloc(sizeof *pin, KM_SLEEP);
    *pin = (struct pin){.loan = loan,
                        .space = curproc->p_as,
                        .count = count,
                        .locked = kmem_zalloc(count * sizeof *pin->locked, KM_SLEEP),
                        .extents = kmem_zalloc(count * sizeof *pin->extents, KM_SLEEP)};
    mutex_enter(&pins_lock);
    list_insert_tail(&pins, pin);
    mutex_exit(&pins_lock);

    const int error = as_add_callback(pin->space, hold_exit, pin, AS_FREE_EVENT, NULL, 1, KM_SLEEP);
    rp_status status = error == 0 ? RP_OK : RP_E_BAD_ADDRESS;
    for (uint32_t index = 0; index < count && status == RP_OK; ++index)
        status = lock_range(&ranges[index], is_sink, &pin->locked[index], &pin->extents[index]);
    if (status == RP_OK)
        status = rp_pages_from_extents(pages, pin->extents, count);
    if (status == RP_OK)
        *pinned = pin;
    else
        rprds_unpin(pin);
    return status;
}

void rprds_unpin(void* pinned)
{
    struct pin* pin = pinned;
    mutex_enter(&pins_lock);
    list_remove(&pins, pin);
    mutex_exit(&pins_lock);
    for (const struct locked_range* each = pin->locked; each < pin->locked + pin->count && each->buf != NULL; ++each) {
        bp_mapout(each->buf);
        freerbuf(each->buf);
        ddi_umem_unlock(each->cookie);
    }
    (void)as_delete_callback(pin->space, pin);
    kmem_free(pin->locked, pin->count * sizeof *pin->locked);
    kmem_free(pin->extents, pin->count * sizeof *pin->extents);
    kmem_free(pin, sizeof *pin);
}
