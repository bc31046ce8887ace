// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of misc/lab_native share.
#ifndef RDMAPORT_LAB_ILLUMOS_PEERS_NATIVE_H
#define RDMAPORT_LAB_ILLUMOS_PEERS_NATIVE_H

#include "lab/illumos/peers/peers.h"

#include <netinet/in.h>

struct sockaddr_in native_address(sa_family_t family, const char* text, uint16_t port);

#endif
