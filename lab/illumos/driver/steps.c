// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The steps that stand in for an installed system's commands. docs/using/lab.md describes each.
#include "lab/illumos/driver/driver.h"

#include <sys/dnlc.h>
#include <sys/kstat.h>
#include <sys/sunndi.h>
#include <sys/vnode.h>

// sys/fs/dv_node.h needs headers that only a built gate has.
int devfs_clean(dev_info_t* parent, char* name, uint_t flags);
enum { DV_CLEAN_FORCE = 0x01 };

// Init's last word on each step. It goes through the log so that it follows all that the step said.
int lab_step_done(int argc, char** argv)
{
    lab_say("\nlab: done %s", argv[argc - 1]);
    return 0;
}

// say WORD...: how a program prints.
int lab_step_say(int argc, char** argv)
{
    // The words lie in one line, where the spaces have become their ends.
    for (int index = 2; index < argc; ++index)
        argv[index][-1] = ' ';
    lab_say("%s", argc > 1 ? argv[1] : "");
    return 0;
}

int lab_step_modunload(int argc, char** argv)
{
    if (argc != 2)
        return EINVAL;
    const struct modctl* entry = &modules;
    while (!entry->mod_loaded || strcmp(entry->mod_modname, argv[1]) != 0) {
        entry = entry->mod_next;
        if (entry == &modules)
            return ENOENT;
    }
    return lab_unload_and_find_leaks(entry);
}

int lab_step_attach(int argc, char** argv)
{
    dev_info_t* device = argc == 2 ? e_ddi_hold_devi_by_path(argv[1], 0) : NULL;
    if (device == NULL)
        return ENXIO;
    const int result = ndi_devi_config(device, NDI_NO_EVENT);
    ddi_release_devi(device);
    return result == NDI_SUCCESS ? 0 : EIO;
}

int lab_step_detach(int argc, char** argv)
{
    dev_info_t* device = argc == 2 ? e_ddi_hold_devi_by_path(argv[1], 0) : NULL;
    if (device == NULL)
        return ENXIO;
    dev_info_t* parent = ddi_get_parent(device);
    ddi_release_devi(device);
    (void)devfs_clean(parent, NULL, DV_CLEAN_FORCE);
    // NDI_UNCONFIG would remove a node that came from a .conf file, for good.
    return ndi_devi_unconfig_one(parent, strrchr(argv[1], '/') + 1, NULL, 0) == NDI_SUCCESS ? 0 : EBUSY;
}

int lab_step_get(int argc, char** argv)
{
    const int* variable = argc == 2 ? (int*)kobj_getsymvalue(argv[1], 0) : NULL;
    if (variable == NULL)
        return ENOENT;
    lab_say("%s = %d", argv[1], *variable);
    return 0;
}

int lab_step_set(int argc, char** argv)
{
    int* variable = argc == 3 ? (int*)kobj_getsymvalue(argv[1], 0) : NULL;
    if (variable == NULL)
        return ENOENT;
    *variable = (int)lab_number(argv[2]);
    return 0;
}

// set_text VARIABLE TEXT: for a char*, as /etc/system would. The copy is never freed.
int lab_step_set_text(int argc, char** argv)
{
    char** variable = argc == 3 ? (char**)kobj_getsymvalue(argv[1], 0) : NULL;
    if (variable == NULL)
        return ENOENT;
    *variable = ddi_strdup(argv[2], KM_SLEEP);
    return 0;
}

// link_parents NAME...: makes ".." lead back up along that path from the root. In the boot archive it leads nowhere,
// and the NFS server would climb from a share for ever.
int lab_step_link_parents(int argc, char** argv)
{
    vnode_t* parent = rootdir;
    for (int index = 1; index < argc; ++index) {
        vnode_t* child; // stays held, and so in the name cache
        LAB_TRY(VOP_LOOKUP(parent, argv[index], &child, NULL, 0, NULL, kcred, NULL, NULL, NULL));
        dnlc_update(child, "..", parent);
        parent = child;
    }
    return 0;
}

int lab_step_kstat(int argc, char** argv)
{
    kstat_t* kstat = argc == 4 ? kstat_hold_byname(argv[1], (int)lab_number(argv[2]), argv[3], GLOBAL_ZONEID) : NULL;
    if (kstat == NULL)
        return ENOENT;
    KSTAT_ENTER(kstat);
    const int error = kstat->ks_type == KSTAT_TYPE_NAMED ? KSTAT_UPDATE(kstat, KSTAT_READ) : ENOTSUP;
    const kstat_named_t* values = kstat->ks_data;
    for (unsigned index = 0; error == 0 && index < kstat->ks_ndata; ++index) {
        if (values[index].data_type == KSTAT_DATA_UINT64)
            lab_say("%s = %lu", values[index].name, values[index].value.ui64);
    }
    KSTAT_EXIT(kstat);
    kstat_rele(kstat);
    return error;
}
