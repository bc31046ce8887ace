// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Dresses bytes as TCP/IP packets in pcapng blocks. It keeps no state.
#ifndef RDMAPORT_OS_POSIX_PCAPNG_H
#define RDMAPORT_OS_POSIX_PCAPNG_H

#include "rdmaport/base.h"

enum {
    PCAPNG_PREAMBLE_BYTES = 48,
    PCAPNG_MAX_PAYLOAD = 65535 - 40, // what fits in an IPv4 packet
    PCAPNG_MAX_BLOCK_BYTES = 65536 + 64,
};

enum pcapng_tcp_flag { PCAPNG_FIN = 0x01, PCAPNG_SYN = 0x02, PCAPNG_RST = 0x04, PCAPNG_ACK = 0x10 };

struct pcapng_segment {
    const struct rp_addr* from;
    const struct rp_addr* to;
    uint32_t sequence;
    uint32_t acknowledged;
    uint8_t flags; // enum pcapng_tcp_flag
    size_t payload_bytes;
};

// Starts a section with one raw IP interface. All preambles are alike, so blocks may follow any of them.
void pcapng_preamble(uint8_t block[PCAPNG_PREAMBLE_BYTES]);
// Where the caller puts the payload, before pcapng_packet.
uint8_t* pcapng_payload(uint8_t block[PCAPNG_MAX_BLOCK_BYTES], uint16_t family);
// Fills in the rest of the block, stamped with the time of day, and returns its length.
size_t pcapng_packet(uint8_t block[PCAPNG_MAX_BLOCK_BYTES], const struct pcapng_segment* segment);

#endif
