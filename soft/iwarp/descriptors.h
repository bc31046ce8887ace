// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Every socket of the provider is made and closed here, so that a child of fork can close its copies. They would keep
// the parent's ports bound, and hide the parent's death from its peers. Any thread.
#ifndef RDMAPORT_IWARP_DESCRIPTORS_H
#define RDMAPORT_IWARP_DESCRIPTORS_H

#include <sys/socket.h>

// As the system's calls. The sockets do not block, and are closed on exec.
int iwarp_descriptor_open(int family, int type);
int iwarp_descriptor_accept(int listener, struct sockaddr_storage* peer);
void iwarp_descriptor_close(int fd);

#endif
