// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The ioctls by which a program finds the interfaces that it can use for RDS. IP answers them, through a UDP socket
// with the caller's credentials, and so for the caller's zone.
#include "illumos/rds/af_rds.h"

#include <sys/ksocket.h>
#include <sys/model.h>
#include <sys/sockio.h>
#include <sys/zone.h>

#include <net/if.h>
#include <net/if_types.h>

struct query {
    ksocket_t ip;
    cred_t* credentials;
    // IP's IPv4 interfaces, of which the first `count` serve RDS.
    struct lifreq* rows;
    size_t allocated_bytes;
    int count;
};

static int ask_ip(const struct query* query, int command, void* argument)
{
    int unused;
    return ksocket_ioctl(query->ip, command, (intptr_t)argument, &unused, query->credentials);
}

// `bytes` is the size of the command's argument.
static int pass_to_ip(const struct query* query, int command, void* user, size_t bytes)
{
    struct lifreq request;
    if (copyin(user, &request, bytes) != 0)
        return EFAULT;
    const int error = ask_ip(query, command, &request);
    return error != 0 ? error : copyout(&request, user, bytes) != 0 ? EFAULT : 0;
}

// The module has loaded, so the list is sound.
static boolean_t is_listed(const struct lifreq* row)
{
    struct rp_addr own, listed;
    if (rp_addr_from_sockaddr((const struct sockaddr*)&row->lifr_addr, sizeof row->lifr_addr, &own) != RP_OK)
        return B_FALSE;
    for (const char* rest = rdmaport_rds_iwarp_addresses; rest != NULL && *rest != '\0';) {
        char text[RP_ADDR_TEXT_BYTES];
        const char* comma = strchr(rest, ',');
        (void)strlcpy(text, rest, comma != NULL ? MIN(sizeof text, (size_t)(comma - rest) + 1) : sizeof text);
        if (rp_addr_parse(text, 0, &listed) == RP_OK && bcmp(&own, &listed, sizeof own) == 0)
            return B_TRUE;
        rest = comma != NULL ? comma + 1 : NULL;
    }
    return B_FALSE;
}

static boolean_t serves_rds(const struct query* query, const struct lifreq* row)
{
    struct lifreq state = *row;
    if (ask_ip(query, SIOCGLIFFLAGS, &state) != 0 ||
        (state.lifr_flags & (IFF_UP | IFF_ANYCAST | IFF_NOLOCAL | IFF_DEPRECATED)) != IFF_UP)
        return B_FALSE;
    return (state.lifr_flags & IFF_LOOPBACK) != 0 || is_listed(row) ||
           (row->lifr_type == IFT_IB && crgetzoneid(query->credentials) == GLOBAL_ZONEID);
}

// IP leaves out what has been added since it counted.
static int find_interfaces(struct query* query)
{
    enum { KINDS = LIFC_NOXMIT | LIFC_TEMPORARY };
    struct lifnum number = {.lifn_family = AF_INET, .lifn_flags = KINDS};
    int error = ask_ip(query, SIOCGLIFNUM, &number);
    if (error != 0 || number.lifn_count == 0)
        return error;
    query->allocated_bytes = number.lifn_count * sizeof *query->rows;
    query->rows = kmem_zalloc(query->allocated_bytes, KM_SLEEP);
    struct lifconf table = {.lifc_family = AF_INET, .lifc_flags = KINDS, .lifc_len = (int)query->allocated_bytes};
    table.lifc_req = query->rows;
    error = ask_ip(query, SIOCGLIFCONF, &table);
    for (size_t index = 0; error == 0 && index < table.lifc_len / sizeof *query->rows; ++index) {
        if (serves_rds(query, &query->rows[index])) {
            query->rows[index].lifr_addr.ss_family = AF_RDS;
            query->rows[query->count++] = query->rows[index];
        }
    }
    return error;
}

