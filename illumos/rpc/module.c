// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/rdmaport_rpc: a plugin for the RDMA transport of illumos's kernel RPC, in place of rpcib. With it the system's
// NFS client and server run on any provider. It uses only the public API.
//
// How it works. The kernel speaks RPC-over-RDMA itself, and asks a plugin for connections (connection.c), buffers and
// registrations (memory.c), and transfers. Messages are copied, being 2 KiB at most. Chunks are not. A registration
// exposes nothing, since only the header shows what a chunk is for: sending a call exposes its chunks, and puts their
// real keys and addresses in place of the kernel's (client.c). They are revoked before the kernel sees the reply. A
// server maps memory for each Read or Write (server.c). Whatever a peer sends is checked first (header.c).
//
// Who runs it. The kernel's threads call in, and sleep until the module's one loop has done their work. Kernel RPC
// offers RDMA only to the global zone, and that is the loop's.
//
// Who owns what. A connection is held by the loop until it is down, and by the kernel for each call. It owns the
// buffers that it has lent, and takes back those that the kernel forgets.
//
// Lock order: the kernel's rdma_lock, then the lock of connection.c or a connection's c_lock. Both are leaves.
#include "illumos/rpc/plugin.h"

#include <sys/modctl.h>

// rpcmod has these, and no header.
extern kmem_cache_t* clist_cache;
void rdma_kstat_init(void);

struct rp_loop* rpr_loop;
int rdmaport_rpc_port = 20049;
int rdmaport_rpc_timeout_s = 40;

static struct modlmisc misc = {&mod_miscops, "rdmaport plugin for kernel RPC"};
static struct modlinkage linkage = {MODREV_1, {&misc, NULL}};

static rdma_stat send_message(CONN* base, struct clist* message, uint32_t xid)
{
    const rdma_stat status =
        base->c_cc_type == RDMA_CC_CLNT ? rpr_send_call(base, message) : rpr_send_reply(base, message);
    // The kernel leaves them to us after a failure too.
    rpr_message_free(base, message);
    return status;
}

// The library syncs for each request and exposure, so there is no handle for that.
static rdma_stat register_for_sync(CONN* base, caddr_t space, caddr_t addr, uint_t bytes, struct mrc* handle,
                                   void** sync_handle, void* long_buffer)
{
    *sync_handle = NULL;
    return rpr_register(base, space, addr, bytes, handle);
}

static rdma_stat deregister_for_sync(CONN* base, caddr_t addr, struct mrc handle, void* sync_handle, void* long_buffer)
{
    return rpr_deregister(base, addr, handle);
}

// The kernel never calls the three that are missing.
static rdmaops_t operations = {
    .rdma_reachable = rpr_reachable,
    .rdma_get_conn = rpr_get_connection,
    .rdma_rel_conn = rpr_connection_release,
    .rdma_svc_listen = rpr_listen,
    .rdma_svc_stop = rpr_stop_listening,
    .rdma_regmem = rpr_register,
    .rdma_deregmem = rpr_deregister,
    .rdma_regmemsync = register_for_sync,
    .rdma_deregmemsync = deregister_for_sync,
    .rdma_buf_alloc = rpr_buffer_alloc,
    .rdma_buf_free = rpr_buffer_free,
    .rdma_send = send_message,
    .rdma_clnt_recvbuf = rpr_expect_reply,
    .rdma_clnt_recvbuf_remove = rpr_forget_reply,
    .rdma_svc_recvbuf = rpr_call_was_taken,
    .rdma_recv = rpr_await_reply,
    .rdma_read = rpr_read,
    .rdma_write = rpr_write,
};

static rdma_mod_t plugin = {"rdmaport", RDMATF_VERS, 1, &operations};

// An entry stays in the registry for good.
static const rdma_registry_t* find_active(const char* name)
{
    rw_enter(&rdma_lock, RW_READER);
    const rdma_registry_t* entry = rdma_mod_head;
    while (entry != NULL && (entry->r_mod_state != RDMA_MOD_ACTIVE || strcmp(entry->r_mod->rdma_api, name) != 0))
        entry = entry->r_next;
    rw_exit(&rdma_lock);
    return entry;
}

// The kernel finishes setting itself up only after it has found an InfiniBand card and rpcib, so that is done here.
static void join_kernel(void)
{
    mutex_enter(&rdma_modload_lock);
    if (clist_cache == NULL) {
        clist_cache = kmem_cache_create("rdma_clist", sizeof(struct clist), 0, NULL, NULL, NULL, NULL, NULL, 0);
        rdma_kstat_init();
    }
    rdma_modloaded = 1;
    rdma_dev_available = 1;
    mutex_exit(&rdma_modload_lock);
    VERIFY3S(rdma_register_mod(&plugin), ==, RDMA_SUCCESS);
}

// Waits for those who are connecting. Only a plugin that counts no device may go.
static void leave_kernel(void)
{
    rdma_mod_t leaving = plugin;
    leaving.rdma_count = 0;
    VERIFY3S(rdma_unregister_mod(&leaving), ==, RDMA_SUCCESS);
}

static void stop_loop(void)
{
    rpr_connections_fini();
    VERIFY3S(rp_loop_destroy(rpr_loop), !=, RP_E_BUSY);
}

int _init(void)
{
    if (find_active("ibtf") != NULL) {
        cmn_err(CE_WARN, "rdmaport_rpc: rpcib already serves kernel RPC. To use this module in its place, add "
                         "\"exclude: drv/rpcib\" to /etc/system and reboot");
        return EEXIST;
    }
    if (rdmaport_rpc_port < 1 || rdmaport_rpc_port > (int)UINT16_MAX || rdmaport_rpc_timeout_s < 1) {
        cmn_err(CE_WARN, "rdmaport_rpc: rdmaport_rpc_port must be 1 to 65535, and rdmaport_rpc_timeout_s positive");
        return EINVAL;
    }
    const rp_status status = rp_loop_create(NULL, &rpr_loop);
    if (status != RP_OK) {
        cmn_err(CE_WARN, "rdmaport_rpc: cannot make a loop: %s", rp_status_message(status));
        return EIO;
    }
    rpr_connections_init(&plugin);
    const int error = mod_install(&linkage);
    if (error == 0)
        join_kernel();
    else
        stop_loop();
    return error;
}

int _fini(void)
{
    if (rpr_is_listening() || rpr_connections_are_held() || rpr_is_mounted(find_active(plugin.rdma_api)))
        return EBUSY;
    leave_kernel();
    const int error = rpr_is_listening() || rpr_connections_are_held() ? EBUSY : mod_remove(&linkage);
    if (error == 0)
        stop_loop();
    else
        join_kernel();
    return error;
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
