// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/lab_native: illumos's own end of illumos-peers. It uses nothing of this library, and stays until its guest
// halts.
#include "lab/illumos/peers/native.h"

#include <sys/mount.h>
#include <sys/pathname.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/vnode.h>

#include <inet/ip.h>
#include <inet/ip6.h>

struct sockaddr_in native_address(sa_family_t family, const char* text, uint16_t port)
{
    struct sockaddr_in address = {.sin_family = family, .sin_port = htons(port)};
    VERIFY3S(inet_pton(AF_INET, (char*)text, &address.sin_addr), ==, 1);
    return address;
}

// rpcib opens /dev/udp, a link that devfsadm makes. The guest's own /dev takes none, so it is covered.
int lab_step_link_udp(int argc, char** argv)
{
    struct mounta arguments = {.spec = "swap", .dir = "/dev", .flags = MS_SYSSPACE | MS_DATA | MS_OVERLAY};
    vattr_t attributes = {.va_mask = AT_TYPE | AT_MODE, .va_type = VLNK, .va_mode = 0777};
    vnode_t* folder;
    vfs_t* mounted;
    LAB_TRY(lookupname("/dev", UIO_SYSSPACE, FOLLOW, NULLVPP, &folder));
    LAB_TRY(domount("tmpfs", &arguments, folder, kcred, &mounted));
    LAB_TRY(lookupname("/dev", UIO_SYSSPACE, FOLLOW, NULLVPP, &folder));
    return VOP_SYMLINK(folder, "udp", &attributes, "/devices/pseudo/udp@0:udp", kcred, NULL, 0);
}

int peer_start(void)
{
    return 0;
}

int peer_stop(void)
{
    return ENOTSUP;
}

LAB_MISC_MODULE("rdmaport lab, illumos's end")
