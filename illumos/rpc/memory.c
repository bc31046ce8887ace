// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The buffers that a connection lends to the kernel, and the kernel's registrations. Neither involves a device.
#include "illumos/rpc/plugin.h"

#include <sys/buf.h>
#include <sys/proc.h>
#include <vm/as.h>

// A client can ask a server for any size. This is the kernel's largest transfer, with room for the call around it.
enum { MAX_LONG_BUFFER_BYTES = MAX_SVC_XFER_SIZE + LONG_REPLY_LEN };

// A client makes a Reply chunk as long as its buffer, and asks for just the size of NFS's result. This is for the rest
// of the reply, without which Linux's server refuses to list a folder.
enum { REPLY_HEADER_BYTES = 1024 };

// The stand-in keys of registrations. Any but this one names a pin.
enum { KERNEL_MEMORY = 1 };

struct loan {
    list_node_t link;
    caddr_t addr;
    size_t bytes;
    uint64_t serial;
};

// A process's memory, locked and mapped into the kernel for one direct read, as physio(9F) would.
struct pin {
    list_node_t link;
    uint32_t key;
    struct as* space;
    caddr_t addr;
    struct buf* mapped;
};

void rpr_memory_init(struct rpr_connection* connection)
{
    list_create(&connection->buffers, sizeof(struct loan), offsetof(struct loan, link));
    list_create(&connection->pins, sizeof(struct pin), offsetof(struct pin, link));
}

static void free_loan(struct loan* loan)
{
    kmem_free(loan->addr, loan->bytes);
    kmem_free(loan, sizeof *loan);
}

void rpr_memory_fini(struct rpr_connection* connection)
{
    for (struct loan* loan; (loan = list_remove_head(&connection->buffers)) != NULL;)
        free_loan(loan);
    list_destroy(&connection->buffers);
    list_destroy(&connection->pins);
}

// Zeroed, since a peer gets to see padding that the kernel does not write.
bool rpr_lend(struct rpr_connection* connection, rdma_buf_t* buffer, int kmem_flags)
{
    struct loan* loan = kmem_alloc(sizeof *loan, kmem_flags);
    if (loan == NULL)
        return false;
    *loan = (struct loan){.addr = kmem_zalloc(buffer->len, kmem_flags), .bytes = buffer->len};
    if (loan->addr == NULL) {
        kmem_free(loan, sizeof *loan);
        return false;
    }
    buffer->addr = loan->addr;
    buffer->rb_private = loan->addr; // the kernel frees some only if this is set
    mutex_enter(&connection->base.c_lock);
    loan->serial = ++connection->last_serial;
    buffer->handle = (struct mrc){.mrc_linfo = loan->serial};
    list_insert_head(&connection->buffers, loan);
    mutex_exit(&connection->base.c_lock);
    return true;
}

rdma_stat rpr_buffer_alloc(CONN* base, rdma_buf_t* buffer)
{
    if (buffer->type != RDMA_LONG_BUFFER)
        buffer->len = buffer->type == SEND_BUFFER ? RPC_MSG_SZ : RPC_BUF_SIZE;
    if (buffer->len == 0 || buffer->len > MAX_LONG_BUFFER_BYTES)
        return RDMA_NORESOURCE;
    if (buffer->type == RDMA_LONG_BUFFER && base->c_cc_type == RDMA_CC_CLNT)
        buffer->len += REPLY_HEADER_BYTES;
    return rpr_lend(rpr_connection_of(base), buffer, KM_SLEEP) ? RDMA_SUCCESS : RDMA_NORESOURCE;
}

// The kernel frees a call twice if it cannot decode it, and the serial tells that from the address's next loan. For a
// reply it gives the address alone.
void rpr_buffer_free(CONN* base, rdma_buf_t* buffer)
{
    list_t* loans = &rpr_connection_of(base)->buffers;
    const uint64_t serial = buffer->handle.mrc_linfo;
    mutex_enter(&base->c_lock);
    struct loan* loan = list_head(loans);
    while (loan != NULL && (loan->addr != buffer->addr || (serial != 0 && loan->serial != serial)))
        loan = list_next(loans, loan);
    if (loan != NULL)
        list_remove(loans, loan);
    mutex_exit(&base->c_lock);
    if (loan != NULL)
        free_loan(loan);
}

