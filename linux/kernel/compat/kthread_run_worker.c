// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Since 6.14 added it, kthread_create_worker() no longer starts its thread. */
#include <linux/kthread.h>

#ifndef kthread_run_worker
#error "kthread_create_worker() starts the thread"
#endif
