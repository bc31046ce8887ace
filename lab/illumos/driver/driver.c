// SPDX-License-Identifier: MIT OR GPL-2.0-only
// drv/lab: init's way into the kernel. A write to its node runs a step, and a read gives the system log's next message.
// It drives the shared memory device that is the cable between two guests, and never detaches.
#include "lab/illumos/driver/driver.h"

#include <sys/conf.h>
#include <sys/log.h>
#include <sys/stat.h>
#include <sys/stream.h>
#include <sys/strsun.h>

enum { LINE_BYTES = 512, MAX_WORDS = 24, LOG_POLL_US = 10000 };

int lab_guest;

static dev_info_t* the_device;

long lab_number(const char* text)
{
    char* end = NULL;
    long number = 0;
    if (ddi_strtol(text, &end, 0, &number) != 0 || *end != '\0')
        cmn_err(CE_WARN, "lab: \"%s\" is not a number", text);
    return number;
}

static int run_step(dev_t device, struct uio* uio, cred_t* credentials)
{
    char line[LINE_BYTES] = "";
    if (uio->uio_resid >= LINE_BYTES)
        return E2BIG;
    LAB_TRY(uiomove(line, uio->uio_resid, UIO_WRITE, uio));

    char* argv[MAX_WORDS + 1] = {NULL};
    int argc = 0;
    for (char* rest = line; rest != NULL;) {
        if (argc == MAX_WORDS)
            return E2BIG;
        argv[argc++] = strsep(&rest, " ");
    }
    char symbol[64];
    (void)snprintf(symbol, sizeof symbol, "lab_step_%s", argv[0]);
    int (*step)(int, char**) = (int (*)(int, char**))kobj_getsymvalue(symbol, 0);
    if (step == NULL) {
        lab_say("no loaded module has %s", symbol);
        return ENOSYS;
    }
    return step(argc, argv);
}

// Takes from the backlog, because the kernel stops printing to the console once /dev/log has a reader.
static int read_log(dev_t device, struct uio* uio, cred_t* credentials)
{
    static boolean_t has_shown_stacks;
    mblk_t* message;
    for (;; delay(drv_usectohz(LOG_POLL_US))) {
        // This is the one thread of ours that a hung step leaves free.
        if (!has_shown_stacks && lab_wire_is_timed_out()) {
            has_shown_stacks = B_TRUE;
            lab_show_stacks();
        }
        if ((message = getq(log_backlogq)) != NULL)
            break;
    }
    char* text = (char*)message->b_cont->b_rptr;
    char* header_end = strstr(text, "] ");
    if (header_end != NULL && strstr(text, "[ID ") != NULL)
        text = header_end + 2;
    const int error = uiomove(text, strlen(text), UIO_READ, uio);
    freemsg(message);
    return error;
}

static int attach(dev_info_t* device, ddi_attach_cmd_t command)
{
    if (command != DDI_ATTACH || lab_wire_attach(device) != DDI_SUCCESS)
        return DDI_FAILURE;
    the_device = device;
    return ddi_create_minor_node(device, "steps", S_IFCHR, 0, DDI_PSEUDO, 0);
}

static int get_info(dev_info_t* unused, ddi_info_cmd_t command, void* device, void** result)
{
    *result = command == DDI_INFO_DEVT2DEVINFO ? the_device : NULL;
    return DDI_SUCCESS;
}

static struct cb_ops node_ops = {
    .cb_open = nulldev,
    .cb_close = nulldev,
    .cb_read = read_log,
    .cb_write = run_step,
    .cb_ioctl = nodev,
    .cb_prop_op = ddi_prop_op,
    .cb_flag = D_MP | D_64BIT,
    .cb_rev = CB_REV,
};
static struct dev_ops device_ops = {
    .devo_rev = DEVO_REV,
    .devo_getinfo = get_info,
    .devo_identify = nulldev,
    .devo_probe = nulldev,
    .devo_attach = attach,
    .devo_detach = nodev,
    .devo_reset = nodev,
    .devo_cb_ops = &node_ops,
    .devo_quiesce = ddi_quiesce_not_needed,
};
static struct modldrv driver = {&mod_driverops, "rdmaport lab", &device_ops};
static struct modlinkage linkage = {MODREV_1, {&driver, NULL}};

int _init(void)
{
    return mod_install(&linkage);
}

int _fini(void)
{
    return EBUSY;
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
