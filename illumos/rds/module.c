// SPDX-License-Identifier: MIT OR GPL-2.0-only
// socketmod/rdmaport_rds: socket(AF_RDS, SOCK_SEQPACKET), in place of sockrds and rdsv3.
//
// A socket is sockfs's lower handle around one of rdmaport/afrds.h, which has the queues, the waits and the checks of
// every RDS structure. This module only translates: this file addresses, options.c options, messages.c data, control
// messages and readiness, pin.c memory for RDMA, and interfaces.c questions about interfaces.
//
// Who runs it: system calls, and the library's loops in rprds_system's `query`, `wake` and `unpin`.
// Who owns what: each zone has a host from its first socket on. A host holds its zone, so it goes with the last socket,
// except in the global zone. Only that zone may use InfiniBand. sockfs refuses to unload a module that has a socket.
#include "illumos/rds/af_rds.h"

#include <sys/cmn_err.h>
#include <sys/ksocket.h>
#include <sys/list.h>
#include <sys/modctl.h>
#include <sys/zone.h>

enum { DEFAULT_BUFFER_BYTES = 256 << 10 };

char* rdmaport_rds_iwarp_addresses;

struct rprds_zone {
    list_node_t link;
    zoneid_t id;
    struct rp_afrds_host* host;
    uint_t sockets;
};

static kmutex_t zones_lock;
static list_t zones;

static rp_status create_host(zoneid_t id, struct rp_afrds_host** host)
{
    const struct rp_afrds_options options = {.size = sizeof options,
                                             .system = &rprds_system,
                                             .iwarp_addresses = rdmaport_rds_iwarp_addresses,
                                             .provider = id == GLOBAL_ZONEID ? "ibtf" : NULL};
    return rp_afrds_host_create(&options, host);
}

static void destroy_zone(struct rprds_zone* zone)
{
    VERIFY(rp_afrds_host_destroy(zone->host) == RP_OK);
    kmem_free(zone, sizeof *zone);
}

static int hold_zone(zoneid_t id, struct rprds_zone** held)
{
    rp_status status = RP_OK;
    mutex_enter(&zones_lock);
    struct rprds_zone* zone = list_head(&zones);
    while (zone != NULL && zone->id != id)
        zone = list_next(&zones, zone);
    struct rp_afrds_host* host;
    if (zone == NULL && (status = create_host(id, &host)) == RP_OK) {
        zone = kmem_alloc(sizeof *zone, KM_SLEEP);
        *zone = (struct rprds_zone){.id = id, .host = host};
        list_insert_tail(&zones, zone);
    }
    if (zone != NULL)
        ++zone->sockets;
    mutex_exit(&zones_lock);
    *held = zone;
    return rprds_errno(status);
}

static void release_zone(struct rprds_zone* zone)
{
    mutex_enter(&zones_lock);
    const boolean_t is_unused = --zone->sockets == 0 && zone->id != GLOBAL_ZONEID;
    if (is_unused)
        list_remove(&zones, zone);
    mutex_exit(&zones_lock);
    if (is_unused)
        destroy_zone(zone);
}

static void activate(sock_lower_handle_t handle, sock_upper_handle_t upper, sock_upcalls_t* upcalls, int flags,
                     cred_t* credentials)
{
    struct sock_proto_props limits = {.sopp_flags = SOCKOPT_MAXPSZ, .sopp_maxpsz = INFPSZ};
    rprds_socket(handle)->upper = upper;
    rprds_socket(handle)->upcalls = upcalls;
    upcalls->su_set_proto_props(upper, &limits);
}

// IP knows which addresses are a zone's, whether it shares a stack or not. So an address is tried on a UDP socket.
static int check_is_local(const struct rp_addr* addr, cred_t* credentials)
{
    struct sockaddr_in name;
    rprds_store_name(addr, &name);
    name.sin_family = AF_INET;
    name.sin_port = 0;
    ksocket_t trial;
    int error = ksocket_socket(&trial, AF_INET, SOCK_DGRAM, 0, KSOCKET_SLEEP, credentials);
    if (error != 0)
        return error;
    error = ksocket_bind(trial, (struct sockaddr*)&name, sizeof name, credentials);
    (void)ksocket_close(trial, credentials);
    return error;
}

static int bind(sock_lower_handle_t handle, struct sockaddr* name, socklen_t bytes, cred_t* credentials)
{
    struct rp_addr local;
    if (bytes != sizeof(struct sockaddr_in) || !rprds_load_name(name, bytes, &local))
        return EINVAL;
    if (crgetzoneid(credentials) != rprds_socket(handle)->zone->id)
        return EPERM;
    const int error = check_is_local(&local, credentials);
    return error != 0 ? error : rprds_errno(rp_afrds_bind(rprds_socket(handle)->file, &local));
}

static int connect(sock_lower_handle_t handle, const struct sockaddr* name, socklen_t bytes, sock_connid_t* id,
                   cred_t* credentials)
{
    struct rprds_socket* socket = rprds_socket(handle);
    struct rp_addr peer;
    if (bytes != sizeof(struct sockaddr_in) || !rprds_load_name(name, bytes, &peer))
        return EINVAL;
    if (name->sa_family != AF_RDS)
        return EAFNOSUPPORT;
    const int error = rprds_errno(rp_afrds_connect(socket->file, &peer));
    if (error == 0)
        socket->upcalls->su_connected(socket->upper, 0, NULL, -1);
    return error;
}

