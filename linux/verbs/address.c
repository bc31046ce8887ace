// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which addresses the devices serve. The kernel is asked, and no packet is sent.
#include "linux/verbs/verbs.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

static bool is_loopback(const struct rp_addr* addr)
{
    return addr->family == RP_IPV4 ? addr->ip[0] == IN_LOOPBACKNET
                                   : memcmp(addr->ip, &in6addr_loopback, sizeof addr->ip) == 0;
}

// Linux's rdma_cm takes loopback to mean any device: a listener is put on them all, and a connect goes to the first.
// Under `rdmaport run` there is one device, and loopback is its own.
static bool is_foreign_loopback(const struct rp_addr* addr)
{
    if (!is_loopback(addr))
        return false;
    int count = 0;
    struct ibv_device** devices = ibv_get_device_list(&count);
    if (devices == NULL)
        return true;
    const bool is_served = count == 1 && strcmp(ibv_get_device_name(devices[0]), "rdmaport0") == 0;
    ibv_free_device_list(devices);
    return !is_served;
}

rp_status verbs_refuse_loopback(struct rp_loop* loop, const struct rp_addr* addr)
{
    if (!is_foreign_loopback(addr))
        return RP_OK;
    return rp_loop_note(loop, RP_E_NO_DEVICE,
                        "loopback belongs to no RDMA device; use the address of the device's interface, or the "
                        "provider iwarp");
}

static bool has_device(struct verbs_instance* instance, struct rp_addr local)
{
    struct rdma_cm_id* probe = NULL;
    if (local.family == 0 || is_foreign_loopback(&local) ||
        rdma_create_id(instance->channel->native, &probe, NULL, RDMA_PS_TCP) != 0)
        return false;
    struct sockaddr_storage native;
    local.port = 0;
    rp_addr_to_sockaddr(&local, &native);
    const bool found = rdma_bind_addr(probe, (struct sockaddr*)&native) == 0 && probe->verbs != NULL;
    if (found) {
        pthread_mutex_lock(&instance->lock);
        verbs_watch_removal(instance, probe);
        pthread_mutex_unlock(&instance->lock);
    }
    rdma_destroy_id(probe);
    return found;
}

static bool any_interface_has_device(struct verbs_instance* instance, enum rp_family family)
{
    struct ifaddrs* all = NULL;
    if (getifaddrs(&all) != 0)
        return false;
    bool found = false;
    for (const struct ifaddrs* each = all; each != NULL && !found; each = each->ifa_next) {
        if (each->ifa_addr == NULL || !(each->ifa_flags & IFF_UP))
            continue;
        struct rp_addr local;
        posix_from_sockaddr(each->ifa_addr, &local);
        found = (family == RP_IPV6 || local.family == family) && has_device(instance, local);
    }
    freeifaddrs(all);
    return found;
}

// Connecting a UDP socket only looks up the route. Gives family 0 if there is none.
static struct rp_addr source_for(const struct rp_addr* peer)
{
    struct rp_addr source = {0};
    struct sockaddr_storage native;
    socklen_t length = rp_addr_to_sockaddr(peer, &native);
    const int probe = socket(native.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return source;
    if (connect(probe, (struct sockaddr*)&native, length) == 0 &&
        getsockname(probe, (struct sockaddr*)&native, &length) == 0)
        posix_from_sockaddr((struct sockaddr*)&native, &source);
    close(probe);
    return source;
}

bool verbs_serves(struct os_instance* owner, const struct rp_addr* addr, bool is_local)
{
    struct verbs_instance* instance = verbs_instance_of(owner);
    if (!is_local)
        return has_device(instance, source_for(addr));
    return rpl_is_wildcard(addr) ? any_interface_has_device(instance, addr->family) : has_device(instance, *addr);
}
