// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of misc/rdmaport_rpc share. module.c says how they work. Functions sleep unless they say otherwise.
#ifndef RDMAPORT_ILLUMOS_RPC_PLUGIN_H
#define RDMAPORT_ILLUMOS_RPC_PLUGIN_H

#include <sys/types.h>

#include <sys/cmn_err.h>
#include <sys/ddi.h>
#include <sys/errno.h>
#include <sys/list.h>
#include <sys/sunddi.h>
#include <sys/sysmacros.h>

#define _RPCB_PROT_H_RPCGEN // keeps out a header that only a built gate has
#include <rpc/rpc_rdma.h>

#include "illumos/rpc/header.h"
#include "rdmaport/dial.h"
#include "rdmaport/os.h"

// A client's calls in flight, whatever the server grants.
enum { RPR_CLIENT_CREDITS = 32 };

struct rpr_connection {
    CONN base;
    struct rp_addr peer;
    struct sockaddr_storage local_name, peer_name, mask;

    // The loop's.
    struct rp_dial* dial; // null once it is down
    struct rp_cm_id* id;  // likewise
    struct rp_timer idle;
    // Takes each message.
    rp_status (*deliver)(struct rpr_connection* connection, void* message, uint32_t bytes);

    // Under the lock of connection.c, as are c_ref and c_state.
    list_node_t link;
    bool is_held_by_loop;
    bool was_used;     // since the idle timer last looked
    rp_status failure; // why it went down

    // Under c_lock.
    list_t buffers, pins, calls;
    uint64_t last_serial;
    uint32_t queued_calls; // that no service thread has taken yet
};

static inline struct rpr_connection* rpr_connection_of(CONN* base)
{
    return (struct rpr_connection*)base;
}

// module.c. All but the loop can be set in /etc/system.
extern struct rp_loop* rpr_loop;
extern int rdmaport_rpc_port;
extern int rdmaport_rpc_timeout_s;

// client.c
rdma_stat rpr_reachable(int family, struct netbuf* server, void** handle);
rdma_stat rpr_get_connection(struct netbuf* source, struct netbuf* server, int family, void* handle, CONN** result);
rdma_stat rpr_expect_reply(CONN* base, struct clist* buffer, uint32_t xid);
rdma_stat rpr_forget_reply(CONN* base, uint32_t xid);
rdma_stat rpr_send_call(CONN* base, struct clist* message);
rdma_stat rpr_await_reply(CONN* base, struct clist** reply, uint32_t xid);

// server.c
void rpr_listen(struct rdma_svc_data* service);
void rpr_stop_listening(struct rdma_svc_data* service);
bool rpr_is_listening(void);
rdma_stat rpr_call_was_taken(CONN* base, struct clist* buffer);
rdma_stat rpr_send_reply(CONN* base, struct clist* message);
rdma_stat rpr_read(CONN* base, struct clist* segments, int wait);
rdma_stat rpr_write(CONN* base, struct clist* segments, int wait);

// connection.c
void rpr_connections_init(rdma_mod_t* plugin);
// Once the kernel holds none. Ends those that are idle.
void rpr_connections_fini(void);
bool rpr_connections_are_held(void);
// The client connection to `server`, held, or null without memory. The caller dials a new one.
struct rpr_connection* rpr_connection_find(const struct rp_addr* server, bool* is_new);
rdma_stat rpr_connection_await(struct rpr_connection* connection);
// These two do not sleep.
void rpr_connection_hold(struct rpr_connection* connection);
rdma_stat rpr_connection_release(CONN* base);
// The rest are for the loop, which holds each connection until rpr_connection_ended.
struct rpr_connection* rpr_connection_accept(const struct rp_addr* peer);
rp_status rpr_connection_proceed(struct rpr_connection* connection, struct rp_cm_id* id, uint32_t credits);
void rpr_connection_is_up(struct rpr_connection* connection);
void rpr_disconnect(struct rpr_connection* connection, rp_status cause);
void rpr_disconnect_all(rdma_cc_type_t side);
void rpr_connection_ended(struct rpr_connection* connection, rp_status cause);
// Makes `send` a Send of the message's pieces, copied into a buffer that the caller must put.
rp_status rpr_prepare_send(struct rpr_connection* connection, struct clist* message, struct rp_wr* send,
                           const struct rp_buffer** buffer);

// memory.c
void rpr_memory_init(struct rpr_connection* connection);
void rpr_memory_fini(struct rpr_connection* connection);
// Does not sleep with KM_NOSLEEP. `buffer` has its length set.
bool rpr_lend(struct rpr_connection* connection, rdma_buf_t* buffer, int kmem_flags);
rdma_stat rpr_buffer_alloc(CONN* base, rdma_buf_t* buffer);
void rpr_buffer_free(CONN* base, rdma_buf_t* buffer);
// Frees the buffer of each piece.
void rpr_message_free(CONN* base, const struct clist* message);
rdma_stat rpr_register(CONN* base, caddr_t space, caddr_t addr, uint_t bytes, struct mrc* handle);
rdma_stat rpr_deregister(CONN* base, caddr_t addr, struct mrc handle);
// Does not sleep. Where the loop can reach a segment of a header that the kernel has written.
void* rpr_segment_memory(struct rpr_connection* connection, const uint8_t* segment);

// mounts.c. Whether an NFS mount goes through that plugin.
bool rpr_is_mounted(const rdma_registry_t* entry);

#endif
