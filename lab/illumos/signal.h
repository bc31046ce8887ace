// SPDX-License-Identifier: MIT OR GPL-2.0-only
// contract_config.signal, for a step: those run on a thread of init's, which unlike a module's _init can have signals.
#ifndef RDMAPORT_LAB_ILLUMOS_SIGNAL_H
#define RDMAPORT_LAB_ILLUMOS_SIGNAL_H

#include "illumos/os/illumos.h"

#include <sys/proc.h>
#include <sys/signal.h>

static inline void run_with_signal(rp_callback* run, void* context)
{
    tsignal(curthread, SIGUSR2);
    run(context);
    // It is still pending, or has become the current one. Either would kill init.
    mutex_enter(&curproc->p_lock);
    sigdelset(&curthread->t_sig, SIGUSR2);
    ttolwp(curthread)->lwp_cursig = 0;
    mutex_exit(&curproc->p_lock);
}

#endif