static int get_name(sock_lower_handle_t handle, boolean_t is_peer, struct sockaddr* name, socklen_t* bytes)
{
    struct rp_afrds_info info = {.size = sizeof info};
    (void)rp_afrds_query(rprds_socket(handle)->file, &info);
    if (*bytes < sizeof(struct sockaddr_in))
        return EINVAL;
    rprds_store_name(is_peer ? &info.peer : &info.local, (struct sockaddr_in*)name);
    *bytes = sizeof(struct sockaddr_in);
    return is_peer && info.peer.family == 0 ? ENOTCONN : 0;
}

static int get_local_name(sock_lower_handle_t handle, struct sockaddr* name, socklen_t* bytes, cred_t* credentials)
{
    return get_name(handle, B_FALSE, name, bytes);
}

static int get_peer_name(sock_lower_handle_t handle, struct sockaddr* name, socklen_t* bytes, cred_t* credentials)
{
    return get_name(handle, B_TRUE, name, bytes);
}

static int close(sock_lower_handle_t handle, int flags, cred_t* credentials)
{
    struct rprds_socket* socket = rprds_socket(handle);
    rp_afrds_close(socket->file);
    release_zone(socket->zone);
    mutex_destroy(&socket->flow_lock);
    kmem_free(socket, sizeof *socket);
    return 0;
}

static sock_downcalls_t downcalls = {
    .sd_activate = activate,
    .sd_accept = sock_accept_notsupp,
    .sd_bind = bind,
    .sd_listen = sock_listen_notsupp,
    .sd_connect = connect,
    .sd_getpeername = get_peer_name,
    .sd_getsockname = get_local_name,
    .sd_getsockopt = rprds_get_option,
    .sd_setsockopt = rprds_set_option,
    .sd_send_uio = rprds_send,
    .sd_recv_uio = rprds_receive,
    .sd_poll = rprds_poll,
    .sd_shutdown = sock_shutdown_notsupp,
    .sd_clr_flowctrl = sock_clr_flowctrl_notsupp,
    .sd_ioctl = rprds_ioctl,
    .sd_close = close,
};

static sock_lower_handle_t create(int family, int type, int protocol, sock_downcalls_t** calls, uint_t* mode,
                                  int* error, int flags, cred_t* credentials)
{
    // A host is made in its caller's zone. Only the kernel could ask for another.
    const zoneid_t id = crgetzoneid(credentials);
    struct rprds_zone* zone = NULL;
    if (family != AF_RDS || type != SOCK_SEQPACKET || protocol != 0)
        *error = EPROTONOSUPPORT;
    else
        *error = id == crgetzoneid(CRED()) ? hold_zone(id, &zone) : EPERM;
    if (*error != 0)
        return NULL;

    struct rprds_socket* socket = kmem_alloc(sizeof *socket, KM_SLEEP);
    *socket = (struct rprds_socket){.zone = zone,
                                    .host = zone->host,
                                    .send_bytes = DEFAULT_BUFFER_BYTES,
                                    .receive_bytes = DEFAULT_BUFFER_BYTES,
                                    .send_timeout_ns = RP_FOREVER,
                                    .receive_timeout_ns = RP_FOREVER};
    mutex_init(&socket->flow_lock, NULL, MUTEX_DEFAULT, NULL);
    *error = rprds_errno(rp_afrds_open(zone->host, socket, &socket->file));
    if (*error != 0) {
        (void)close((sock_lower_handle_t)socket, 0, credentials);
        return NULL;
    }
    *calls = &downcalls;
    *mode = SM_ATOMIC;
    return (sock_lower_handle_t)socket;
}

static smod_reg_t registration = {SOCKMOD_VERSION, "rdmaport_rds", SOCK_UC_VERSION, SOCK_DC_VERSION, create, NULL};
static struct modlsockmod sockmod = {&mod_sockmodops, "AF_RDS sockets on rdmaport", &registration};
static struct modlinkage linkage = {MODREV_1, {&sockmod, NULL}};

static void tear_down(void)
{
    for (struct rprds_zone* zone; (zone = list_remove_head(&zones)) != NULL;)
        destroy_zone(zone);
    list_destroy(&zones);
    mutex_destroy(&zones_lock);
    rprds_pins_fini();
}

int _init(void)
{
    struct rp_afrds_host* trial;
    const rp_status status = create_host(GLOBAL_ZONEID, &trial);
    if (status == RP_E_BAD_ADDRESS || status == RP_E_NO_ZONE) {
        cmn_err(CE_WARN, "rdmaport_rds_iwarp_addresses must be IP addresses, with commas, and no port or wildcard");
        return EINVAL;
    }
    if (status != RP_OK)
        return rprds_errno(status);
    (void)rp_afrds_host_destroy(trial);
    const struct modctl* stock = mod_find_by_filename("drv", "rdsv3");
    if (stock != NULL && stock->mod_installed)
        cmn_err(CE_NOTE, "rdmaport_rds: the stock driver rdsv3 has RDS's InfiniBand service, so binds to InfiniBand "
                         "addresses will fail; run 'rem_drv rdsv3'");

    rprds_pins_init();
    mutex_init(&zones_lock, NULL, MUTEX_DEFAULT, NULL);
    list_create(&zones, sizeof(struct rprds_zone), offsetof(struct rprds_zone, link));
    const int error = mod_install(&linkage);
    if (error != 0)
        tear_down();
    else // or sockfs would unload it at each last close, and the connections with it
        mod_getctl(&linkage)->mod_loadflags |= MOD_NOAUTOUNLOAD;
    return error;
}

int _fini(void)
{
    const int error = mod_remove(&linkage);
    if (error == 0)
        tear_down();
    return error;
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
