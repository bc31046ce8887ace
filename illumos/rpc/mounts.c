// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An idle mount holds nothing of its plugin's, so the only way to know of it is to look at the mounts.
#include "illumos/rpc/plugin.h"

#include <sys/vfs.h>

#include <nfs/nfs.h>
#include <nfs/nfs_clnt.h>

#include <nfs/nfs4.h>
#include <nfs/nfs4_clnt.h>

// For RDMA, a transport's device is the plugin's entry in the registry.
static bool is_through(const struct knetconfig* transport, const rdma_registry_t* entry)
{
    return transport->knc_semantics == NC_TPI_RDMA && transport->knc_rdev == (dev_t)entry;
}

// Any of a mount's replicas may become its server.
static bool uses(const vfs_t* vfs, const rdma_registry_t* entry)
{
    const char* type = vfssw[vfs->vfs_fstype].vsw_name;
    bool found = false;
    if (strcmp(type, "nfs") == 0 || strcmp(type, "nfs3") == 0) {
        for (const servinfo_t* server = VFTOMI(vfs)->mi_servers; server != NULL; server = server->sv_next)
            found |= is_through(server->sv_knconf, entry);
    } else if (strcmp(type, "nfs4") == 0) {
        for (const servinfo4_t* server = VFTOMI4(vfs)->mi_servers; server != NULL; server = server->sv_next)
            found |= is_through(server->sv_knconf, entry);
    }
    return found;
}

bool rpr_is_mounted(const rdma_registry_t* entry)
{
    bool found = false;
    vfs_list_read_lock();
    const vfs_t* vfs = rootvfs;
    do {
        found |= uses(vfs, entry);
        vfs = vfs->vfs_next;
    } while (vfs != rootvfs);
    vfs_list_unlock();
    return found;
}
