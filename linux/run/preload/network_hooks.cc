// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Two things that RDMA libraries learn from the network stack.
#include "linux/run/preload/hook.h"

#include <ifaddrs.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <cstring>

using namespace rp::run;

// Where the kernel has RDMA, rdma-core would ask it for the devices, and never look at sysfs.
HOOK(int, socket, int family, int type, int protocol)
{
    if (family == AF_NETLINK && protocol == NETLINK_RDMA)
        return result_of(EPROTONOSUPPORT);
    return NEXT(socket)(family, type, protocol);
}

// libfabric passes over the loopback interface, by its flag or by its name, and a container may have no other. Others
// use that flag to choose among addresses, so only libfabric is told otherwise.
HOOK(int, getifaddrs, ifaddrs** all)
{
    static char alias[] = "lo:rdma";
    const int result = NEXT(getifaddrs)(all);
    Dl_info caller{};
    if (result != 0 || Locked::is_held_here() || dladdr(__builtin_return_address(0), &caller) == 0 ||
        (std::strstr(caller.dli_fname, "libfabric") == nullptr &&
         std::strstr(caller.dli_fname, "libverbs-fi") == nullptr))
        return result;
    for (ifaddrs* one = *all; one != nullptr; one = one->ifa_next) {
        if ((one->ifa_flags & IFF_LOOPBACK) != 0) {
            one->ifa_flags &= ~IFF_LOOPBACK;
            one->ifa_name = alias;
        }
    }
    return 0;
}
