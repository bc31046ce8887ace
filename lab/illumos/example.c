// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A start for a module of your own, with one step. docs/using/lab.md builds and runs it.
#include "lab/illumos/lab.h"

#include "rdmaport/loop.h"

LAB_MISC_MODULE("mine")

int lab_step_question(int argc, char** argv)
{
    struct rp_loop* loop;
    if (rp_loop_create(NULL, &loop) != RP_OK)
        return EIO;
    lab_say("42");
    return rp_loop_destroy(loop) == RP_OK ? 0 : EBUSY;
}
