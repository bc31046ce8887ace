// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The scenario illumos-peers has two guests. One loads misc/lab_ours, which is built on this library, and the other
// misc/lab_native, which is built on illumos's rpcib, rdsv3 and sol_ofs. Both have the steps of steps.c, so that every
// exchange can be run in both directions. This is what those steps need from either.
//
// The functions may sleep, and return an errno. Addresses are IPv4, as text.
#ifndef RDMAPORT_LAB_ILLUMOS_PEERS_PEERS_H
#define RDMAPORT_LAB_ILLUMOS_PEERS_PEERS_H

#include "lab/illumos/lab.h"

enum { PEER_MAX_BYTES = 1 << 20, PEER_PATIENCE_S = 60 };

int peer_start(void);
int peer_stop(void);

// The echo program of echo/rpc.cc.
enum { ECHO_PROGRAM = 0x20049000, ECHO_VERSION = 1, ECHO_PROCEDURE = 1 };

// How the argument and the result travel, once they are too long to go inline.
enum rpc_chunks {
    READ_AND_WRITE, // a Read chunk, and a Write chunk
    READ_AND_REPLY, // a Read chunk, and a Reply chunk
    LONG_AND_REPLY, // the whole call at position zero, and a Reply chunk
};

int peer_rpc_serve(const char* local);
// `result` has room for `bytes`, rounded up to 4. Fails unless that many came back.
int peer_rpc_echo(const char* server, enum rpc_chunks chunks, char* argument, char* result, uint32_t bytes);

// One socket, on RDS_PORT. illumos overlooks the congestion of any port whose number has bit 5 set.
enum { RDS_PORT = 4040 };

enum rds_rdma { NO_RDMA, OFFER_REGION, READ_REGION, WRITE_REGION };

struct rds_datagram {
    char* data;
    size_t bytes;
    enum rds_rdma rdma;  // between the peer's region and the start of ours, or of the offer of ours
    size_t region_bytes; // likewise
    uint64_t cookie;     // of the peer's region
};

int peer_rds_open(const char* local, uint32_t receive_bytes);
int peer_rds_close(void);
// EAGAIN: the send buffer is full. ENOBUFS: the port is congested. Returns once a transfer has ended.
int peer_rds_send(const char* node, uint16_t port, const struct rds_datagram* datagram);
// `data` has room for PEER_MAX_BYTES. EAGAIN: there is none.
int peer_rds_receive(struct rds_datagram* datagram);
int peer_rds_set_region(const char* data, size_t bytes);
int peer_rds_get_region(char* data, size_t bytes);

// One listener and one connection. Each side's private data, and each message, is PEER_TEXT_BYTES of text.
enum { PEER_TEXT_BYTES = 32 };

enum cm_event { CM_REQUEST, CM_ESTABLISHED, CM_REJECTED, CM_REFUSED, CM_MESSAGE, CM_DISCONNECTED, CM_EVENTS };

// Any thread. `text` may be null.
void peer_cm_saw(enum cm_event event, const char* text);

int peer_cm_listen(const char* local, uint16_t port);
int peer_cm_connect(const char* local, const char* server, uint16_t port, const char* text);
int peer_cm_accept(const char* text);
int peer_cm_reject(const char* text);
int peer_cm_send(const char* text);
int peer_cm_disconnect(void);
// Frees the connection.
int peer_cm_forget(void);

#endif
