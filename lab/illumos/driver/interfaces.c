// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The steps `loopback`, `ethernet`, `ipoib`, `zone_address` and `unplumb`: the ioctls by which dladm makes a partition
// link, and ifconfig an interface.
#include "lab/illumos/driver/driver.h"

#include <sys/dlpi.h>
#include <sys/file.h>
#include <sys/ibpart.h>
#include <sys/socket.h>
#include <sys/sockio.h>
#include <sys/stropts.h>
#include <sys/sunldi.h>
#include <sys/zone.h>

#include <inet/ip.h>
#include <inet/ip6.h>
#include <inet/ip_if.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/dls.h>

enum { MAX_INTERFACES = 8, DEFAULT_PKEY = 0xffff, POLL_US = 50000, POLLS = 1200, MODE = FREAD | FWRITE | FNOCTTY };

// The streams that lie between a link and IP.
enum stream { IPV4, ARP, IPV6, STREAMS };

struct interface {
    char name[LIFNAMSIZ];     // empty if the slot is free
    ibpart_ioctl_t partition; // of IPoIB
    int mux_ids[STREAMS];     // 0 unless linked
};

static struct interface interfaces[MAX_INTERFACES];

static struct interface* find(const char* name)
{
    for (struct interface* each = interfaces; each < interfaces + MAX_INTERFACES; ++each) {
        if (strcmp(each->name, name) == 0)
            return each;
    }
    return NULL;
}

static int open_device(char* path, ldi_handle_t* handle)
{
    ldi_ident_t identity = ldi_ident_from_anon();
    const int error = ldi_open_by_name(path, MODE, kcred, handle, identity);
    ldi_ident_release(identity);
    return error;
}

// One ioctl on a device that is opened for it.
static int control(char* path, int command, intptr_t argument, int* result)
{
    ldi_handle_t handle;
    LAB_TRY(open_device(path, &handle));
    const int error = ldi_ioctl(handle, command, argument, (int)(MODE | FKIOCTL | FNATIVE), kcred, result);
    (void)ldi_close(handle, MODE, kcred);
    return error;
}

static int control_partition(struct interface* interface, int command)
{
    int result;
    return control("/devices/pseudo/dld@0:ctl", command, (intptr_t)&interface->partition, &result);
}

static char* multiplexor(enum stream stream)
{
    return stream == IPV6 ? "/devices/pseudo/udp6@0:udp6" : "/devices/pseudo/udp@0:udp";
}

static int control_ip(enum stream stream, unsigned command, struct lifreq* request)
{
    struct strioctl wrapped = {(int)command, 0, sizeof *request, (char*)request};
    int result;
    return control(multiplexor(stream), I_STR, (intptr_t)&wrapped, &result);
}

static int link_under_ip(struct interface* interface, enum stream stream, ldi_handle_t link)
{
    struct lifreq request = {.lifr_flags = stream == IPV6 ? IFF_IPV6 : IFF_IPV4 | IFF_BROADCAST};
    struct strioctl wrapped = {(int)SIOCSLIFNAME, 0, sizeof request, (char*)&request};
    char driver[LIFNAMSIZ];
    int result;
    if (ddi_parse(interface->name, driver, &request.lifr_ppa) != DDI_SUCCESS)
        return EINVAL;
    (void)strcpy(request.lifr_name, interface->name);
    LAB_TRY(ldi_ioctl(link, I_PUSH, (intptr_t)(stream == ARP ? "arp" : "ip"), FKIOCTL, kcred, &result));
    LAB_TRY(ldi_ioctl(link, I_STR, (intptr_t)&wrapped, FKIOCTL, kcred, &result));
    return control(multiplexor(stream), I_PLINK, (intptr_t)link, &interface->mux_ids[stream]);
}

static int plumb(struct interface* interface, enum stream stream)
{
    char path[64];
    ldi_handle_t link;
    (void)snprintf(path, sizeof path, "/dev/net/%s", interface->name);
    LAB_TRY(open_device(path, &link));
    const int error = link_under_ip(interface, stream, link);
    (void)ldi_close(link, MODE, kcred);
    return error;
}

