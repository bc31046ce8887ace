// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A stand-in for dlmgmtd, without which the kernel makes no data link: a door that gives each link's name a number.
#include "lab/illumos/init/init.h"

#include <sys/dld_ioc.h>

#include <sys/dld.h>
#include <sys/dls_mgmt.h>
#include <sys/door.h>
#include <sys/errno.h>
#include <sys/mount.h>

enum { MAX_LINKS = 32, ANNOUNCEMENTS = 3000 };

// A link's id is its index, from 1. Links are never forgotten, so one that comes back has its id again.
static dlmgmt_getname_retval_t links[MAX_LINKS];
static datalink_id_t link_count = 1;

static _Alignas(16) char door_stack[64 << 10];

static datalink_id_t find(const char* name)
{
    for (datalink_id_t id = 1; id < link_count; ++id) {
        for (int at = 0; links[id].lr_link[at] == name[at]; ++at) {
            if (name[at] == '\0')
                return id;
        }
    }
    return DATALINK_INVALID_LINKID;
}

static datalink_id_t create(const dlmgmt_upcall_arg_create_t* request)
{
    const datalink_id_t known = find(request->ld_devname);
    if (known != DATALINK_INVALID_LINKID || link_count == MAX_LINKS)
        return known;
    dlmgmt_getname_retval_t* link = &links[link_count];
    for (int at = 0; at < MAXLINKNAMELEN - 1 && request->ld_devname[at] != '\0'; ++at)
        link->lr_link[at] = request->ld_devname[at];
    link->lr_class = request->ld_class;
    link->lr_media = request->ld_media;
    link->lr_flags = DLMGMT_ACTIVE;
    return link_count++;
}

// Ends one call and waits for the next, whose arguments the kernel leaves at the top of `door_stack`.
static _Noreturn void reply(const void* data, size_t bytes)
{
    register char* stack __asm__("r10") = door_stack + sizeof door_stack;
    register size_t stack_bytes __asm__("r8") = sizeof door_stack;
    register long operation __asm__("r9") = DOOR_RETURN;
    long result = SYS_door;
    __asm__ volatile("syscall; jc 1f; mov %%rsp, %%rdi; and $-16, %%rsp; call answer; 1:"
                     : "+a"(result)
                     : "D"(data), "S"(bytes), "d"(0), "r"(stack), "r"(stack_bytes), "r"(operation)
                     : "rcx", "r11", "memory", "cc");
    for (;;)
        must(-result, "door_return");
}

static _Noreturn void reply_errno(uint_t error)
{
    static dlmgmt_retval_t result;
    result.lr_err = error;
    reply(&result, sizeof result);
}

static _Noreturn void reply_id(datalink_id_t id)
{
    static struct dlmgmt_linkid_retval_s result;
    if (id == DATALINK_INVALID_LINKID)
        reply_errno(ENOENT);
    result = (struct dlmgmt_linkid_retval_s){0, id, links[id].lr_flags, links[id].lr_class, links[id].lr_media, 0};
    reply(&result, sizeof result);
}

__attribute__((used)) static _Noreturn void answer(const struct door_results* call)
{
    const void* request = call->data_ptr;
    const dlmgmt_door_getname_t* by_id = request;
    switch (((const dlmgmt_door_arg_t*)request)->ld_cmd) {
    case DLMGMT_CMD_DLS_CREATE:
        reply_id(create(request));
    case DLMGMT_CMD_DLS_UPDATE:
        reply_id(find(((const dlmgmt_upcall_arg_update_t*)request)->ld_devname));
    case DLMGMT_CMD_GETLINKID:
        reply_id(find(((const dlmgmt_door_getlinkid_t*)request)->ld_link));
    case DLMGMT_CMD_GETNAME:
        if (by_id->ld_linkid == DATALINK_INVALID_LINKID || by_id->ld_linkid >= link_count)
            reply_errno(ENOENT);
        reply(&links[by_id->ld_linkid], sizeof *links);
    case DLMGMT_CMD_DLS_DESTROY:
    case DLMGMT_CMD_LINKPROP_INIT:
        reply_errno(0);
    default:
        reply_errno(ENOENT);
    }
}

void serve_link_names(void)
{
    MUST(mkdir, (long)DLMGMT_TMPFS_DIR, 0755);
    MUST(open, (long)DLMGMT_DOOR, O_CREAT | O_RDWR, 0644);
    const int door = (int)MUST(door, (long)answer, 0, DOOR_REFUSE_DESC | DOOR_NO_CANCEL, 0, 0, DOOR_CREATE);
    MUST(mount, (long)"", (long)DLMGMT_DOOR, MS_DATA | MS_NOMNTTAB, (long)"namefs", (long)&door, sizeof door);
    reply(NULL, 0);
}

void announce_link_names(void)
{
    static const dld_ioc_door_t start = {B_TRUE};
    const long control = MUST(open, (long)"/devices/pseudo/dld@0:ctl", O_RDWR);
    for (int attempt = 0; attempt < ANNOUNCEMENTS; ++attempt) {
        if (CALL(ioctl, control, DLDIOC_DOORSERVER, (long)&start) == 0)
            return;
        nap();
    }
    MUST(ioctl, control, DLDIOC_DOORSERVER, (long)&start);
}