void rpr_message_free(CONN* base, const struct clist* message)
{
    for (; message != NULL; message = message->c_next)
        rpr_buffer_free(base, &(rdma_buf_t){.addr = message->w.c_saddr3, .handle = message->c_smemhandle});
}

static struct pin* make_pin(struct as* space, caddr_t addr, size_t bytes)
{
    struct page** pages;
    if (as_pagelock(space, &pages, addr, bytes, S_WRITE) != 0)
        return NULL;
    struct pin* pin = kmem_alloc(sizeof *pin, KM_SLEEP);
    *pin = (struct pin){.space = space, .addr = addr, .mapped = getrbuf(KM_SLEEP)};
    pin->mapped->b_flags = B_BUSY | B_PHYS | B_READ | (pages != NULL ? B_SHADOW : 0);
    pin->mapped->b_proc = curproc;
    pin->mapped->b_shadow = pages;
    pin->mapped->b_un.b_addr = addr;
    pin->mapped->b_bcount = bytes;
    bp_mapin(pin->mapped);
    return pin;
}

static void free_pin(struct pin* pin)
{
    bp_mapout(pin->mapped);
    as_pageunlock(pin->space, pin->mapped->b_shadow, pin->addr, pin->mapped->b_bcount, S_WRITE);
    freerbuf(pin->mapped);
    kmem_free(pin, sizeof *pin);
}

// With c_lock held.
static struct pin* find_pin(struct rpr_connection* connection, uint32_t key)
{
    struct pin* pin = list_head(&connection->pins);
    while (pin != NULL && pin->key != key)
        pin = list_next(&connection->pins, pin);
    return pin;
}

rdma_stat rpr_register(CONN* base, caddr_t space, caddr_t addr, uint_t bytes, struct mrc* handle)
{
    struct rpr_connection* connection = rpr_connection_of(base);
    *handle = (struct mrc){.mrc_rmr = KERNEL_MEMORY};
    if (space == NULL || space == (caddr_t)&kas)
        return RDMA_SUCCESS;
    struct pin* pin = make_pin((struct as*)space, addr, bytes);
    if (pin == NULL)
        return RDMA_PROTECTERR;
    mutex_enter(&base->c_lock);
    for (pin->key = KERNEL_MEMORY + 1; find_pin(connection, pin->key) != NULL;)
        ++pin->key;
    list_insert_head(&connection->pins, pin);
    mutex_exit(&base->c_lock);
    handle->mrc_rmr = pin->key;
    return RDMA_SUCCESS;
}

rdma_stat rpr_deregister(CONN* base, caddr_t addr, struct mrc handle)
{
    struct rpr_connection* connection = rpr_connection_of(base);
    mutex_enter(&base->c_lock);
    struct pin* pin = find_pin(connection, handle.mrc_rmr);
    if (pin != NULL)
        list_remove(&connection->pins, pin);
    mutex_exit(&base->c_lock);
    if (pin != NULL)
        free_pin(pin);
    return RDMA_SUCCESS;
}

void* rpr_segment_memory(struct rpr_connection* connection, const uint8_t* segment)
{
    const uint32_t key = rpr_word(segment + RPR_SEGMENT_KEY);
    const uint8_t* address = segment + RPR_SEGMENT_ADDRESS;
    if (key == KERNEL_MEMORY)
        return (void*)((uintptr_t)rpr_word(address) << 32 | rpr_word(address + 4));
    mutex_enter(&connection->base.c_lock);
    const struct pin* pin = find_pin(connection, key);
    mutex_exit(&connection->base.c_lock);
    return pin != NULL ? pin->mapped->b_un.b_addr : NULL;
}