// An address is of no use until the search for a duplicate of it has ended.
static int await_address(const struct sockaddr_storage* address)
{
    netstack_t* stack = netstack_find_by_zoneid(GLOBAL_ZONEID);
    ip_stack_t* ip = stack->netstack_ip;
    boolean_t ready = B_FALSE;
    for (int poll = 0; poll < POLLS && !ready; ++poll) {
        delay(drv_usectohz(POLL_US));
        ipif_t* found = address->ss_family == AF_INET
                            ? ipif_lookup_addr(((sin_t*)address)->sin_addr.s_addr, NULL, ALL_ZONES, ip)
                            : ipif_lookup_addr_v6(&((sin6_t*)address)->sin6_addr, NULL, ALL_ZONES, ip);
        if (found != NULL) {
            ready = found->ipif_addr_ready;
            ipif_refrele(found);
        }
    }
    netstack_rele(stack);
    return ready ? 0 : ETIMEDOUT;
}

static int bring_up(enum stream stream, struct lifreq* request)
{
    LAB_TRY(control_ip(stream, SIOCGLIFFLAGS, request));
    request->lifr_flags |= IFF_UP;
    return control_ip(stream, SIOCSLIFFLAGS, request);
}

// The prefix is 24 bits long, or 64 for IPv6.
static int add_address(struct interface* interface, enum stream stream, char* text, zoneid_t zone)
{
    struct sockaddr_storage address = {.ss_family = stream == IPV6 ? AF_INET6 : AF_INET}, mask = address;
    void* bits = stream == IPV6 ? (void*)&((sin6_t*)&address)->sin6_addr : &((sin_t*)&address)->sin_addr;
    if (inet_pton(address.ss_family, text, bits) != 1)
        return EINVAL;
    struct lifreq request = {0};
    (void)strcpy(request.lifr_name, interface->name);
    if (stream == IPV6) {
        // The first logical interface is for the link-local address.
        (void)memset(&((sin6_t*)&mask)->sin6_addr, 0xff, 8);
        LAB_TRY(bring_up(stream, &request));
    } else {
        (void)memset(&((sin_t*)&mask)->sin_addr, 0xff, 3);
    }
    if (stream == IPV6 || zone != GLOBAL_ZONEID) {
        bzero(&request.lifr_addr, sizeof request.lifr_addr);
        LAB_TRY(control_ip(stream, SIOCLIFADDIF, &request));
        request.lifr_zoneid = zone;
        LAB_TRY(control_ip(stream, SIOCSLIFZONE, &request));
    }
    request.lifr_addr = mask;
    LAB_TRY(control_ip(stream, SIOCSLIFNETMASK, &request));
    request.lifr_addr = address;
    LAB_TRY(control_ip(stream, SIOCSLIFADDR, &request));
    LAB_TRY(bring_up(stream, &request));
    return await_address(&address);
}

// `ipv6` may be null.
static int plumb_all(struct interface* interface, char* ipv4, char* ipv6)
{
    LAB_TRY(plumb(interface, IPV4));
    LAB_TRY(plumb(interface, ARP));
    LAB_TRY(add_address(interface, IPV4, ipv4, GLOBAL_ZONEID));
    if (ipv6 == NULL)
        return 0;
    LAB_TRY(plumb(interface, IPV6));
    return add_address(interface, IPV6, ipv6, GLOBAL_ZONEID);
}

// IP makes lo0, with its addresses, when it is first asked for.
int lab_step_loopback(int argc, char** argv)
{
    static const enum stream families[] = {IPV4, IPV6};
    for (size_t index = 0; index < ARRAY_SIZE(families); ++index) {
        struct lifreq request = {.lifr_name = "lo0"};
        LAB_TRY(control_ip(families[index], SIOCLIFADDIF, &request));
        LAB_TRY(bring_up(families[index], &request));
    }
    return 0;
}

// A task makes the link, some time after the driver has attached.
static int await_link(char* name)
{
    char path[64];
    ldi_handle_t link;
    (void)snprintf(path, sizeof path, "/dev/net/%s", name);
    for (int poll = 0; poll < POLLS; ++poll, delay(drv_usectohz(POLL_US))) {
        if (open_device(path, &link) == 0)
            return ldi_close(link, MODE, kcred);
    }
    return ENXIO;
}

