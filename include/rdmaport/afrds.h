// SPDX-License-Identifier: MIT OR GPL-2.0-only
// socket(AF_RDS), less what belongs to one system: for those who write a socket module. Programs want rds.h.
//
// Linux and illumos number their RDS options and control messages alike, and lay them out alike. These calls take them
// as a program gave them, and check them. A module adds its system's entry points, addresses, errnos and user memory.
// Calls sleep unless marked, and any number of threads may use one socket. Here an rp_addr's port is an RDS port.
#ifndef RDMAPORT_AFRDS_H
#define RDMAPORT_AFRDS_H

#include "rdmaport/pages.h"

// The sockets of one network namespace or zone, and a node for each address that one has been bound to.
struct rp_afrds_host;
struct rp_afrds_socket;
// A program's memory, while RDMA uses it.
struct rp_afrds_loan;

enum rp_afrds_abi { RP_AFRDS_LINUX = 1, RP_AFRDS_ILLUMOS };

enum rp_afrds_ready {
    RP_AFRDS_READABLE = 1 << 0,
    RP_AFRDS_WRITABLE = 1 << 1,
    RP_AFRDS_UNCONGESTED = 1 << 2, // POLLWRBAND: a port that refused a send may have recovered
};

// In the calling program's memory.
struct rp_afrds_range {
    uint64_t addr;
    uint64_t bytes;
};

struct rp_afrds_settings {
    uint32_t send_bytes;
    uint32_t receive_bytes;
    uint64_t inode;
};

struct rp_afrds_system {
    uint32_t size;
    uint32_t abi; // enum rp_afrds_abi

    // On the calling thread, with no lock held. False for a bad address. `call` is rp_afrds_call.context.
    bool (*copy_in)(void* to, uint64_t from, size_t bytes);
    bool (*copy_out)(uint64_t to, const void* from, size_t bytes);
    bool (*read_data)(void* call, void* to, size_t bytes);
    bool (*write_data)(void* call, const void* from, size_t bytes);
    void (*write_control)(void* call, int type, const void* data, size_t bytes);
    // Pins the ranges, none of which is empty or wraps, as one list, and charges them to the caller.
    rp_status (*pin)(struct rp_afrds_loan* loan, const struct rp_afrds_range* ranges, uint32_t count, bool is_sink,
                     struct rp_pages* pages, void** pin);
    // On a loop, perhaps after the socket has been closed and its process has ended.
    void (*unpin)(void* pin);

    // Any thread, until rp_afrds_close returns. `socket` is the context given to rp_afrds_open. `query` must not sleep.
    void (*query)(void* socket, struct rp_afrds_settings* settings);
    void (*wake)(void* socket, uint32_t ready);
};

struct rp_afrds_options {
    uint32_t size;
    uint32_t cm_port;                     // (RDS's own, which is all that Linux and illumos call)
    const struct rp_afrds_system* system; // copied
    // Separated by commas; not copied. These addresses ask for `auto`, and so may be served by software iWARP.
    const char* iwarp_addresses;
    const char* provider; // for every other address; with null, only those of loopback can be bound
};

// The host's loops, and so its nodes, are in the caller's namespace.
RP_API RP_CHECKED rp_status rp_afrds_host_create(const struct rp_afrds_options* options, struct rp_afrds_host** host);
// RP_E_BUSY, with no change, while a socket is open. Afterwards no function of the system's is called. Takes null.
RP_API rp_status rp_afrds_host_destroy(struct rp_afrds_host* host);

RP_API RP_CHECKED rp_status rp_afrds_open(struct rp_afrds_host* host, void* context, struct rp_afrds_socket** socket);
// When no other call is using it. Cancels what is unacknowledged, and waits for no peer. Takes null.
RP_API void rp_afrds_close(struct rp_afrds_socket* socket);

