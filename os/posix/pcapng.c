// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A section declares its own byte order. Ours is big-endian, like the packets inside.
#include "os/posix/pcapng.h"

#include <netinet/in.h>
#include <string.h>
#include <time.h>

enum { SECTION_BLOCK = 0x0a0d0d0a, INTERFACE_BLOCK = 1, PACKET_BLOCK = 6, BYTE_ORDER_MAGIC = 0x1a2b3c4d };
enum { LINK_RAW_IP = 101, PACKET_BLOCK_HEAD_BYTES = 28, TCP_HEADER_BYTES = 20, HOP_LIMIT = 64 };

// The largest segment size and window scale, or Wireshark would report a full window.
static const uint8_t syn_options[] = {2, 4, PCAPNG_MAX_PAYLOAD >> 8, PCAPNG_MAX_PAYLOAD & 0xff, 1, 3, 3, 14};

static uint8_t* put(uint8_t* at, int bytes, uint64_t value)
{
    while (bytes-- > 0)
        *at++ = (uint8_t)(value >> 8 * bytes);
    return at;
}

static size_t close_block(uint8_t* block, uint32_t type, uint8_t* end)
{
    end = put(end, (int)((block - end) & 3), 0);
    const size_t length = (size_t)(end - block) + 4;
    put(put(block, 4, type), 4, length);
    put(end, 4, length);
    return length;
}

void pcapng_preamble(uint8_t block[PCAPNG_PREAMBLE_BYTES])
{
    uint8_t* at = put(block + 8, 4, BYTE_ORDER_MAGIC);
    at = put(at, 4, 1 << 16);    // version 1.0
    at = put(at, 8, UINT64_MAX); // of unknown length
    block += close_block(block, SECTION_BLOCK, at);
    at = put(block + 8, 4, LINK_RAW_IP << 16);
    close_block(block, INTERFACE_BLOCK, put(at, 4, 0)); // packets are never cut short
}

static size_t ip_header_bytes(uint16_t family)
{
    return family == RP_IPV6 ? 40 : 20;
}

uint8_t* pcapng_payload(uint8_t block[PCAPNG_MAX_BLOCK_BYTES], uint16_t family)
{
    return block + PACKET_BLOCK_HEAD_BYTES + ip_header_bytes(family) + TCP_HEADER_BYTES;
}

// RFC 1071.
static uint16_t checksum(uint64_t sum, const uint8_t* bytes, size_t count)
{
    for (size_t at = 0; at < count; ++at)
        sum += at % 2 == 0 ? bytes[at] << 8 : bytes[at];
    while (sum > 0xffff)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)~sum;
}

// Returns the length of the two addresses, which end the header.
static size_t put_ip_header(uint8_t* ip, const struct pcapng_segment* segment, size_t tcp_bytes)
{
    if (segment->from->family == RP_IPV6) {
        put(put(put(ip, 4, 6 << 28), 2, tcp_bytes), 2, IPPROTO_TCP << 8 | HOP_LIMIT);
        memcpy(ip + 8, segment->from->ip, 16);
        memcpy(ip + 24, segment->to->ip, 16);
        return 32;
    }
    uint8_t* at = put(put(ip, 2, 0x4500), 2, 20 + tcp_bytes);
    at = put(at, 4, 0x4000); // don't fragment
    uint8_t* sum = put(at, 2, HOP_LIMIT << 8 | IPPROTO_TCP);
    put(sum, 2, 0);
    memcpy(ip + 12, segment->from->ip, 4);
    memcpy(ip + 16, segment->to->ip, 4);
    put(sum, 2, checksum(0, ip, 20));
    return 8;
}

size_t pcapng_packet(uint8_t block[PCAPNG_MAX_BLOCK_BYTES], const struct pcapng_segment* segment)
{
    uint8_t* ip = block + PACKET_BLOCK_HEAD_BYTES;
    uint8_t* tcp = ip + ip_header_bytes(segment->from->family);
    const size_t option_bytes = (segment->flags & PCAPNG_SYN) != 0 ? sizeof syn_options : 0;
    const size_t tcp_bytes = TCP_HEADER_BYTES + option_bytes + segment->payload_bytes;
    const size_t address_bytes = put_ip_header(ip, segment, tcp_bytes);

    uint8_t* at = put(put(tcp, 2, segment->from->port), 2, segment->to->port);
    at = put(put(at, 4, segment->sequence), 4, segment->acknowledged);
    at = put(at, 2, (TCP_HEADER_BYTES + option_bytes) / 4 << 12 | segment->flags);
    uint8_t* sum = put(at, 2, 0xffff); // the window
    memcpy(put(sum, 4, 0), syn_options, option_bytes);
    put(sum, 2, checksum(IPPROTO_TCP + tcp_bytes, tcp - address_bytes, address_bytes + tcp_bytes));

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const size_t packet_bytes = (size_t)(tcp - ip) + tcp_bytes;
    at = put(block + 8, 4, 0); // the interface
    at = put(at, 8, (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000);
    put(put(at, 4, packet_bytes), 4, packet_bytes);
    return close_block(block, PACKET_BLOCK, ip + packet_bytes);
}
