// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The cable between two guests: a ring for each direction, in memory that both QEMUs map. A listener polls its ring.
#include "lab/illumos/driver/driver.h"

#include <sys/atomic.h>
#include <sys/ksynch.h>

enum { MEMORY_BAR = 2, CABLE_BYTES = 32 << 20, RING_BYTES = CABLE_BYTES / 2 - 64, MAX_MESSAGE_BYTES = 2 << 20 };

// Each message follows its length. The counts never wrap.
struct ring {
    volatile uint64_t written, read;
    char bytes[RING_BYTES];
};

static struct ring* rings; // indexed by the sender's lab_guest
static kmutex_t send_lock;
static ddi_taskq_t* thread;
static void (*volatile receiver)(const void* message, size_t bytes);

static void copy_in(struct ring* ring, uint64_t position, const void* from, size_t bytes)
{
    const size_t first = MIN(bytes, RING_BYTES - position % RING_BYTES);
    bcopy(from, &ring->bytes[position % RING_BYTES], first);
    bcopy((const char*)from + first, ring->bytes, bytes - first);
}

static void copy_out(const struct ring* ring, uint64_t position, void* to, size_t bytes)
{
    const size_t first = MIN(bytes, RING_BYTES - position % RING_BYTES);
    bcopy(&ring->bytes[position % RING_BYTES], to, first);
    bcopy(ring->bytes, (char*)to + first, bytes - first);
}

void lab_wire_send(const void* message, size_t bytes)
{
    VERIFY3U(bytes, <=, MAX_MESSAGE_BYTES);
    struct ring* ring = &rings[lab_guest];
    mutex_enter(&send_lock);
    const uint64_t end = ring->written + sizeof bytes + bytes;
    if (end - ring->read <= RING_BYTES) {
        copy_in(ring, ring->written, &bytes, sizeof bytes);
        copy_in(ring, ring->written + sizeof bytes, message, bytes);
        membar_producer();
        ring->written = end;
    }
    mutex_exit(&send_lock);
}

static void poll_ring(void* context)
{
    struct ring* ring = context;
    void* message = kmem_alloc(MAX_MESSAGE_BYTES, KM_SLEEP);
    void (*receive)(const void*, size_t);
    while ((receive = receiver) != NULL) {
        if (ring->read == ring->written) {
            delay(1);
            continue;
        }
        membar_consumer();
        size_t bytes = 0;
        copy_out(ring, ring->read, &bytes, sizeof bytes);
        copy_out(ring, ring->read + sizeof bytes, message, bytes);
        membar_exit();
        ring->read += sizeof bytes + bytes;
        receive(message, bytes);
    }
    kmem_free(message, MAX_MESSAGE_BYTES);
}

void lab_wire_listen(void (*receive)(const void* message, size_t bytes))
{
    receiver = NULL;
    ddi_taskq_wait(thread);
    if (receive == NULL)
        return;
    struct ring* ring = &rings[1 - lab_guest];
    ring->read = ring->written;
    receiver = receive;
    VERIFY0(ddi_taskq_dispatch(thread, poll_ring, ring, DDI_SLEEP));
}

boolean_t lab_wire_is_timed_out(void)
{
    return ((volatile char*)rings)[CABLE_BYTES - 1] != 0;
}

int lab_wire_attach(dev_info_t* device)
{
    static ddi_device_acc_attr_t as_memory = {DDI_DEVICE_ATTR_V0, DDI_NEVERSWAP_ACC, DDI_STORECACHING_OK_ACC, 0};
    ddi_acc_handle_t mapping;
    if (ddi_regs_map_setup(device, MEMORY_BAR, (caddr_t*)&rings, 0, CABLE_BYTES, &as_memory, &mapping) != 0)
        return DDI_FAILURE;
    mutex_init(&send_lock, NULL, MUTEX_DRIVER, NULL);
    thread = ddi_taskq_create(device, "wire", 1, TASKQ_DEFAULTPRI, 0);
    return thread != NULL ? DDI_SUCCESS : DDI_FAILURE;
}
