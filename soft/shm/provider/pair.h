// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A queue pair of the fabric that serves the core's requests. Its keys are its own connection's alone.
#pragma once

#include "soft/common/keys.h"
#include "soft/shm/queue_pair.h"

namespace rp::shm {

// Requests in order, linked through os_wr.next. Zeroed, it is empty; so it also lives in os_srq.state.
class Requests {
public:
    void add(rp_wr* batch);
    rp_wr* take();

private:
    rp_wr* first_ = nullptr;
    rp_wr* last_ = nullptr;
};

class Pair final : public QueuePair {
public:
    Pair(Node& owner, os_ep& ep);

    void post_receives(rp_wr* batch) { own_receives_.add(batch); }
    void post_sends(rp_wr* batch);
    void forget(os_region& region) { keys_.revoke(region); }
    // Completes all that it holds.
    void shut_down();

private:
    Fault locate_local(void* tag, Access access, uint32_t offset, uint32_t bytes, Extents& extents) override;
    Fault locate_remote(const Packet& request, Access access, uint32_t offset, uint32_t bytes,
                        Extents& extents) override;
    Fault invalidate(uint32_t key) override { return keys_.invalidate(key) ? Fault::none : Fault::unknown_key; }
    bool take_receive(Receive& receive) override;
    void locate_destination(const Work& work, Destination& destination) override;
    void on_completed(const Work& work) override;
    void on_received(const Receive& receive, const Packet& message, Fault fault) override;
    void on_error(Fault fault, bool as_responder) override;
    void on_loan_ended() override;

    void post_transfer(rp_wr& wr);
    void finish_revoke(rp_wr& wr);

    os_ep& ep_;
    KeyTable keys_;
    Requests own_receives_;
    Requests& receives_;
    Requests revokes_; // that wait for the peer to finish a copy
};

} // namespace rp::shm