// The module checks that the address is one of the caller's. Port 0 picks one. RP_E_INVALID if it is bound already.
RP_API RP_CHECKED rp_status rp_afrds_bind(struct rp_afrds_socket* socket, const struct rp_addr* local);
// Sets where sends go by default.
RP_API RP_CHECKED rp_status rp_afrds_connect(struct rp_afrds_socket* socket, const struct rp_addr* peer);

struct rp_afrds_info {
    uint32_t size;
    uint32_t type_of_service;
    uint32_t reports_errors;      // RDS_RECVERR
    uint32_t monitors_congestion; // RDS_CONG_MONITOR
    struct rp_addr local;         // family 0 until bound
    struct rp_addr peer;          // and until connected
};

RP_API rp_status rp_afrds_query(struct rp_afrds_socket* socket, struct rp_afrds_info* info);

// From here on, RP_E_STATE means ENOTCONN, and RP_E_BAD_ADDRESS means EFAULT.
// RDS_GET_MR, RDS_GET_MR_FOR_DEST, RDS_FREE_MR, RDS_RECVERR or RDS_CONG_MONITOR. `value` has been copied in.
RP_API RP_CHECKED rp_status rp_afrds_set_option(struct rp_afrds_socket* socket, int name, const void* value,
                                                size_t bytes);
// Once, before the first send.
RP_API RP_CHECKED rp_status rp_afrds_set_type_of_service(struct rp_afrds_socket* socket, uint8_t type_of_service);
// RDS_CANCEL_SENT_TO.
RP_API RP_CHECKED rp_status rp_afrds_cancel(struct rp_afrds_socket* socket, const struct rp_addr* peer);

// A control message of level SOL_RDS, which has been copied in.
struct rp_afrds_control {
    int32_t type;
    uint32_t bytes;
    const void* data;
};

enum { RP_AFRDS_MAX_CONTROLS = 2 };

struct rp_afrds_call {
    uint32_t size;
    uint32_t peeks;      // receive: MSG_PEEK
    uint64_t timeout_ns; // 0 does not wait, and RP_FOREVER has no limit
    void* context;
    // Send: the destination; with family 0, the default one. Receive: set to the sender, or to family 0.
    struct rp_addr peer;
    // Send: the length. Receive: the capacity, and then the datagram's whole length.
    uint64_t bytes;
    uint32_t max_notices; // receive: how many RDS_CMSG_RDMA_STATUS fit. At least one is taken
    uint32_t control_count;
    struct rp_afrds_control controls[RP_AFRDS_MAX_CONTROLS]; // send
};

// Where they would wait, these give RP_E_AGAIN, RP_E_CONGESTED, RP_E_TIMEOUT or RP_E_INTERRUPTED, and have done
// nothing.
RP_API RP_CHECKED rp_status rp_afrds_send(struct rp_afrds_socket* socket, const struct rp_afrds_call* call);
// Takes notifications if there are any, and otherwise one datagram.
// RP_E_CONNECTION_LOST, once: a cookie that was offered is no longer good, and its datagram may not have arrived.
RP_API RP_CHECKED rp_status rp_afrds_receive(struct rp_afrds_socket* socket, struct rp_afrds_call* call);
// Any thread. enum rp_afrds_ready. `wake` follows whenever more is ready.
RP_API uint32_t rp_afrds_poll(struct rp_afrds_socket* socket);
// Any thread. Tells sleeping senders that send_bytes has changed.
RP_API void rp_afrds_resized(struct rp_afrds_socket* socket);
// Any context, until `unpin` returns. The program is giving up the memory: ends its use, so that `unpin` follows.
RP_API void rp_afrds_recall(struct rp_afrds_loan* loan);

// RDS_INFO_*. Copies out the host's table `name`, and sets `table->bytes` to its length. RP_E_TOO_BIG, with only that
// set, if it does not fit. RP_E_UNSUPPORTED if there is no such table.
RP_API RP_CHECKED rp_status rp_afrds_list(struct rp_afrds_host* host, int name, struct rp_afrds_range* table,
                                          uint32_t* row_bytes);

#endif