// Turns the rows into the older struct ifreq, in place. A longer name than that holds is left out.
static void make_rows_old(struct query* query)
{
    struct ifreq* const first = (struct ifreq*)query->rows;
    int count = 0;
    for (const struct lifreq* row = query->rows; row < query->rows + query->count; ++row) {
        struct ifreq old = {0};
        bcopy(&row->lifr_addr, &old.ifr_addr, sizeof old.ifr_addr);
        if (strlcpy(old.ifr_name, row->lifr_name, sizeof old.ifr_name) < sizeof old.ifr_name)
            bcopy(&old, &first[count++], sizeof old);
    }
    query->count = count;
}

// Copies as much as fits in `*bytes`, and sets that to the whole length, as rdsv3 does.
static int copy_rows(const struct query* query, size_t row_bytes, void* user, int* bytes)
{
    const int whole = query->count * (int)row_bytes;
    const int fitting = MIN(*bytes, whole);
    *bytes = whole;
    return fitting > 0 && copyout(query->rows, user, fitting) != 0 ? EFAULT : 0;
}

static int give_table(const struct query* query, void* user)
{
    STRUCT_DECL(lifconf, table);
    STRUCT_INIT(table, get_udatamodel());
    if (copyin(user, STRUCT_BUF(table), STRUCT_SIZE(table)) != 0 ||
        copy_rows(query, sizeof(struct lifreq), STRUCT_FGETP(table, lifc_buf), STRUCT_FADDR(table, lifc_len)) != 0)
        return EFAULT;
    return copyout(STRUCT_BUF(table), user, STRUCT_SIZE(table)) != 0 ? EFAULT : 0;
}

static int give_old_table(const struct query* query, void* user)
{
    STRUCT_DECL(ifconf, table);
    STRUCT_INIT(table, get_udatamodel());
    if (copyin(user, STRUCT_BUF(table), STRUCT_SIZE(table)) != 0 ||
        copy_rows(query, sizeof(struct ifreq), STRUCT_FGETP(table, ifc_buf), STRUCT_FADDR(table, ifc_len)) != 0)
        return EFAULT;
    return copyout(STRUCT_BUF(table), user, STRUCT_SIZE(table)) != 0 ? EFAULT : 0;
}

static int list(struct query* query, int command, void* user)
{
    const int error = find_interfaces(query);
    if (error != 0)
        return error;
    if (command == SIOCGLIFCONF)
        return give_table(query, user);
    if (command == SIOCGLIFNUM) {
        struct lifnum number;
        bzero(&number, sizeof number); // and its padding
        number.lifn_family = AF_RDS;
        number.lifn_count = query->count;
        return copyout(&number, user, sizeof number) != 0 ? EFAULT : 0;
    }
    make_rows_old(query);
    if (command == SIOCGIFNUM)
        return copyout(&query->count, user, sizeof query->count) != 0 ? EFAULT : 0;
    return give_old_table(query, user);
}

static int answer(struct query* query, int command, void* user)
{
    switch (command) {
    case SIOCGLIFNUM:
    case SIOCGLIFCONF:
    case SIOCGIFNUM:
    case SIOCGIFCONF:
    case O_SIOCGIFCONF:
        return list(query, command, user);
    case SIOCGLIFFLAGS:
    case SIOCGLIFINDEX:
    case SIOCGLIFMTU:
    case SIOCGLIFNETMASK:
        return pass_to_ip(query, command, user, sizeof(struct lifreq));
    case SIOCGIFFLAGS:
    case SIOCGIFINDEX:
    case SIOCGIFMTU:
    case SIOCGIFNETMASK:
        return pass_to_ip(query, command, user, sizeof(struct ifreq));
    default:
        return EOPNOTSUPP;
    }
}

int rprds_interface_ioctl(int command, void* user, cred_t* credentials)
{
    struct query query = {.credentials = credentials};
    int error = ksocket_socket(&query.ip, AF_INET, SOCK_DGRAM, 0, KSOCKET_SLEEP, credentials);
    if (error != 0)
        return error;
    error = answer(&query, command, user);
    if (query.rows != NULL)
        kmem_free(query.rows, query.allocated_bytes);
    (void)ksocket_close(query.ip, credentials);
    return error;
}
