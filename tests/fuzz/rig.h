// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop whose device, peer, clock and allocator all follow a script, with no thread and no system call.
// A target derives from it, plays the application, and checks what crosses the wire.
// The rig itself requires that the loop comes to rest after each step, and that nothing is left at the end.
#pragma once

#include "os/provider.h"
#include "tests/fuzz/input.h"

namespace rp::fuzz {

enum Step : uint8_t {
    peer_sends,    // how (enum Sending), two bytes of filler length, the message
    peer_dials,    // Read depth, private data
    peer_answers,  // Read depth, private data: establishes the connection
    peer_hangs_up, // the cause
    peer_stores,   // what our Reads will find, from address 0
    peer_writes,   // which exposure, two bytes of offset, the data
    other_connection,
    device_stalls, // whether requests stop completing
    device_fails,  // enum Failure, and after how many
    time_passes,   // log2 of the milliseconds
    app_sends,     // these three are the target's
    app_takes,
    app_ends,
    step_count
};

enum Sending : uint8_t { with_filler = 1, with_invalidation = 2, unmended = 4 };
enum Failure : uint8_t { of_allocation, of_device_call, of_address, of_device, of_lookup, failure_count };

// The first byte of a script.
enum DeviceTrait : uint8_t { like_iwarp = 1, short_transfers = 2, no_invalidation = 4 };

inline Data sent(const Data& message, uint16_t filler = 0, uint8_t how = 0)
{
    const auto flags = static_cast<uint8_t>(how | (filler != 0 ? with_filler : 0));
    return record({peer_sends, flags, static_cast<uint8_t>(filler >> 8), static_cast<uint8_t>(filler)}, message);
}

struct Connection {
    os_ep* ep;
    uint32_t number; // never reused
    bool is_passive = false;
    bool shakes_hands = false;
    bool is_up = false;
    bool is_over = false;
    Data hello; // the peer's private data
    std::vector<rp_wr*> receives;
    std::vector<rp_wr*> requests;
    std::vector<os_region*> exposures;
};

class Rig : os_env {
public:
    static constexpr rp_addr our_address{.family = RP_IPV4, .port = 18634, .ip = {192, 0, 2, 1}};
    static constexpr rp_addr peer_address{.family = RP_IPV4, .port = 18634, .ip = {192, 0, 2, 2}};

    explicit Rig(uint8_t traits);
    Rig(const Rig&) = delete;
    virtual ~Rig() = default;

    // Runs the steps, then `close`, and destroys the loop.
    void play(Input steps);

protected:
    virtual void act(Step step, Input arguments) = 0;
    // The script is over, and the device no longer stalls or fails.
    virtual void close() = 0;
    // Puts right what a mutation would rarely hit, such as a checksum.
    virtual void mend(Data&) {}
    virtual void on_delivery(Connection&, const Data&) {}
    virtual void on_send(Connection&, const Data&) {}
    virtual void on_transfer(Connection&, const rp_wr&) {}
    virtual void on_trace(const char*) {}

    void take_steps(Input steps);
    void settle();
    size_t allocated_bytes() const { return bytes_; }
    bool is_exposed(const void* addr, size_t bytes) const;

    rp_loop* loop = nullptr;
    std::vector<Connection*> connections; // the peer acts on the last

private:
    friend struct RigProvider;

    struct Entry {
        rp_wr* wr;
        const os_cq* cq;
        uint32_t qp_number;
        rp_status status;
    };

    void take_step(Step step, Input arguments);
    void take_peer_step(Step step, Input arguments, Connection& connection);
    void deliver(Connection& connection, Input arguments);
    void execute(Connection& connection, rp_wr& wr);
    void complete(const Connection& connection, rp_wr* wr, rp_status status = RP_OK);
    void fail(Failure failure, uint8_t after);
    void end(Connection& connection, rp_status cause);
    void unpoison();

    const uint8_t traits_;
    uint64_t now_ns_ = RP_SECOND;
    uint8_t random_ = 0;
    size_t blocks_ = 0;
    size_t bytes_ = 0;
    int natives_ = 0;
    int allocations_left_ = -1; // until one fails
    int device_calls_left_ = -1;
    int lookups_left_ = -1;
    bool is_stalled_ = false;
    uint32_t last_number_ = 0;
    uint32_t last_key_ = 0;
    os_device* device_ = nullptr;
    os_ep* listener_ = nullptr;
    std::vector<os_cq*> queues_;
    std::vector<Entry> entries_;
    std::vector<rp_wr*> shared_receives_;
    std::vector<Bytes> poisoned_;
    Data peer_memory_;
};

} // namespace rp::fuzz
