// SPDX-License-Identifier: MIT OR GPL-2.0-only
// interfaces COUNT, on illumos: an RDS socket's ioctls list that many interfaces, and LOCAL's is among them.
#include "lab/illumos/programs/rds_calls/calls.h"

#ifdef __sun
#include <net/if.h>
#include <sys/sockio.h>

enum { ROOM = 8 };

static bool is_local(const void* name)
{
    const struct sockaddr_in* inet = name;
    EXPECT(AF_RDS, inet->sin_family);
    return inet->sin_addr.s_addr == local_ip;
}

// Returns the local interface's index.
static int check_table(long fd, long count)
{
    static struct lifreq rows[ROOM];
    struct lifnum number = {0};
    EXPECT(0, CALL(ioctl, fd, SIOCGLIFNUM, (long)&number));
    EXPECT(count, number.lifn_count);

    struct lifconf table = {.lifc_len = sizeof *rows};
    EXPECT(-EFAULT, CALL(ioctl, fd, SIOCGLIFCONF, (long)&table));
    table.lifc_req = rows;
    EXPECT(0, CALL(ioctl, fd, SIOCGLIFCONF, (long)&table));
    EXPECT(count * (long)sizeof *rows, table.lifc_len);
    EXPECT(0, rows[1].lifr_name[0]);
    EXPECT(0, CALL(ioctl, fd, SIOCGLIFCONF, (long)&table));

    struct lifreq* row = rows;
    while (!is_local(&row->lifr_addr))
        ++row;
    EXPECT(0, CALL(ioctl, fd, SIOCGLIFFLAGS, (long)row));
    EXPECT(IFF_UP, row->lifr_flags & IFF_UP);
    EXPECT(-EOPNOTSUPP, CALL(ioctl, fd, SIOCSLIFFLAGS, (long)row));
    EXPECT(0, CALL(ioctl, fd, SIOCGLIFINDEX, (long)row));
    return row->lifr_index;
}

static int check_old_table(long fd, long count)
{
    static struct ifreq rows[ROOM];
    int number = 0;
    EXPECT(0, CALL(ioctl, fd, SIOCGIFNUM, (long)&number));
    EXPECT(count, number);
    struct ifconf table = {.ifc_len = sizeof rows, .ifc_req = rows};
    EXPECT(0, CALL(ioctl, fd, SIOCGIFCONF, (long)&table));
    EXPECT(count * (long)sizeof *rows, table.ifc_len);

    struct ifreq* row = rows;
    while (!is_local(&row->ifr_addr))
        ++row;
    EXPECT(0, CALL(ioctl, fd, SIOCGIFINDEX, (long)row));
    return row->ifr_index;
}

void check_interfaces(void)
{
    const long fd = open_unbound();
    EXPECT(check_table(fd, step_numbers[0]), check_old_table(fd, step_numbers[0]));
}
#endif