int lab_step_ethernet(int argc, char** argv)
{
    struct interface* interface = find("");
    char driver[LIFNAMSIZ];
    uint_t instance;
    if (argc < 3 || argc > 4 || interface == NULL || strlen(argv[1]) >= LIFNAMSIZ ||
        ddi_parse(argv[1], driver, &instance) != DDI_SUCCESS) {
        lab_say("usage: ethernet NAME IPV4 [IPV6], for up to %d interfaces", MAX_INTERFACES);
        return EINVAL;
    }
    if (find(argv[1]) != NULL)
        return EEXIST;
    if (ddi_hold_installed_driver(ddi_name_to_major(driver)) == NULL) {
        lab_say("the kernel has no driver %s, or the guest no such card", driver);
        return ENXIO;
    }
    LAB_TRY(await_link(argv[1]));
    *interface = (struct interface){0};
    (void)strcpy(interface->name, argv[1]);
    return plumb_all(interface, argv[2], argv[3]);
}

// zone_address NAME IPV4 ZONE
int lab_step_zone_address(int argc, char** argv)
{
    struct interface* interface = argc == 4 ? find(argv[1]) : NULL;
    zone_t* zone = interface != NULL ? zone_find_by_name(argv[3]) : NULL;
    if (zone == NULL)
        return ENOENT;
    const int error = add_address(interface, IPV4, argv[2], zone->zone_id);
    zone_rele(zone);
    return error;
}

// -1 unless `path` is an IPoIB port.
static int port_instance(char* path)
{
    dev_info_t* port = e_ddi_hold_devi_by_path(path, 0);
    if (port == NULL)
        return -1;
    const int instance = strcmp(ddi_driver_name(port), "ibp") == 0 ? ddi_get_instance(port) : -1;
    ddi_release_devi(port);
    return instance;
}

int lab_step_ipoib(int argc, char** argv)
{
    struct interface* interface = find("");
    if (argc < 4 || argc > 5 || interface == NULL || strlen(argv[1]) >= LIFNAMSIZ) {
        lab_say("usage: ipoib NAME PORT IPV4 [IPV6], for up to %d interfaces", MAX_INTERFACES);
        return EINVAL;
    }
    if (find(argv[1]) != NULL || strstr(argv[1], "ibp") == argv[1]) {
        lab_say("the name %s is taken, as ibpN are by the ports' own links: use a new one, such as ib0", argv[1]);
        return EEXIST;
    }
    const int instance = port_instance(argv[2]);
    if (instance < 0) {
        lab_say("%s is not an IPoIB port, such as /softhca@0,0/ibport@1,0,ipib", argv[2]);
        return ENXIO;
    }
    *interface = (struct interface){.partition.ioc_pkey = DEFAULT_PKEY};
    interface->partition.ibdioc.ioc_port_inst = instance;
    LAB_TRY(dls_mgmt_create(argv[1], 0, DATALINK_CLASS_PART, DL_IB, B_FALSE, &interface->partition.ioc_partid));
    LAB_TRY(control_partition(interface, IBD_CREATE_IBPART));
    (void)strcpy(interface->name, argv[1]);
    return plumb_all(interface, argv[3], argv[4]);
}

int lab_step_unplumb(int argc, char** argv)
{
    struct interface* interface = argc == 2 ? find(argv[1]) : NULL;
    if (interface == NULL)
        return ENOENT;
    for (int stream = STREAMS - 1; stream >= 0; --stream) {
        int result;
        if (interface->mux_ids[stream] != 0)
            LAB_TRY(control(multiplexor(stream), I_PUNLINK, interface->mux_ids[stream], &result));
        interface->mux_ids[stream] = 0;
    }
    if (interface->partition.ioc_partid != DATALINK_INVALID_LINKID)
        LAB_TRY(control_partition(interface, IBD_DELETE_IBPART));
    interface->name[0] = '\0';
    return 0;
}
