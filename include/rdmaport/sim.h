// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A deterministic simulator, for tests in a process: many hosts, their devices and a virtual clock, in one thread.
//
// Its loops take the whole API. Every delay, ordering and fault follows from the seed, so a run replays exactly as long
// as your code draws only on rp_sim_random, rp_random and rp_now_ns. docs/using/simulator.md describes the model.
// A simulation and all that is on it belong to one thread. Between runs you may use any of its loops. A callback may
// use those of its own host, and may not sleep.
#ifndef RDMAPORT_SIM_H
#define RDMAPORT_SIM_H

#include "rdmaport/wr.h"

struct rp_sim;
struct rp_sim_host;

enum rp_sim_fault {
    // These strike at a message.
    RP_SIM_BREAK_LINK = 1 << 0,     // its connection loses it and all that follows
    RP_SIM_CROSSED_CLOSE = 1 << 1,  // both ends of its connection hear at once that the other has closed
    RP_SIM_PARTITION = 1 << 2,      // the host is off the network
    RP_SIM_FREEZE = 1 << 3,         // the host's loops stand still, while its devices go on
    RP_SIM_RESTART = 1 << 4,        // the host goes down without a word to its peers; see `power`
    RP_SIM_REMOVE_DEVICE = 1 << 5,  // its devices go, and new ones come
    RP_SIM_CHANGE_ADDRESS = 1 << 6, // RP_CM_ADDR_CHANGE
    // These strike at the operation that they name.
    RP_SIM_FAIL_ALLOCATION = 1 << 7,
    RP_SIM_FAIL_REGISTRATION = 1 << 8, // a mapping or an exposure
    RP_SIM_FAIL_QUEUE = 1 << 9,        // a queue or other device object cannot be made, or a full queue refuses a post
    RP_SIM_LOSE_DATAGRAM = 1 << 10,
    RP_SIM_DELAY = 1 << 11, // a packet, an interrupt, a turn or a slow call takes up to 300 ms
    RP_SIM_ALL_FAULTS = (1 << 12) - 1,
};

enum rp_sim_misuse {
    RP_SIM_NO_RECEIVE = 1,
    RP_SIM_SHORT_RECEIVE,
    RP_SIM_BAD_KEY,  // stale or unknown, or used out of its bounds or access
    RP_SIM_UNMAPPED, // memory was freed while mapped, or lost its mapping while in use
    RP_SIM_UNSYNCED, // the CPU wrote to exposed memory without rp_mem_sync
    RP_SIM_CHANGED_IN_FLIGHT,
    RP_SIM_BAD_FREE, // rp_free of an unknown block, or with another size
    RP_SIM_LEAK,
};

struct rp_sim_report {
    uint32_t misuse;          // enum rp_sim_misuse
    struct rp_sim_host* host; // whose memory, key or receive queue it is
    const struct rp_wr* wr;   // the request that caused it; null if there is none, or if it has completed
    const char* text;         // names the request in either case
};

struct rp_sim_options {
    uint32_t size;
    uint32_t reserved;
    uint64_t seed;
    // Null logs it. The simulation goes on as a device would.
    void (*report)(void* context, const struct rp_sim_report* report);
    void (*trace)(void* context, const char* line); // may be null; does not change the run
    void* context;
};

struct rp_sim_host_options {
    uint32_t size;
    uint32_t devices;    // 1 to 8 (1)
    const char* profile; // a name from rp_sim_profile_name (the first)
    // Going down, close everything on the host and forget it. Coming up, start afresh on the same loops.
    // A host without this never restarts.
    void (*power)(void* context, bool is_on);
    void* context;
};

struct rp_sim_info {
    uint32_t size;
    uint32_t misuses;
    uint64_t now_ns;
    uint64_t events;
    uint64_t faults;      // that have struck, delays aside
    uint64_t fingerprint; // of the run so far
};

// The devices that a host can have; null past the last.
RP_API const char* rp_sim_profile_name(uint32_t index);

// `options` may be null. There are no faults at first.
RP_API RP_CHECKED rp_status rp_sim_create(const struct rp_sim_options* options, struct rp_sim** sim);
// Ends all faults, and destroys the loops that are left. Takes null.
// RP_E_BUSY: something leaked and was reported, and the simulation lives on with the loops concerned.
// RP_E_PROTOCOL: it is gone, but had logged a misuse for want of a `report`.
RP_API rp_status rp_sim_destroy(struct rp_sim* sim);
RP_API rp_status rp_sim_query(const struct rp_sim* sim, struct rp_sim_info* info);

// `options` may be null. Hosts reach each other if their profiles have the same transport. At most 255.
RP_API RP_CHECKED rp_status rp_sim_add_host(struct rp_sim* sim, const struct rp_sim_host_options* options,
                                            struct rp_sim_host** host);
// Device D of host H, both counted from 1 here, has 10.0.H.D and fd00::H:D. `device` counts from 0.
RP_API struct rp_addr rp_sim_address(const struct rp_sim_host* host, uint32_t device, enum rp_family family,
                                     uint16_t port);
// The simulation turns it. rp_loop_run and the blocking wrappers run the whole simulation while they wait.
RP_API RP_CHECKED rp_status rp_sim_add_loop(struct rp_sim_host* host, struct rp_loop** loop);

// Runs until `is_done` holds, or gives RP_E_TIMEOUT when `duration_ns` of virtual time have passed. With null it runs
// for that long, and gives RP_OK. RP_FOREVER lasts until nothing is left to happen. RP_E_CONTEXT in a callback.
RP_API rp_status rp_sim_run(struct rp_sim* sim, uint64_t duration_ns, bool (*is_done)(void* context), void* context);
// The seed's next choice: below `bound`, or any for 0.
RP_API uint64_t rp_sim_random(struct rp_sim* sim, uint64_t bound);
// Adds a line to the trace.
RP_API void rp_sim_note(struct rp_sim* sim, const char* line);

// Lets the seed choose which of these faults strike, where, how often and for how long (10 s at most).
// Every fault in force or scripted ends first, so 0 heals.
RP_API void rp_sim_set_faults(struct rp_sim* sim, uint32_t faults);
// Scripts one fault at the host's `nth` Send or operation from now, counted from 1. It lasts `duration_ns`, which may
// be RP_FOREVER; an operation fails once even with 0. An `nth` of 0 strikes at once, at all the host's connections.
RP_API RP_CHECKED rp_status rp_sim_inject(struct rp_sim_host* host, enum rp_sim_fault fault, uint64_t nth,
                                          uint64_t duration_ns);

#endif
