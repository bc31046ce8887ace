// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Shows where a hung guest's threads wait. The harness copies these lines from the console, which needs no reader.
#include "lab/illumos/driver/driver.h"

#include <sys/frame.h>
#include <sys/proc.h>
#include <sys/thread.h>

enum { MAX_THREADS = 128, MAX_FRAMES = 24 };

struct stack {
    const kthread_t* thread;
    unsigned depth; // 0 for a thread that is on a CPU
    pc_t frames[MAX_FRAMES];
};

// The thread may wake meanwhile, so no frame is trusted to lie within its stack.
static void trace(const kthread_t* thread, struct stack* stack)
{
    *stack = (struct stack){.thread = thread};
    if (thread->t_state == TS_ONPROC || thread->t_state == TS_FREE || (thread->t_schedflag & TS_LOAD) == 0)
        return;
    const struct frame* frame = (struct frame*)thread->t_sp;
    stack->frames[stack->depth++] = thread->t_pc;
    while (stack->depth < MAX_FRAMES && (caddr_t)frame >= thread->t_stkbase && (caddr_t)frame < thread->t_stk) {
        stack->frames[stack->depth++] = frame->fr_savpc;
        frame = (struct frame*)frame->fr_savfp;
    }
}

static boolean_t has_code_at(const struct modctl* module, pc_t address)
{
    return module->mod_loaded && address - (uintptr_t)module->mod_text < module->mod_text_size;
}

// Modules are listed in the order of their first use, so those after ours came by a scenario's steps. None ever leaves
// the list, so this does without mod_lock, which a hung step may hold.
static boolean_t is_in_later_module(const struct stack* stack)
{
    for (const struct modctl* each = modules.mod_prev; !has_code_at(each, (pc_t)lab_show_stacks);
         each = each->mod_prev) {
        for (unsigned frame = 0; frame < stack->depth; ++frame) {
            if (has_code_at(each, stack->frames[frame]))
                return B_TRUE;
        }
    }
    return B_FALSE;
}

static void show(const char* title, const struct stack* stack)
{
    cmn_err(CE_CONT, "^%s %p%s\n", title, stack->thread, stack->depth == 0 ? " is running" : "");
    for (unsigned frame = 0; frame < stack->depth; ++frame) {
        ulong_t offset = 0;
        const char* name = kobj_getsymname(stack->frames[frame], &offset);
        if (name != NULL)
            cmn_err(CE_CONT, "^    %s+0x%lx\n", name, offset);
    }
}

void lab_show_stacks(void)
{
    static struct stack stacks[MAX_THREADS];
    unsigned count = 1;
    mutex_enter(&pidlock);
    trace(proc_init->p_tlist, &stacks[0]);
    for (const kthread_t* each = curthread->t_next; each != curthread && count < MAX_THREADS; each = each->t_next) {
        trace(each, &stacks[count]);
        if (each != stacks[0].thread && is_in_later_module(&stacks[count]))
            ++count;
    }
    mutex_exit(&pidlock);
    cmn_err(CE_CONT, "^\nlab: stacks\n");
    for (unsigned index = 0; index < count; ++index)
        show(index == 0 ? "the step's thread" : "thread", &stacks[index]);
    cmn_err(CE_CONT, "^lab: end of stacks%s\n", count == MAX_THREADS ? ", with no room for more" : "");
}
