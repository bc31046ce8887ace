// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The descriptors that a child of fork closes, since its copies would stand for the parent. Any thread.
#ifndef RDMAPORT_OS_POSIX_DESCRIPTORS_H
#define RDMAPORT_OS_POSIX_DESCRIPTORS_H

#include "rdmaport/base.h"

// Around a system call that makes a descriptor and does not block. Finish takes its result, and returns the descriptor
// or the negated errno.
RP_LINKAGE void posix_descriptor_begin(void);
RP_LINKAGE int posix_descriptor_finish(int fd);
RP_LINKAGE void posix_descriptor_close(int fd);

#endif
