// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Status codes and addresses: the words that every other header shares.
//
// Conventions of the whole API
//   Context. Each call names where it may run:
//     "On the loop"  in a callback of that loop or, when the application turns it, on that thread between turns.
//     "Any thread"   in thread context, the loop included. It waits for nothing but a short mutex.
//     "Any context"  interrupt handlers too.
//     "Sleeps"       in thread context, off the loop.
//     A call that belongs to the loop and is made elsewhere does nothing but log its name. It gives RP_E_CONTEXT, or
//     null, if it returns anything.
//   Growth. A struct that starts with `size` is zeroed by the caller, who sets `size` to its sizeof. Zero in any
//     other field asks for the default. A struct that the library passes to a callback may gain fields at its end,
//     and is valid until the callback returns. Fields named `opaque` belong to the library.
//   Callbacks run on the loop, one at a time, and never inside the call that asked for them. The exceptions are
//     what rp_loop_enter, rp_loop_call and rp_loop_await are given to run.
#ifndef RDMAPORT_BASE_H
#define RDMAPORT_BASE_H

#if defined(__KERNEL__) && !defined(__cplusplus)
#include <linux/types.h>
#elif defined(_KERNEL) && !defined(__cplusplus)
#include <sys/null.h>
#include <sys/stdbool.h>
#include <sys/stddef.h>
#include <sys/types.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

#ifdef __cplusplus
#define RP_LINKAGE extern "C"
#else
#define RP_LINKAGE extern
#endif
#define RP_API RP_LINKAGE __attribute__((visibility("default")))
#define RP_KERNEL_API RP_API // no library for processes has it
#define RP_CHECKED __attribute__((warn_unused_result))

// Times are nanoseconds in a uint64_t.
#define RP_MICROSECOND 1000ULL
#define RP_MILLISECOND 1000000ULL
#define RP_SECOND 1000000000ULL
#define RP_FOREVER (~0ULL)

// Not errno, whose values differ between the systems. New codes are added at the end.
typedef enum rp_status {
    RP_OK = 0,
    RP_E_INVALID,
    RP_E_STATE,
    RP_E_CONTEXT,
    RP_E_UNSUPPORTED,
    RP_E_NO_MEMORY,
    RP_E_NO_RESOURCES,
    RP_E_LOCKED_MEMORY,
    RP_E_PERMISSION,
    RP_E_BUSY,
    RP_E_AGAIN,
    RP_E_TOO_BIG,
    RP_E_TIMEOUT,
    RP_E_CANCELED,
    RP_E_BAD_ADDRESS,
    RP_E_NO_ZONE,
    RP_E_ADDRESS_IN_USE,
    RP_E_ADDRESS_NOT_LOCAL,
    RP_E_NO_PROVIDER,
    RP_E_NO_DEVICE,
    RP_E_DEVICE_REMOVED,
    RP_E_DEVICE_FAULT,
    RP_E_UNREACHABLE,
    RP_E_REFUSED,
    RP_E_REJECTED,
    RP_E_NOT_IWARP,
    RP_E_PEER_CLOSED,
    RP_E_CONNECTION_LOST,
    RP_E_CLOSED,
    RP_E_FLUSHED,
    RP_E_PROTOCOL,
    RP_E_VERSION,
    RP_E_CRC,
    RP_E_NO_RECEIVE,
    RP_E_BAD_KEY,
    RP_E_REMOTE_ACCESS,
    RP_E_REMOTE_FAULT,
    RP_E_CHUNK,
    RP_E_CONGESTED,
    RP_E_FORKED,
    RP_E_UNDELIVERED,
    RP_E_WITHDRAWN,
    RP_E_NO_CPU,
    RP_E_INTERRUPTED,
} rp_status;

// Any context. A stable word for programs ("timeout"), and a phrase for people.
RP_API const char* rp_status_name(rp_status status);
RP_API const char* rp_status_message(rp_status status);

enum rp_family { RP_IPV4 = 4, RP_IPV6 = 6 };

// Not a sockaddr, since AF_INET6 differs between the systems. An `ip` of zeros is the wildcard.
struct rp_addr {
    uint16_t family; // enum rp_family
    uint16_t port;   // host order
    uint32_t zone;   // interface index of an IPv6 link-local address, else 0
    uint8_t ip[16];  // network order; IPv4 fills the first four bytes and leaves the rest zero
};

enum { RP_ADDR_TEXT_BYTES = 64 };

// Any context. Takes numbers only: "192.0.2.1", "192.0.2.1:7", "::1", "[fe80::1%2]:7".
RP_API RP_CHECKED rp_status rp_addr_parse(const char* text, uint16_t default_port, struct rp_addr* addr);
// Any context. Writes "192.0.2.1:7" or "[::1]:7", and returns `text`.
RP_API const char* rp_addr_format(const struct rp_addr* addr, char text[RP_ADDR_TEXT_BYTES]);

#endif
