// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef RDMAPORT_ILLUMOS_RDS_AF_RDS_H
#define RDMAPORT_ILLUMOS_RDS_AF_RDS_H

#include <sys/types.h>

#include <netinet/in.h>
#include <sys/ddi.h>
#include <sys/errno.h>
#include <sys/rds.h>
#include <sys/socket.h>
#include <sys/socket_proto.h>
#include <sys/systm.h>

// After sys/systm.h, whose types it uses.
#include <sys/socketvar.h>
#include <sys/sunddi.h>
#include <sys/sysmacros.h>

#include "rdmaport/afrds.h"
#include "rdmaport/os.h"

struct rprds_zone;

struct rprds_socket {
    struct rprds_zone* zone;
    struct rp_afrds_host* host;
    struct rp_afrds_socket* file;
    sock_upper_handle_t upper;
    sock_upcalls_t* upcalls;
    volatile uint32_t send_bytes;
    volatile uint32_t receive_bytes;
    volatile uint64_t send_timeout_ns;
    volatile uint64_t receive_timeout_ns;
    kmutex_t flow_lock; // makes finding the send buffer full, and telling sockfs, one step
    boolean_t is_full;
};

static inline struct rprds_socket* rprds_socket(sock_lower_handle_t handle)
{
    return (struct rprds_socket*)handle;
}

static inline int rprds_errno(rp_status status)
{
    switch (status) {
    case RP_E_STATE:
        return ENOTCONN;
    case RP_E_BAD_ADDRESS:
        return EFAULT;
    case RP_E_CONGESTED:
    case RP_E_NO_RESOURCES:
        return ENOBUFS;
    case RP_E_TOO_BIG:
        return EMSGSIZE;
    case RP_E_TIMEOUT: // as for this system's other sockets
        return EAGAIN;
    default:
        return rp_status_errno(status);
    }
}

// An address is a sockaddr_in whose family is AF_RDS. The family is the caller's to check.
static inline boolean_t rprds_load_name(const void* name, socklen_t bytes, struct rp_addr* addr)
{
    struct sockaddr_in copy;
    if (name == NULL || bytes < sizeof copy)
        return B_FALSE;
    bcopy(name, &copy, sizeof copy);
    copy.sin_family = AF_INET;
    return rp_addr_from_sockaddr((struct sockaddr*)&copy, sizeof copy, addr) == RP_OK;
}

static inline void rprds_store_name(const struct rp_addr* addr, struct sockaddr_in* name)
{
    *name = (struct sockaddr_in){.sin_family = AF_RDS, .sin_port = htons(addr->port)};
    bcopy(addr->ip, &name->sin_addr, sizeof name->sin_addr);
}

// module.c. For /etc/system: local addresses, with commas, on which RDS may use software iWARP.
extern char* rdmaport_rds_iwarp_addresses;

// interfaces.c
int rprds_interface_ioctl(int command, void* user, cred_t* credentials);

// messages.c
extern const struct rp_afrds_system rprds_system;
int rprds_send(sock_lower_handle_t handle, uio_t* uio, struct nmsghdr* message, cred_t* credentials);
int rprds_receive(sock_lower_handle_t handle, uio_t* uio, struct nmsghdr* message, cred_t* credentials);
short rprds_poll(sock_lower_handle_t handle, short events, int has_any, cred_t* credentials);
void rprds_update_flow(struct rprds_socket* socket);

// options.c
int rprds_set_option(sock_lower_handle_t handle, int level, int name, const void* value, socklen_t bytes,
                     cred_t* credentials);
int rprds_get_option(sock_lower_handle_t handle, int level, int name, void* value, socklen_t* bytes,
                     cred_t* credentials);
int rprds_ioctl(sock_lower_handle_t handle, int command, intptr_t arg, int mode, int32_t* result, cred_t* credentials);

// pin.c
void rprds_pins_init(void);
void rprds_pins_fini(void);
rp_status rprds_pin(struct rp_afrds_loan* loan, const struct rp_afrds_range* ranges, uint32_t count, bool is_sink,
                    struct rp_pages* pages, void** pinned);
void rprds_unpin(void* pinned);

#endif
